"""The gradients of reading and writing the elements that index arrays pick.

A table is taken as the `line` of memory that it spans, so that any strides work, and whole rows stay whole. A
write makes a changed copy of the line, which is then stored like any other value.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gputensor.autograd.algebra import scatter_dtype
from gputensor.autograd.folds import FOLDS
from gputensor.autograd.rules import differentiable
from gputensor.core.dtypes import INT64
from gputensor.core.operation import Loop, loop_of
from gputensor.core.ops import ADD, UFUNCS
from gputensor.dispatch.operands import as_tensor, home_of, own, positions
from gputensor.engine import graph
from gputensor.engine.aliases import Shape
from gputensor.engine.storage import View
from gputensor.engine.write import store

if TYPE_CHECKING:
    from gputensor.functions.indexing.selection import Pick

#: The elements that one array of row numbers picks from any vector that stands for the line.
Locate = Callable[[View, View], "Pick"]


def _read(line: Any, index: Any, locate: Locate) -> Any:
    return own(locate(as_tensor(line)._view, index._view).read())


def _written(line: Any, index: Any, locate: Locate, values: Any, ufunc: np.ufunc | None = None) -> Any:
    """A copy of a line, with values assigned to the picked elements, or combined with them by a ufunc."""
    value = line.dtype.type(values) if np.isscalar(values) else as_tensor(values, line.dtype)._view
    result = graph.copy(line._view, home=home_of(index))
    loop = None if ufunc is None else loop_of(UFUNCS[ufunc][0], (line.dtype,) * 2, line.dtype)
    locate(result, index._view).write(value, loop)
    return own(result)


@differentiable("take")
def taken(line: View, index: View, locate: Locate, read: Callable[[], View]) -> View:
    """What `read` returns, which must be the picked elements."""
    return read()


@taken.gradient("line")
def _(g: Any, index: Any, locate: Locate, shape: Shape) -> Any:
    dtype = scatter_dtype(g, index.size, shape[0])
    total = own(graph.fill(dtype.type(0), shape, home_of(g, index)))
    pick = locate(total._view, index._view)
    pick.write(g._view, None if pick.distinct else loop_of(ADD, (dtype,) * 2, dtype))
    return total


def _changed(line: View, index: View, locate: Locate, values: View, loop: Loop | None) -> View:
    result = graph.copy(line, home=home_of(own(index), own(values)))
    locate(result, index).write(values, loop)
    return result


_assigned, _added, _folded = (differentiable(name)(_changed) for name in ("scatter", "add.at", "ufunc.at"))


@_assigned.gradient("line")
def _(g: Any, index: Any, locate: Locate) -> Any:
    return _written(g, index, locate, 0)


@_assigned.gradient("values")
def _(g: Any, index: Any, locate: Locate) -> Any:
    """Of the values that went to one row, only the last stayed."""
    pick = locate(g._view, index._view)
    gradient: Any = own(pick.read())
    if pick.distinct:
        return gradient
    (rows,), turns = pick.indices, positions(index.shape, index)
    latest = graph.fill(INT64.type(0), (rows.length,), home_of(g, index))
    by_row = pick._replace(rest=latest.strided((), ()), indices=[rows._replace(stride=1)])
    by_row.write(turns._view)
    stayed = as_tensor(own(by_row.read()) == turns)
    return np.where(stayed.reshape(index.shape + (1,) * len(pick.rest.shape)), gradient, 0)


@_added.gradient("line")
def _(g: Any) -> Any:
    return g


@_added.gradient("values")
def _(g: Any, index: Any, locate: Locate, loop: Loop) -> Any:
    return -_read(g, index, locate) if loop.op.numpy is np.subtract else _read(g, index, locate)


@_folded.gradient("line", "values")
def _(g: Any, line: Any, index: Any, locate: Locate, values: Any, loop: Loop, result: Any) -> Any:
    """Each element of the line forms a group with the values that went to it."""

    def spread(each: Any) -> Any:
        return np.concatenate([each, _read(each, index, locate).ravel()])

    def split(both: Any) -> tuple[Any, Any]:
        return both[: line.size], both[line.size :].reshape(values.shape)

    def over(ufunc: np.ufunc, both: Any) -> Any:
        first, others = split(both)
        return spread(_written(first, index, locate, others, ufunc))

    members = np.concatenate([line, values.astype(line.dtype).ravel()])
    of_line, of_values = split(FOLDS[loop.op.numpy](spread(g), members, spread(result), over))
    return np.where(_written(np.zeros_like(line, bool), index, locate, True), of_line, g), of_values


def _in_rounds(line: View, index: Any, locate: Locate, values: Any, loop: Loop) -> None:
    """Apply any ufunc in order. Round `k` makes the `k`-th update of each row, so none is made twice."""
    index, values = index.ravel(), values.reshape(index.size, *values.shape[index.ndim :])
    order = np.argsort(index, kind="stable")
    turns = positions(index.shape, index) - np.searchsorted(index[order], index[order])
    for turn in range(int(turns.max()) + 1):
        chosen = order[turns == turn]
        pick = locate(line, index[chosen]._view)._replace(distinct=True)
        operands = own(pick.read()), values[chosen]
        pick.write(loop.op.numpy(*operands[: len(loop.inputs)])._view)


def write(line: View, index: View, locate: Locate, values: View, loop: Loop | None) -> None:
    """`Pick.write`, where something is tracked. The values have the index's axes and then a row's."""
    ufunc = None if loop is None else loop.op.numpy
    if loop is None or ufunc in FOLDS or ufunc in (np.add, np.subtract):
        change = _assigned if loop is None else _folded if ufunc in FOLDS else _added
        store(line, change(line, index, locate, values, loop))
    else:
        _in_rounds(line, own(index), locate, own(values), loop)
