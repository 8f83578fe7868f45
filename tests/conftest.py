"""Fixtures that run a test on each back end, and on each shape of kernel."""

import os

import pytest
from hypothesis import HealthCheck, settings
from support import make_device

import gputensor as gt

# Each new example may compile a kernel, so CI draws few, and always the same ones.
_COMMON = {"deadline": None, "suppress_health_check": list(HealthCheck), "database": None}
settings.register_profile("quick", max_examples=15, derandomize=True, **_COMMON)
settings.register_profile("thorough", max_examples=300, print_blob=True, **_COMMON)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# "native" is the default OpenCL device as users get it. "gpu-shaped" is the same device running the GPU's
# kernels, which on a real GPU would only repeat "native".
KERNEL_SHAPES = ["native"] if make_device("native").kind == "gpu" else ["native", "gpu-shaped"]


@pytest.fixture(autouse=True)
def _kernel_settings():
    """Send even the smallest arrays to the device, and make any unexpected fallback an error."""
    before = {name: getattr(gt.config, name) for name in gt.config.__slots__}
    gt.config.min_device_size, gt.config.fallback = 0, "raise"
    yield
    for name, value in before.items():
        setattr(gt.config, name, value)


def _using(variant):
    with gt.use_device(make_device(variant)) as chosen:
        yield chosen


@pytest.fixture(params=["host", *KERNEL_SHAPES])
def device(request):
    """The host, then each kernel shape, as the default device. For tests of a primitive."""
    yield from _using(request.param)


@pytest.fixture(params=KERNEL_SHAPES)
def cl_device(request):
    """Each kernel shape, as the default device."""
    yield from _using(request.param)


@pytest.fixture
def native():
    """The OpenCL device as users get it, as the default. For functions that only compose primitives."""
    yield from _using("native")
