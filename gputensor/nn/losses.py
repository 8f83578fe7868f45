"""Loss functions."""

from typing import Any

import numpy as np

from gputensor.functions.operands import ArrayLike
from gputensor.functions.positional import coordinate
from gputensor.nn.activations import log_softmax
from gputensor.nn.arguments import check_shape, finished, floating, tensors, working
from gputensor.nn.lookup import check_range


def cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Any:
    """The mean of `-log_softmax(logits)` at the labels. The classes lie along the last axis."""
    logits, labels = tensors(*floating(logits), labels)
    check_shape("labels", labels, logits.shape[:-1], "a label for each row of logits")
    check_range(labels, logits.shape[-1], "labels")
    chosen = coordinate(logits.shape, logits.ndim - 1, logits) == labels[..., None]
    return finished(np.where(chosen, -log_softmax(working(logits)), 0).sum(-1).mean(), logits)
