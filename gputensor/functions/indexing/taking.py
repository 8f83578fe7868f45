"""NumPy's functions that read elements by index or by mask."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.core.dtypes import BOOL, INT64
from gputensor.core.ops import WHERE
from gputensor.dispatch.operands import (
    ArrayLike,
    Out,
    apply,
    as_source,
    as_tensor,
    check_cast,
    device_dtype,
    home_of,
    own,
)
from gputensor.dispatch.registry import implements
from gputensor.dispatch.results import deliver
from gputensor.engine import graph, hosted
from gputensor.engine.aliases import Shape
from gputensor.engine.layout import broadcast_shapes
from gputensor.engine.storage import View
from gputensor.functions.indexing import masks
from gputensor.functions.indexing.bounds import Unchecked, confirmed, note_range
from gputensor.functions.indexing.selection import Index, Pick, digit, flat_pick, with_trailing_axes
from gputensor.tensor.buffer import TensorBuffer

# NumPy also takes each mode by its number in C.
_MODES = {"clip": "clip", "wrap": "wrap", "raise": "raise", 0: "clip", 1: "wrap", 2: "raise", None: "raise"}


def as_indices(indices: ArrayLike, casting: Any = "same_kind") -> TensorBuffer:
    """An argument that NumPy casts to intp, as integers or booleans of its own dtype."""
    if not isinstance(indices, (TensorBuffer, np.ndarray)):
        return as_tensor(indices, INT64)
    check_cast(indices.dtype, INT64, casting)
    return as_tensor(indices)


def mode_of(mode: Any) -> str:
    """What to do with an index that is out of range: "raise", "wrap" or "clip"."""
    if mode not in _MODES:
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    return _MODES[mode]


def confined(indices: TensorBuffer, length: int, mode: str) -> Any:
    """Indices wrapped or clipped to an axis."""
    indices = as_tensor(indices, INT64)
    return indices % length if mode == "wrap" else np.minimum(np.maximum(indices, 0), length - 1)


def in_range(indices: TensorBuffer, length: int, axis: int, mode: Any) -> tuple[View, list[Unchecked]]:
    """Indices under a mode, and what is left to check."""
    if mode_of(mode) == "raise":
        return indices._view, [(indices._view, length, axis)]
    return as_tensor(confined(indices, max(length, 1), mode_of(mode)))._view, []


def settled(array: Any, *operands: Any) -> TensorBuffer:
    """A copy of an ndarray, on the device of the arrays among these arguments."""
    device_dtype(array.dtype)
    tensors = [each for each in hosted.arrays_in(operands) if isinstance(each, TensorBuffer)]
    return own(graph.settle(array, home_of(*tensors), copy=True))


@implements(np.take)
def take(a: ArrayLike, indices: ArrayLike, axis: Any = None, out: Out = None, mode: Any = "raise") -> Any:
    """Elements at some indices along an axis, or of the flattened array."""
    table, indices = as_tensor(a)._view, as_indices(indices)
    shape, strides = table.shape or (1,), table.layout.strides or (0,)
    others: Shape = ()
    if axis is None:
        length, axis = table.size, 0
    else:
        axis = normalize_axis_index(operator.index(axis), len(shape))
        length, others = shape[axis], shape[:axis] + shape[axis + 1 :]
    if not length and indices.size and 0 not in others:
        raise IndexError("cannot do a non-empty take from an empty axes.")
    index, unchecked = in_range(indices, length, axis, "clip" if 0 in others[:axis] else mode)
    if others:
        rest = table.strided(others, strides[:axis] + strides[axis + 1 :])
        pick = Pick(rest, [Index(index, length, strides[axis])], index.shape, axis)
    else:
        pick = flat_pick(table, index)
    return _deliver_taken(own(pick._replace(unchecked=unchecked).read()), out)


def _deliver_taken(result: TensorBuffer, out: Out) -> Any:
    """Deliver a result under the casting rule of `take`, which differs between NumPy's versions."""
    if isinstance(out, (TensorBuffer, np.ndarray)) and out.dtype != result.dtype:
        np.take(np.zeros(1, result.dtype), [0], out=np.zeros(1, out.dtype))  # for its errors and warnings
    return deliver(result, out, "unsafe")


def key_along_axis(table: TensorBuffer, indices: Any, axis: int) -> tuple[Any, ...]:
    """The key that takes `indices` along one axis, and every position along the others."""
    axis = normalize_axis_index(axis, table.ndim)
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != table.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    key = []
    for each, length in enumerate(table.shape):
        along = with_trailing_axes(masks.device_positions(length, table._view), table.ndim - 1 - each)
        note_range(along, length)
        key.append(indices if each == axis else table._derive(along))
    return tuple(key)


