"""Inserting and deleting along an axis."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.core.dtypes import BOOL, INT64
from gputensor.dispatch.operands import ArrayLike, as_source, as_tensor, home_of, own, positions
from gputensor.dispatch.registry import implements
from gputensor.engine import graph
from gputensor.functions.manipulation.joining import blank, join
from gputensor.functions.manipulation.positional import part, replaced, with_rank
from gputensor.tensor.buffer import TensorBuffer


def _operands(arr: ArrayLike, obj: Any, axis: int | None) -> tuple[TensorBuffer, Any, int]:
    """The array, the indices or the mask, and the axis."""
    arr = as_source(arr)
    arr = arr.reshape(-1) if axis is None else arr
    axis = normalize_axis_index(axis or 0, arr.ndim)
    if isinstance(obj, slice):
        chosen = range(arr.shape[axis])[obj]
        return arr, positions((len(chosen),), arr) * chosen.step + chosen.start, axis
    indices = as_tensor(obj)
    if not indices.size and not isinstance(obj, (TensorBuffer, np.ndarray)):
        indices = as_tensor(indices, INT64)
    return arr, indices, axis


def _position(index: Any, axis: int, length: int, last: int) -> int:
    """One index, which may be at most `last`, counted from the start."""
    if not -length <= index <= last:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")
    return index + length if index < 0 else index


def _all_but(indices: TensorBuffer, length: int, like: TensorBuffer) -> TensorBuffer:
    mask = own(graph.fill(np.True_, (length,), home_of(like, indices)))
    mask[indices] = False
    return mask


def _splice(arr: TensorBuffer, axis: int, start: int, stop: int, *values: TensorBuffer) -> TensorBuffer:
    pieces = (part(arr, axis, None, start), *values, part(arr, axis, stop, None))
    return join([piece._view for piece in pieces], axis)


@implements(np.delete)
def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> TensorBuffer:
    """An array without some indices of an axis."""
    arr, indices, axis = _operands(arr, obj, axis)
    length = arr.shape[axis]
    if isinstance(obj, slice) and obj.step in (None, 1):
        start = obj.indices(length)[0]
        return _splice(arr, axis, start, start + indices.size)
    if indices.size == 1 and indices.dtype.kind in "iu":
        index = _position(indices.download().item(), axis, length, length - 1)
        return _splice(arr, axis, index, index + 1)
    if indices.dtype == BOOL and indices.shape != (length,):
        raise ValueError(f"a mask of what to delete must be a vector of the axis's length, {length}")
    kept = ~indices if indices.dtype == BOOL else _all_but(indices, length, arr)
    return arr[(*[slice(None)] * axis, kept)]


@implements(np.insert)
def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> TensorBuffer:
    """An array with values before some indices of an axis."""
    arr, indices, axis = _operands(arr, obj, axis)
    length = arr.shape[axis]
    new: ArrayLike = as_tensor(values, arr.dtype)
    if indices.ndim > 1 or (indices.dtype == BOOL and not indices.ndim):
        raise ValueError("argument obj to insert must be an integer, a slice or a one dimensional array")
    if indices.dtype == BOOL:
        indices = np.flatnonzero(indices)
    if indices.size == 1:
        index = _position(indices.download().item(), axis, length, length)
        new = new._derive(with_rank(new._view, arr.ndim))
        new = new if indices.ndim else np.moveaxis(new, 0, axis)
        shape = replaced(arr.shape, axis, new.shape[axis])
        while new.ndim > arr.ndim and len(new) == 1:
            new = new[0]
        return _splice(arr, axis, index, index, new._derive(new._view.broadcast_to(shape)))
    if indices.dtype.kind not in "iu":
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    places: ArrayLike = as_tensor(indices, INT64)
    places = np.where(places < 0, places + length, places)
    # Each value moves on by the number of values that go in before it.
    places[np.argsort(places, kind="stable")] += positions(places.shape, places)
    shape = replaced(arr.shape, axis, length + places.size)
    result, leading = blank(shape, arr.dtype, [arr._view, places._view, new._view]), [slice(None)] * axis
    result[(*leading, _all_but(places, shape[axis], result))] = arr
    result[(*leading, places)] = new
    return result
