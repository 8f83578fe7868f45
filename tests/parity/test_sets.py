"""Distinct values and set operations, against NumPy."""

import itertools

import numpy as np
import pytest
from support import assert_same_as_numpy, kernels_run, sample

SMALL_RANGE = sample((20, 30), np.int64)
ARRAYS = {
    "small range": SMALL_RANGE,
    "large range": SMALL_RANGE * 10**16,
    "top of uint64": ~np.abs(SMALL_RANGE).astype(np.uint64),
    "int8": SMALL_RANGE.astype(np.int8),
    "bool": SMALL_RANGE > 0,
    "with NaN": np.where(SMALL_RANGE > 90, np.nan, SMALL_RANGE / 4),
    "complex": SMALL_RANGE // 30 + 1j * (SMALL_RANGE % 3),
    "one": SMALL_RANGE[0, 0, ...],
    "empty": SMALL_RANGE[:0],
}


@pytest.mark.parametrize("name", ARRAYS)
def test_unique_with_every_result(native, name):
    def body(x):
        return [np.unique(x, *wanted) for wanted in itertools.product([False, True], repeat=3)]

    assert_same_as_numpy(body, ARRAYS[name])


def test_a_small_range_needs_no_sort(native):
    profile = assert_same_as_numpy(lambda x: np.unique(x, False, True, True), SMALL_RANGE)
    assert profile.launches and not any("sort" in name or "radix" in name for name in kernels_run(profile))


def test_the_array_api_forms_keep_nans_apart(native):
    def body(x):
        inverse = np.unique_inverse(x)
        restored = inverse.values[inverse.inverse_indices]
        return np.unique_all(x), np.unique_counts(x), restored, np.sort(np.unique_values(x))

    assert_same_as_numpy(body, ARRAYS["with NaN"])


@pytest.mark.parametrize("axis", [0, 1, -1, 3])
def test_unique_slices(native, axis):
    a = np.tile(sample((30, 2, 2), np.int64) // 100, (1, 2, 1))
    assert_same_as_numpy(lambda x: np.unique(x, True, True, True, axis), a)


@pytest.mark.parametrize("name", ARRAYS)
def test_isin(native, name):
    def body(x):
        flat = x.reshape(-1)
        return [np.isin(x, flat[:count], invert=count == 40) for count in (0, 2, 40, 41)]

    assert_same_as_numpy(body, ARRAYS[name])


def test_isin_compares_signed_with_unsigned_exactly(native):
    signed = np.array([-1, *range(2**62, 2**62 + 20, 2)])
    unsigned = np.array([2**64 - 1, *range(2**62, 2**62 + 30, 3)], np.uint64)
    assert_same_as_numpy(lambda a, b: (np.isin(a, b), np.isin(b, a)), signed, unsigned)


@pytest.mark.parametrize("name", ["small range", "with NaN", "empty"])
@pytest.mark.parametrize("function", [np.intersect1d, np.union1d, np.setdiff1d, np.setxor1d])
def test_set_operations(native, function, name):
    assert_same_as_numpy(lambda x: (function(x[:4], x[4:9]), function(x, [1, 2.5])), ARRAYS[name])


CALLS = [
    lambda x: np.intersect1d(x[:4], x[4:9], return_indices=True),
    lambda x: np.intersect1d(np.unique(x[:4])[::-1], np.unique(x[4:9]), True, True),
    lambda x: np.setdiff1d(np.unique(x[:4])[::-1], np.unique(x[4:9]), assume_unique=True),
    lambda x: np.setxor1d(np.unique(x[:4]), np.unique(x[4:9]), assume_unique=True),
    lambda x: np.isin(x, [13, 42], kind="table"),
    lambda x: np.isin(x / 2, [13, 42], kind="table"),
    lambda x: np.isin(x, [1], kind="hash"),
]


@pytest.mark.parametrize("call", CALLS)
def test_keywords_and_errors(native, call):
    assert_same_as_numpy(call, SMALL_RANGE)
