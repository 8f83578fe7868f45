"""Reductions against NumPy, through every shape of kernel."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    assert_same_as_numpy,
    axes_of,
    dtypes,
    kernels_run,
    make_device,
    sample,
    shapes,
    strided_arrays,
)

import gputensor as gt
from gputensor.functions.math import reductions
from gputensor.functions.statistics import moments

# One of each way that a reduction is shared out: (shape, axis).
GEOMETRIES = [
    ((5,), None),
    ((300_001,), None),
    ((37, 1003), 1),
    ((3, 9000), 1),
    ((3, 300_001), 1),
    ((5000, 3), 1),
    ((900, 11), 1),
    ((3003, 70), 0),
    ((5, 4100), 0),
    ((50_000, 3), 0),
    ((7, 300, 5), 1),
]
FUNCTIONS = [
    np.sum,
    np.prod,
    np.min,
    np.max,
    np.mean,
    np.var,
    np.std,
    np.any,
    np.all,
    np.count_nonzero,
    np.ptp,
]
NAN_FUNCTIONS = [
    np.nansum,
    np.nanprod,
    np.nanmin,
    np.nanmax,
    np.nanmean,
    np.nanvar,
    np.nanstd,
    np.nanargmax,
    np.nanargmin,
]


def tolerance(dtype):
    """NumPy sums these few values in another order, and float16 ones down a first axis in float16."""
    eps = np.finfo(dtype if np.dtype(dtype).kind in "fc" else np.float64).eps
    return {"rtol": 16 * float(eps), "atol": 64 * float(eps)}


@pytest.mark.parametrize(("function", "dtype"), [(np.sum, "i2"), (np.var, "f8"), (np.argmax, "f4")])
def test_every_geometry(cl_device, function, dtype):
    for shape, axis in GEOMETRIES:
        profile = assert_same_as_numpy(
            lambda a, axis=axis: function(a, axis), sample(shape, dtype), rtol=1e-12
        )
        assert kernels_run(profile) & {"reduce_rows", "reduce_columns"}
        assert profile.launches <= 2


@pytest.mark.parametrize("variant", ["small-gpu", "wide", "wide-gpu"])
def test_lowered_limits_and_64_bit_addresses(variant):
    for shape, axis in [((3, 300_001), 1), ((3, 9000), 1), ((3003, 70), 0)]:
        a = sample(shape, "f8")[::-1]
        profile = assert_same_as_numpy(
            lambda a, axis=axis: np.argmin(a, axis), a, device=make_device(variant)
        )
        assert profile.launches


@given(strided_arrays(shape=shapes(max_side=5)), st.sampled_from(FUNCTIONS), st.booleans(), st.data())
def test_any_dtype_strides_and_axes(cl_device, a, function, keepdims, data):
    axis = data.draw(st.none() | st.lists(axes_of(a), max_size=a.ndim).map(tuple) | st.integers(-5, 5))
    if function is np.prod and a.dtype.kind in "fc":
        a = np.asarray(1 + a / 16, a.dtype)  # so that no order of multiplying underflows
    assert_same_as_numpy(lambda x: function(x, axis=axis, keepdims=keepdims), a, **tolerance(a.dtype))


@given(
    strided_arrays(shape=shapes(max_side=40, max_dims=3)), st.sampled_from([np.argmin, np.argmax]), st.data()
)
def test_first_extreme_of_any_dtype(cl_device, a, function, data):
    axis = data.draw(st.none() | axes_of(a))
    assert_same_as_numpy(lambda x: function(x, axis, keepdims=True), a)


@pytest.mark.parametrize("function", [np.max, np.argmax, np.argmin])
@pytest.mark.parametrize("axis", [0, 1])
def test_nan_wins_and_the_first_of_equals_wins(cl_device, function, axis):
    a = np.round(sample((300, 1003)))
    a[1, [700, 900]], a[[5, 299], 1002], a[2], a[:, 3] = np.nan, -np.nan, -np.inf, np.inf
    assert_same_as_numpy(lambda x: function(x, axis), a)


@pytest.mark.parametrize("function", NAN_FUNCTIONS)
def test_nan_forms(native, function):
    a = sample((6, 50), "f8")
    a[a > 0.8] = np.nan
    assert_same_as_numpy(lambda x: function(x, axis=1), a, rtol=1e-13)
    a[2] = np.nan
    assert_same_as_numpy(lambda x: function(x, axis=1), a, rtol=1e-13)


KEYWORDS = {
    "dtype": lambda a, mask, out: np.sum(a, 1, dtype=np.int8),
    "integer mean": lambda a, mask, out: np.mean(a * 9, 1, dtype=np.int32),
    "out": lambda a, mask, out: np.sum(a, 1, out=out) is out,
    "out of mean": lambda a, mask, out: np.mean(a, 1, out=out) is out,
    "out in the input": lambda a, mask, out: np.max(a, 1, out=a[:, 0]),
    "wrong out": lambda a, mask, out: np.sum(a, 0, out=out),
    "initial": lambda a, mask, out: (np.sum(a, 1, initial=5), np.max(a, initial=9), np.min(a[:0], initial=2)),
    "where": lambda a, mask, out: (
        np.sum(a, 1, where=mask),
        np.all(a > 0, 1, where=mask[0]),
        np.mean(a, 1, where=mask),
    ),
    "where and initial": lambda a, mask, out: np.max(a, 1, where=mask, initial=-1),
    "where without initial": lambda a, mask, out: np.max(a, 1, where=mask),
    "where of numbers": lambda a, mask, out: np.sum(a, where=a),
    "ddof": lambda a, mask, out: (np.var(a, 1, ddof=1), np.std(a, 1, correction=1), np.var(a, 1, ddof=50)),
    "var where": lambda a, mask, out: np.var(a, 1, where=mask, ddof=1),
    "var mean": lambda a, mask, out: np.var(a, 1, mean=np.mean(a, 1, keepdims=True)),
    "complex var": lambda a, mask, out: np.var(a * (1 + 2j), 1),
    "empty": lambda a, mask, out: (
        np.sum(a[:0], 0),
        np.prod(a[:0]),
        np.mean(a[:0], 0),
        np.max(a[:0], 1),
        np.var(a[:0]),
    ),
    "empty max": lambda a, mask, out: np.max(a[:0], 0),
    "empty argmax": lambda a, mask, out: np.argmax(a[:0]),
    "no axes": lambda a, mask, out: (np.sum(a, ()), np.var(a, ())),
    "repeated axis": lambda a, mask, out: np.sum(a, (0, -2)),
    "list of axes": lambda a, mask, out: np.sum(a, [0]),
    "other ufuncs": lambda a, mask, out: (
        np.logical_xor.reduce(mask),
        np.hypot.reduce(a, 1),
        np.subtract.reduce(a, 1),
    ),
    "no such loop": lambda a, mask, out: np.bitwise_and.reduce(a),
}


@pytest.mark.parametrize("name", KEYWORDS)
def test_keywords(native, name):
    assert_same_as_numpy(
        KEYWORDS[name], sample((6, 50), "f8"), sample((6, 50), bool), np.zeros(6), rtol=1e-12
    )


@given(strided_arrays(dtypes("iufc"), shapes(min_dims=1, min_side=1, max_side=4)), st.data())
def test_the_host_back_end_runs_the_same_compositions(a, data):
    axis, x = data.draw(axes_of(a)), gt.asarray(a, device="host")
    for ours, theirs in [(reductions.sum, np.sum), (reductions.argmax, np.argmax), (moments.var, np.var)]:
        np.testing.assert_allclose(np.asarray(ours(x, axis)), theirs(a, axis), **tolerance(a.dtype))


@pytest.mark.parametrize(("shape", "axis"), [((3_000_000,), 0), ((3, 1_000_000), 1), ((200_000, 20), 0)])
def test_long_float32_sums_stay_accurate(cl_device, shape, axis):
    total = np.sum(gt.asarray(np.full(shape, 0.3, np.float32)), axis)
    np.testing.assert_allclose(np.asarray(total), float(np.float32(0.3)) * shape[axis], rtol=5e-7)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_variance_far_from_zero(cl_device, axis):
    a = sample((700, 900)) + np.float32(30_000)
    np.testing.assert_allclose(
        np.asarray(np.var(gt.asarray(a), axis)), np.var(a.astype("f8"), axis), rtol=3e-6
    )


def test_infinities_and_overflow(cl_device):
    a = sample((4, 1003))
    a[0, 7], a[1, [7, 800]], a[2, 500] = np.inf, [np.inf, -np.inf], 1e30
    assert_same_as_numpy(lambda x: (np.sum(x, 1), np.var(x, 1)), a, rtol=1e-5)


@pytest.mark.large
def test_past_two_billion_elements(native):
    x = gt.zeros((1 << 31) + 77, np.int8)
    x[-3] = 5
    y = x * 2 + 1
    gt.synchronize(y)
    assert (int(np.sum(y)), int(np.argmax(y))) == (x.size + 10, x.size - 3)
    assert np.asarray(np.sum(y[:-77].reshape(-1, 64), 0)).tolist() == [1 << 25] * 64
    assert int(np.max(y[13:].reshape(-1, 64), 1)[-1]) == 11


def test_moments_of_a_0d_array_take_an_axis_where_numpys_do(native):
    for function in (np.mean, np.nanmean, lambda a, axis: np.mean(a, axis, where=np.True_)):
        assert_same_as_numpy(lambda a, function=function: function(a, 0), sample(()))


@pytest.mark.parametrize("function", [np.mean, np.var, np.std])
def test_moments_in_an_integer_dtype_round_and_fail_as_numpys_do(native, function):
    gt.config.fallback = "allow"
    a = sample((3, 4), np.int64)
    assert_same_as_numpy(lambda a, out: function(a, 0, np.int64, out), a, np.zeros(4))
    assert_same_as_numpy(lambda a: function(a, 0, np.int64), a)


@pytest.mark.parametrize(
    "function", [np.sum, np.max, np.ptp, np.mean, np.var, np.nanvar, np.median, np.subtract.reduce]
)
@pytest.mark.parametrize(("operand", "out"), [("f8", "i8"), ("i8", "i1"), ("i8", "?")])
def test_a_narrow_out_gets_numpys_running_casts(native, function, operand, out):
    gt.config.fallback = "allow"
    a = np.random.default_rng(0).uniform(-300, 300, (4, 9000)).astype(operand)
    assert_same_as_numpy(lambda x, y: function(x, axis=0, out=y), a, np.zeros(9000, out))


@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("c16")], ids=str)
def test_a_sum_that_starts_from_minus_zero(native, dtype):
    a = -np.array([[0, 0, 0], [0, 1, -1], [0, 0, 2], [0, 0, 0]], dtype)
    a[3, 1], zero = 0, a[0, 0]

    def body(x, start):
        sums = [np.sum(x, 1, initial=each) for each in (None, 0.0, -0.0, zero, start)]
        sums += [np.sum(x, 1, initial=zero, where=x == 0), np.sum(x[:, :0], 1, initial=zero)]
        return [*sums, *(np.signbit(part) for each in sums for part in (each.real, each.imag))]

    assert assert_same_as_numpy(body, a, np.array(zero)).launches


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("length", [2, 37, 5000])
def test_a_variance_overflows_where_numpys_does(cl_device, dtype, length):
    largest = np.finfo(dtype).max
    firsts_and_others = [(largest, largest), (1, -largest), (largest, 1), (np.inf, 1), (1, -np.inf), (2, 2)]
    a = np.array([[first] + [other] * (length - 1) for first, other in firsts_and_others], dtype)
    a = np.vstack([a, [[largest, -largest] + [0] * (length - 2)]], dtype=dtype)
    assert_same_as_numpy(lambda x: (np.var(x, 1), np.std(x.T.copy(), 0), [np.var(row) for row in x]), a)
