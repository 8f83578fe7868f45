"""Convolution and correlation, against NumPy."""

import numpy as np
import pytest
from support import assert_equal, assert_same_as_numpy, kernels_run, make_device, sample

import gputensor as gt

MODES = ("valid", "same", "full")


def every_mode(a, v):
    return [function(a, v, mode) for function in (np.convolve, np.correlate) for mode in MODES]


@pytest.mark.parametrize(
    ("length", "taps"), [(1, 1), (70, 1), (9, 4), (4, 9), (2500, 5), (4200, 300), (2300, 2200)]
)
def test_integer_sums_are_exact(device, length, taps):
    profile = assert_same_as_numpy(every_mode, sample(length, np.uint32), sample(taps, np.uint32, 1))
    assert ("correlate" in kernels_run(profile)) == (device.kind != "host" and length > 1)


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [("?", 0), ("i1", 0), ("i8", 0), ("f2", 1e-3), ("f4", 1e-5), ("f8", 1e-13), ("c8", 1e-5), ("c16", 1e-13)],
)
def test_each_kind_of_dtype(cl_device, dtype, tolerance):
    a, v = sample(1300, dtype), sample(20, dtype, 1)
    assert_same_as_numpy(lambda x, y: np.correlate(x, y, "full"), a, v, rtol=tolerance, atol=tolerance)


def test_an_infinite_tap_is_not_multiplied_beyond_the_ends(cl_device):
    taps = np.array([np.inf, 1, 2, np.nan])
    assert_same_as_numpy(np.convolve, np.arange(1.0, 3000), taps[:3])
    assert_same_as_numpy(np.convolve, np.arange(1.0, 3000), taps[1:])


@pytest.mark.parametrize("variant", ["native", "wide", "wide-gpu"])
def test_a_formula_fuses_into_the_load(variant):
    a, v = sample(5000, np.int16)[::-2], sample(7, np.int64)
    profile = assert_same_as_numpy(lambda x, y: np.convolve(x * 3.0, y), a, v, device=make_device(variant))
    assert profile.launches == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda v: np.convolve(v, v[:0]),
        lambda v: np.convolve(v[None], v),
        lambda v: np.convolve(v, v[0], 2),
        lambda v: np.correlate(v, v[0]),
        lambda v: np.correlate(v, v, "middle"),
        lambda v: np.correlate(v, v, None),
    ],
)
def test_odd_arguments(native, call):
    assert_same_as_numpy(call, sample(5))


@pytest.mark.large
def test_more_than_2_to_the_31_results(native):
    size, taps = (1 << 31) + 1001, np.uint32([1, 2, 3])
    tail = np.arange(size - 9, size, dtype=np.uint32)
    assert_equal(np.convolve(gt.arange(size, dtype=np.uint32), taps)[-9:], np.convolve(tail, taps)[-9:])
