"""Building blocks for functions that move elements about: slices of one axis, and coordinates."""

from collections.abc import Sequence

from gputensor.dispatch.operands import own, positions
from gputensor.engine import graph
from gputensor.engine.aliases import Shape, Strides
from gputensor.engine.layout import contiguous
from gputensor.engine.storage import View
from gputensor.tensor.buffer import TensorBuffer


def part(a: TensorBuffer, axis: int, start: int | None, stop: int | None, step: int = 1) -> TensorBuffer:
    """The view `start:stop:step` of one axis, which is counted from the first."""
    return a[(*[slice(None)] * axis, slice(start, stop, step))]


def with_rank(view: View, ndim: int) -> View:
    """A view with axes of length 1 in front, until it has at least `ndim`."""
    extra = ndim - len(view.shape)
    return view.broadcast_to((1,) * extra + view.shape) if extra > 0 else view


def along(vector: TensorBuffer, axis: int, ndim: int) -> TensorBuffer:
    """A vector that broadcasts along one of `ndim` axes."""
    return vector[(slice(None), *[None] * (ndim - 1 - axis))]


def reshaped(view: View, shape: Shape) -> TensorBuffer:
    """A new array of a view's values in C order, under any shape of that size."""
    return own(graph.copy(view, order=None).strided(shape, contiguous(shape).strides))


def weighted_index(shape: Shape, weights: Strides, like: TensorBuffer) -> tuple[TensorBuffer, int]:
    """Each element's indices times `weights`, summed, plus the bias that keeps them all from being negative.

    Returns those sums and the bias. In a formula they take no memory.
    """
    reaches = [max(n - 1, 0) * weight for n, weight in zip(shape, weights, strict=True)]
    bias = -sum(reach for reach in reaches if reach < 0)
    # No fewer than the elements, so that they are on the device whenever the result is.
    count = max(sum(map(abs, reaches)) + 1, contiguous(shape).size)
    line = positions((count,), like)
    return line._derive(line._view.strided(shape, weights, bias)), bias


def coordinate(shape: Shape, axis: int, like: TensorBuffer) -> TensorBuffer:
    """Each element's index along one axis. In a formula it takes no memory."""
    return weighted_index(shape, tuple(int(other == axis) for other in range(len(shape))), like)[0]


def replaced(values: Sequence[int], axis: int, value: int) -> Shape:
    """A shape or strides with another value for one axis."""
    return (*values[:axis], value, *values[axis + 1 :])
