"""Building blocks for functions that work along one axis, whose kernels take that axis last."""

import math
from typing import Any

from gputensor.autograd.rules import differentiable
from gputensor.backends.primitives.select import KEY, MINOR_KEY, key_dtype
from gputensor.dispatch.operands import apply, gather, home_of, own, positions
from gputensor.engine import graph
from gputensor.engine.aliases import Shape
from gputensor.engine.layout import contiguous
from gputensor.functions.indexing.selection import flat_pick
from gputensor.tensor.buffer import TensorBuffer


def as_rows(a: TensorBuffer, axis: int) -> TensorBuffer:
    """A view with `axis` moved to the end."""
    if axis == a.ndim - 1:
        return a
    return a._derive(a._view.transpose((*range(axis), *range(axis + 1, a.ndim), axis)))


def from_rows(rows: TensorBuffer, axis: int, order: tuple[int, ...] | None = None) -> TensorBuffer:
    """A new result with its last axis moved back to `axis`, stored in `order`, by default C order."""
    view, last = rows._view, rows.ndim - 1
    if axis != last:
        view = view.transpose((*range(axis), last, *range(axis, last)))
    if view.layout.canonical is contiguous(view.shape, order).canonical:
        return rows if axis == last else own(view)
    return own(graph.copy(view, order=order))


def _distances(rows: Any, indices: Any) -> Any:
    *strides, step = rows.element_strides
    distances = indices if step == 1 else indices * step
    for axis, stride in enumerate(strides):
        distances = distances + positions((rows.shape[axis],) + (1,) * (len(strides) - axis), rows) * stride
    return distances


def pick(rows: Any, indices: Any) -> Any:
    """`take_along_axis` on the last axis, for indices that are known to be in range. It fuses."""
    return gather(rows, _distances(rows, indices))


def put_back(values: TensorBuffer, indices: TensorBuffer, shape: Shape) -> TensorBuffer:
    """Rows of zeros with the values that `pick` would read, at indices that no row repeats."""
    rows = own(graph.fill(values.dtype.type(0), (math.prod(shape),), home_of(values, indices)))
    distances = _distances(rows.reshape(shape), indices)
    flat_pick(rows._view, distances._view)._replace(distinct=True).write(values._view)
    return rows.reshape(shape)


@differentiable("sort")
def permuted(rows: Any, indices: Any) -> Any:
    """`pick`, for indices that no row repeats, so that its gradient has nothing to add up."""
    return pick(rows, indices)


permuted.gradient("rows")(lambda g, indices, shape: put_back(g, indices, shape))


def complex_keys(a: TensorBuffer) -> tuple[Any, Any]:
    """Two arrays of unsigned integers that order as complex values do: by the first, and then the second."""
    major, minor = (apply(op, [a.dtype], key_dtype(a.dtype), a) for op in (KEY, MINOR_KEY))
    return major, minor
