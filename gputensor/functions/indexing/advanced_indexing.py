"""Indexing and assignment by arrays of integers and booleans, mixed in any way with basic indices."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from gputensor.core.dtypes import BOOL
from gputensor.dispatch.operands import ArrayLike, own, scalar_if_0d, warn_if_discarding
from gputensor.engine import evaluate, graph, placement
from gputensor.engine import layout as layouts
from gputensor.engine.aliases import Shape
from gputensor.engine.indexing import basic_view
from gputensor.engine.layout import contiguous, describe, may_repeat
from gputensor.engine.picking import even_steps
from gputensor.engine.recipes import repeatable
from gputensor.engine.storage import View
from gputensor.functions.indexing import masks
from gputensor.functions.indexing.basic_indexing import (
    check_element,
    converted,
    has_ellipsis,
    is_integer,
    without_leading_ones,
)
from gputensor.functions.indexing.bounds import check_bounds, is_deferred
from gputensor.functions.indexing.selection import Index, Pick, unravelled
from gputensor.tensor.buffer import TensorBuffer

#: A key whose items are None, ..., slices, Python ints, and arrays of integers or booleans.
Key = tuple[Any, ...]

_EVERYTHING = slice(None)

# A walk down this many rows has left the first out of the cache before it comes back for the next column.
_LONG_COLUMN = 256
_CACHE_LINE = 64


class _Steps(NamedTuple):
    """Indices that step evenly and are not negative, like `np.arange(n)`. They need no upload."""

    first: int
    step: int
    shape: Shape

    @property
    def highest(self) -> int:
        return self.first + max(self.step, 0) * (math.prod(self.shape) - 1)

    def beside(self, table: View) -> View:
        """The indices, as a formula on the table's device."""
        positions = masks.device_positions(self.highest + 1, table)
        return positions.strided(
            self.shape, [self.step * n for n in contiguous(self.shape).strides], self.first
        )


def _index_item(item: Any) -> Any:
    if item is None or item is ... or type(item) is slice:
        return item
    if not isinstance(item, (TensorBuffer, np.ndarray)):
        if is_integer(item):
            return operator.index(item)
        array = np.asarray(item)
        if not array.size:
            return array.astype(np.intp)
        if array.dtype.kind not in "biu":
            raise IndexError(
                "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or "
                "boolean arrays are valid indices"
            )
        return array
    if item.dtype.kind not in "biu":
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    return item


def as_key(key: Any) -> Key:
    """Any index, with its sequences turned into arrays."""
    return tuple(map(_index_item, key)) if isinstance(key, tuple) else (_index_item(key),)


def _is_array(item: Any) -> bool:
    return isinstance(item, (TensorBuffer, np.ndarray))


def _view_of(array: Any) -> View:
    return array._view if isinstance(array, TensorBuffer) else placement.borrow(np.asarray(array))


