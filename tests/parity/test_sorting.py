"""Sorting and searching, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_as_numpy, axes_of, kernels_run, make_device, sample, strided_arrays

import gputensor as gt
from gputensor.core.dtypes import DTYPES


def any_bits(shape, dtype, seed=0):
    """Values from all over a dtype's range, with ties, and with every special value that it has."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return sample(shape, dtype, seed)
    part = np.empty(0, dtype).real.dtype
    values = rng.integers(0, 256, np.prod(shape) * dtype.itemsize, np.uint8).view(part)
    if part.kind == "f":
        special = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1, np.finfo(part).smallest_subnormal]
    else:
        special = [0, 1, np.iinfo(part).min, np.iinfo(part).max]
    chosen = rng.random(values.size) < 0.3
    values[chosen] = rng.choice(np.array(special, part), chosen.sum())
    return values.view(dtype).reshape(shape)


def both(x, axis=-1):
    return np.sort(x, axis), np.argsort(x, axis, kind="stable")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(native, dtype):
    for shape in [(20_001,), (30, 13)]:
        assert_same_as_numpy(both, any_bits(shape, dtype))


@pytest.mark.parametrize("dtype", ["f4", "i8"])
@pytest.mark.parametrize(
    "shape", [(1,), (700, 3), (37, 150), (3, 2049), (3, 9001), (300_007,), (3, 0)], ids=str
)
def test_every_length(device, shape, dtype):
    profile = assert_same_as_numpy(both, any_bits(shape, dtype))
    sorts = {"merge_sort", "radix_scatter", "numpy_sort"}
    assert device.kind == "host" or 0 in shape or kernels_run(profile) & sorts


@pytest.mark.parametrize(("variant", "dtype"), [("small-gpu", "f8"), ("wide", "i2"), ("wide-gpu", "u1")])
def test_other_devices(variant, dtype):
    for shape in [(2, 20_001), (3, 2100)]:
        assert_same_as_numpy(both, any_bits(shape, dtype), device=make_device(variant))


@pytest.mark.parametrize("mask", [0, 0xFF, 0xFF00, 0xFF00FF, 0xFF00FF00FF0000])
def test_bytes_that_never_vary(cl_device, mask):
    a = any_bits(20_001, np.int64) & mask
    assert_same_as_numpy(lambda x: (both(x), both(x[::-1]), both(x - 7)), a)


def test_sorted_values_keep_their_bits(cl_device):
    for shape in [(20_001,), (50, 13), (5, 200)]:
        a = any_bits(shape, np.float32)
        got, stable = (np.asarray(np.sort(gt.asarray(a), stable=flag)).view("u4") for flag in (False, True))
        np.testing.assert_array_equal(np.sort(got), np.sort(a.view("u4")))
        np.testing.assert_array_equal(stable, np.sort(a, stable=True).view("u4"))


@pytest.mark.parametrize("function", [np.sort, np.argsort])
@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_a_sort_needs_two_more_copies_at_most(cl_device, function, dtype):
    x, pool = gt.asarray(sample(1 << 18, dtype)), cl_device._backend.pool
    before, pool.peak_bytes = pool.used, 0
    result = function(x[::-1])
    assert pool.peak_bytes - before - result.nbytes < 2.2 * x.nbytes


@given(strided_arrays(), st.data())
def test_any_axis_and_strides(native, a, data):
    axis = data.draw(st.none() | axes_of(a))
    assert_same_as_numpy(lambda x: both(x, axis), a)


def test_results_are_stored_as_numpy_stores_them(native):
    a = sample((4, 5, 6)).transpose(2, 0, 1)
    assert_same_as_numpy(lambda x: [each.strides for axis in (0, 2) for each in both(x, axis)], a)


def test_lexsort(device):
    keys = sample((3, 40, 90), np.int64) // 40
    assert_same_as_numpy(lambda x: (np.lexsort(x), np.lexsort((x[0], x[1] / 2), axis=0)), keys)


