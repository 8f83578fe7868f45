"""The operations of gt.nn against plain NumPy, and their gradients against finite differences."""

import math
import subprocess
import sys

import numpy as np
import pytest
from finite_differences import assert_gradients, assert_second_derivatives, gradients_of
from support import assert_equal, make_device, put, sample

import gputensor as gt
from gputensor import nn
from gputensor.functions.math.special_ops import ERF, ERFC

TOLERANCES = {np.float16: 2e-3, np.float32: 2e-6, np.float64: 1e-13}


@pytest.fixture(params=["host", "native"])
def backend(request):
    with gt.use_device(make_device(request.param)) as chosen:
        yield chosen


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def layer_norm(x, weight=1, bias=0, axis=-1):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5) * weight + bias


def added(table, indices, rows):
    total = table.copy()
    np.add.at(total, indices, rows)
    return total


X, W, B, LABELS = (
    sample((3, 4, 20), float),
    sample(20, float, 1),
    sample(20, float, 2),
    sample((3, 4), "u1") % 20,
)
ROWS = np.array([[4, 0, 4], [1, 4, 1]])

# Each operation, its definition, and its arguments.
CASES = {
    "relu": (nn.relu, lambda x: np.maximum(x, 0), X),
    "sigmoid": (nn.sigmoid, lambda x: 1 / (1 + np.exp(-x)), X),
    "silu": (nn.silu, lambda x: x / (1 + np.exp(-x)), X),
    "gelu": (nn.gelu, lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2, X),
    "gelu by tanh": (
        lambda x: nn.gelu(x, approximate="tanh"),
        lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
        X,
    ),
    "softmax": (nn.softmax, softmax, X),
    "log_softmax": (nn.log_softmax, lambda x: np.log(softmax(x)), X),
    "linear": (nn.linear, lambda x, w, b: x @ w.T + b, X, sample((20, 20), float, 3) / 4, B),
    "layer_norm": (nn.layer_norm, layer_norm, X, W, B),
    "rms_norm": (
        lambda x, w: nn.rms_norm(x, w, 1e-3),
        lambda x, w: x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-3) * w,
        *(X, W),
    ),
    "cross_entropy": (
        nn.cross_entropy,
        lambda x, labels: -np.log(np.take_along_axis(softmax(x), labels[..., None], -1)).mean(),
        *(X, LABELS),
    ),
    "embedding": (nn.embedding, lambda indices, w: w[indices], ROWS, sample((6, 20), float)),
    "scatter_add_rows": (
        nn.scatter_add_rows,
        added,
        sample((6, 20), float),
        ROWS,
        sample((2, 3, 20), float, 1),
    ),
}
# The less common arguments, which compose the same kernels.
VARIATIONS = {
    "softmax on a middle axis": (lambda x: nn.softmax(x, 1), lambda x: softmax(x, 1), X),
    "log_softmax on the first axis": (lambda x: nn.log_softmax(x, -3), lambda x: np.log(softmax(x, 0)), X),
    "linear of a vector": (nn.linear, lambda x, w: w @ x, W, X[0]),
    "layer_norm without weights": (nn.layer_norm, layer_norm, X),
    "layer_norm with only a bias": (
        lambda x, b: nn.layer_norm(x, bias=b),
        lambda x, b: layer_norm(x, 1, b),
        X,
        B,
    ),
    "layer_norm over two axes": (
        lambda x, w: nn.layer_norm(x, w, axis=(2, 0)),
        lambda x, w: layer_norm(x, w[:, None], axis=(0, 2)),
        *(X, X[:, 0] + 1),
    ),
    "rms_norm without weights": (nn.rms_norm, lambda x: x / np.sqrt(np.mean(x * x, -1, keepdims=True)), X),
    "each cross_entropy, along axis 1": (
        lambda x, labels: nn.cross_entropy(x, labels, axis=1, reduction="none"),
        lambda x, labels: -np.log(np.take_along_axis(softmax(x, 1), labels[:, None], 1))[:, 0],
        *(X, sample((3, 20), "u1") % 4),
    ),
    "summed cross_entropy of one row": (
        lambda x: nn.cross_entropy(x, 3, reduction="sum"),
        lambda x: -np.log(softmax(x)[3]),
        W,
    ),
    "embedding of one index": (lambda w: nn.embedding(2, w), lambda w: w[2], X[0].T),
    "scatter_add_rows of numbers": (nn.scatter_add_rows, added, W, ROWS, X[:2, :3, 0]),
}


