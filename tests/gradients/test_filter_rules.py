"""The gradients of the linear filters, against finite differences."""

import numpy as np
import pytest
from finite_differences import assert_gradients, assert_second_derivatives, gradients_of
from support import kernels_run, make_device, sample

import gputensor as gt
from gputensor.core.errors import NoGradient
from gputensor.scipy import ndimage, signal

MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]
X, WEIGHTS = sample((4, 5), "f8"), sample((3, 2), "f8", 1)


@pytest.mark.parametrize("mode", MODES)
def test_input_and_weights(host, mode):
    assert_gradients(lambda x, w: ndimage.correlate(x, w, mode=mode, cval=2, origin=(1, -1)), X, WEIGHTS)
    assert_gradients(lambda x, w: ndimage.convolve(x, w, mode=mode, axes=1), X, WEIGHTS[0])
    assert_gradients(lambda x, w: ndimage.convolve1d(x, w, 0, mode=mode, origin=2), X, sample(19, "f8"))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("gaussian_filter", (1.2, (0, 1))),
        ("uniform_filter", ((2, 7),)),
        ("sobel", ()),
        ("laplace", ()),
        ("gaussian_gradient_magnitude", (0.7,)),
    ],
)
def test_filters_with_fixed_weights(host, name, args, mode):
    assert_gradients(lambda x: getattr(ndimage, name)(x, *args, mode=mode, cval=1), X)


def test_three_axes_and_an_output(host):
    assert_gradients(lambda x: ndimage.gaussian_gradient_magnitude(x, 0.5), sample((2, 3, 3), "f8"))
    assert_gradients(lambda x: ndimage.gaussian_filter(y := x.copy(), 1, output=y), X)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("boundary", ["fill", "symm"])
def test_convolve2d(host, mode, boundary):
    assert_gradients(lambda x, w: signal.convolve2d(x, w, mode, boundary, 1), X, WEIGHTS)


@pytest.mark.parametrize("dtypes", [("c16", "f8"), ("f8", "c16"), ("c16", "c16")], ids=str)
def test_complex_operands(host, dtypes):
    assert_gradients(ndimage.correlate, sample((3, 4), dtypes[0]), sample((2, 3), dtypes[1]))


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_second_derivatives(host, mode):
    assert_second_derivatives(lambda x, w: ndimage.convolve(x, w, mode=mode), X[:3, :3], WEIGHTS)


def test_kernels_give_the_hosts_gradients(native):
    def model(x, w):
        return ndimage.uniform_filter1d(ndimage.convolve(x, w), 4, mode="constant") ** 2

    operands = sample((40, 50), "f4"), sample((3, 4), "f4")
    with gt.profile() as profile:
        got = gradients_of(model, *operands)
    assert "stencil" in kernels_run(profile)
    with gt.use_device(make_device("host")):
        want = gradients_of(model, *operands)
    for mine, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-4, atol=1e-4)


def test_what_has_no_gradient_is_refused(host):
    x, tracked = gt.asarray(X), gt.asarray(X, requires_grad=True)
    for call in (
        lambda: ndimage.median_filter(tracked, 3),
        lambda: ndimage.maximum_filter(tracked, 3),
        lambda: ndimage.grey_erosion(x, structure=tracked),
        lambda: ndimage.gaussian_filter(x, abs(tracked[0, 0])),
        lambda: ndimage.gaussian_filter(x, abs(tracked[0, :2])),
        lambda: ndimage.sobel(x, mode="constant", cval=tracked[0, 0]),
    ):
        with pytest.raises(NoGradient):
            call()