def _axes_taken(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return int(item.ndim) if _is_array(item) and item.dtype.kind == "b" else 1


class _Parsed:
    """A key's basic part as a view in which the axes that its arrays index are whole, and those arrays."""

    def __init__(self, table: View, key: Key) -> None:
        skipped = len(table.shape) - sum(map(_axes_taken, key))
        #: Each array, with its first axis in `self.view`, and in the table.
        self.arrays: list[tuple[View, int, int]] = []
        #: By their first axes, those of the arrays that step evenly.
        self._steps: dict[int, _Steps] = {}
        basic: list[Any] = []
        advanced: list[int] = []
        axis = source_axis = self.place = 0
        for number, item in enumerate(key):
            taken = skipped if item is ... else _axes_taken(item)
            if type(item) is _Steps:
                self._steps[axis], item = item, own(item.beside(table))
            if _is_array(item) or type(item) is int:
                self.place = self.place if advanced else axis
                advanced.append(number)
            if _is_array(item):
                self.arrays.append((_view_of(item), axis, source_axis))
                basic += [_EVERYTHING] * taken or [None]
                axis += taken or 1
            else:
                basic.append(item)
                axis += 0 if type(item) is int else 1 if item is None else taken
            source_axis += taken
        if advanced and advanced[-1] - advanced[0] >= len(advanced):
            self.place = 0  # as in NumPy, the axes of indices that are not adjacent come first
        self.view = basic_view(table, tuple(basic))
        for array, first, source_axis in self.arrays:
            for axis, length in enumerate(array.shape if array.dtype.kind == "b" else ()):
                if length not in (own_length := self.view.shape[first + axis], 0):
                    raise IndexError(
                        f"boolean index did not match indexed array along axis {source_axis + axis}; size of "
                        f"axis is {own_length} but size of corresponding boolean axis is {length}"
                    )

    def lone_mask(self) -> View | None:
        """If the only array is a mask, that mask with as many axes as the view."""
        if len(self.arrays) != 1:
            return None
        mask, first, _ = self.arrays[0]
        if mask.dtype.kind != "b" or not mask.size:
            return None
        after = len(self.view.shape) - first - len(mask.shape)
        return mask.strided(
            (*(1,) * first, *mask.shape, *(1,) * after), (*(0,) * first, *mask.layout.strides, *(0,) * after)
        )

    def is_whole(self, mask: View) -> bool:
        """Whether the lone mask spans every axis of the view."""
        return len(self.arrays[0][0].shape) == len(mask.shape)

    def pick(self) -> Pick:
        """The elements that the key selects."""
        shape, strides = self.view.shape, self.view.layout.strides
        indices: list[Index] = []
        unchecked, shapes, taken, distinct = [], [], set[int](), []
        for array, first, source_axis in self.arrays:
            if array.dtype.kind == "b":
                axes = slice(first, first + max(len(array.shape), 1))
                array = masks.true_positions(array)
                indices += unravelled(array, shape[axes], strides[axes])
                distinct.append(array.size)
            else:
                axes = slice(first, first + 1)
                if first in self._steps and self._steps[first].highest < shape[first]:
                    distinct.append(array.size)
                elif array.shape or is_deferred(array, shape[first]):
                    unchecked.append((array, shape[first], source_axis))
                else:  # like an integer, it must be in range even if nothing is selected
                    check_bounds([(array, shape[first], source_axis)])
                indices.append(Index(array, shape[first], strides[first]))
            shapes.append(array.shape)
            taken.update(range(axes.start, axes.stop))
        try:
            index_shape = layouts.broadcast_shapes(*shapes)
        except ValueError:
            listed = " ".join(map(describe, shapes))
            raise IndexError(
                f"shape mismatch: indexing arrays could not be broadcast together with shapes {listed} "
            ) from None
        size = math.prod(index_shape)
        kept = [axis for axis in range(len(shape)) if axis not in taken]
        rest = self.view.strided(tuple(shape[axis] for axis in kept), tuple(strides[axis] for axis in kept))
        return Pick(rest, indices, index_shape, self.place, size in distinct, unchecked if size else ())


def _with_steps(table: View, key: Key) -> Key:
    """A key for a table on a device, with `_Steps` in place of each array in host memory that is such."""
    if table.storage.backend is None:
        return key
    return tuple([_Steps(*found, item.shape) if (found := even_steps(item)) else item for item in key])


def pick_of(table: View, key: Key) -> Pick:
    """The elements that any key selects."""
    parsed = _Parsed(table, _with_steps(table, key))
    if parsed.arrays:
        return parsed.pick()
    return Pick(parsed.view, [Index(placement.borrow(np.array(0)), 1, 0)], ())


def _picks_columns(pick: Pick) -> bool:
    """Whether it takes many long columns, so that in the result's order each read wastes a cache line."""
    rest, itemsize = pick.rest.layout, pick.rest.dtype.itemsize
    if rest.size < _LONG_COLUMN or math.prod(pick.index_shape) * itemsize < _CACHE_LINE:
        return False
    step = min(abs(stride) for length, stride in zip(rest.shape, rest.strides, strict=True) if length > 1)
    is_across = min(abs(index.stride) for index in pick.indices) * itemsize < _CACHE_LINE <= step * itemsize
    return is_across and pick.rest.storage.backend is not None


def _read_in_order(parsed: _Parsed) -> View:
    """The picked elements, stored as NumPy stores them.

    The axes of the indices are the slowest. The table's other axes follow, in the order that they have there.
    Only where each index picks a single element does the order of the indices in memory count.
    """
    pick = parsed.pick()
    rest, rank, place = pick.rest, len(pick.index_shape), pick.place
    outer = tuple(range(rank))
    if rank > 1 and rest.size == 1:
        given = [array for array, _, _ in parsed.arrays if array.dtype.kind != "b"]
        outer = layouts.memory_order([each.broadcast_to(pick.index_shape).layout for each in given]) or outer
    inner = tuple(sorted(range(len(rest.shape)), key=lambda axis: -abs(rest.layout.strides[axis])))
    stored = [place + axis for axis in outer] + [axis + rank * (axis >= place) for axis in inner]
    long_axes = [axis for axis in stored if pick.shape[axis] != 1]
    if long_axes == sorted(long_axes):
        return pick.read()
    if outer != tuple(range(rank)):
        indices = [
            index._replace(values=index.values.broadcast_to(pick.index_shape).transpose(outer))
            for index in pick.indices
        ]
        pick = pick._replace(indices=indices, index_shape=tuple(pick.index_shape[axis] for axis in outer))
    pick = pick._replace(rest=rest.transpose(inner), place=0)
    if not _picks_columns(pick):
        values = pick.read()
    else:  # read along the table's own memory, and then transpose that by tiles
        rank, along = len(pick.index_shape), own(pick._replace(place=len(inner)).read())
        evaluate.compute_now(along._view)
        moved = along._view.transpose((*range(len(inner), len(inner) + rank), *range(len(inner))))
        values = graph.copy(moved, order=None)
    return values.transpose(tuple(map(stored.index, range(len(stored)))))


def _is_whole_mask(a: TensorBuffer, key: Any) -> bool:
    """Whether a key is one of our masks, of the array's own shape, which is neither 0-d nor empty."""
    return type(key) is TensorBuffer and key.dtype == BOOL and key.shape == a.shape and a.ndim > 0 < a.size


def getitem(a: TensorBuffer, key: Key) -> Any:
    """`a[key]`, for a key that holds an array."""
    if len(key) == 1 and _is_whole_mask(a, key[0]):
        return own(masks.selected(a._view, key[0]._view))
    return _read(a, _with_steps(a._view, key))


@repeatable
def _read(a: TensorBuffer, key: Key) -> Any:
    parsed = _Parsed(a._view, key)
    mask = parsed.lone_mask()
    if mask is not None and parsed.is_whole(mask):
        return own(masks.selected(parsed.view, mask))
    result = own(_read_in_order(parsed))
    return result if has_ellipsis(key) else scalar_if_0d(result)


def setitem(a: TensorBuffer, key: Key, value: ArrayLike) -> None:
    """`a[key] = value`, for a key that holds an array."""
    if len(key) == 1 and _is_whole_mask(a, key[0]) and a._view.layout.dense:
        if type(value) in (int, float):
            return masks.fill_selected(a._view, key[0]._view, converted(value, a.dtype))
        if type(value) is TensorBuffer and value.dtype == a.dtype and value.ndim == 1 and value.size != 1:
            return masks.assign_selected(a._view, key[0]._view, value._view)
    _write(a, _with_steps(a._view, key), value)


@repeatable
def _write(a: TensorBuffer, key: Key, value: ArrayLike) -> None:
    parsed = _Parsed(a._view, key)
    target, mask = parsed.view, parsed.lone_mask()
    operand = converted(value, a.dtype)
    warn_if_discarding(operand.dtype, a.dtype)
    if mask is not None and len(key) == 1 and key[0].ndim == a.ndim and len(operand.shape) > 1:
        raise TypeError(
            "NumPy boolean array indexing assignment requires a 0 or 1-dimensional input, input has "
            f"{len(operand.shape)} dimensions"
        )
    if mask is not None and not may_repeat(target.layout):
        if operand.size == 1:
            return masks.fill_selected(target, mask, without_leading_ones(operand, 0))
        if parsed.is_whole(mask) and type(operand) is View and len(operand.shape) == 1:
            return masks.assign_selected(target, mask, operand)
    pick = parsed.pick()
    if not (pick.shape or has_ellipsis(key)):
        check_element(operand)
    pick.write(operand)
