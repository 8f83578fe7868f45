"""Keeping the environment from changing what our kernels compute.

pyopencl and the drivers all read variables that change the code they generate. There are three defences:

1. Those that add build options, such as fast-math, are hidden while a driver loads and while we build.
2. A driver that was loaded before us, or that reads a file, may use fast-math anyway. `GUARD` stops that.
3. All of them are in the key of the cache on disk, so that one run's settings never reach another run.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_ADDING_OPTIONS = (
    "PYOPENCL_BUILD_OPTIONS",
    "CL_CONFIG_USE_FAST_RELAXED_MATH",  # Intel's CPU driver
    "InjectApiBuildOptions",  # Intel's GPU driver
    "InjectInternalBuildOptions",
    "IGC_ExtraOCLOptions",
    "IGC_ExtraOCLInternalOptions",
    "POCL_EXTRA_BUILD_FLAGS",
    "AMD_OCL_BUILD_OPTIONS",
    "AMD_OCL_BUILD_OPTIONS_APPEND",
    "AMD_OCL_LINK_OPTIONS",
    "AMD_OCL_LINK_OPTIONS_APPEND",
    "CLOVER_EXTRA_BUILD_OPTIONS",  # Mesa
    "CLOVER_EXTRA_COMPILE_OPTIONS",
    "CLOVER_EXTRA_LINK_OPTIONS",
)

# Whole families, since each release of a driver has new members, and one too many costs only a compile.
_FAMILIES = (
    *("CL_CONFIG_", "VOLCANO_", "IGC_", "NEO", "OverrideDefaultFP64Settings"),  # Intel
    *("CUDA_FORCE_", "CUDA_DISABLE_", "__NV"),  # NVIDIA
    *("AMD_", "GPU_ENABLE_", "HSA_OVERRIDE_", "HSA_XNACK"),  # AMD
    *("RUSTICL_", "CLOVER_", "MESA_", "GALLIVM_", "LP_", "NIR_", "ACO_", "INTEL_DEBUG"),  # Mesa
    *("POCL_", "OCLGRIND_"),
)

#: Appended to the source of each of our kernels. A build that fails makes the device unusable.
GUARD = """
#ifdef __FAST_RELAXED_MATH__
#error "the driver is set to fast-math, which gives wrong answers; turn that off in its settings"
#endif
"""


def _settings() -> set[str]:
    starts = tuple(name.upper() for name in (*_ADDING_OPTIONS, *_FAMILIES))  # as Windows spells them
    names = [name for name in os.environ if name.upper().startswith(starts) and "CACHE" not in name]
    return {f"{name}={os.environ.get(name)}" for name in names}


# Some are read once, as a driver loads, which is just after this module does.
_AT_LOAD = _settings()


def fingerprint() -> str:
    """The variables that may change generated code, as text for a cache's key."""
    return repr((sorted(_AT_LOAD), sorted(_settings())))


@contextmanager
def without_added_options() -> Iterator[None]:
    """Hide the variables that add build options, within the block."""
    hidden = {name: os.environ.pop(name) for name in _ADDING_OPTIONS if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)
