"""Activation functions, and softmax. They are formulas, so they fuse with what comes before and after."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.autograd.algebra import balanced
from gputensor.autograd.rules import differentiable, partials
from gputensor.core.operation import Op
from gputensor.dispatch.operands import ArrayLike, apply, as_tensor
from gputensor.functions.math.special_ops import ERFC, LOGISTIC
from gputensor.nn.arguments import finished, floating, layer, working
from gputensor.tensor.buffer import TensorBuffer

# Hendrycks and Gimpel's approximation, "Gaussian error linear units" (2016). Their (1 + tanh(u)) / 2 is the
# logistic function of 2u, which unlike that sum keeps its digits for negative x.
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR
# A probability above this is the only one in its row, however they were rounded.
_DOMINANT = 0.75

_RELU = Op("relu", lambda a: np.maximum(a, 0), {"f": "a <= (S)0 ? (T)0 : a"})
partials(_RELU, lambda g, result: np.where(result <= 0, 0, g))


def _unary(op: Op, x: Any) -> Any:
    return apply(op, (x.dtype,), x.dtype, as_tensor(x))


@layer
def relu(x: ArrayLike) -> TensorBuffer:
    """`maximum(x, 0)`. Its gradient at 0 is 0."""
    (x,) = floating(x)
    return finished(_unary(_RELU, x), x)


@layer
def sigmoid(x: ArrayLike) -> TensorBuffer:
    """`1 / (1 + exp(-x))`."""
    (x,) = floating(x)
    return finished(_unary(LOGISTIC, x), x)


@differentiable("silu")
def _silu(x: TensorBuffer) -> TensorBuffer:
    y = working(x)
    return as_tensor(y * _unary(LOGISTIC, y), x.dtype)


@_silu.gradient("x")
def _(g: Any, x: TensorBuffer) -> Any:
    gate = _unary(LOGISTIC, x)
    return g * (gate + x * gate * (1 - gate))


@layer
def silu(x: ArrayLike) -> TensorBuffer:
    """`x * sigmoid(x)`."""
    (x,) = floating(x)
    return finished(_silu(x), x)


@np.errstate(over="ignore")
def _gelu_gate(y: Any, exact: bool) -> Any:
    if exact:
        return 0.5 * _unary(ERFC, y * -math.sqrt(0.5))
    return _unary(LOGISTIC, y * (_LINEAR + _CUBIC * y * y))


@differentiable("gelu")
def _gelu(x: TensorBuffer, exact: bool) -> TensorBuffer:
    y = working(x)
    return as_tensor(y * _gelu_gate(y, exact), x.dtype)


@_gelu.gradient("x")
def _(g: Any, x: TensorBuffer, exact: bool) -> Any:
    y = working(x)
    gate = _gelu_gate(y, exact)
    if exact:
        with np.errstate(over="ignore"):
            return g * (gate + y * np.exp(-0.5 * y * y) * (1 / math.sqrt(2 * math.pi)))
    # For a large y this is 0, and is multiplied first, since the square of y may be infinite.
    bump = y * gate * (1 - gate)
    return g * (gate + bump * _LINEAR + bump * y * y * (3 * _CUBIC))


@layer
def gelu(x: ArrayLike, approximate: str = "none") -> TensorBuffer:
    """`x` times the normal distribution function of `x`, or with `approximate="tanh"` the usual estimate."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    (x,) = floating(x)
    return finished(_gelu(x, approximate == "none"), x)


def shifted(x: TensorBuffer, axis: int) -> Any:
    """`x` less its maximum along an axis, so that no exponential overflows."""
    y = working(x)
    return y - y.max(axis, keepdims=True) if y.size else y.copy()


def log_total(z: Any, axis: int) -> Any:
    """The logarithm of the sum of the exponentials of shifted values."""
    return np.log(np.exp(z).sum(axis, keepdims=True)) if z.size else 0


def probabilities(x: TensorBuffer, axis: int) -> Any:
    """Softmax in the working dtype."""
    e = np.exp(shifted(x, axis))
    return e / e.sum(axis, keepdims=True)


@differentiable("softmax")
def _softmax(x: TensorBuffer, axis: int) -> TensorBuffer:
    return as_tensor(probabilities(x, axis), x.dtype)


@_softmax.gradient("x")
def _(g: Any, result: Any, axis: int) -> Any:
    return balanced(result * (g - (g * result).sum(axis, keepdims=True)), result > _DOMINANT, axis)


@layer
def softmax(x: ArrayLike, axis: int = -1) -> TensorBuffer:
    """`exp(x)` over its sum along an axis, without overflow."""
    (x,) = floating(x)
    return finished(_softmax(x, normalize_axis_index(axis, x.ndim)), x)


@differentiable("log_softmax")
def _log_softmax(x: TensorBuffer, axis: int) -> TensorBuffer:
    z = shifted(x, axis)
    return as_tensor(z - log_total(z, axis), x.dtype)


@_log_softmax.gradient("x")
def _(g: Any, result: Any, axis: int) -> Any:
    p = np.exp(result)
    return balanced(g - p * g.sum(axis, keepdims=True), p > _DOMINANT, axis)


@layer
def log_softmax(x: ArrayLike, axis: int = -1) -> TensorBuffer:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    (x,) = floating(x)
    return finished(_log_softmax(x, normalize_axis_index(axis, x.ndim)), x)
