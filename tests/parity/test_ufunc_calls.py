"""How a ufunc is called: broadcasting, promotion, operands of every sort, and keywords."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    assert_equal,
    assert_same_as_numpy,
    dtypes,
    kernels_run,
    put,
    sample,
    shapes,
    strided_arrays,
)

import gputensor as gt

EXACT = [
    np.add,
    np.subtract,
    np.maximum,
    np.less,
    np.equal,
    np.divmod,
    np.logical_xor,
    np.bitwise_or,
    np.copysign,
]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
EXAMPLES = settings(max_examples=3 * settings.default.max_examples)


def broadcastable(shape):
    """Arrays that broadcast to a shape."""
    sides = st.tuples(*[st.sampled_from([n, n, 1]) for n in shape])
    return strided_arrays(shape=st.builds(lambda kept, cut: kept[cut:], sides, st.sampled_from([0, 0, 1])))


@EXAMPLES
@given(st.sampled_from(EXACT), shapes(), st.data())
def test_any_strides_dtypes_and_broadcast(native, ufunc, shape, data):
    assert_same_as_numpy(ufunc, data.draw(broadcastable(shape)), data.draw(broadcastable(shape)))


@EXAMPLES
@given(st.sampled_from([np.add, np.less, np.minimum]), shapes(max_dims=3), st.data())
def test_keywords(native, ufunc, shape, data):
    a, b, out = (
        data.draw(broadcastable(shape)),
        data.draw(broadcastable(shape)),
        data.draw(strided_arrays(shape=shape)),
    )
    mask = data.draw(st.just(True) | strided_arrays(np.dtype(bool), shape[1:]))
    casting = data.draw(st.sampled_from(["unsafe", "unsafe", "same_kind", "safe", "no"]))
    dtype = data.draw(st.none() | dtypes("ifc"))

    def call(a, b, out, mask):
        if out.dtype.kind == "u":  # a negative float has no agreed unsigned value
            a, b = abs(a), abs(b)
        return ufunc(a, b, out=out, where=mask, casting=casting, dtype=dtype) is out

    assert_same_as_numpy(call, a, b, out, mask)


SCALARS = [True, 3, 300, -1, 2**63, 2.5, 1e300, 1j, np.int8(3), np.uint64(3), np.float32(2.5), np.array(2.5)]


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "c8"])
def test_scalars_promote_as_in_numpy_on_either_side(native, dtype):
    for scalar in SCALARS:
        assert_same_as_numpy(lambda x, s=scalar: s + x + s, sample(20, dtype))


@pytest.mark.parametrize("dtype", ["i1", "u8"])
def test_comparisons_take_python_ints_of_any_size(native, dtype):
    def compare(x, number):
        results = [op(x, number) for op in COMPARISONS] + [np.less(number, x), np.greater_equal(number, x)]
        gt.synchronize()
        return results

    limits = np.iinfo(dtype)
    for number in (limits.min - 1, limits.min, limits.max, limits.max + 1, -(10**30), 10**30):
        assert_same_as_numpy(compare, np.array([limits.min, 0, 5, limits.max], dtype), number)


CALLS = {
    "lists": lambda x: ([1, 2, 3, 4] * x, np.add(x, [[1], [2], [3]]), x - range(4)),
    "ndarrays": lambda x: (np.arange(4.0) - x, x * np.arange(4, dtype=">i4"), np.ones((3, 1)) < x),
    "0-d tensors": lambda x: (x[0, 0] - x, x / x[1, 1, ...], x[0, 0] * x[1, 1], -x[0, 1, ...]),
    "none": lambda x: (x == None, x != None, x[0, 0] == None, np.not_equal(None, x)),  # noqa: E711
    "text": lambda x: (x == "text", x != b"text", "text" == x),  # noqa: SIM300
    "shapes that clash": lambda x: x + x.T,
    "out is too small": lambda x: np.add(x, 1, out=x[0]),
    "out is larger": lambda x: np.add(x[0], 1, out=x),
    "out alone is an array": lambda x: np.add(1, 2.5, out=x),
    "out is a list": lambda x: np.add(x, 1, out=[0]),
    "out is read-only": lambda x: np.add(x, 1, out=np.broadcast_to(0.0, x.shape)),
    "out overlaps": lambda x: (np.add(x[:-1], x[1:], out=x[1:]), np.negative(x[::-1], x)),
    "out overlaps, masked": lambda x: np.add(x[:, :-1], 1, out=x[:, 1:], where=x[:, :-1] > 0),
    "out is strided, masked": lambda x: np.divide(1, x[:, :2], out=x[:, ::2], where=[True, False]),
    "two outs swap with the inputs": lambda x: np.divmod(x[0], x[1], out=(x[1], x[0])),
    "two outs, masked": lambda x: np.modf(x[0] * 9, out=(x[0], x[1]), where=x[1] > 0),
    "one out of two": lambda x: np.frexp(x, out=(x, None)),
    "where is false": lambda x: np.add(x, 1, out=x, where=False),
    "where is not boolean": lambda x: np.add(x, 1, out=x, where=x),
    "dtype": lambda x: (np.add(x, 1, dtype="f4"), np.add(x, 1, dtype=np.dtypes.Complex64DType)),
    "dtype needs an unsafe cast": lambda x: np.add(x, 1, dtype=int),
    "unsafe scalars": lambda x: (
        np.add(x, 1.5, dtype=int, casting="unsafe"),
        np.add(x, 1j, dtype="f", casting="unsafe"),
    ),
    "signature": lambda x: (np.add(x, x, signature="ff->f"), np.less(x, 0, signature=("e", "e", None))),
    "unknown casting": lambda x: np.add(x, 1, casting="any"),
    "unknown order": lambda x: np.add(x, 1, order="X"),
    "no loop": lambda x: x << 1,
    "in place, lossy": lambda x: operator.iadd(x.astype(int), 0.5),
    "in-place powers": lambda x: (
        operator.ipow(x * (1 + 0.3j), 2),
        operator.ipow(x, 2),
        operator.ipow(x, 0.5),
    ),
    "negative exponent": lambda x: x.astype(int) ** -1,
    "negative exponents": lambda x: 2 ** (x * 9).astype(int),
    "negative exponents in a list": lambda x: x.astype(int) ** [1, 2, -3, 4],
    "negative exponents, none used": lambda x: x[:0].astype(int) ** -1,
    "negative exponents, masked": lambda x: np.power(2, (x * 9).astype(int), out=x, where=x > 0),
    "outer": lambda x: (np.subtract.outer(x, x[0]), np.add.outer([1, 2], x.T), np.multiply.outer(x[0, 0], 2)),
    "outer with keywords": lambda x: np.add.outer(x[:, 0], x[0], out=x, dtype="f4"),
}


@pytest.mark.parametrize("name", CALLS)
def test_call(native, name):
    assert_same_as_numpy(CALLS[name], sample((3, 4), float))


def test_an_ndarray_as_out_is_filled_and_returned(native):
    values, out = sample((3, 4)), np.full((3, 8), -1.0)
    want, target = out.copy(), out[:, ::2]
    np.multiply(values, 2, out=want[:, ::2], where=values > 0)
    with gt.profile() as profile:
        assert np.multiply(put(values), 2, out=target, where=put(values) > 0) is target
    np.testing.assert_array_equal(out, want)
    assert "map" in kernels_run(profile)


def test_an_ndarray_operand_is_read_at_the_call(native):
    other, single = np.ones(5), np.array(2.0)
    result = (put(np.arange(5.0)) + other) * single
    other[:] = single[...] = 0
    assert_equal(result, np.arange(2.0, 12, 2))


@pytest.mark.parametrize("order", ["K", "A", "C", "F", "f", None])
def test_order_sets_the_strides(native, order):
    for values in (sample((2, 3, 4)), sample((2, 3, 4)).T, sample((2, 3, 4)).transpose(1, 0, 2)):
        assert np.add(put(values), 1, order=order).strides == np.add(values, 1, order=order).strides


def test_dropping_an_imaginary_part_warns(native):
    z, x = put(sample(4, complex)), put(sample(4))
    for keywords in ({"dtype": float}, {"out": x}, {"out": x, "where": x > 0}):
        with pytest.warns(np.exceptions.ComplexWarning):
            np.add(z, 1, casting="unsafe", **keywords)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_fusing_rounds_after_every_operation(cl_device, dtype):
    a, b = sample(4096, dtype) * 100, sample(4096, dtype, seed=1)
    profile = assert_same_as_numpy(lambda a, b, c, d: (a * b - c * d) + (a * b + c) / 3 * 3, a, b, a, b)
    assert profile.launches == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("min_device_size", [0, 1000])
@pytest.mark.parametrize("ufunc", [np.add, np.divmod])
def test_a_mask_with_an_explicit_lack_of_out_gives_no_warning(native, ufunc, min_device_size):
    gt.config.min_device_size = min_device_size
    a, mask = np.arange(4.0), np.array([True, False, True, True])
    out = None if ufunc.nout == 1 else (None, None)
    got, want = (np.array(ufunc(x, 2, where=mask, out=out))[..., mask] for x in (gt.asarray(a), a))
    np.testing.assert_array_equal(got, want)
