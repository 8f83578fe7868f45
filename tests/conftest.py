"""Fixtures that run a test on each back end, and on each shape of kernel."""

import gc
import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from support import VARIANTS, make_device

import gputensor as gt

# On a driver that is new to us, the tests are the check, and NumPy must not stand in for a kernel that fails.
os.environ.setdefault("GPUTENSOR_SELF_CHECK", "never")

# Each new example may compile a kernel, so CI draws few, and always the same ones.
_COMMON = {"deadline": None, "suppress_health_check": list(HealthCheck), "database": None}
settings.register_profile("quick", max_examples=10, derandomize=True, **_COMMON)
settings.register_profile("thorough", max_examples=300, print_blob=True, **_COMMON)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# "native" is the default OpenCL device as users get it. "gpu-shaped" is the same device running the GPU's
# kernels, which on a real GPU would only repeat "native".
KERNEL_SHAPES = ["native"] if make_device("native").kind == "gpu" else ["native", "gpu-shaped"]
_SWEEPS = ("parity", "scipy_parity", "integration", "stateful")
_NEIGHBOURS = {np.dtype(name) for name in ("int8", "int16", "uint16", "uint32", "uint64", "complex128")}


def _is_variant(item):
    """Whether a case of a broad sweep repeats another, in a second kernel shape or a neighbouring dtype."""
    if item.path.parent.name not in _SWEEPS or not hasattr(item, "callspec"):
        return False
    return item.name.endswith("-all kernels]") or any(
        (type(value) is str and value in VARIANTS) or (isinstance(value, np.dtype) and value in _NEIGHBOURS)
        for value in item.callspec.params.values()
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Compiling is most of a run's time, so on a CPU the variants are left to `make test-variants`.

    tests/kernels, tests/fusion and tests/unit still run every shape, and a real GPU runs everything.
    """
    if make_device("native").kind != "gpu":
        for item in filter(_is_variant, items):
            item.add_marker("variant")
    gc.freeze()  # or each full collection would walk through every library that a test imports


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


@pytest.fixture
def host():
    """The host as the default device. It runs the same gradient rules as any other, and compiles nothing."""
    yield from _using("host")


@pytest.fixture
def processor():
    """The best device that is no GPU, as the default. For tests of what a CPU leaves to NumPy and LAPACK."""
    with gt.use_device(next(each for each in gt.devices() if each.kind != "gpu")) as chosen:
        yield chosen


@pytest.fixture
def no_device_named(monkeypatch):
    """For a child process that should start no driver, which GPUTENSOR_DEVICE would start at once."""
    monkeypatch.delenv("GPUTENSOR_DEVICE", raising=False)
