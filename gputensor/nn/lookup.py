"""Reading the rows of a table by index, and adding to them. Each is the other's gradient."""

import math
from typing import Any

import numpy as np

from gputensor.autograd.algebra import scatter_dtype
from gputensor.autograd.rules import differentiable
from gputensor.core.dtypes import INT64
from gputensor.core.operation import loop_of
from gputensor.core.ops import ADD
from gputensor.dispatch.operands import ArrayLike, as_tensor, home_of, own
from gputensor.engine import graph
from gputensor.engine.aliases import Shape
from gputensor.engine.trace import step
from gputensor.functions.indexing.bounds import checked
from gputensor.functions.indexing.selection import Index, Pick
from gputensor.nn.arguments import check_shape, counting, floating, layer, tensors, working_dtype
from gputensor.tensor.buffer import TensorBuffer

_checked = step(checked)


def in_range(indices: TensorBuffer, length: int, what: str) -> TensorBuffer:
    """Integers that lie in `range(length)`. Others raise IndexError, in a replay at the next read."""
    if indices.dtype.kind not in "iu":
        if indices.size:
            raise TypeError(f"{what} must be integers, not {indices.dtype}")
        indices = as_tensor(indices, INT64)  # as from an empty list
    view = _checked(indices._view, length, what)
    return indices if view is indices._view else own(view)


def _rows(table: TensorBuffer, indices: TensorBuffer) -> Pick:
    view, (stride, *strides) = table._view, table.element_strides
    rest = view.strided(view.shape[1:], tuple(strides))
    return Pick(rest, [Index(indices._view, view.shape[0], stride)], indices.shape)


@differentiable("embedding")
def _take(table: TensorBuffer, indices: TensorBuffer) -> TensorBuffer:
    return own(_rows(table, indices).read())


@differentiable("scatter_add_rows")
def _add(table: Any, indices: TensorBuffer, rows: TensorBuffer) -> TensorBuffer:
    dtype = working_dtype(table.dtype)
    total = own(graph.copy(table._view, dtype, None, home_of(indices, rows)))
    _rows(total, indices).write(rows._view, loop_of(ADD, (dtype, dtype), dtype))
    return as_tensor(total, table.dtype)


@_take.gradient("table")
def _(g: Any, shape: Shape, indices: TensorBuffer) -> TensorBuffer:
    # A copy of a position is made on the device of `g` however small it is, so nothing is uploaded.
    dtype = np.dtype(scatter_dtype(g, indices.size, math.prod(shape)))
    return _add(own(graph.copy(counting(1, g)._view.broadcast_to(shape), dtype, None)), indices, g)


_add.gradient("table")(lambda g: g)
_add.gradient("rows")(lambda g, indices: _take(g, indices))


@layer
def embedding(indices: ArrayLike, weight: ArrayLike) -> TensorBuffer:
    """The rows of the matrix `weight` that `indices` name, in an array of shape (*indices.shape, columns).

    An index outside `range(len(weight))` raises IndexError. The gradient has the same bits on every run.
    """
    indices, weight = tensors(indices, weight, required=2)
    if indices.dtype.kind == "f" and weight.dtype.kind in "iu":
        raise TypeError("embedding takes the integer indices first, and then the weight")
    if weight.ndim != 2:
        raise ValueError(
            f"weight must be a matrix with a row for each index, but it has shape {weight.shape}"
        )
    return _take(weight, in_range(indices, len(weight), "indices"))


def scatter_add_rows(table: ArrayLike, indices: ArrayLike, rows: ArrayLike) -> TensorBuffer:
    """A copy of `table` with each of `rows` added to the row that its index names, however often that is.

    An index outside `range(len(table))` raises IndexError. The sums have the same bits on every run.
    """
    table, indices, rows = tensors(table, indices, rows, required=3)
    table, rows = floating(table, rows)
    if not table.ndim:
        raise ValueError("table must have at least one axis")
    check_shape("rows", rows, indices.shape + table.shape[1:], "that of indices and then of a row of table")
    return _add(table, in_range(indices, len(table), "indices"), rows)
