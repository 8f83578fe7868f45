"""Layer normalisation (Ba, Kiros and Hinton, 2016), and its uncentred form (Zhang and Sennrich, 2019).

The gradient works the statistics out again: its kernel holds the row, so that is cheaper than storing them.
"""

from typing import Any

import numpy as np

from gputensor.autograd.rules import differentiable
from gputensor.dispatch.operands import ArrayLike, as_tensor, axes_of
from gputensor.nn.arguments import (
    check_shape,
    compute_together,
    finished,
    floating,
    layer,
    number,
    working,
    working_dtype,
)
from gputensor.tensor.buffer import TensorBuffer

Axes = tuple[int, ...]


def _centred(y: Any, axes: Axes, centre: bool) -> Any:
    return y - y.mean(axes, keepdims=True) if centre else y


def _standardised(x: TensorBuffer, axes: Axes, eps: float, centre: bool) -> tuple[Any, Any]:
    """`x` at a mean square of 1, and the factor that brought it there."""
    y = _centred(working(x), axes, centre)
    factor = 1 / np.sqrt((y * y).mean(axes, keepdims=True) + eps)
    return y * factor, factor


def _forward(x: TensorBuffer, weight: Any, bias: Any, axes: Axes, eps: float, centre: bool) -> TensorBuffer:
    y, _ = _standardised(x, axes, eps, centre)
    y = y if weight is None else y * weight
    return as_tensor(y if bias is None else y + bias, x.dtype)


def _backward(g: Any, x: TensorBuffer, weight: Any, axes: Axes, eps: float, centre: bool) -> tuple[Any, Any]:
    y, factor = _standardised(x, axes, eps, centre)
    h = g if weight is None else g * weight
    to_x = as_tensor(factor * (_centred(h, axes, centre) - y * (h * y).mean(axes, keepdims=True)), x.dtype)
    if weight is None:
        return to_x, None
    compute_together(to_x, to_weight := g * y)
    return to_x, to_weight


_layer_norm, _rms_norm = differentiable("layer_norm")(_forward), differentiable("rms_norm")(_forward)
_layer_norm.gradient("x", "weight")(_backward)
_layer_norm.gradient("bias")(lambda g: g)
_rms_norm.gradient("x", "weight")(_backward)


def _normalise(x: ArrayLike, weight: ArrayLike, bias: ArrayLike, eps: Any, axis: Any, centre: bool) -> Any:
    x, weight, bias = floating(x, weight, bias)
    axes = tuple(sorted(axes_of(axis, x.ndim)))
    eps = float(np.finfo(working_dtype(x.dtype)).eps) if eps is None and not centre else number("eps", eps)
    for name, value in ("weight", weight), ("bias", bias):
        check_shape(name, value, tuple(x.shape[each] for each in axes), "that of the normalised axes of x")
    others = [each - axes[0] for each in range(min(axes, default=x.ndim), x.ndim) if each not in axes]
    if others:
        weight, bias = (each if each is None else np.expand_dims(each, others) for each in (weight, bias))
    result = (_layer_norm if centre else _rms_norm)(x, weight, bias, axes, eps, centre)
    if result.requires_grad:
        # The gradient will read x again. If that is a pending residual sum, this kernel stores it too.
        compute_together(x, result)
    return finished(result, x)


@layer
def layer_norm(
    x: ArrayLike,
    weight: ArrayLike = None,
    bias: ArrayLike = None,
    eps: float = 1e-5,
    *,
    axis: int | Axes = -1,
) -> TensorBuffer:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, over an axis or several, which the weights have too."""
    return _normalise(x, weight, bias, eps, axis, True)


@layer
def rms_norm(
    x: ArrayLike, weight: ArrayLike = None, eps: float | None = None, *, axis: int | Axes = -1
) -> TensorBuffer:
    """`x / sqrt(mean(x ** 2) + eps) * weight`, over an axis or several, which `weight` has too.

    `eps` is by default the machine epsilon of float64 for that dtype, and of float32 for the others.
    """
    return _normalise(x, weight, None, eps, axis, False)
