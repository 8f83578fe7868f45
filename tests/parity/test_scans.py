"""Running sums and products, `accumulate` and `reduceat`, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_as_numpy, axes_of, dtypes, kernels_run, make_device, sample, strided_arrays

import gputensor as gt

# One long row, several, short and tiny ones, and columns that are few, many, short and long.
SHAPES = [(1,), (140_003,), (3, 20_001), (37, 150), (700, 3), (20_000, 3), (17_000, 33), (2, 5, 1100), (3, 0)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_cumsum_along_every_axis(device, shape):
    a = sample(shape, np.int64)
    profile = assert_same_as_numpy(lambda x: [np.cumsum(x, axis) for axis in (None, *range(x.ndim))], a)
    assert device.kind == "host" or not a.size or kernels_run(profile) & {"scan_walk", "scan_tiles"}


@pytest.mark.parametrize("variant", ["small-gpu", "wide", "wide-gpu"])
def test_other_devices(variant):
    def body(x):
        return np.cumsum(x), np.cumsum(x, 0), np.add.reduceat(x, [5, 2, 4000])

    assert_same_as_numpy(body, sample((5000, 17), np.complex128), device=make_device(variant), atol=1e-9)


@given(strided_arrays(), st.sampled_from([np.cumsum, np.cumprod, np.nancumsum, np.nancumprod]), st.data())
def test_any_dtype_and_strides(native, a, function, data):
    axis, tolerance = data.draw(axes_of(a)), 2e-2 if a.dtype == np.float16 else 1e-5
    assert_same_as_numpy(lambda x: function(x, axis), a, rtol=tolerance, atol=tolerance)


def test_a_result_keeps_the_order_of_memory(native):
    a = sample((4, 5, 6)).transpose(2, 0, 1)
    assert_same_as_numpy(lambda x: np.cumsum(x, 1).strides, a)


def test_a_formula_fuses_into_the_load(cl_device):
    profile = assert_same_as_numpy(lambda x: np.cumsum(x * x + 1, 1), sample((9, 300), np.int32))
    assert profile.launches == 1


def test_a_long_float_sum_is_accurate_and_repeatable(cl_device):
    a = np.abs(sample(1 << 21))
    x = gt.asarray(a)
    first = np.asarray(np.cumsum(x))
    np.testing.assert_allclose(first, np.cumsum(a, dtype=np.float64), rtol=1e-5)
    assert all(np.array_equal(first, np.cumsum(x)) for _ in range(3))


@pytest.mark.parametrize(
    ("shape", "axis"), [((2_000_003,), 0), ((70, 20_001), 1), ((90, 150), 1), ((20_000, 33), 0)], ids=str
)
def test_a_distribution_never_dips_and_is_level_at_zeros(cl_device, shape, axis):
    rng = np.random.default_rng(0)
    weights = (rng.random(shape) ** 40 * (rng.random(shape) < 0.5)).astype(np.float32)
    with gt.profile() as profile:
        steps = np.diff(np.cumsum(gt.asarray(weights), axis).download(), axis=axis, prepend=0)
    assert kernels_run(profile) & {"scan_walk", "scan_tiles"}
    assert (steps >= 0).all() and not steps[weights == 0].any()


def test_a_product_of_probabilities_never_rises(cl_device):
    rng = np.random.default_rng(0)
    chances = (1 - rng.random(100_003) ** 40 / 999).astype(np.float32)
    steps = np.diff(np.cumprod(gt.asarray(chances)).download(), prepend=1)
    assert (steps <= 0).all() and not steps[chances == 1].any()


def test_equal_rows_have_equal_sums(cl_device):
    sums = np.asarray(np.cumsum(gt.asarray(np.tile(sample(777), (50, 1))), axis=1))
    assert (sums == sums[0]).all()


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_a_product_stays_zero_before_factors_that_overflow(cl_device, dtype):
    assert_same_as_numpy(np.cumprod, np.arange(40_000).astype(dtype))


def test_a_product_whose_stretches_overflow(cl_device):
    factors = np.concatenate([[2.0**-100], np.tile(np.repeat([2.0**100, 2.0**-100], 2), 9000)])
    assert_same_as_numpy(np.cumprod, factors.astype(np.float32))


def test_nan_spreads_or_is_skipped(cl_device):
    a = np.round(sample(40_000) * 10)
    a[25_000] = np.nan
    assert_same_as_numpy(lambda x: (np.nancumsum(x), np.maximum.accumulate(x), np.fmin.accumulate(x)), a)


@pytest.mark.parametrize(
    ("ufunc", "dtype"),
    [(np.subtract, "f4"), (np.floor_divide, "i4"), (np.logical_xor, "f4"), (np.gcd, "i2"), (np.equal, "?")],
)
def test_other_ufuncs(device, ufunc, dtype):
    def body(x):
        return ufunc.accumulate(x, 1), ufunc.reduceat(x, [0, 90, 7, 8], 1)

    assert_same_as_numpy(body, sample((3, 200), dtype))


@pytest.mark.parametrize("axis", [0, 1])
def test_reduceat_with_uneven_and_overlapping_stretches(device, axis):
    starts = np.array([0, 5, 3, 4000, 70_000, 70_000, 31, 32, 1024, 33_792, 1, 99_999])
    a = np.moveaxis(sample((3, 100_003), np.int64), 1, axis).copy()
    profile = assert_same_as_numpy(lambda x, at: np.add.reduceat(x, at, axis), a, starts)
    assert device.kind == "host" or "reduce_segments" in kernels_run(profile)


@given(dtypes("biuf"), st.none() | dtypes("biuf"), st.none() | dtypes("biuf"))
def test_dtype_and_out(native, operand, dtype, out):
    a = np.abs(sample(6, np.int8) // 9).astype(operand)
    target = None if out is None else np.zeros(6, out)
    assert_same_as_numpy(lambda x, y: np.cumsum(x, dtype=dtype, out=y), a, target)


CALLS = [
    lambda x: np.cumsum(x, out=x.reshape(-1)),
    lambda x: np.add.accumulate(x[::-1], out=x),
    lambda x: np.cumsum(x[0, 0]),
    lambda x: np.cumsum(x[0, 0, ...], -1),
    lambda x: np.cumulative_sum(x, axis=1, include_initial=True),
    lambda x: np.cumulative_prod(x[:0], axis=0, include_initial=True),
    lambda x: np.cumulative_prod(x[0]),
    lambda x: np.add.accumulate(x[0], axis=None),
    lambda x: np.add.accumulate(x, axis=(1,)),
    lambda x: np.divide.accumulate(x),
    lambda x: np.add.reduceat(x, []),
    lambda x: np.add.reduceat(x, x[0, :2] % 3, axis=-1),
    lambda x: np.cumsum(x, 2),
    lambda x: np.cumsum(x, 1.0),
    lambda x: np.cumsum(x, 0, out=x[0]),
    lambda x: np.cumulative_sum(x),
    lambda x: np.add.accumulate(x, axis=None),
    lambda x: np.add.accumulate(x[0, 0]),
    lambda x: np.negative.accumulate(x),
    lambda x: np.less.accumulate(x),
    lambda x: np.bitwise_or.accumulate(x / 2),
    lambda x: np.add.reduceat(x, [0, 3]),
    lambda x: np.add.reduceat(x, [-1]),
    lambda x: np.add.reduceat(x, [[0]]),
    lambda x: np.add.reduceat(x, x[0] / 2),
]


@pytest.mark.parametrize("call", CALLS)
def test_edge_cases_and_errors(native, call):
    assert_same_as_numpy(call, np.arange(1, 13).reshape(3, 4))


@pytest.mark.large
def test_more_than_2_to_the_31_elements(native):
    size = (1 << 31) + 1001
    sums = np.cumsum(np.broadcast_to(gt.asarray(np.uint8(3)), size), dtype=np.uint8)
    np.testing.assert_array_equal(sums[-2000:], np.arange(size - 1999, size + 1) * 3 % 256)
