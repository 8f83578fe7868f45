"""The kernels that scatter, accumulate and count."""

import math

import numpy as np
import pytest
from support import assert_equal, assert_same_as_numpy, kernels_run, make_device, put, sample

from gputensor.backends.opencl.launchers import scatter


def indices(count, length, seed=0):
    return np.random.default_rng(seed).integers(-length, length, count)


def assign(x, index, values):
    x[index] = values


def assert_ran(device, profile, on_gpu):
    if device.kind != "host":
        assert (on_gpu if device._backend.traits.gpu_shaped else "scatter_in_order") in kernels_run(profile)


@pytest.mark.parametrize("shape", [(7,), (3000,), (40, 3), (40, 70)])
def test_the_last_duplicate_wins(device, shape):
    values = sample((5000, *shape[1:]), seed=1)
    profile = assert_same_as_numpy(assign, sample(shape), indices(5000, shape[0]), values)
    assert_ran(device, profile, "claim_rows")


@pytest.mark.parametrize("length", [50, 3_000_000])
def test_duplicates_across_launches_and_in_a_hash_table(cl_device, monkeypatch, length):
    monkeypatch.setattr(scatter, "_MAX_RIVALS", 1024)
    index = indices(700, length)[indices(3000, 700)]
    assert_same_as_numpy(assign, np.zeros(length, np.float32), index, sample(3000))


@pytest.mark.parametrize(
    ("ufunc", "dtype", "operand", "shape", "kernel"),
    [
        (np.add, "i8", "i8", (9,), "fold_atomic"),
        (np.subtract, "i8", "i4", (20_000,), "fold_atomic"),
        (np.add, "u4", "i8", (300, 33), "fold_atomic"),
        (np.add, "i1", "i1", (5, 3), "fold_atomic"),
        (np.add, "?", "?", (4000,), "fold_atomic"),
        (np.minimum, "i2", "i2", (101,), "fold_atomic"),
        (np.maximum, "f4", "f8", (101,), "fold_atomic"),
        (np.fmin, "f8", "f8", (101,), "fold_atomic"),
        (np.add, "f8", "f8", (9,), "add_limbs"),
        (np.subtract, "f4", "f4", (300, 33), "add_limbs"),
        (np.add, "c8", "c16", (5, 3), "add_limbs"),
        (np.add, "f4", "f4", (2_000_000,), "fold_sorted"),
        (np.add, "f2", "f2", (9,), "fold_sorted"),
        (np.add, "i4", "f8", (9,), "fold_sorted"),
        (np.multiply, "i8", "i8", (900, 2), "fold_sorted"),
    ],
)
def test_at_counts_every_repeat(cl_device, ufunc, dtype, operand, shape, kernel):
    values = sample((2000, *shape[1:]), operand, 1)
    if np.dtype(dtype).kind in "fc" and ufunc in (np.add, np.subtract):
        values = np.round(values * 20)
    start = sample(shape, np.int8 if dtype != "?" else bool).astype(dtype)
    profile = assert_same_as_numpy(ufunc.at, start, indices(2000, shape[0]), values)
    assert_ran(cl_device, profile, kernel)


@pytest.mark.parametrize(
    "update",
    [
        lambda x, i: np.negative.at(x, i),
        lambda x, i: np.add.at(x, (i, i[::-1]), 300),
        lambda x, i: np.greater.at(x, i, 300),
        lambda x, i: np.divide.at(x, i, 300),
        lambda x, i: np.add.at(x, i, 1.5),
        lambda x, i: np.add.at(x, (slice(None), i), x[0, 0]),
        lambda x, i: np.add.at(x, slice(1, None), x[0]),
        lambda x, i: np.add.at(x, x > 0, 1),
        lambda x, i: np.add.at(x, i + 9, 1),
        lambda x, i: np.add.at(x, i, [1, 2]),
        lambda x, i: np.add.at(x, i),
        lambda x, i: np.negative.at(x, i, 1),
        lambda x, i: np.divmod.at(x, i, 1),
        lambda x, i: np.power.at(x * 1, i, -1),
    ],
)
def test_at_takes_any_index_and_checks_its_arguments(native, update):
    assert_same_as_numpy(update, sample((4, 4), np.int8), indices(9, 4))


def test_each_float_sum_keeps_its_own_accuracy(cl_device):
    bins = np.arange(6000) % 60
    weights = np.abs(sample(6000, np.float64)) * 10.0 ** (10 * bins - 305)
    exact = np.array([math.fsum(weights[each::60]) for each in range(60)])
    assert_equal(np.bincount(put(bins), put(weights)), exact, rtol=2e-15)


def test_float_sums_of_special_values(cl_device):
    pairs = [(np.inf, 1), (-np.inf, 1e300), (np.inf, -np.inf), (np.nan, 1), (0, 0), (5e-324, 5e-324)]
    weights = np.array([*pairs, (1e308, 1e308), (2.0**53 - 1, -(2.0**53))]).ravel()
    assert_same_as_numpy(np.bincount, np.arange(weights.size) // 2, weights)


def test_float_sums_on_a_gpu_do_not_depend_on_order():
    device, order = make_device("gpu-shaped"), np.random.default_rng(0).permutation(6000)
    bins, weights = np.arange(6000) % 60, sample(6000, np.float64)
    first, second = (np.bincount(*put((bins[at], weights[at]), device)) for at in (order, order[::-1]))
    assert_equal(first, np.asarray(second))


@pytest.mark.parametrize(
    ("size", "bins"), [(1, 1), (40_001, 1), (40_001, 700), (40_001, 9000), (999, 50_000)]
)
def test_counting(cl_device, size, bins):
    profile = assert_same_as_numpy(np.bincount, indices(size, bins).astype(np.int32) % bins)
    assert "count_bins" in kernels_run(profile)


@pytest.mark.parametrize("variant", ["small-gpu", "wide", "wide-gpu"])
def test_other_limits(variant):
    def everything(x, index, values):
        x[index] = values
        np.add.at(x, index, values)
        return np.bincount(index % 50), np.bincount(index % 50, values)

    arguments = sample(50, np.int64), indices(3000, 50), sample(3000, np.int64)
    assert_same_as_numpy(everything, *arguments, device=make_device(variant))


@pytest.mark.parametrize("place", [0, 17, 70_000])
def test_the_range_of_values_is_found_anywhere(cl_device, place):
    def both(index, x):
        return np.histogram_bin_edges(x), x[index]

    index, x = indices(70_001, 9), sample(70_001)
    index[place], x[place] = 70_000, -9
    assert "extremes" in kernels_run(assert_same_as_numpy(both, index, x))
    index[place] = -70_002
    assert_same_as_numpy(both, index, x)
    x[place] = np.nan
    assert_same_as_numpy(both, index, x)


@pytest.mark.parametrize("shape", [(50, 64), (7, 3, 67)])
@pytest.mark.parametrize("stray", [0, 2**40, -51])
def test_long_rows_are_copied_whole_and_still_checked(cl_device, shape, stray):
    index = indices(300, shape[0]).reshape(2, -1).T
    index[9, 1] = stray
    profile = assert_same_as_numpy(lambda x, index: x[::-1][index], sample(shape), index)
    assert "take_rows" in kernels_run(profile)
