"""Adding up the gradient of one step from those of the views that it was used through.

The gradients of float16 values are carried in float32, and rounded once, when they are handed out. In float16
a sum of ones stops at 2048, and an element's share of a long mean underflows.
"""

from typing import Any

import numpy as np

from gputensor.autograd.algebra import widened
from gputensor.core.device import BEST, Device
from gputensor.core.dtypes import FLOAT16, FLOAT32, DType
from gputensor.dispatch.operands import as_tensor, own, positions
from gputensor.engine import graph
from gputensor.engine.backflow import Total
from gputensor.engine.layout import Layout, layout_of, may_repeat
from gputensor.engine.steps import Place, Step
from gputensor.tensor.buffer import TensorBuffer


def zeros(step: Step, dtype: DType | None = None) -> TensorBuffer:
    """A gradient of zero, laid out as the step's values are, and by default of their dtype."""
    own_dtype, layout, _ = step.place
    return own(graph.fill((dtype or own_dtype).type(0), layout.shape, step.home, layout.order))


def private_copy(step: Step, gradient: TensorBuffer, dtype: DType | None = None) -> TensorBuffer:
    """A copy of a step's gradient, laid out as its values are, and by default of their dtype."""
    return own(graph.copy(gradient._view, dtype or step.place.dtype, step.place.layout.order))


def _widened(place: Place) -> Place:
    """The same elements of a storage in the working dtype."""
    return Place(FLOAT32, place.layout, place.offset) if place.dtype.char == "e" else place


def _array(value: Any) -> TensorBuffer:
    """A TensorBuffer that is no scalar, and that does not share an ndarray's memory."""
    if isinstance(value, TensorBuffer):
        return value._derive(value._view) if value._scalar else value
    return as_tensor(np.array(value))


def _distinct(layout: Layout) -> Layout:
    """A view's layout, with length 1 for each axis that it repeats along."""
    if 0 not in layout.strides:
        return layout
    kept = tuple(n if stride else 1 for n, stride in zip(layout.shape, layout.strides, strict=True))
    return layout_of(kept, layout.strides)


def fitted(gradient: Any, dtype: DType, layout: Layout, home: Device | None) -> TensorBuffer | None:
    """A rule's result, in the shape, working dtype and device of a view. It is summed where that repeats."""
    if gradient is None or not layout.size:
        return None
    g: Any = _array(gradient)
    if g.dtype.kind == "c" and dtype.kind != "c":
        g = g.real
    g, dtype = widened(g), FLOAT32 if dtype == FLOAT16 else dtype
    if g.shape != layout.shape or 0 in layout.strides:
        full, kept = np.broadcast_shapes(g.shape, layout.shape), _distinct(layout).shape
        padded = (1,) * (len(full) - len(kept)) + kept
        g = g._derive(g._view.broadcast_to(full))
        if axes := tuple(axis for axis, n in enumerate(full) if n != padded[axis]):
            g = np.sum(g, axes, keepdims=True)
        g = g.reshape(kept)
    if g.dtype != dtype:
        g = own(graph.copy(g._view, dtype))
    return g if g._lives_on(home) else g.to_device(home or BEST)


def _rearranged(g: Any, place: Place, whole: Place) -> TensorBuffer:
    """The gradient of one gapless, forward view of a whole storage as that of another."""
    layout, wanted = place.layout, whole.layout
    if layout.canonical is wanted.canonical:
        return g
    if layout.order is not None:
        g = g._derive(g._view.transpose(layout.order))
    if wanted.order is None:
        return g.reshape(wanted.shape)
    stored = g.reshape([wanted.shape[axis] for axis in wanted.order])
    return stored.transpose(np.argsort(wanted.order).tolist())


class Sum(Total):
    """While every view covers the storage, the sum is a formula. After a part, it is added to in place."""

    __slots__ = ()

    def writeable(self) -> TensorBuffer:
        """The total, to be changed in place."""
        if not self.is_private:
            step, total, dtype = self.step, self.value, _widened(self.step.place).dtype
            self.value = zeros(step, dtype) if total is None else private_copy(step, total, dtype)
            self.is_private = True
        return self.value

    def part(self, place: Place) -> TensorBuffer:
        """The writeable view of the total that belongs to a view of the step's values."""
        total = self.writeable()
        return total._derive(_widened(place).within(total._view.storage))

    def take(self, other: "Sum") -> None:
        """Add the total of a later step of the same storage, which has no more use for it."""
        if self.value is not None:
            other.add(self.step.place, self.value)
        self.value, self.is_private = other.value, other.is_private

    def add(self, place: Place, gradient: Any) -> None:
        """Add the gradient of a view. None is zero."""
        self.add_fitted(place, fitted(gradient, place.dtype, place.layout, self.step.home))

    def add_whole(self, g: Any) -> None:
        """Add a gradient in the shape of the step's values."""
        self.value, self.is_private = g if self.value is None else _array(self.value + g), False

    def add_part(self, place: Place, g: Any) -> None:
        """`add_fitted`, for any view but the step's own."""
        whole = _widened(self.step.place)
        dtype, layout, offset = place = _widened(Place(place.dtype, _distinct(place.layout), place.offset))
        if dtype == whole.dtype and layout.size == whole.layout.size and layout.dense and not offset:
            self.add_whole(_rearranged(g, place, whole))
        elif may_repeat(layout):
            count = whole.layout.size * whole.dtype.itemsize // dtype.itemsize
            index = positions((count,), g)
            flat = self.part(Place.of(place.within(index._view.storage).strided((count,), (1,), -offset)))
            np.add.at(flat, index._derive(Place(index.dtype, layout, offset).within(index._view.storage)), g)
        else:
            part: Any = self.part(place)
            np.add(part, g, out=part)