@pytest.mark.parametrize("dtype", ["f4", "u1", "f2", "c16"])
def test_searchsorted(device, dtype):
    table, needles = np.sort(any_bits(1000, dtype)), any_bits((7, 33), dtype, seed=1)
    profile = assert_same_as_numpy(
        lambda a, v: [np.searchsorted(a, v, side) for side in ("left", "right")], table, needles
    )
    assert device.kind == "host" or "search" in kernels_run(profile)


CALLS = [
    lambda x: x.sort(0),
    lambda x: np.sort_complex(x),
    lambda x: np.sort_complex(x.astype(np.int8)),
    lambda x: np.argsort(x[0, 0]),
    lambda x: np.lexsort(x[0]),
    lambda x: np.searchsorted([-50, 0, 50], x),
    lambda x: np.searchsorted(np.sort(x[0]), 2.5),
    lambda x: np.searchsorted(np.sort(x[0]).astype(np.int8), 1000),
    lambda x: np.searchsorted(x[0, :0], x),
    lambda x: np.searchsorted(x[0], x, sorter=np.argsort(x[0])),
    lambda x: [
        np.digitize(x, edges, right) for edges in ([-9, 2, 2, 70], [70, 2, -9], []) for right in (0, 1)
    ],
    lambda x: np.digitize(2, np.sort(x[0])[::-1]),
    lambda x: np.digitize(x, [0, 50, np.nan]),
    lambda x: np.digitize(x, [np.nan, 50, 0]),
    lambda x: np.digitize(x, [np.nan, 0, 50]),
    lambda x: np.sort(x, 2),
    lambda x: np.sort(x[0, 0, ...]),
    lambda x: np.sort(x, kind="bogo"),
    lambda x: np.sort(x, kind="stable", stable=True),
    lambda x: np.argsort(x, order="field"),
    lambda x: np.lexsort((x, x[0])),
    lambda x: np.lexsort(x[:0]),
    lambda x: np.searchsorted(x, 1),
    lambda x: np.searchsorted(x[0], 1, "middle"),
    lambda x: np.searchsorted(x[0], 1, sorter=[0]),
    lambda x: np.searchsorted(x[0], 1, sorter=[9] * 5),
    lambda x: np.searchsorted(x[0], 1, sorter=x[0] / 2),
    lambda x: np.digitize(x, [1, 3, 2]),
    lambda x: np.digitize(x * 1j, [1, 2]),
]


@pytest.mark.parametrize("call", CALLS)
def test_edge_cases_and_errors(native, call):
    assert_same_as_numpy(call, sample((4, 5), np.int64))


@pytest.mark.large
def test_more_than_2_to_the_31_elements(native):
    size = (1 << 31) + 1001
    x = gt.zeros(size, np.uint8)
    x[:3], x[-2:] = 9, 7
    np.testing.assert_array_equal(np.sort(x)[-6:], [0, 7, 7, 9, 9, 9])


@pytest.mark.parametrize("dtype", [np.bool_, np.int32, np.float32, np.complex64])
def test_descending(native, dtype):
    """New in NumPy 2.5. With an earlier one, both raise TypeError."""
    values = sample((3, 20), dtype)
    values[:, 5:10] = values[:, :5]
    values[0, 3] = {"b": True, "i": -(2**31)}.get(values.dtype.kind, np.nan)
    assert_same_as_numpy(lambda x: np.sort(x, descending=True), values)
    assert_same_as_numpy(lambda x: np.argsort(x, stable=True, descending=True), values)


def test_a_stable_sort_of_floats_keeps_every_bit_and_needs_no_indices(cl_device):
    values = sample((1 << 16, 3))
    ties = np.array([0, 1 << 31, 0x7FC00001, 0xFFC00002, 0x7FC00003], np.uint32).view(np.float32)
    values[::2] = ties[sample((1 << 15, 3), np.uint8) % 5]
    x, pool = gt.asarray(values), cl_device._backend.pool
    before, pool.peak_bytes = pool.used, 0
    result = np.asarray(np.sort(x, 0, kind="stable"))
    assert pool.peak_bytes - before - result.nbytes < 2.2 * x.nbytes
    assert result.tobytes() == np.sort(values, 0, kind="stable").tobytes()
