"""Making a driver refuse what a smaller device would, since lowering its reported limits changes nothing."""

import math

import pyopencl as cl

from gputensor.backends.opencl.runtime.programs import group_sizes
from gputensor.backends.opencl.runtime.traits import PORTABLE_GROUP_SIZE

_LANES = ("", "2", "3", "4", "8", "16")
_MISSING = [f"{prefix}double{lanes}" for prefix in ("", "as_", "convert_") for lanes in _LANES]
_MISSING += ["M_PI", "M_LN2", "DBL_MAX", "DBL_MIN", "DBL_EPSILON"]
# NVIDIA's driver reports 48 KB, but allows a group of compute capability 9.0 this much.
_HOPPER_LOCAL_BYTES = 227 << 10
_POISON = "#undef cl_khr_fp64\n#undef cl_khr_int64_base_atomics\n" + "".join(
    f"#undef {name}\n#define {name} this device lacks it\n" for name in _MISSING
)
# Some drivers define the 32-bit atomics as macros for these names.
_POISON += "".join(
    f"#if !defined(atomic_{name}) && !defined(atom_{name})\n"
    f"#define atom_{name} this device lacks it\n#endif\n"
    for name in ("add", "cmpxchg")
)


def enforce_limits(backend):
    """From now on a launch fails if it exceeds a limit, and a build if it uses a missing float64."""
    build, traits = backend._programs.get, backend.traits
    local_bytes = (
        _HOPPER_LOCAL_BYTES if traits.nvidia and traits.compute_capability == 90 else traits.local_bytes
    )

    def check_launch(kernel, groups, group_size, args):
        items = math.prod(group_size or ())
        local = kernel.handle.get_work_group_info(
            cl.kernel_work_group_info.LOCAL_MEM_SIZE, backend.queue.device
        )
        parameters = sum(len(each) if type(each) is bytes else 8 for each in args)
        assert items <= traits.max_group_size, f"{kernel.label} has groups of {items}"
        if traits.gpu_shaped and not traits.nvidia and items > PORTABLE_GROUP_SIZE:
            required, _ = group_sizes(kernel, backend.queue.device)
            assert required == items, f"{kernel.label} has groups of {items}, but does not require that size"
        assert local <= local_bytes, f"{kernel.label} takes {local} bytes of local memory"
        assert parameters <= traits.parameter_bytes, f"{kernel.label} takes {parameters} bytes of arguments"

    backend.commands.observer = check_launch
    if not traits.has_float64:
        backend._programs.get = lambda source: build(_POISON + source)
