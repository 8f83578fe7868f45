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


def test_the_gradient_of_shared_weights_is_one_product(native):
    x, w = gt.asarray(sample((8, 16, 40))), gt.asarray(sample((40, 48)), requires_grad=True)
    y, seed = x @ w, gt.asarray(sample((8, 16, 48)))
    gt.synchronize(y, seed)
    with gt.profile() as backward:
        y.backward(seed)
        gt.synchronize(w.grad)
    with gt.profile() as product:
        gt.synchronize(x.reshape(-1, 40).T @ (+seed).reshape(-1, 48))
    assert backward._calls.keys() == product._calls.keys()
    assert backward.launches == product.launches
