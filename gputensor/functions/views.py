"""Functions that return views, and launch nothing."""

from typing import Any

import numpy as np

from gputensor.core.layout import contiguous
from gputensor.functions.operands import ArrayLike, Axes, as_tensor, axes_of, own
from gputensor.functions.registry import implements
from gputensor.lazy import record
from gputensor.tensor.buffer import TensorBuffer


@implements(np.reshape, shortcut=False)
def reshape(a: ArrayLike, /, shape: Any) -> TensorBuffer:
    a = as_tensor(a)
    shape = np.broadcast_to(False, (a.size,)).reshape(shape).shape
    view = a._view.reshape(shape)
    if view is not None:
        return a._derive(view)
    return own(record.copy(a._view, order=None).strided(shape, contiguous(shape).strides))


@implements(np.transpose, shortcut=False)
def transpose(a: ArrayLike, axes: Axes = None) -> TensorBuffer:
    a = as_tensor(a)
    return a._derive(a._view.transpose(tuple(range(a.ndim))[::-1] if axes is None else axes_of(axes, a.ndim)))
