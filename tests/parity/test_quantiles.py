"""Medians, quantiles and percentiles, against NumPy."""

import numpy as np
import pytest
from support import assert_same_as_numpy, sample

import gputensor as gt

METHODS = [
    *("inverted_cdf", "averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf", "hazen"),
    *("weibull", "linear", "median_unbiased", "normal_unbiased", "lower", "higher", "midpoint", "nearest"),
]


def with_nans(dtype):
    """Rows with no NaN, with every count of them, and with nothing else."""
    a = sample((22, 20), dtype)
    a[np.arange(20) < np.arange(22)[:, None] - 1] = np.nan
    return np.random.default_rng(0).permuted(a, axis=1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("function", [np.quantile, np.nanquantile])
def test_every_method(native, function, method):
    levels = np.linspace(0, 1, 41)
    assert_same_as_numpy(lambda x: function(x, levels, axis=1, method=method), with_nans("f8"))


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2", "f4"])
def test_dtypes(native, dtype):
    def body(x):
        return np.median(x, 1), np.percentile(x, 30, 1), np.percentile(x, [30, 80], 1)

    assert_same_as_numpy(body, sample((6, 20), dtype))


@pytest.mark.parametrize("dtype", ["f4", "c16"])
@pytest.mark.parametrize("function", [np.median, np.nanmedian])
def test_medians_with_nan(native, function, dtype):
    assert_same_as_numpy(lambda x: function(x, axis=1), with_nans(dtype))


@pytest.mark.parametrize("axis", [None, 0, (0, 2), (), -1])
def test_axes(native, axis):
    def body(x):
        return np.median(x, axis), np.quantile(x, [[0.1], [0.7]], axis, keepdims=True)

    assert_same_as_numpy(body, sample((4, 5, 6), np.float64))


CALLS = [
    lambda x: np.median(x > 0),
    lambda x: np.median(x[0, 0]),
    lambda x: np.median(x[:0], axis=0),
    lambda x: np.median(x, axis=0, out=x[0]),
    lambda x: np.nanmedian(x, keepdims=True),
    lambda x: np.nanpercentile(x, 12.5),
    lambda x: np.nanquantile(x[:, :0], 0.5, axis=1),
    lambda x: np.quantile(x, np.abs(x[0]) / 9),
    lambda x: np.quantile(x, 1),
    lambda x: np.quantile(x, 0.3, axis=1, out=x[:, :1], keepdims=True),
    lambda x: np.quantile(x > 0, 0.5),
    lambda x: np.quantile(x, 1.5),
    lambda x: np.percentile(x, np.nan),
    lambda x: np.quantile(x, 0.5, method="guess"),
    lambda x: np.quantile(x * 1j, 0.5),
    lambda x: np.median(x, axis=2),
    lambda x: np.median(x, axis=(0, 0)),
]


@pytest.mark.parametrize("call", CALLS)
def test_edge_cases_and_errors(native, call):
    assert_same_as_numpy(call, sample((4, 5), np.float64))


def test_weights_fall_back(native):
    gt.config.fallback = "allow"
    profile = assert_same_as_numpy(
        lambda x: np.quantile(x, 0.4, method="inverted_cdf", weights=np.abs(x)), sample(20)
    )
    assert profile.fallbacks == ["quantile"]


@pytest.mark.parametrize("level", [0.3, np.float64(0.3), np.float32(0.3), [0.3], 1], ids=repr)
@pytest.mark.parametrize("function", [np.quantile, np.percentile, np.nanquantile, np.nanpercentile])
def test_the_type_of_a_level_counts_as_in_numpy(native, function, level):
    assert_same_as_numpy(lambda x: function(x, level, 1), sample((6, 200), "f4"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("level", [0.9, np.float16(0.9)], ids=repr)
def test_ranks_that_overflow_float16_never_pick_a_wrong_value(native, level):
    gt.config.fallback = "allow"
    assert_same_as_numpy(lambda x: np.quantile(x, level, method="lower"), sample(70_000, "f2"))
