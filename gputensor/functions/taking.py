"""NumPy's functions that read or write elements by index or by mask."""

import math
import operator
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.core.dtypes import BOOL, INT64
from gputensor.core.layout import Shape, broadcast_shapes, contiguous
from gputensor.core.ops import WHERE
from gputensor.core.rounding import ceil_div
from gputensor.core.storage import View
from gputensor.functions import hosted, masks, subscripts
from gputensor.functions.bounds import Unchecked, all_below, note_range
from gputensor.functions.operands import (
    ArrayLike,
    Out,
    apply,
    as_tensor,
    check_writeable,
    deliver,
    device_dtype,
    home_of,
    own,
    warn_if_discarding,
)
from gputensor.functions.picks import Index, Pick, digit, flat_pick, with_trailing_axes
from gputensor.functions.registry import F, NoKernel, implements
from gputensor.lazy import placement, writes
from gputensor.lazy.placement import HOST_DEVICE
from gputensor.tensor.buffer import TensorBuffer

# NumPy also takes each mode by its number in C.
_MODES = {"clip": "clip", "wrap": "wrap", "raise": "raise", 0: "clip", 1: "wrap", 2: "raise", None: "raise"}


def as_indices(indices: ArrayLike, casting: Any = "same_kind") -> TensorBuffer:
    """An argument that NumPy casts to intp, as integers or booleans of its own dtype."""
    if not isinstance(indices, (TensorBuffer, np.ndarray)):
        return as_tensor(indices, INT64)
    if not np.can_cast(indices.dtype, INT64, casting):
        raise TypeError(
            f"Cannot cast array data from {indices.dtype!r} to {INT64!r} according to the rule {casting!r}"
        )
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


def _in_range(indices: TensorBuffer, length: int, axis: int, mode: Any) -> tuple[View, list[Unchecked]]:
    """Indices under a mode, and what is left to check."""
    if mode_of(mode) == "raise":
        return indices._view, [(indices._view, length, axis)]
    return as_tensor(confined(indices, max(length, 1), mode_of(mode)))._view, []


def settled(array: Any, *operands: Any) -> TensorBuffer:
    """A copy of an ndarray, on the device of the arrays among these arguments."""
    device_dtype(array.dtype)
    tensors = [each for each in hosted.arrays_in(operands) if isinstance(each, TensorBuffer)]
    return own(placement.settle(array, home_of(*tensors), copy=True))


def held_by_numpy(a: Any) -> bool:
    """Whether an array that is to be changed belongs to the host, where only NumPy can write to it."""
    return isinstance(a, np.ndarray) or (isinstance(a, TensorBuffer) and a._view.storage.home is HOST_DEVICE)


def _changes_first(numpy: Callable[..., None]) -> Callable[[F], F]:
    """Register a function that changes its first argument. It is only given a writeable TensorBuffer."""

    def register(function: F) -> F:
        @implements(numpy)
        @wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            a = args[0] if args else kwargs.get("a", kwargs.get("arr"))
            if held_by_numpy(a):
                return hosted.run(numpy, args, kwargs)
            if not isinstance(a, TensorBuffer) or a._scalar:
                raise TypeError(
                    f"{numpy.__name__}: the first argument must be an array, not {type(a).__name__}"
                )
            check_writeable(a, f"{numpy.__name__}: the output array")
            return function(*args, **kwargs)

        return function

    return register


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
    index, unchecked = _in_range(indices, length, axis, "clip" if 0 in others[:axis] else mode)
    if others:
        rest = table.strided(others, strides[:axis] + strides[axis + 1 :])
        pick = Pick(rest, [Index(index, length, strides[axis])], index.shape, axis)
    else:
        pick = flat_pick(table, index)
    return deliver_to_narrower(own(pick._replace(unchecked=unchecked).read()), out)


def deliver_to_narrower(result: TensorBuffer, out: Out) -> Any:
    """Deliver a result under the rule of `take`: it is `out` that must cast safely to the result's dtype."""
    if isinstance(out, (TensorBuffer, np.ndarray)) and not np.can_cast(out.dtype, result.dtype):
        raise TypeError(
            f"Cannot cast array data from {out.dtype!r} to {result.dtype!r} according to the rule 'safe'"
        )
    return deliver(result, out, "unsafe")


def _along_axis(table: TensorBuffer, indices: Any, axis: int) -> tuple[Any, ...]:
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


def _check_flat(indices: Any) -> None:
    if indices.ndim != 1:
        raise ValueError("when axis=None, `indices` must have a single dimension.")


@implements(np.take_along_axis)
def take_along_axis(arr: ArrayLike, indices: Any, axis: int | None = -1) -> Any:
    """From each 1-D slice along an axis, the elements that the matching slice of `indices` names."""
    table = as_tensor(arr)
    if axis is None:
        _check_flat(indices)
        table, axis = table.reshape(-1), 0
    return table[_along_axis(table, indices, axis)]


@_changes_first(np.put_along_axis)
def put_along_axis(arr: TensorBuffer, indices: Any, values: ArrayLike, axis: int | None) -> None:
    """Write to the elements that `take_along_axis` would read."""
    if axis is None:
        _check_flat(indices)
        if not arr._view.layout.contiguous:
            raise NoKernel
        arr, axis = arr.reshape(-1), 0
    subscripts.setitem(arr, _along_axis(arr, indices, axis), values)


