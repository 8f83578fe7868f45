"""Convolution, pooling and im2col against plain NumPy, and their gradients against finite differences."""

import numpy as np
import pytest
from finite_differences import assert_gradients, assert_second_derivatives, gradients_of
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_equal, kernels_run, make_device, put, sample, strided_arrays

import gputensor as gt
from gputensor import nn
from gputensor.nn import convolution

POOLS = {nn.max_pool2d: (np.max, -np.inf), nn.min_pool2d: (np.min, np.inf), nn.avg_pool2d: (np.mean, 0)}


def windows(x, size, stride, padding, fill=0):
    """Of NCHW images, as (n, c, y, x, i, j)."""
    padded = np.pad(x, [(0, 0), (0, 0), *[(n, n) for n in padding]], constant_values=fill)
    return sliding_window_view(padded, size, (2, 3))[:, :, :: stride[0], :: stride[1]]


def conv2d(x, weight, bias, stride, padding):
    return (
        np.einsum("ncyxij,ocij->noyx", windows(x, weight.shape[2:], stride, padding), weight)
        + bias[:, None, None]
    )


def pooled(pool, x, *where):
    reduce, fill = POOLS[pool]
    return reduce(windows(x, *where, fill), axis=(4, 5))


def arranged(x, layout):
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1)) if layout == "NHWC" else x


def check_convolution(x, weight, stride, padding, layout, tolerance):
    bias = sample(len(weight), x.dtype, 2)

    def function(*arguments):
        return nn.conv2d(*arguments, stride, padding, layout=layout)

    arguments = arranged(x, layout), weight, bias
    want = arranged(conv2d(x.astype(float), weight, bias, stride, padding), layout).astype(x.dtype)
    assert_equal(function(*put(arguments)), want, tolerance, 10 * tolerance)
    assert_gradients(function, *arguments, rtol=max(tolerance, 1e-6))
    return function, *arguments


def check_pool(pool, x, where, layout, tolerance):
    def function(x):
        return pool(x, *where, layout=layout)

    given = arranged(x, layout)
    assert_equal(function(put(given)), arranged(pooled(pool, x, *where), layout), tolerance, tolerance)
    assert_gradients(function, given, rtol=max(tolerance, 1e-6))
    return function, given


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


IMAGES = strided_arrays(np.float64, st.tuples(*[st.integers(1, 3)] * 2, *[st.integers(4, 7)] * 2))
LAYOUTS = st.sampled_from(["NCHW", "NHWC"])


@given(IMAGES, pairs(1, 4), pairs(1, 3), pairs(0, 4), LAYOUTS)
def test_any_convolution_on_the_host(x, size, stride, padding, layout):
    with gt.use_device("host"):
        weight = sample((2, x.shape[1], *size), float, 1) / 4
        assert_second_derivatives(*check_convolution(x, weight, stride, padding, layout, 1e-12))


