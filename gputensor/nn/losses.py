"""Loss functions."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.autograd.algebra import balanced
from gputensor.autograd.rules import differentiable
from gputensor.dispatch.operands import ArrayLike, as_tensor, own, scalar_if_0d
from gputensor.nn.activations import log_total, probabilities, shifted
from gputensor.nn.arguments import check_shape, compute_together, counting, floating, layer, tensors
from gputensor.nn.lookup import in_range
from gputensor.tensor.buffer import TensorBuffer


def _is_label(logits: TensorBuffer, labels: TensorBuffer) -> Any:
    return counting(logits.shape[-1], logits) == labels[..., None]


@differentiable("cross_entropy")
def _cross_entropy(logits: TensorBuffer, labels: TensorBuffer, reduction: str) -> TensorBuffer:
    # Picking the label's term by a third reduction keeps it in the kernel of the other two.
    z = shifted(logits, -1)
    losses = np.where(_is_label(logits, labels), log_total(z, -1) - z, 0).sum(-1, keepdims=True)
    if reduction != "none":  # with its axes kept it is no scalar, which might be read back
        losses = getattr(np, reduction)(losses, keepdims=True)
    return own(as_tensor(losses, logits.dtype).reshape(labels.shape if reduction == "none" else ())._view)


@_cross_entropy.gradient("logits")
def _(g: Any, logits: TensorBuffer, labels: TensorBuffer, reduction: str) -> TensorBuffer:
    share = 1 / max(labels.size, 1) if reduction == "mean" else 1
    errors = balanced(probabilities(logits, -1), _is_label(logits, labels), -1)
    gradient = as_tensor(errors * g[..., None] * share)
    compute_together(gradient)  # or a kernel that loads it could need each reduction stored first
    return gradient


@layer
def cross_entropy(logits: ArrayLike, labels: ArrayLike, *, axis: int = -1, reduction: str = "mean") -> Any:
    """The mean of `-log_softmax(logits)` at the labels, without overflow.

    The classes lie along `axis`, and `labels` has the other axes of `logits`. A label outside
    `range(classes)` raises IndexError. `reduction` may also be "sum", or "none" for each label's own loss.
    """
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    logits, labels = tensors(logits, labels, required=2)
    (logits,) = floating(logits)
    if normalize_axis_index(axis, logits.ndim) != logits.ndim - 1:
        logits = np.moveaxis(logits, axis, -1)
    check_shape("labels", labels, logits.shape[:-1], f"that of logits without their axis {axis} of classes")
    return scalar_if_0d(_cross_entropy(logits, in_range(labels, logits.shape[-1], "labels"), reduction))