def _flat_values(values: ArrayLike, target: TensorBuffer, casting: Any) -> View:
    if isinstance(values, (TensorBuffer, np.ndarray)):
        if not np.can_cast(values.dtype, target.dtype, casting):
            raise TypeError(
                f"Cannot cast array data from {values.dtype!r} to {target.dtype!r} according to the rule "
                f"{casting!r}"
            )
        warn_if_discarding(values.dtype, target.dtype)
        return as_tensor(as_tensor(values).reshape(-1))._view
    return as_tensor(np.asarray(values, target.dtype).ravel())._view


def _cycled(values: View, shape: Shape, like: View) -> View:
    """Flat values that are not empty, repeated or cut short to fill a shape."""
    size = math.prod(shape)
    if values.size == 1:
        return values.strided(shape, (0,) * len(shape))
    if values.size < size:
        turns = digit(masks.device_positions(size, like), (ceil_div(size, values.size), values.size), 1)
        values = flat_pick(values, turns).read()
    (step,) = values.layout.strides
    return values.strided(shape, tuple(step * stride for stride in contiguous(shape).strides))


@_changes_first(np.put)
def put(a: TensorBuffer, ind: ArrayLike, v: ArrayLike, mode: Any = "raise") -> None:
    """Write values, repeated as needed, at some indices of the flattened array."""
    indices, mode = as_indices(ind, "safe"), mode_of(mode)
    if indices.size and not a.size:
        raise IndexError("cannot replace elements of an empty array")
    values = _flat_values(v, a, "unsafe")
    if values.size and indices.size:
        index, unchecked = _in_range(indices, a.size, 0, mode)
        flat_pick(a._view, index)._replace(unchecked=unchecked).write(_cycled(values, index.shape, a._view))


def _mask_for(target: TensorBuffer, mask: ArrayLike, name: str) -> View:
    flags = as_tensor(mask, BOOL)
    if flags.size != target.size:
        raise ValueError(f"{name}: mask and data must be the same size")
    return as_tensor(flags.reshape(target.shape))._view


@_changes_first(np.putmask)
def putmask(a: TensorBuffer, /, mask: ArrayLike, values: ArrayLike) -> None:
    """Where the mask is true, set element `n` of the flattened array to `values[n % len(values)]`."""
    flags, flat = _mask_for(a, mask, "putmask"), _flat_values(values, a, "safe")
    if flat.size and a.size:
        masks.fill_selected(a._view, flags, _cycled(flat, a.shape, a._view))


@_changes_first(np.place)
def place(arr: TensorBuffer, mask: ArrayLike, vals: ArrayLike) -> None:
    """Write values, in order and repeated as needed, where the mask is true."""
    flags, flat = _mask_for(arr, mask, "place"), _flat_values(vals, arr, "safe")
    if flat.size == 1:
        masks.fill_selected(arr._view, flags, flat.strided((), ()))
    elif count := masks.count_selected(flags, arr._view):
        if not flat.size:
            raise ValueError("Cannot insert from an empty array!")
        masks.assign_selected(arr._view, flags, _cycled(flat, (count,), arr._view))


@_changes_first(np.fill_diagonal)
def fill_diagonal(a: TensorBuffer, val: ArrayLike, wrap: bool = False) -> None:
    """Write values, repeated as needed, along the main diagonal."""
    table, shape = a._view, a.shape
    if len(shape) < 2:
        raise ValueError("array must be at least 2-d")
    if len(shape) > 2 and len(set(shape)) > 1:
        raise ValueError("All dimensions of input must be of equal length")
    values = _flat_values(val, a, "unsafe")
    if not (values.size and table.size):
        return
    if wrap and shape[0] > shape[1] + 1:
        count, step = ceil_div(table.size, shape[1] + 1), shape[1] + 1
        index = masks.device_positions(table.size, table).strided((count,), (step,))
        flat_pick(table, index).write(_cycled(values, (count,), table))
    else:
        diagonal = table.strided((min(shape),), (sum(table.layout.strides),))
        writes.store(diagonal, _cycled(values, diagonal.shape, table))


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
    result = own(placement.empty((flat.size, len(mask.shape)), INT64, flat.storage.home, (1, 0)))
    for axis, column in enumerate(coordinates(flat, mask.shape)):
        result[:, axis] = column
    return result


@implements(np.compress)
def compress(condition: ArrayLike, a: ArrayLike, axis: Any = None, out: Out = None) -> Any:
    """The slices along an axis, or the elements of the flattened array, where a condition holds."""
    mask, table = as_tensor(condition), as_tensor(a)
    if mask.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    if axis is None and mask.size == table.size:
        return deliver_to_narrower(own(masks.selected(table._view, mask.reshape(table.shape)._view)), out)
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
    elif 0 not in shape and not all_below(index._view, count):
        raise ValueError("invalid entry in choice array")
    if table is None and count <= _MAX_SELECTS:
        result = options[0]
        for number, option in enumerate(options):
            result = apply(WHERE, (BOOL, dtype, dtype), dtype, index == number, option, result)
        return deliver(result, out, "unsafe")
    if table is None:
        common = broadcast_shapes(*(option.shape for option in options))
        table = own(placement.empty((count, *common), dtype, home_of(index, *options)))
        for number, option in enumerate(options):
            table[number] = option
    table = table[(slice(None), *(None,) * (len(shape) + 1 - table.ndim))]
    index = index._derive(index._view.broadcast_to((1, *shape)))
    chosen = table[_along_axis(table, as_tensor(index, INT64), 0)]
    return deliver(chosen[0, ...], out, "unsafe")
