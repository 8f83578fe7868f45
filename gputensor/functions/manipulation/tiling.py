"""Repeating and rotating an array's elements. The results are pending values, which fuse into their users."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gputensor.autograd.rules import differentiable
from gputensor.core.dtypes import INT64
from gputensor.core.operation import Op
from gputensor.core.rounding import ceil_div
from gputensor.dispatch.operands import ArrayLike, Axes, apply, as_tensor, check_cast, gather, home_of, own
from gputensor.dispatch.registry import implements
from gputensor.engine import graph
from gputensor.engine.aliases import Shape
from gputensor.engine.storage import View
from gputensor.functions.manipulation.positional import (
    along,
    coordinate,
    replaced,
    reshaped,
    weighted_index,
    with_rank,
)
from gputensor.tensor.buffer import TensorBuffer


def _moved(distance: Any, index: Any, shift: Any, wrapped: Any, plain: Any) -> Any:
    return distance + np.where(index < shift, wrapped, plain)


_MOVED = Op("moved", _moved, {"i": "F(moved)(a, b, c, d, e)"}, {"i": "distances.cl"})


def _counts(values: Any) -> Shape:
    """An integer, or a sequence of them, as lengths."""
    counts = tuple(map(operator.index, values if np.iterable(values) else (values,)))
    if min(counts, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    return counts


def _repeated(view: View, counts: Sequence[int], inner: bool) -> TensorBuffer:
    """Each axis `counts` times over: element by element if `inner`, else as a whole."""
    shape, strides, step = [], [], 1 if inner else -1  # type: list[int], list[int], int
    for length, stride, count in zip(view.shape, view.layout.strides, counts, strict=True):
        shape += (length, count)[::step]
        strides += (stride, 0)[::step]
    lengths = tuple(map(operator.mul, view.shape, counts))
    return reshaped(view.strided(tuple(shape), tuple(strides)), lengths)


@implements(np.tile, shortcut=False)
def tile(A: ArrayLike, reps: Any) -> TensorBuffer:
    """Copies of an array, side by side."""
    counts = _counts(reps)
    view = with_rank(as_tensor(A)._view, len(counts))
    return _repeated(view, (1,) * (len(view.shape) - len(counts)) + counts, inner=False)


def _sources(counts: TensorBuffer) -> Any:
    """0, 1, 2 and so on, each as many times as `counts` says."""
    ends = np.cumsum(counts)
    if counts.size and counts.min() < 0:
        raise ValueError("repeats may not contain negative values.")
    # An element's source is the number of runs that end at or before it. The last run ends past them all.
    return np.cumsum(np.bincount(ends)[:-1])


@implements(np.repeat, shortcut=False)
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> TensorBuffer:
    """Each element several times."""
    a = as_tensor(a)
    a = a.reshape(-1) if axis is None or not a.ndim else a
    axis = normalize_axis_index(axis or 0, a.ndim)
    counts = as_tensor(repeats, None if isinstance(repeats, (TensorBuffer, np.ndarray)) else INT64)
    check_cast(counts.dtype, INT64)
    if counts.ndim > 1:
        raise ValueError("repeats must be a number or a vector")
    if counts.size == 1:
        (count,) = _counts(int(counts.download().item()))
        return _repeated(a._view, replaced((1,) * a.ndim, axis, count), inner=True)
    if counts.size != a.shape[axis]:
        raise ValueError(
            f"operands could not be broadcast together with shape ({a.shape[axis]},) {counts.shape}"
        )
    sources = _sources(own(graph.copy(counts._view, INT64, home=home_of(a))))
    strides = a._view.layout.strides
    across, bias = weighted_index(replaced(a.shape, axis, sources.size), replaced(strides, axis, 0), a)
    return gather(a, along(sources, axis, a.ndim) * strides[axis] + across - bias)


@implements(np.resize, shortcut=False)
def resize(a: ArrayLike, new_shape: Any) -> TensorBuffer:
    """An array of any shape, filled with an array's elements over and over."""
    flat, shape = as_tensor(a).reshape(-1), _counts(new_shape)
    size = math.prod(shape)
    if not flat.size:
        return own(graph.fill(flat.dtype.type(0), shape, home_of(flat)))
    enough = flat if size <= flat.size else tile(flat, ceil_div(size, flat.size))
    return reshaped(enough[:size]._view, shape)


@implements(np.roll)
def roll(a: ArrayLike, shift: Any, axis: Axes = None) -> TensorBuffer:
    """Shift elements along axes. Those that leave at one end come back at the other."""
    a = as_tensor(a)
    if axis is None:
        flat = roll(a.reshape(-1), shift, 0)
        return reshaped(flat._view, a.shape)
    pairs = np.broadcast(np.asarray(shift), normalize_axis_tuple(axis, a.ndim, allow_duplicate=True))  # type: ignore[arg-type]
    if pairs.ndim > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    shifts = [0] * a.ndim
    for count, each in pairs:
        shifts[each] = (shifts[each] + int(count)) % (a.shape[each] or 1)
    return _rolled(a, shifts) if any(shifts) else own(graph.copy(a._view))


@differentiable("roll")
def _rolled(a: TensorBuffer, shifts: list[int]) -> TensorBuffer:
    if a._view.storage.node is not None and 2 * a.size < a._view.storage.size:
        a = own(graph.copy(a._view))  # or the gather would have all of the storage computed
    order = a._view.layout.order or tuple(range(a.ndim))
    stored = a._view.transpose(order)
    distances, bias = weighted_index(stored.shape, stored.layout.strides, a)
    for place, (length, stride) in enumerate(zip(stored.shape, stored.layout.strides, strict=True)):
        if count := shifts[order[place]]:
            index, back = coordinate(stored.shape, place, a), -count * stride - bias
            distances = apply(
                _MOVED, [INT64] * 5, INT64, distances, index, count, back + length * stride, back
            )
            bias = 0
    return own(graph.gather(stored, distances._view).transpose(tuple(map(order.index, range(a.ndim)))))


_rolled.gradient("a")(lambda g, shifts: roll(g, np.negative(shifts), range(g.ndim)))


# A list in older releases of NumPy, and a tuple in newer ones.
_SPARSE_VIEWS: Any = type(np.meshgrid(0, sparse=True, copy=False))


@implements(np.meshgrid, shortcut=False)
def meshgrid(*xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Sequence[Any]:
    """Coordinate arrays from coordinate vectors. Without `copy`, that of an ndarray is NumPy's view of it."""
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    tensors = [as_tensor(x) for x in xi]
    home, axes = home_of(*tensors), list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    full = tuple(tensors[axis].size for axis in axes)
    grids: list[Any] = []
    for given, tensor, axis in zip(xi, tensors, axes, strict=True):
        if not copy and isinstance(given, np.ndarray):
            line = given.reshape(replaced((1,) * len(xi), axis, given.size))
            grids.append(
                line if sparse else np.broadcast_arrays(line, np.broadcast_to(0, full), subok=True)[0]
            )
            continue
        vector = (tensor if tensor is given else own(graph.copy(tensor._view, home=home))).reshape(-1)
        shape = replaced((1,) * len(xi), axis, vector.size) if sparse else full
        grid = vector._view.strided(shape, replaced((0,) * len(xi), axis, vector._view.layout.strides[0]))
        grids.append(own(graph.copy(grid, order=None, home=home)) if copy else vector._derive(grid))
    return _SPARSE_VIEWS(grids) if sparse and not copy else tuple(grids)
