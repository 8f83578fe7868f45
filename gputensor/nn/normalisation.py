"""Layer normalisation, and its root-mean-square form."""

from typing import Any

import numpy as np

from gputensor.functions.operands import ArrayLike
from gputensor.nn.arguments import finished, floating, working
from gputensor.tensor.buffer import TensorBuffer


def _scaled(y: Any, weight: Any, eps: float) -> Any:
    y = y / np.sqrt((y * y).mean(-1, keepdims=True) + eps)
    return y if weight is None else y * weight


def layer_norm(
    x: ArrayLike, weight: ArrayLike = None, bias: ArrayLike = None, eps: float = 1e-5
) -> TensorBuffer:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, over the last axis."""
    x, weight, bias = floating(x, weight, bias)
    y = _scaled(working(x) - working(x).mean(-1, keepdims=True), weight, eps)
    return finished(y if bias is None else y + bias, x)


def rms_norm(x: ArrayLike, weight: ArrayLike = None, eps: float | None = None) -> TensorBuffer:
    """`x / sqrt(mean(x ** 2) + eps) * weight`, over the last axis."""
    x, weight = floating(x, weight)
    y = working(x)
    return finished(_scaled(y, weight, float(np.finfo(y.dtype).eps) if eps is None else eps), x)
