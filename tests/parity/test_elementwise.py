"""The elementwise functions that are not ufuncs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_as_numpy, put, sample, shapes, strided_arrays

import gputensor as gt

SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 0.5, 1.5, -2.5, 0.125, 12.345, -1250, 1e-9])


def values_of(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "biu":
        return np.array([0, 1, 5, 15, 25, 127, -128, -35]).astype(dtype)
    values = SPECIAL.astype(dtype)
    if dtype.kind == "c":
        values.imag = np.roll(SPECIAL, 5)
    return values


def together(function):
    """The function, with its results computed at once so that they share kernels."""

    def run(*arrays):
        results = function(*arrays)
        gt.synchronize()
        return results

    return run


@given(shapes(), st.data())
def test_where(native, shape, data):
    arrays = [data.draw(strided_arrays(shape=shape[cut:])) for cut in data.draw(st.permutations([0, 0, 1]))]
    assert_same_as_numpy(np.where, *arrays)


CALLS = {
    "where": lambda x: (
        np.where(x, x, 0),
        np.where(x, 1, 2.5),
        np.where(x, np.float32(1), x),
        np.where(True, x, 1j),
    ),
    "where, a large scalar": lambda x: np.where(x, x, 1000),
    "where, one choice": lambda x: np.where(x, x),
    "clip": lambda x: (np.clip(x, 1, 9), np.clip(x, 9, 1), np.clip(x, x[::-1], 2.5), np.clip(x, np.nan, 3)),
    "clip, open": lambda x: (np.clip(x, None, 3), np.clip(x, min=1), np.clip(x, -999, 999)),
    "clip to out": lambda x: np.clip(x, x[3], x[5], out=x, where=x != 0),
    "clip, one bound": lambda x: np.clip(x, 1),
    "clip, bounds twice": lambda x: np.clip(x, 1, 2, max=3),
    "round": lambda x: (np.round(x), np.around(x[1])),
    "round to decimals": lambda x: [np.round(x, decimals) for decimals in (1, 2, -1, -2)],
    "round to out": lambda x: np.round(x, -1, out=x),
    "round, bad decimals": lambda x: np.round(x, 1.5),
    "fix": np.fix,
    "nan_to_num": lambda x: (np.nan_to_num(x), np.nan_to_num(x, nan=np.inf, posinf=7, neginf=-7)),
    "nan_to_num in place": lambda x: np.nan_to_num(x, copy=False) is x,
    "infinities": lambda x: (np.isposinf(x), np.isneginf(x)),
    "real or complex": lambda x: (np.isreal(x), np.iscomplex(x)),
    "isclose": lambda x: (
        np.isclose(x, x[::-1], atol=3),
        np.isclose(x, x, equal_nan=True),
        np.isclose(1, x, 0.5),
    ),
    "select": lambda x: np.select([x == 0, x != x[5]], [x, 3], default=x[6]),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("dtype", ["?", "i1", "f2", "f8", "c8"])
@pytest.mark.parametrize("name", CALLS)
def test_exact_function(native, name, dtype):
    assert_same_as_numpy(together(CALLS[name]), values_of(dtype))


def test_clip_keeps_numpys_sign_of_zero(native):
    zeros = np.array([0.0, -0.0] * 20)
    assert_same_as_numpy(lambda x: np.signbit(np.clip(x, 0, 1)), zeros)


@pytest.mark.parametrize("dtype", ["i4", "f4", "f8", "c16"])
@pytest.mark.parametrize("function", [np.angle, lambda x: np.angle(x, deg=True), np.sinc, np.i0])
def test_transcendental_function(native, function, dtype):
    values = np.concatenate([np.linspace(-30, 30, 241), [np.nan, np.inf] * (dtype != "i4")]).astype(dtype)
    values = values * (1 + 0.1j) if dtype == "c16" and function is not np.sinc else values
    assert_same_as_numpy(function, values, rtol=20 * np.finfo("f4" if dtype == "f4" else "f8").eps)


OTHERS = {
    "allclose": lambda x: (
        np.allclose(x, x + 1e-9),
        np.allclose(x, x + 1e-3),
        np.allclose(np.zeros(4), x, atol=9),
    ),
    "array_equal": lambda x: [np.array_equal(x, y) for y in (x, x + 1, x[0], None, "text", [[1], [2, 3]])],
    "array_equal with NaN": lambda x: [
        np.array_equal(np.sqrt(x), np.sqrt(x), each) for each in (False, True)
    ],
    "array_equiv": lambda x: (
        np.array_equiv(x * 0, [0] * 4),
        np.array_equiv(x, x[0]),
        np.array_equiv(x, x.T),
    ),
    "real_if_close": lambda x: [np.real_if_close(y) for y in (x, x + 1e-15j, x + 1e-9j)],
    "where, indices": lambda x: np.where(x > 0),
    "select broadcasts": lambda x: np.select([x[0] > 0, x[:, :1] > 0], [1, np.arange(4)], 2.5),
    "select, not boolean": lambda x: np.select([x], [x]),
    "select, lengths differ": lambda x: np.select([x > 0], [x, x]),
    "select, empty": lambda x: np.select([], [], x),
    "piecewise": lambda x: np.piecewise(x, [x < -0.5, x > 0.5], [lambda v, k: v * k, 7, lambda v, k: -v], 3),
    "piecewise, one condition": lambda x: np.piecewise(x, x > 0, [1]),
    "piecewise, too many pieces": lambda x: np.piecewise(x, [x > 0], [1, 2, 3]),
    "emath roots": lambda x: (np.emath.sqrt(x), np.emath.sqrt(abs(x)), np.emath.sqrt((x * 9).astype("i2"))),
    "emath logarithms": lambda x: (np.emath.log(x), np.emath.log2(x), np.emath.log10(x), np.emath.logn(3, x)),
    "emath arcs": lambda x: (np.emath.arccos(x), np.emath.arcsin(x / 9), np.emath.arctanh(x)),
    "emath power": lambda x: (np.emath.power(x, 2), np.emath.power(abs(x * 9).astype(int) + 1, -2)),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_function(native, name):
    rtol = 1e-6 if name == "emath roots" else 1e-14
    assert_same_as_numpy(together(OTHERS[name]), sample((3, 4), float), rtol=rtol)


def test_functions_fuse_into_one_kernel(native):
    z = put(sample(100, np.complex64))
    with gt.profile() as profile:
        x = np.clip(np.angle(np.round(z * 2, 1)), -1, 1)
        np.asarray(np.where(np.isclose(x, 1), np.sinc(x), np.nan_to_num(x)))
    assert profile.launches == 1


def test_isclose_uploads_an_ndarray_once(native):
    values = sample(1000)
    tensor = put(values)
    with gt.profile() as profile:
        assert np.allclose(tensor, values, equal_nan=True)
    assert profile.bytes_to_device == values.nbytes