@given(st.sampled_from(list(POOLS)), IMAGES, pairs(1, 4), pairs(1, 3), pairs(0, 2), LAYOUTS)
def test_any_pool_on_the_host(pool, x, size, stride, padding, layout):
    padding = tuple(min(each, n // 2) for each, n in zip(padding, size, strict=True))
    with gt.use_device("host"):
        assert_second_derivatives(*check_pool(pool, x, (size, stride, padding), layout, 1e-12))


@pytest.mark.parametrize(("layout", "stride"), [("NHWC", (1, 1)), ("NCHW", (2, 3))])
def test_convolution_on_the_device(native, layout, stride, monkeypatch):
    monkeypatch.setattr(convolution, "_WORTH_REORDERING", 0)
    check_convolution(sample((2, 5, 7, 9)), sample((6, 5, 3, 2), seed=1), stride, (1, 2), layout, 1e-5)


@pytest.mark.parametrize(("pool", "layout"), [(nn.max_pool2d, "NHWC"), (nn.min_pool2d, "NCHW")])
def test_extremes_on_the_device(cl_device, pool, layout):
    with gt.profile() as profile:
        for where in [((3, 2), (2, 1), (1, 1)), ((2, 2), (3, 3), (0, 0))]:
            check_pool(pool, sample((2, 19, 7, 8)), where, layout, 0)
    assert {"window_extremes", "fold_windows"} <= kernels_run(profile)


def test_means_on_the_device(native):
    check_pool(nn.avg_pool2d, sample((2, 19, 7, 8)), ((3, 2), (2, 1), (1, 1)), "NHWC", 1e-6)


def test_wide_addresses_and_other_dtypes():
    with gt.use_device(make_device("wide-gpu")):
        x, where = sample((2, 5, 18, 18), float), ((17, 17), (1, 1), (1, 1))
        check_pool(nn.max_pool2d, x, where, "NHWC", 0)
        x = x.astype(np.float16)
        assert_equal(nn.min_pool2d(x, *where), pooled(nn.min_pool2d, x, *where))


def test_ties_nan_and_padding_in_a_pool(device):
    x = np.float32([[1, 1, np.nan, 5], [1, 1, np.nan, 0], [-np.inf] * 4, [-np.inf] * 4]).reshape(1, 1, 4, 4)
    assert_equal(nn.min_pool2d(-x, 2), -np.float32([[[[1, np.nan], [-np.inf, -np.inf]]]]))
    (gradient,) = gradients_of(lambda x: nn.min_pool2d(-x, 2), x)
    assert np.flatnonzero(gradient).tolist() == [0, 2, 8, 10]
    (gradient,) = gradients_of(lambda x: nn.min_pool2d(-x, 2, padding=1), x)
    assert gradient.sum() == -9


def test_im2col(device):
    x, where = sample((2, 5, 6, 7)), ((3, 2), (2, 1), (1, 0))
    want = windows(x, *where).transpose(0, 2, 3, 4, 5, 1).reshape(-1, 3 * 2 * 5)
    assert_equal(nn.im2col(arranged(x, "NHWC"), *where), want)
    assert_gradients(lambda x: nn.im2col(x, *where), arranged(x, "NHWC"), rtol=1e-5)
    with gt.use_device("host"):
        assert_equal(nn.im2col(x, *where, layout="NCHW"), want)


def test_the_layout_tag_is_the_default_and_passes_through():
    with gt.use_device("host"):
        x, weight = sample((2, 3, 6, 6)), sample((4, 3, 2, 3), float)
        y = nn.conv2d(
            gt.asarray(x, requires_grad=True).to_channels_last(), weight, np.ones(4), padding="same"
        )
        for layer in (nn.relu, nn.gelu, nn.softmax, nn.layer_norm, nn.dropout, lambda y: nn.avg_pool2d(y, 2)):
            assert layer(y).layout == "NHWC"
        assert nn.max_pool2d(y, 2, layout="NCHW").layout == "NCHW"
        want = conv2d(np.pad(x, [(0, 0), (0, 0), (0, 1), (1, 1)]), weight, np.ones(4), (1, 1), (0, 0))
        assert_equal(y.detach(), arranged(want, "NHWC"), 1e-12)


def test_an_empty_batch(native):
    def network(x, weight):
        return nn.avg_pool2d(nn.max_pool2d(nn.conv2d(x, weight, padding=1), 2), 2)

    to_x, to_weight = gradients_of(network, np.empty((0, 3, 8, 8)), np.ones((2, 3, 3, 3)))
    assert (to_x.shape, to_weight.any()) == ((0, 3, 8, 8), False)


X, W = np.ones((1, 2, 4, 4)), np.ones((3, 2, 3, 3))


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (ValueError, "four axes", lambda: nn.conv2d(X[0], W)),
        (ValueError, "read as NHWC", lambda: nn.conv2d(X, W, layout="NHWC")),
        (ValueError, "layout must", lambda: nn.conv2d(X, W, layout="CHWN")),
        (ValueError, "bias must", lambda: nn.conv2d(X, W, [1, 2])),
        (ValueError, "stride must", lambda: nn.conv2d(X, W, stride=0)),
        (ValueError, "padding must", lambda: nn.conv2d(X, W, padding=-1)),
        (ValueError, "padding must", lambda: nn.conv2d(X, W, stride=2, padding="same")),
        (TypeError, "kernel_size must", lambda: nn.max_pool2d(X, 2.0)),
        (ValueError, "kernel_size must", lambda: nn.im2col(X, (1, 1, 1))),
        (ValueError, "no window", lambda: nn.avg_pool2d(X, 5)),
        (ValueError, "at most half", lambda: nn.min_pool2d(X, 2, padding=2)),
    ],
)
def test_bad_arguments(error, words, call):
    with pytest.raises(error, match=words):
        call()