def check_values(case, dtype):
    function, definition, *arguments = case
    given = [x.astype(dtype) if x.dtype.kind == "f" else x for x in arguments]
    want = definition(*(x.astype(float) if x.dtype.kind == "f" else x for x in given))
    assert_equal(function(*put(given)), want.astype(dtype), TOLERANCES[dtype], TOLERANCES[dtype])
    return function, given


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(backend, name):
    function, given = check_values(CASES[name], np.float32)
    assert_gradients(function, *given, rtol=1e-5)


@pytest.mark.parametrize("name", CASES | VARIATIONS)
def test_float64_to_the_second_derivative(name):
    with gt.use_device("host"):
        function, given = check_values((CASES | VARIATIONS)[name], np.float64)
        assert_gradients(function, *given)
        assert_second_derivatives(function, *given)


@pytest.mark.parametrize("name", CASES)
def test_float16(name):
    with gt.use_device("host"):
        function, given = check_values(CASES[name], np.float16)
        assert_gradients(function, *given, rtol=2e-3)


@pytest.mark.parametrize(("name", "dtype"), [("layer_norm", np.float16), ("gelu", np.float64)])
def test_other_dtypes_on_the_device(native, name, dtype):
    check_values(CASES[name], dtype)


def test_a_tracked_loss_is_not_read_back_when_scalars_are_numpys(native):
    gt.config.scalars = "numpy"
    logits = gt.asarray(X, np.float32, requires_grad=True)
    with gt.profile() as profile:
        loss = nn.cross_entropy(logits, gt.asarray(LABELS, device="host"))
        loss.backward()
    assert (profile.bytes_to_host, loss.device) == (0, native)
    assert type(nn.cross_entropy(logits.detach(), LABELS)) is np.float32


@pytest.mark.parametrize(("op", "exact"), [(ERF, math.erf), (ERFC, math.erfc)])
def test_the_hosts_error_function_is_accurate(op, exact):
    x = np.r_[np.linspace(-26, 26, 20_001), np.geomspace(1e-300, 1, 100), -0.0, np.inf, -np.inf, np.nan]
    np.testing.assert_allclose(op.numpy(x), np.vectorize(exact)(x), rtol=2e-15)


@pytest.mark.filterwarnings("error")
def test_extreme_values_stay_finite(backend):
    x = np.resize(np.float32([-1e30, -1e4, -100, 100, 1e4, 1e30]), X.shape)
    for name in ("silu", "gelu", "gelu by tanh"):
        assert_equal(CASES[name][0](x), np.maximum(x, 0), atol=1e-30)
        np.testing.assert_allclose(gradients_of(CASES[name][0], x)[0], x > 0, atol=1e-30)
    assert_equal(nn.sigmoid(x), np.float32(x > 0), atol=1e-30)
    logits = np.float32(X + 1e4)
    logits[..., 19] = -np.inf
    labels, exact = LABELS % 19, logits.astype(float)
    assert_equal(nn.softmax(logits), np.float32(softmax(exact)), 1e-5)
    assert_equal(nn.cross_entropy(logits, labels), np.float32(CASES["cross_entropy"][1](exact, labels)), 1e-5)
    gradient, _ = gradients_of(nn.cross_entropy, logits, labels)
    np.testing.assert_allclose(gradient * labels.size, softmax(exact) - np.eye(20)[labels], atol=1e-6)


def test_relu_keeps_nan_and_has_no_slope_at_zero(backend):
    x = np.float32([np.nan, 0, -1, 2, -np.inf])
    assert_equal(nn.relu(x), np.maximum(x, 0))
    assert gradients_of(nn.relu, x)[0][1:].tolist() == [0, 0, 1, 0]


def test_embedding_has_the_same_gradient_on_every_run(cl_device):
    indices, weight, seed = sample(3000, "u1") % 5, sample((6, 20)), sample((3000, 20), seed=1)
    runs = [gradients_of(nn.embedding, indices, weight, seeds=[seed])[1] for _ in range(2)]
    np.testing.assert_array_equal(*runs)
    np.testing.assert_allclose(runs[0], added(np.zeros((6, 20)), indices, seed), atol=2e-4)


