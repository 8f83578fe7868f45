"""Loss functions."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.functions.gradients.rules import differentiable, is_tracked
from gputensor.functions.operands import ArrayLike, as_tensor, own, scalar_if_0d
from gputensor.nn.activations import log_total, probabilities, shifted
from gputensor.nn.arguments import check_shape, compute_together, counting, floating, tensors, working
from gputensor.nn.lookup import in_range
from gputensor.tensor.buffer import TensorBuffer

# A GPU's work-group cannot hold a longer row, and reads it again for each reduction. So the gradient of such
# a row uses stored statistics, where that of a shorter one works them out again.
_LONG_ROW = 1 << 14


def _is_label(logits: TensorBuffer, labels: TensorBuffer) -> Any:
    return counting(logits.shape[-1], logits) == labels[..., None]


@differentiable("cross_entropy")
def _cross_entropy(logits: TensorBuffer, labels: TensorBuffer, reduction: str) -> tuple[TensorBuffer, ...]:
    """The loss, and for long rows the maximum of each and the logarithm of its shifted total."""
    y, kept = working(logits), []
    if y.size and y.shape[-1] > _LONG_ROW:
        compute_together(peak := y.max(-1, keepdims=True))
        compute_together(level := log_total(z := y - peak, -1))
        kept = [peak, level]
    else:
        level = log_total(z := shifted(y, -1), -1)
    # Picking the label's term by a third reduction lets it share a kernel with the other two.
    losses = np.where(_is_label(logits, labels), level - z, 0).sum(-1, keepdims=True)
    if reduction != "none":  # with its axes kept it is no scalar, which might be read back
        losses = getattr(np, reduction)(losses, keepdims=True)
    return own(
        as_tensor(losses, logits.dtype).reshape(labels.shape if reduction == "none" else ())._view
    ), *kept


@_cross_entropy.gradient("logits")
def _(g: Any, result: Any, logits: TensorBuffer, labels: TensorBuffer, reduction: str) -> TensorBuffer:
    _, *kept = result
    if kept and not is_tracked(logits):  # a second derivative must follow the statistics too
        chances = np.exp(working(logits) - kept[0] - kept[1])
    else:
        chances = probabilities(logits, -1)
    share = 1 / max(labels.size, 1) if reduction == "mean" else 1
    gradient = as_tensor((chances - _is_label(logits, labels)) * working(g)[..., None] * share, logits.dtype)
    compute_together(gradient)  # or a kernel that loads it could need each reduction stored first
    return gradient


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
    return scalar_if_0d(_cross_entropy(logits, in_range(labels, logits.shape[-1], "labels"), reduction)[0])
