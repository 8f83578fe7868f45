"""What launchers need to know about a device."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

#: The widest load that a GPU thread can issue.
GPU_VECTOR_BYTES = 16
PAGE = 4096
#: Every kernel has a shape with groups no larger. One that is launched in larger groups requires their size.
PORTABLE_GROUP_SIZE = 256


def page_aligned(nbytes: int, zeroed: bool = False) -> NDArray[np.uint8]:
    """Host memory that a driver can use in place. NumPy asks for huge pages, which the drivers do not."""
    memory = (np.zeros if zeroed else np.empty)(nbytes + PAGE, np.uint8)
    start = -memory.ctypes.data % PAGE
    return memory[start : start + nbytes]


def device_kind(device: Any) -> str:
    if device.type & cl.device_type.GPU:
        return "gpu"
    return "cpu" if device.type & cl.device_type.CPU else "accelerator"


def _compute_capability(device: Any) -> int:
    if "cl_nv_device_attribute_query" not in device.extensions:
        return 0
    return int(10 * device.compute_capability_major_nv + device.compute_capability_minor_nv)


def _works_in_place(device: Any) -> bool:
    """Whether a buffer over host memory is that memory. OpenCL allows a driver to keep a copy instead."""
    context = cl.Context([device])
    queue, memory = cl.CommandQueue(context), page_aligned(PAGE)
    memory[:] = 0
    mem = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, 0, memory)
    cl.enqueue_fill_buffer(queue, mem, np.uint8(1), 0, PAGE).wait()
    return bool(memory.all())


@dataclass(frozen=True)
class Traits:
    """A device's limits and habits. Tests replace fields, to run one device as if it were another."""

    #: True for many work-items that each do little, in cooperating groups. False for the CPU's shape:
    #: a few work-items, one to a group, each walking a long contiguous run with explicit vectors.
    gpu_shaped: bool
    #: Whether buffers are host memory, which NumPy can use in place whenever the queue is idle.
    shares_host_memory: bool
    #: Whether kernels may use inline PTX. They see this as the define NVIDIA.
    nvidia: bool
    has_float64: bool
    #: Whether it has atomic operations on 64-bit integers.
    has_wide_atomics: bool
    exact_division: bool
    compute_units: int
    max_group_size: int
    local_bytes: int
    parameter_bytes: int
    max_buffer_bytes: int
    memory_bytes: int
    #: Use 64-bit addresses even where 32 bits would do, so that small tests cover them.
    always_wide: bool = False
    #: NVIDIA's version of the architecture, such as 90 for 9.0, which says what PTX it has. Otherwise 0.
    compute_capability: int = 0
    #: Whether a CPU's compiler turns neighbouring work-items into vectors, calls to `exp` and all.
    vectorises_work_items: bool = False
    #: Whether the compiler may lose the assignment of a whole struct, unless its members are volatile.
    loses_struct_copies: bool = False

    @classmethod
    def of(cls, device: Any) -> "Traits":
        nvidia, rusticl = "NVIDIA" in device.platform.name, "rusticl" in device.platform.name
        # On a CPU, rusticl imitates a GPU, and takes minutes to compile a kernel of wide vectors.
        cpu = device_kind(device) == "cpu" and not rusticl
        return cls(
            gpu_shaped=not cpu,
            shares_host_memory=cpu and _works_in_place(device),
            nvidia=nvidia,
            has_float64=bool(device.double_fp_config) and "cl_khr_fp64" in device.extensions,
            has_wide_atomics="cl_khr_int64_base_atomics" in device.extensions,
            exact_division=bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
            compute_units=device.max_compute_units,
            max_group_size=min(device.max_work_group_size, device.max_work_item_sizes[0], 1024),
            local_bytes=device.local_mem_size,
            parameter_bytes=device.max_parameter_size,
            # NVIDIA promises a quarter of its memory, but gives more. The pool has that checked first.
            max_buffer_bytes=device.global_mem_size if nvidia else device.max_mem_alloc_size,
            memory_bytes=device.global_mem_size,
            vectorises_work_items=cpu and "Intel" in device.platform.name,
            compute_capability=_compute_capability(device),
            loses_struct_copies=rusticl,
        )
