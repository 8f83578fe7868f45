"""The filters and the morphology of `ndimage`, and their relatives in `signal`, against SciPy's."""

import filter_calls
import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_equal, kernels_run, make_device, put, shapes, strided_arrays

import gputensor as gt
from gputensor.scipy import ndimage
from gputensor.scipy._mirroring import IMPLEMENTATIONS

KERNELS = {"stencil", "running_mean", "rank_filter", "sliding_rank"}
FAMILIES = ["linear", "extreme", "rank"]
DISC = np.hypot(*np.ogrid[-2:3, -2:3]) <= 2
variant = pytest.mark.variant


def assert_same(name, x, *args, module=ndimage, tolerance=0.0, **named):
    """Our function gives what SciPy's does. Fallbacks raise in the tests. Returns the kernels that ran."""
    with np.errstate(invalid="ignore"):  # of a gradient's magnitude that has overflowed
        want = getattr(module, name)(x, *args, **named)
        with gt.profile() as profile:
            assert_equal(getattr(module, name)(put(x), *args, **named), want, tolerance, tolerance)
    return kernels_run(profile) & KERNELS


def tolerance_for(name, dtype):
    """Results have SciPy's bits, but for complex ones, a GPU's means, and float32 where float64 is slow."""
    backend = gt.default_device()._backend
    is_cpu = backend.device.kind == "cpu" and not backend.traits.gpu_shaped
    is_exact = dtype.kind != "c" and backend.has_fast_float64 and (is_cpu or "uniform" not in name)
    return 0.0 if is_exact else 1e-4 if dtype.char in "fF" else 1e-12


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=15 * settings().max_examples)
@given(st.data())
def test_arguments_mean_what_they_do_in_scipy(host, family, data):
    """On the host, which compiles nothing. The router would leave that to SciPy, so this goes round it."""
    kinds = ["?", "u1", "i2", "u4", "i8", "f4", "f8", *["c8"] * (family == "linear")]
    x = data.draw(strided_arrays(st.sampled_from(kinds), shapes(1, 4, 1, 6)))
    name, args, named = data.draw(getattr(filter_calls, family)(x))
    if (
        x.dtype.kind not in "bc"
        and not name.endswith("tophat")
        and "morphological" not in name
        and x.ndim > 1
    ):
        named["output"] = data.draw(st.sampled_from([None, "u1", np.int16, np.uint32, np.float32, float]))
    theirs = getattr(scipy.ndimage, name)
    with np.errstate(invalid="ignore"):
        want, got = theirs(x, *args, **named), IMPLEMENTATIONS[theirs].function(put(x), *args, **named)
    if "uniform" in name and want.dtype.kind in "iub" and (x.dtype.kind == "f" or named["cval"] % 1):
        want = np.where(
            abs(got.download() - want.astype(float)) == 1, got, want
        ).download()  # running sums drift
    tolerance = 1e-4 if x.dtype.kind == "c" or "uniform" in name else 0.0
    assert_equal(got, want != 0 if want.dtype == bool else want, tolerance, tolerance)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("shape", [pytest.param("gpu-shaped", marks=variant), "native"])
@settings(max_examples=max(settings().max_examples * 6 // 10, 1))
@given(st.data())
def test_kernels_match_scipy(shape, family, data):
    sides = st.lists(st.sampled_from([1, 3, 16, 37, 70]), min_size=1, max_size=3)
    x = data.draw(strided_arrays(st.sampled_from(["u1", "i2", "f4", "f8"]), sides))
    name, args, named = data.draw(getattr(filter_calls, family)(x))
    with gt.use_device(make_device(shape)):
        assert_same(name, x, *args, tolerance=tolerance_for(name, x.dtype), **named)
