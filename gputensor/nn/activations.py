"""Activation functions, and softmax."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.core.operation import Op
from gputensor.functions.operands import ArrayLike, apply, as_tensor
from gputensor.functions.special_ops import ERFC, LOGISTIC
from gputensor.nn.arguments import finished, floating, working
from gputensor.tensor.buffer import TensorBuffer

# Hendrycks and Gimpel's approximation, "Gaussian error linear units" (2016): (1 + tanh(u)) / 2 is the
# logistic function of 2u, which unlike that sum keeps its digits for negative x.
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _unary(op: Op, x: Any) -> Any:
    return apply(op, (x.dtype,), x.dtype, x)


def relu(x: ArrayLike) -> TensorBuffer:
    """`maximum(x, 0)`. Its gradient at 0 is 0."""
    (x,) = floating(x)
    return finished(np.where(x <= 0, 0, x), x)


def sigmoid(x: ArrayLike) -> TensorBuffer:
    """`1 / (1 + exp(-x))`."""
    (x,) = floating(x)
    return finished(_unary(LOGISTIC, x), x)


def silu(x: ArrayLike) -> TensorBuffer:
    """`x * sigmoid(x)`."""
    (x,) = floating(x)
    y = working(x)
    return finished(y * _unary(LOGISTIC, y), x)


def gelu(x: ArrayLike, approximate: str = "none") -> TensorBuffer:
    """`x` times the normal distribution function of `x`, or with `approximate="tanh"` the usual estimate."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    (x,) = floating(x)
    y = working(x)
    if approximate == "tanh":
        return finished(y * _unary(LOGISTIC, y * (_LINEAR + _CUBIC * y * y)), x)
    return finished(0.5 * y * _unary(ERFC, y * -math.sqrt(0.5)), x)


def shifted(x: TensorBuffer, axis: int) -> Any:
    """`x` less its maximum along an axis, so that no exponential overflows."""
    y = working(x)
    return y - y.max(axis, keepdims=True) if y.size else y.copy()


def softmax(x: ArrayLike, axis: int = -1) -> TensorBuffer:
    """`exp(x)` over its sum along an axis, without overflow."""
    (x,) = floating(x)
    e = np.exp(shifted(x, normalize_axis_index(axis, x.ndim)))
    return finished(e / e.sum(axis, keepdims=True), x)


def log_softmax(x: ArrayLike, axis: int = -1) -> TensorBuffer:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    (x,) = floating(x)
    z = shifted(x, normalize_axis_index(axis, x.ndim))
    return finished(as_tensor(z - np.log(np.exp(z).sum(axis, keepdims=True))), x)
