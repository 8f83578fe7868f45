"""Gradients keep their digits where a plain formula would cancel, and where float16 would stop adding."""

import math

import numpy as np
import pytest

import gputensor as gt
from gputensor import nn


@pytest.fixture(autouse=True, params=[0, 1 << 16])
def _both_sides_of_the_threshold(request, native):
    gt.config.min_device_size = request.param


def slope(f, x):
    return np.asarray(gt.grad(lambda t: f(t).sum())(x))


N = 6000
ZEROS = np.zeros(N, int)


def assigned(t):
    target = np.zeros_like(t, shape=N)
    target[np.arange(N)] = t[0]
    return target


# Each uses the first of two elements N times.
REUSES = {
    "index": lambda t: t[ZEROS],
    "rows": lambda t: t.reshape(2, 1)[ZEROS],
    "take": lambda t: np.take(t, ZEROS),
    "take_along_axis": lambda t: np.take_along_axis(t, ZEROS, 0),
    "repeat": lambda t: np.repeat(t, [N, 0]),
    "tile": lambda t: np.tile(t[:1], N),
    "pad": lambda t: np.pad(t[:1], (0, N - 1), "edge"),
    "broadcast": lambda t: (t + np.zeros((N, 2), t.dtype))[:, 0],
    "assignment": assigned,
    "embedding": lambda t: nn.embedding(ZEROS, t[:, None]),
    "bias": lambda t: nn.linear(np.ones((N, 1), t.dtype), np.ones((2, 1), t.dtype), t)[:, 0],
    "cumsum": lambda t: np.cumsum(np.concatenate([t[:1], np.zeros(N - 1, t.dtype)])),
}


@pytest.mark.parametrize("name", REUSES)
def test_float16_gradients_add_up(name):
    found = slope(REUSES[name], np.full(2, 0.5, np.float16))
    assert found.dtype == np.float16 and found.tolist() == [N, 0]


@pytest.mark.parametrize(
    "pick", [lambda t, index: t[index], lambda t, index: nn.embedding(index, t[:, None])]
)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_million_repeats_add_up(pick, dtype):
    found = slope(lambda t: pick(t, np.zeros(10**6, int)).mean(), np.ones(2, dtype))
    np.testing.assert_allclose(found, [1, 0], rtol=1e-6)


def test_float16_overlapping_windows_add_up():
    found = slope(lambda t: np.lib.stride_tricks.sliding_window_view(t, 2100), np.zeros(4199, np.float16))
    assert found[2099] == 2100


@pytest.mark.parametrize("use", [lambda t: t, lambda t: t[:1]], ids=["whole", "part"])
def test_float16_uses_in_a_loop_add_up(host, use):
    t = gt.zeros(2, np.float16, requires_grad=True)
    sum(use(t) for _ in range(2100)).sum().backward()
    assert t.grad.dtype == np.float16 and t.grad[0] == 2100


def test_a_float16_gradient_does_not_underflow_on_the_way():
    assert slope(lambda t: t[ZEROS].mean() * 2**-14, np.ones(2, np.float16))[0] == 2**-14


def logistic_slope(x):
    return 0.25 / np.cosh(x / 2) ** 2


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (np.tanh, lambda x: np.cosh(x) ** -2),
        (nn.sigmoid, logistic_slope),
        (np.expm1, np.exp),
        (lambda t: np.logaddexp(0, t), lambda x: 1 / (1 + np.exp(-x))),
        (gt.grad(lambda t: np.logaddexp(0, t).sum()), logistic_slope),
        (gt.grad(lambda t: np.tanh(t).sum()), lambda x: -2 * np.tanh(x) / np.cosh(x) ** 2),
    ],
    ids=["tanh", "sigmoid", "expm1", "softplus", "slope of softplus", "slope of tanh"],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_saturated_function_has_a_slope(f, expected, dtype):
    x = np.array([-40, -20, -10, -1e-10, 0, 1, 10, 20, 40], dtype)
    np.testing.assert_allclose(slope(f, x), expected(x.astype(float)), rtol=100 * np.finfo(dtype).eps)


def test_tanh_in_float16_at_infinity_and_of_complex_values():
    assert slope(np.tanh, np.array([5], np.float16))[0] == np.float16(math.cosh(5) ** -2)
    assert slope(np.tanh, np.array([-np.inf, -1e308, 1e308, np.inf])).tolist() == [0] * 4
    z = np.array([25 + 1j, -25 + 2j])
    np.testing.assert_allclose(slope(lambda t: np.tanh(t).real, z), np.conj(np.cosh(z) ** -2), rtol=1e-12)
    np.testing.assert_allclose(slope(lambda t: np.tan(t).real, 1j * z), np.conj(np.cosh(z) ** -2), rtol=1e-12)


@pytest.mark.parametrize(
    ("f", "sign"),
    [
        (lambda t: nn.softmax(t)[0], 1),
        (lambda t: nn.log_softmax(t)[0], 1),
        (lambda t: nn.cross_entropy(t[None], [0]), -1),
    ],
    ids=["softmax", "log_softmax", "cross_entropy"],
)
def test_a_confident_class_has_a_slope(f, sign):
    found = slope(f, np.array([30, 0, 0], np.float32))
    np.testing.assert_allclose(found, sign * math.exp(-30) * np.array([2, -1, -1]), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "others", "x", "expected"),
    [
        ("expit", (), 50.0, math.exp(-50)),
        ("erfcx", (), 1e9, -1e-18 / math.sqrt(math.pi)),
        ("i0e", (), -1e16, 0.5e-24 / math.sqrt(math.tau)),
        ("i1e", (), -1e16, -0.5e-24 / math.sqrt(math.tau)),
        ("inv_boxcox1p", (0.0,), -50.0, math.exp(-50)),
        ("kl_div", (3.0,), 3 + 2**-51, 2**-51 / 3),
        ("rel_entr", (1e300,), 1e-300, 1 - 600 * math.log(10)),
    ],
)
def test_scipys_functions_where_their_slopes_cancel(name, others, x, expected):
    f = getattr(pytest.importorskip("scipy.special"), name)
    np.testing.assert_allclose(slope(lambda t: f(t, *others), np.array([x])), expected, rtol=1e-12)


@pytest.mark.parametrize(("name", "x"), [("erfcx", 8.0), ("i0e", 18.0), ("i1e", 18.0)])
def test_a_series_meets_its_closed_form(host, name, x):
    f = getattr(pytest.importorskip("scipy.special"), name)
    np.testing.assert_allclose(*slope(f, np.array([np.nextafter(x, 0), x])), rtol=1e-12)


@pytest.mark.parametrize("spread", [np.std, np.var, np.nanstd, lambda t, axis: t.std(axis, where=t > 0)])
@pytest.mark.parametrize(("shape", "axis"), [(3, None), ((1001, 2), 0)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_spread_of_equal_values_is_flat(spread, shape, axis, dtype):
    found = slope(lambda t: spread(t, axis), np.full(shape, 0.1, dtype))
    np.testing.assert_allclose(found, 0, atol=10 * np.finfo(dtype).eps)


def test_the_variance_of_values_far_from_zero():
    x = np.float32(2**23) + np.array([0, 0, 1], np.float32)
    np.testing.assert_allclose(slope(np.var, x), np.array([-2, -2, 4]) / 9, rtol=1e-5)
