"""The gradients of elementwise operations."""

import numpy as np
import pytest
from finite_differences import assert_gradients, assert_second_derivatives, gradients_of
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from support import sample

from gputensor.core.ops import UFUNCS, clip_ufunc

nan, inf = np.nan, np.inf


def domain(ufunc, x):
    """Values moved to where a real ufunc is defined, and not too steep."""
    if x.dtype.kind == "c":
        return x
    if ufunc in (np.arcsin, np.arccos, np.arctanh):
        return np.asarray(0.9 * np.sin(x))
    if ufunc in (np.floor_divide, np.divmod, np.remainder, np.fmod):
        return np.asarray(x + np.sign(x) / 4)
    positive = (np.sqrt, np.log, np.log2, np.log10, np.log1p, np.arccosh, np.power, np.float_power)
    return np.asarray(abs(x) + 1.1) if ufunc in positive else x


FLOATING = [
    pytest.param(ufunc, np.dtype(char), id=f"{ufunc.__name__}-{char}")
    for ufunc in UFUNCS
    if ufunc is clip_ufunc or ufunc is getattr(np, ufunc.__name__, None)  # SciPy's may have been added
    for char in "dD"
    if any(f"{char * ufunc.nin}->{result}" in types for types in ufunc.types for result in "dD")
]


def operands(ufunc, dtype, shapes, seed=0):
    return [domain(ufunc, sample(shape, dtype, seed + k)) for k, shape in enumerate(shapes[: ufunc.nin])]


@pytest.mark.parametrize(("ufunc", "dtype"), FLOATING)
@settings(max_examples=settings().max_examples // 3)  # there are a hundred of these
@given(mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_side=3), st.integers(0, 9))
def test_ufunc(host, ufunc, dtype, shapes, seed):
    assert_gradients(ufunc, *operands(ufunc, dtype, shapes.input_shapes, seed), rtol=1e-5)


@pytest.mark.parametrize(("ufunc", "dtype"), FLOATING)
def test_second_derivatives(host, ufunc, dtype):
    assert_second_derivatives(ufunc, *operands(ufunc, dtype, [(2, 3), (3,), (2, 1)]), rtol=1e-5)


@pytest.mark.parametrize(("ufunc", "dtype"), [case for case in FLOATING if case.values[0].nin == 2])
def test_with_a_number(host, ufunc, dtype):
    (x,) = operands(ufunc, dtype, [(5,)])
    assert_gradients(lambda x: (ufunc(x, 1.3), ufunc(1.3, x)), x, rtol=1e-5)


@pytest.mark.parametrize("exponent", [-2, -1, 0, 0.5, 1, 2, 2.5, 3, 4, 5])
def test_constant_power(host, exponent):
    assert_second_derivatives(lambda x: x**exponent, abs(sample(4, np.float64)) + 0.5)


def test_real_and_complex_operands_mix(host):
    x, z = sample(4, np.float64), sample(4, np.complex128, 1)
    assert_gradients(lambda x, z: (x * z, z / x, np.angle(z) * x, z.real * z.imag, z**x), x, z)


def test_ldexp(host):
    assert_gradients(lambda x: np.ldexp(x, np.arange(-2, 2)), sample(4, np.float64))


def test_a_formula_on_the_device(native):
    def formula(x, y):
        return np.tanh(x * y) / np.hypot(x, 2) + np.maximum(x, y) ** 3 - np.clip(np.exp(y), 0.5, 2)

    assert_gradients(formula, sample((3, 4)), sample(4, seed=1), rtol=1e-4)


@pytest.mark.parametrize("x", [-40, -18.001, -3, 0, 1e-9, 0.15, 0.17, 7, 17.999, 300])
@pytest.mark.parametrize("function", [np.i0, np.sinc])
def test_special_function(host, function, x):
    assert_gradients(function, np.array([x], float))
    assert_second_derivatives(function, np.array([x], float))


@pytest.mark.parametrize("name", ["psi", "rgamma", "exprel"])
@pytest.mark.parametrize("x", [-4.3, -0.499, 1e-2, 0.501, 3, 25])
def test_scipy_function(host, name, x):
    function = getattr(pytest.importorskip("scipy.special"), name)
    assert_gradients(function, np.array([x], float))
    assert_second_derivatives(function, np.array([x], float), rtol=1e-5)


def test_rgamma_at_its_zeros(host):
    assert_gradients(pytest.importorskip("scipy.special").rgamma, np.array([0.0, -1, -2]))


@pytest.mark.parametrize("name", ["boxcox", "boxcox1p", "inv_boxcox", "inv_boxcox1p"])
def test_box_cox_transform(host, name):
    function = getattr(pytest.importorskip("scipy.special"), name)
    assert_gradients(function, np.array([[0.3], [1], [2.5]]), np.array([-0.2, 0, 1.5]))


@pytest.mark.parametrize(
    ("function", "x", "y", "of_x", "of_y"),
    [
        (np.maximum, [1, 2, 3], [2, 2, 2], [0, 0.5, 1], [1, 0.5, 0]),
        (np.minimum, [1, 2, 3], [2, 2, 2], [1, 0.5, 0], [0, 0.5, 1]),
        (np.fmax, [nan, 2, 3, nan], [2, 2, nan, nan], [0, 0.5, 1, 0], [1, 0.5, 0, 0]),
        (lambda x, y: clip_ufunc(x, y, 3), [0, 1, 3, 4], [1, 1, 1, 1], [0, 1, 1, 0], [1, 0, 0, 0]),
        (np.power, [0, 0, 0, 2], [0, 1, 2, 0], [0, 1, 0, 0], [0, 0, 0, np.log(2)]),
        (np.hypot, [0, 0], [0, -2], [0, 0], [0, -1]),
        (np.arctan2, [0, 0], [0, 1e-200], [0, 1e200], [0, 0]),
        (np.logaddexp, [-inf, -inf, 1e4, 1e300], [-inf, 0, 0, 1e300], [0.5, 0, 1, 0.5], [0.5, 1, 0, 0.5]),
        (lambda x, y: abs(x) + abs(y * 1j), [0, -1], [0, -1], [0, -1], [0, -1]),
        (lambda x, y: np.floor(x) + np.sign(y) + x // y, [1.5], [0.3], [0], [0]),
        (lambda x, y: np.where(np.isnan(x), y, x) * inf, [nan, 1], [1, 1], [0, inf], [inf, 0]),
        (
            lambda x, y: np.divide(x, y, out=np.zeros_like(x), where=y != 0),
            [1, 1],
            [0, 2],
            [0, 0.5],
            [0, -0.25],
        ),
        (lambda x, y: np.log(x, out=y.copy(), where=x > 0), [0, 2], [5, 5], [0, 0.5], [1, 0]),
    ],
)
def test_awkward_points(host, function, x, y, of_x, of_y):
    with np.errstate(all="ignore"):
        found = gradients_of(function, np.array(x, float), np.array(y, float))
    np.testing.assert_allclose(found, [of_x, of_y], equal_nan=False)