def test_dropout(backend):
    x = gt.ones((200, 100), np.float32, requires_grad=True)
    y = nn.dropout(x, 0.2)
    y.backward()
    values = np.asarray(y.detach())
    assert set(np.unique(values)) == {0, 1.25}
    assert 0.18 < np.mean(values == 0) < 0.22
    assert_equal(x.grad, values)
    with gt.no_grad():
        assert not np.array_equal(nn.dropout(x, 0.2), values)
        assert np.array_equal(nn.dropout(x, rng=3), nn.dropout(x, rng=gt.random.DeviceGenerator(3)))
        assert not np.asarray(nn.dropout(x, 1)).any()
    assert nn.dropout(x, training=False) is nn.dropout(x, 0) is x


def test_lists_integers_scalars_and_empty_arrays():
    gt.config.min_device_size = 1 << 16
    assert_equal(nn.linear([[1, 2]], np.float32([[3, 4]]), [5]), np.array([[16.0]]))
    assert nn.relu([1, -1]).device is gt.default_device()
    assert_equal(nn.sigmoid(0), np.float64(0.5))
    for function in (nn.gelu, nn.softmax, nn.log_softmax, nn.layer_norm, nn.dropout):
        assert gradients_of(function, np.empty((0, 3)))[0].shape == (0, 3)
    assert nn.softmax(np.empty((2, 0))).shape == nn.log_softmax(np.empty((2, 0))).shape == (2, 0)
    assert nn.embedding([], X[0]).shape == (0, 20)
    assert_equal(nn.scatter_add_rows(X[0], [], np.empty((0, 20))), X[0])
    gt.config.requires_grad = True
    assert not nn.relu(X).requires_grad


@pytest.mark.parametrize("bad", [-1, 20, 1 << 32])
def test_an_index_out_of_range_raises(backend, bad):
    indices, table = gt.asarray([0, bad, 3]), X[0].T
    with pytest.raises(IndexError, match="labels must be from 0 to 19"):
        nn.cross_entropy(X[:, 0], indices)
    with pytest.raises(IndexError, match="indices must be from 0 to 19"):
        nn.embedding(indices, table)
    with pytest.raises(IndexError, match="indices must be from 0 to 19"):
        nn.scatter_add_rows(table, indices, table[:3])


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (ValueError, "approximate", lambda: nn.gelu(X, "fast")),
        (TypeError, "real numbers", lambda: nn.relu(X * 1j)),
        (TypeError, "array of numbers", lambda: nn.relu(["a"])),
        (np.exceptions.AxisError, "axis 3", lambda: nn.softmax(X, 3)),
        (ValueError, r"\(out, in\)", lambda: nn.linear(X, X[0].T)),
        (ValueError, "bias must", lambda: nn.linear(X, X[0], B)),
        (ValueError, "weight must", lambda: nn.layer_norm(X, (20,))),
        (ValueError, "eps", lambda: nn.rms_norm(X, eps=-1)),
        (ValueError, "p must", lambda: nn.dropout(X, 1.5)),
        (ValueError, "p must", lambda: nn.dropout(X, np.nan)),
        (TypeError, "DeviceGenerator", lambda: nn.dropout(X, rng=gt.random.default_rng())),
        (TypeError, "not None", lambda: nn.cross_entropy(X, None)),
        (ValueError, "labels must", lambda: nn.cross_entropy(X, LABELS.T)),
        (TypeError, "integer", lambda: nn.cross_entropy(X, LABELS * 1.0)),
        (ValueError, "reduction", lambda: nn.cross_entropy(X, LABELS, reduction="max")),
        (TypeError, "indices first", lambda: nn.embedding(X[0], ROWS)),
        (ValueError, "matrix", lambda: nn.embedding(ROWS, X)),
        (ValueError, "rows must", lambda: nn.scatter_add_rows(X[0], [0, 1], X[0])),
    ],
)
def test_bad_arguments(error, words, call):
    with pytest.raises(error, match=words):
        call()


def test_it_loads_on_first_use():
    code = "import sys, gputensor as gt; assert 'gputensor.nn' not in sys.modules; gt.nn.relu([1.0])"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)
