"""The gradients of reductions, scans, `reduceat` and `ufunc.at`."""

import functools
import itertools

import numpy as np
import pytest
from finite_differences import assert_gradients, assert_second_derivatives, gradients_of
from hypothesis import given
from hypothesis import strategies as st
from support import axes_of, sample, shapes, strided_arrays

import gputensor as gt

nan, inf = np.nan, np.inf
DOUBLES = st.sampled_from([np.float64, np.complex128])
ARRAYS = strided_arrays(DOUBLES, shapes(1, 3, 1, 4))
REAL_FOLDS = [np.maximum, np.minimum, np.fmax, np.fmin, np.hypot, np.logaddexp, np.logaddexp2]
ORDERED = [np.subtract, np.divide, np.arctan2]
FOLDS = [np.add, np.multiply, *REAL_FOLDS, *ORDERED]
WITH_ZEROS = np.array([[2.0, 3, 0.5, -1], [2, 0, 3, 4], [0, 5, 0, 2], [0, 0, 0, 3]])


def name(function):
    return function.__name__


@pytest.mark.parametrize(
    "function", [np.sum, np.mean, np.var, np.std, np.prod, np.max, np.min, np.ptp], ids=name
)
@given(ARRAYS, st.data())
def test_reduction(host, function, a, data):
    axes = tuple(data.draw(st.permutations(range(a.ndim)))[: data.draw(st.integers(0, a.ndim))])
    keepdims = data.draw(st.booleans())
    assert_gradients(lambda x: function(x[::-1], axes, keepdims=keepdims), a)


@pytest.mark.parametrize("function", [np.cumsum, np.cumprod], ids=name)
@given(strided_arrays(DOUBLES, shapes(0, 3, 0, 5)), st.data())
def test_scan(host, function, a, data):
    axis = data.draw(st.none() | axes_of(a))
    assert_gradients(lambda x: function(x, axis), a, rtol=1e-5)


@pytest.mark.parametrize("ufunc", FOLDS, ids=name)
@pytest.mark.parametrize("axis", [0, 1])
def test_methods_of_a_ufunc(host, ufunc, axis):
    def methods(x):
        if x.requires_grad:
            return ufunc.reduce(x, axis), ufunc.accumulate(x, axis), ufunc.reduceat(x, [1, 4, 4, 0], axis)
        # The differences are taken a call at a time: with AVX-512, NumPy's own `arctan2.reduce` is wrong.
        rows = list(np.moveaxis(x, axis, 0))
        prefixes = list(itertools.accumulate(rows, ufunc))
        runs = [functools.reduce(ufunc, rows[1:4]), rows[4], rows[4], prefixes[-1]]
        return prefixes[-1], np.stack(prefixes, axis), np.stack(runs, axis)

    a = sample((5, 6), np.float64, 3)
    a += np.sign(a) / 2
    assert_gradients(methods, a)
    assert_second_derivatives(methods, a, rtol=1e-5)


def updated(ufunc, key):
    def update(x, *values):
        x = x.copy()
        ufunc.at(x[:, ::-1], key, *values)
        return x

    return update


@pytest.mark.parametrize("ufunc", FOLDS, ids=name)
@pytest.mark.parametrize(
    ("key", "shape"),
    [([2, 0, 2, 2], (4, 4)), ((slice(1, None), [1, 1, 3]), (3,)), (([0, 1, 0], [2, 2, 2]), ()), (1, (4,))],
)
def test_at(host, ufunc, key, shape):
    operands = sample((3, 4), np.float64), np.asarray(sample(shape, np.float64, 1) + 0.1)
    assert_gradients(updated(ufunc, key), *operands)
    assert_second_derivatives(updated(ufunc, key), *operands, rtol=1e-5)


@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.divide], ids=name)
def test_at_with_complex_values(host, ufunc):
    assert_gradients(updated(ufunc, [2, 0, 2]), sample((3, 4), complex), sample((3, 1), complex, 1))


def test_at_with_one_operand(host):
    assert_gradients(updated(np.sin, [2, 0, 2]), sample((3, 4), np.float64))


def test_at_leaves_the_other_elements_their_gradient(host):
    a = np.array([[0, inf, nan, 2], [0, -inf, nan, 0]])
    for ufunc in (np.multiply, np.hypot, np.fmax):
        of_a, _ = gradients_of(updated(ufunc, (0, 0)), a, np.array(1.0))
        np.testing.assert_array_equal(of_a[:, :3], 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.prod(x, 1),
        lambda x: np.cumprod(x, 1),
        lambda x: np.multiply.reduceat(x.ravel(), [0, 4, 8, 12]),
    ],
)
def test_products_with_zeros(host, function):
    assert_gradients(function, WITH_ZEROS)
    assert_second_derivatives(function, WITH_ZEROS)


@pytest.mark.parametrize(
    ("function", "x", "gradient"),
    [
        (np.max, [1, 3, 3, 2], [0, 0.5, 0.5, 0]),
        (np.max, [1, nan], [0, 1]),
        (np.nanmin, [1, nan, 1], [0.5, 0, 0.5]),
        (np.nanmax, [nan, nan], [0, 0]),
        (lambda x: np.maximum.reduceat(x, [0, 3]), [3, 1, 3, 0], [0.5, 0, 0.5, 1]),
        (np.prod, [1e-200, 1e-200], [1e-200, 1e-200]),
        (np.logaddexp.reduce, [-inf, -inf], [0.5, 0.5]),
        (np.logaddexp.reduce, [1e300, 1e300, 0], [0.5, 0.5, 0]),
        (np.std, [2, 2], [0, 0]),
        (np.nanstd, [1, nan, 3], [-0.5, 0, 0.5]),
        (np.nanvar, [nan, nan], [0, 0]),
        (np.linalg.norm, [0, 0], [0, 0]),
        (lambda x: np.linalg.norm(x, 3), [0, 0], [0, 0]),
        (lambda x: np.linalg.norm(x, 0.5), [0, 4], [0, 1]),
        (lambda x: np.sum(x, where=np.isfinite(x)), [inf, 1], [0, 1]),
    ],
)
def test_awkward_points(host, function, x, gradient):
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(gradients_of(function, np.array(x, float))[0], gradient, equal_nan=False)


@pytest.mark.parametrize("function", [np.sum, np.prod, np.max], ids=name)
def test_initial_and_where(host, function):
    mask = np.array([[True, False, True], [False, False, False]])
    operands = sample((2, 3), np.float64), np.array(-0.3)
    assert_gradients(lambda x, first: function(x, 1, initial=first[()], where=mask), *operands)


def test_the_sum_of_nothing_has_a_gradient_of_zero(host):
    x = gt.asarray([1.0, 2.0], requires_grad=True)
    (x[x > 5].sum() + x[[]].sum() + x[:0].prod()).backward()
    assert x.grad.tolist() == [0, 0]


def test_many_ties_in_half_precision(host):
    (gradient,) = gradients_of(lambda x: x.max() * 1024, np.ones(1 << 17, np.float16))
    np.testing.assert_array_equal(gradient, 1 / 128)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(0) * x.mean() + x.max(0) * x.std(0),
        lambda x: np.cumsum(x, 1),
        lambda x: np.prod(x, 1),
        lambda x: np.add.reduceat(x, [0, 3], 1),
        lambda x: updated(np.maximum, [0, 0])(x[:2], x[2:]),
    ],
)
def test_on_the_device(native, function):
    assert_gradients(function, sample((4, 5), np.float64))
