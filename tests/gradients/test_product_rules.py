"""The gradients of products, linear algebra, convolution and Fourier transforms."""

import numpy as np
import pytest
from finite_differences import assert_gradients, assert_second_derivatives
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from support import sample

import gputensor as gt

DOUBLES = st.sampled_from([np.float64, np.complex128])


@given(mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=3), DOUBLES, DOUBLES)
def test_matmul(host, shapes, first, second):
    a, b = shapes.input_shapes
    assert_gradients(np.matmul, sample(a, first), sample(b, second, 1))


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,kj->ki", [(2, 3), (4, 3)]),
        ("iij,jk->k", [(2, 2, 3), (3, 4)]),
        ("ij,j->i", [(2, 3), (1,)]),
        ("bij,bjk->ik", [(1, 2, 3), (4, 3, 2)]),
        ("i,j,ijk->", [(2,), (3,), (2, 3, 4)]),
        (",i->i", [(), (3,)]),
        ("...i,...i", [(2, 1, 3), (4, 3)]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_einsum(host, subscripts, shapes, dtype):
    operands = [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    assert_gradients(lambda *x: np.einsum(subscripts, *x), *operands)
    assert_second_derivatives(lambda *x: np.einsum(subscripts, *x), *operands)


def test_products_of_views_that_repeat(host):
    a, b = sample(3, np.float64), sample((3, 2), np.float64, 1)
    assert_gradients(lambda a, b: np.broadcast_to(a, (4, 3)) @ np.broadcast_to(b, (5, 3, 2)), a, b)


def test_matmul_on_the_device(native):
    assert_gradients(lambda x, w: x @ w.T, sample((3, 9, 40)), sample((12, 40), seed=1), rtol=1e-5)


@pytest.mark.parametrize("transposed", [False, True])
def test_the_gradient_of_shared_weights_is_one_product(native, transposed):
    x = gt.asarray(sample((8, 16, 40)))
    w = gt.asarray(sample((48, 40) if transposed else (40, 48)), requires_grad=True)
    y, seed = x @ (w.T if transposed else w), gt.asarray(sample((8, 16, 48)))
    gt.synchronize(y, seed)
    with gt.profile() as backward:
        y.backward(seed)
        gt.synchronize(w.grad)
    rows = x.reshape(-1, 40)
    with gt.profile() as product:
        gt.synchronize((+seed).reshape(-1, 48).T @ rows if transposed else rows.T @ (+seed).reshape(-1, 48))
    assert backward._calls.keys() == product._calls.keys()
    assert backward.launches == product.launches


def positive_definite(a):
    return a @ a.conj().mT + np.eye(a.shape[-1])


LINEAR_ALGEBRA = {
    "solve": lambda a: (np.linalg.solve(a, a[0, :, :2] ** 2), np.linalg.solve(a[0], a[1, 0])),
    "inv": np.linalg.inv,
    "det": lambda a: (np.linalg.det(a), np.linalg.det(a[0])),
    "slogdet": lambda a: (np.linalg.slogdet(a), np.linalg.slogdet(a[0])),
    "cholesky": lambda a: np.linalg.cholesky(positive_definite(a)),
    "one triangle": lambda a: [np.linalg.cholesky(a + 9 * np.eye(3), upper=upper) for upper in (False, True)],
}


@pytest.mark.parametrize("name", LINEAR_ALGEBRA)
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_linear_algebra(host, name, dtype):
    a = sample((2, 3, 3), dtype) + 2 * np.eye(3)
    assert_gradients(LINEAR_ALGEBRA[name], a)
    assert_second_derivatives(LINEAR_ALGEBRA[name], a, rtol=1e-5)


@pytest.mark.parametrize("name", ["solve", "det", "cholesky"])
def test_linear_algebra_on_the_device(native, name):
    assert_gradients(LINEAR_ALGEBRA[name], sample((2, 3, 3), np.float64) + 2 * np.eye(3))


def test_determinants_of_singular_matrices(host):
    a = np.array([[[1.0, 2, 3], [2, 4, 6], [0, 1, 5]], np.ones((3, 3)), np.eye(3)])
    assert_gradients(np.linalg.det, a)
    assert_second_derivatives(np.linalg.det, a)


MODES = ["valid", "same", "full"]


@pytest.mark.parametrize("function", [np.convolve, np.correlate])
@given(st.integers(1, 50), st.integers(1, 9), st.sampled_from(MODES), DOUBLES, st.booleans())
def test_sliding_sums(host, function, n, k, mode, dtype, swapped):
    operands = sample(n, dtype), sample(k, dtype, 1)
    assert_gradients(lambda a, v: function(a, v, mode), *operands[:: -1 if swapped else 1])


@pytest.mark.parametrize("mode", MODES)
def test_convolution_on_the_device(cl_device, mode):
    assert_gradients(lambda a, v: np.convolve(a, v, mode), sample(3000, np.float64), sample(6, np.float64, 1))


NORMS = st.sampled_from([None, "backward", "ortho", "forward"])
OF_REAL_INPUT = ("rfft", "ihfft", "rfftn")


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@given(st.integers(2, 7), st.none() | st.integers(1, 9), st.sampled_from([0, -1]), NORMS, DOUBLES)
def test_fft(host, name, length, n, axis, norm, dtype):
    a = sample((length, length + 1), np.float64 if name in OF_REAL_INPUT else dtype)
    assert_gradients(lambda x: getattr(np.fft, name)(x, n, axis, norm), a)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
@given(st.none() | st.tuples(st.integers(1, 6), st.integers(1, 6)), st.permutations(range(3)), NORMS)
def test_fftn(host, name, s, axes, norm):
    a = sample((3, 4, 5), np.float64 if name in OF_REAL_INPUT else np.complex128)
    assert_gradients(lambda x: getattr(np.fft, name)(x, s, axes[:2], norm), a)


def spectral_filter(x):
    return np.fft.irfft2(abs(np.fft.rfft2(x)) * np.fft.fft(x)[:, :5])


def test_second_derivatives_of_transforms_and_convolutions(host):
    assert_second_derivatives(spectral_filter, sample((8, 8), np.float64), rtol=1e-5)
    assert_second_derivatives(np.convolve, sample(7, np.complex128), sample(3, np.complex128, 1))


def test_fft_on_the_device(native):
    assert_gradients(spectral_filter, sample((8, 8)), rtol=1e-5)
