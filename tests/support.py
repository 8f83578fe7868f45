"""What the tests share: devices, NumPy as the oracle, and Hypothesis strategies."""

import dataclasses
import importlib
import math
import shutil
import warnings
from functools import cache

import numpy as np
import pytest
from hypothesis import strategies as st

import gputensor as gt
from gputensor.backends.opencl.runtime import drivers
from gputensor.checks.table import put as put
from gputensor.checks.table import sample as sample
from gputensor.core.dtypes import DTYPES
from gputensor.engine import route
from gputensor.engine.hosted import arrays_in

_SMALL = {"nvidia": False, "max_group_size": 256, "local_bytes": 32 << 10, "parameter_bytes": 1024}
_SINGLE = {"has_float64": False, "has_wide_atomics": False}
# How each variant of the default OpenCL device departs from its real traits.
VARIANTS = {
    "gpu-shaped": {
        "gpu_shaped": True,
        "shares_host_memory": False,
        "max_group_size": 1024,
        "local_bytes": 48 << 10,
    },
    "small-gpu": {**_SMALL, "gpu_shaped": True, "shares_host_memory": False},
    # Like Apple's GPUs, and many of Intel's. `strict.py` makes the driver refuse what they would.
    "no-float64-gpu": {**_SMALL, **_SINGLE, "gpu_shaped": True, "shares_host_memory": False},
    # The same, on a machine whose CPU has a driver with float64.
    "gpu-with-partner": {**_SMALL, **_SINGLE, "gpu_shaped": True, "shares_host_memory": False},
    "no-float64": {**_SMALL, **_SINGLE},
    "wide": {"always_wide": True},
    "wide-gpu": {
        "always_wide": True,
        "gpu_shaped": True,
        "shares_host_memory": False,
        "local_bytes": 48 << 10,
    },
}


def start_device(name, traits=None):
    """Another device in the default one's context. A GPU allows only so many contexts."""
    real = make_device("native")
    return drivers.start(
        name, real.kind, real.queue.device, traits, drivers.in_order_queue(real.context, None)
    )


@cache
def make_device(variant):
    """The host, the default OpenCL device ("native"), or that device under one of `VARIANTS`."""
    if variant == "host":
        return gt.devices()[-1]
    real = gt.default_device()
    assert real.kind != "host", "the tests need an OpenCL driver; `make test` installs one"
    if variant == "native":
        return real
    changes = dict(VARIANTS[variant])
    traits = real._backend.traits
    for limit in ("max_group_size", "local_bytes", "parameter_bytes"):
        changes[limit] = min(changes.get(limit, math.inf), getattr(traits, limit))
    device = start_device(f"{real} as {variant}", dataclasses.replace(traits, **changes))
    assert isinstance(device, gt.Device), device
    if variant.startswith("no-float64"):
        route.partners[device._backend] = None
    if not device._backend.has_float64:
        from strict import enforce_limits  # not sooner: gputensor should be the one to import pyopencl

        enforce_limits(device._backend)
    return device


def copy_package(folder):
    """Lay gputensor out in a folder as pip does, whether or not its install is editable."""
    ignore = shutil.ignore_patterns("__pycache__")
    for name in ("gputensor", "gputensor.backends", "gputensor.kernels_cl"):
        source = importlib.import_module(name).__path__[0]
        shutil.copytree(source, folder / name.replace(".", "/"), ignore=ignore, dirs_exist_ok=True)


def assert_equal(got, want, rtol=0.0, atol=0.0):
    """Values, shapes and dtypes agree, NaN equalling NaN; an ndarray has become a TensorBuffer."""
    if isinstance(want, (tuple, list)):
        assert type(got).__name__ == type(want).__name__
        assert len(got) == len(want)
        for mine, theirs in zip(got, want, strict=True):
            assert_equal(mine, theirs, rtol, atol)
    elif isinstance(want, (np.ndarray, np.generic)) and want.dtype.kind in "biufc":
        if (isinstance(want, np.ndarray) and got is not want) or isinstance(got, gt.TensorBuffer):
            assert isinstance(got, gt.TensorBuffer), type(got)
            assert got._scalar == isinstance(want, np.generic), "a scalar and a 0-d array are mixed up"
        values = got.download() if isinstance(got, gt.TensorBuffer) else np.asarray(got)
        assert (values.shape, values.dtype) == (want.shape, want.dtype.newbyteorder("="))
        if want.dtype.kind in "fc" and (rtol or atol):
            np.testing.assert_allclose(values, want, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(values, want)
    else:
        np.testing.assert_equal(np.asarray(got)[()] if isinstance(got, gt.TensorBuffer) else got, want)


def assert_same_as_numpy(function, *args, device=None, rtol=0.0, atol=0.0):
    """Run one body on copies of ndarrays and on the device: results, exception types and operands agree.

    Where every size is sent to the device, it also runs at two tiny thresholds, which route as the default
    does: at one only the largest operand starts on the device, and at the other only a larger result does.
    Returns the profile of the first run on the device, including the reading of its results.
    """
    profile = _compare(function, args, device, rtol, atol)
    largest = max((each.size for each in arrays_in(args)), default=0)
    with gt.use_device(device or gt.default_device()):
        has_kernels = gt.default_device().kind != "host"
    if largest and has_kernels and not gt.config.min_device_size:
        try:
            for gt.config.min_device_size in (largest, largest + 1):
                _compare(function, args, device, rtol, atol)
        finally:
            gt.config.min_device_size = 0
    return profile


def _compare(function, args, device, rtol, atol):
    ours = put(args, device)
    theirs = [arg.copy("K") if isinstance(arg, np.ndarray) else arg for arg in args]
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), gt.profile() as profile:
        try:
            want = function(*theirs)
        except Exception as error:
            public = next(
                kind for kind in type(error).__mro__ if not kind.__module__.startswith("numpy._core")
            )
            with pytest.raises(public):
                function(*ours)
        else:
            assert_equal(function(*ours), want, rtol, atol)
        for mine, original in zip(ours, theirs, strict=True):
            if isinstance(original, np.ndarray):
                assert_equal(mine, original, rtol, atol)
    return profile


def kernels_run(profile):
    """The names of the kernels that a profile saw."""
    return set(profile._calls)


def dtypes(kinds="biufc"):
    return st.sampled_from([dtype for dtype in DTYPES if dtype.kind in kinds])


def shapes(min_dims=0, max_dims=4, min_side=0, max_side=9):
    return st.lists(st.integers(min_side, max_side), min_size=min_dims, max_size=max_dims).map(tuple)


@st.composite
def strided_arrays(draw, dtype=None, shape=None):
    """Arrays with their axes stored in any order, stepped and reversed. Arguments may be strategies."""
    dtype, shape = (dtypes() if dtype is None else dtype), (shapes() if shape is None else shape)
    dtype, shape = (draw(x) if isinstance(x, st.SearchStrategy) else x for x in (dtype, shape))
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 2, -1])) for _ in shape]
    stored = sample([shape[axis] * abs(steps[axis]) for axis in order], dtype, draw(st.integers(0, 99)))
    return stored.transpose(np.argsort(order).tolist())[(*(slice(None, None, step) for step in steps), ...)]


def axes_of(array):
    """One valid axis of an array, counted from either end."""
    return st.integers(-array.ndim, array.ndim - 1) if array.ndim else st.none()