def check_flat(indices: Any) -> None:
    """Indices into a flattened array must be flat too."""
    if indices.ndim != 1:
        raise ValueError("when axis=None, `indices` must have a single dimension.")


@implements(np.take_along_axis)
def take_along_axis(arr: ArrayLike, indices: Any, axis: int | None = -1) -> Any:
    """From each 1-D slice along an axis, the elements that the matching slice of `indices` names."""
    table = as_source(arr)
    if axis is None:
        check_flat(indices)
        table, axis = table.reshape(-1), 0
    return table[key_along_axis(table, indices, axis)]


@implements(np.flatnonzero)
def flatnonzero(a: ArrayLike) -> TensorBuffer:
    """The flat indices of the elements that are not zero."""
    return own(masks.true_positions(as_tensor(a)._view))


@implements(np.nonzero)
def nonzero(a: ArrayLike) -> tuple[TensorBuffer, ...]:
    """The indices, along each axis, of the elements that are not zero."""
    mask = as_tensor(a)._view
    if not mask.shape:
        raise ValueError(
            "Calling nonzero on 0d arrays is not allowed. Use np.atleast_1d(scalar).nonzero() instead."
        )
    return coordinates(masks.true_positions(mask), mask.shape)


def coordinates(flat: View, shape: Shape) -> tuple[TensorBuffer, ...]:
    """Flat indices that are in range, and belong to no array yet, as an index array for each axis."""
    views = [flat] if len(shape) == 1 else [digit(flat, shape, axis) for axis in range(len(shape))]
    for view, length in zip(views, shape, strict=True):
        note_range(view, length)
    return tuple(map(own, views))


@implements(np.argwhere)
def argwhere(a: ArrayLike) -> TensorBuffer:
    """The indices of the elements that are not zero, a row for each."""
    mask = as_tensor(a)._view
    flat = masks.true_positions(mask)
    result = own(graph.empty((flat.size, len(mask.shape)), INT64, flat.storage.home, (1, 0)))
    for axis, column in enumerate(coordinates(flat, mask.shape)):
        result[:, axis] = column
    return result


@implements(np.compress)
def compress(condition: ArrayLike, a: ArrayLike, axis: Any = None, out: Out = None) -> Any:
    """The slices along an axis, or the elements of the flattened array, where a condition holds."""
    mask, table = as_tensor(condition), as_source(a)
    if mask.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    if axis is None and mask.size == table.size:
        return _deliver_taken(own(masks.selected(table._view, mask.reshape(table.shape)._view)), out)
    return take(table, flatnonzero(mask), axis, out)


@implements(np.extract)
def extract(condition: ArrayLike, arr: ArrayLike) -> Any:
    """The elements of the flattened array where the flattened condition holds."""
    return compress(as_tensor(condition).reshape(-1), arr)


# Up to this many choices are a chain of selects, which fuses. More are stacked into a table.
_MAX_SELECTS = 8


@implements(np.choose)
def choose(a: ArrayLike, choices: Any, out: Out = None, mode: Any = "raise") -> Any:
    """For each element, that of the choice which `a` names."""
    index, mode, count = as_indices(a, "safe"), mode_of(mode), len(choices)
    if not count:
        raise ValueError("0-length sequence.")
    if isinstance(choices, (TensorBuffer, np.ndarray)):
        table: Any = as_tensor(choices)
        shape = broadcast_shapes(index.shape, table.shape[1:])
    else:
        table = None
        given: list[Any] = [each if np.isscalar(each) else as_tensor(each) for each in choices]
        dtype = device_dtype(np.result_type(*(x if np.isscalar(x) else x.dtype for x in given)))
        options = [as_tensor(np.array(x).astype(dtype) if np.isscalar(x) else x, dtype) for x in given]
        shape = broadcast_shapes(index.shape, *(option.shape for option in options))
    if mode != "raise":
        index = as_tensor(confined(index, count, mode))
    elif 0 not in shape:
        safe = confirmed(index._view, count, ValueError("invalid entry in choice array"))
        index = index if safe is index._view else own(safe)
    if table is None and count <= _MAX_SELECTS:
        result = options[0]
        for number, option in enumerate(options):
            result = apply(WHERE, (BOOL, dtype, dtype), dtype, index == number, option, result)
        return deliver(result, out, "unsafe")
    if table is None:
        common = broadcast_shapes(*(option.shape for option in options))
        table = own(graph.empty((count, *common), dtype, home_of(index, *options)))
        for number, option in enumerate(options):
            table[number] = option
    table = table[(slice(None), *(None,) * (len(shape) + 1 - table.ndim))]
    index = index._derive(index._view.broadcast_to((1, *shape)))
    chosen = table[key_along_axis(table, as_tensor(index, INT64), 0)]
    return deliver(chosen[0, ...], out, "unsafe")
