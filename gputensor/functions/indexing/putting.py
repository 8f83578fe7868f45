"""NumPy's functions that write elements by index or by mask."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from gputensor.autograd.rules import is_tracked
from gputensor.core.dtypes import BOOL
from gputensor.core.errors import NoKernel
from gputensor.core.rounding import ceil_div
from gputensor.dispatch.operands import ArrayLike, as_tensor, check_cast, warn_if_discarding
from gputensor.dispatch.registry import F, implements
from gputensor.dispatch.results import check_writeable
from gputensor.engine import hosted
from gputensor.engine.aliases import Shape
from gputensor.engine.calls import is_left_to_numpy
from gputensor.engine.layout import contiguous
from gputensor.engine.storage import View
from gputensor.engine.write import store
from gputensor.functions.indexing import masks, subscripts
from gputensor.functions.indexing.selection import digit, flat_pick
from gputensor.functions.indexing.taking import as_indices, check_flat, in_range, key_along_axis, mode_of
from gputensor.tensor.buffer import TensorBuffer


def held_by_numpy(a: Any, *operands: Any) -> bool:
    """Whether an array that is to be changed belongs to the host, where only NumPy can write to it.

    A tracked change is a value like any other, which can be stored anywhere.
    """
    if isinstance(a, TensorBuffer):
        return a._view.storage.is_held_on_host and not is_tracked(a, *operands)
    return isinstance(a, np.ndarray)


def _changes_first(
    numpy: Callable[..., None], on_host: Callable[..., None] | None = None
) -> Callable[[F], F]:
    """Register a function that changes its first argument. It is only given a writeable TensorBuffer.

    `on_host` takes the place of NumPy's own, for arrays that are small or on the host.
    """

    def register(function: F) -> F:
        @implements(numpy, on_host=on_host is None)
        @wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            a = args[0] if args else kwargs.get("a", kwargs.get("arr"))
            if held_by_numpy(a, *args, *kwargs.values()):
                return hosted.run(on_host or numpy, args, kwargs)
            if on_host and is_left_to_numpy(args, kwargs):
                return hosted.run(on_host, args, kwargs)
            if not isinstance(a, TensorBuffer) or a._scalar:
                raise TypeError(
                    f"{numpy.__name__}: the first argument must be an array, not {type(a).__name__}"
                )
            check_writeable(a, f"{numpy.__name__}: the output array")
            return function(*args, **kwargs)

        return function

    return register


@_changes_first(np.put_along_axis)
def put_along_axis(arr: TensorBuffer, indices: Any, values: ArrayLike, axis: int | None) -> None:
    """Write to the elements that `take_along_axis` would read."""
    if axis is None:
        check_flat(indices)
        if not arr._view.layout.contiguous:
            raise NoKernel
        arr, axis = arr.reshape(-1), 0
    subscripts.setitem(arr, key_along_axis(arr, indices, axis), values)


def _flat_values(values: ArrayLike, target: TensorBuffer, casting: Any) -> View:
    if isinstance(values, (TensorBuffer, np.ndarray)):
        check_cast(values.dtype, target.dtype, casting)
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


def _put_in_numpy(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    """`np.put`, which by itself writes until it meets a bad index."""
    if mode == "raise" and isinstance(a, np.ndarray) and a.flags.writeable and a.size and np.size(v):
        np.empty(a.size, []).take(ind)  # whose elements take no bytes
    np.put(a, ind, v, mode)


@_changes_first(np.put, _put_in_numpy)
def put(a: TensorBuffer, ind: ArrayLike, v: ArrayLike, mode: Any = "raise") -> None:
    """Write values, repeated as needed, at some indices of the flattened array."""
    indices, mode = as_indices(ind, "safe"), mode_of(mode)
    if indices.size and not a.size:
        raise IndexError("cannot replace elements of an empty array")
    values = _flat_values(v, a, "unsafe")
    if values.size and indices.size:
        index, unchecked = in_range(indices, a.size, 0, mode)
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
        store(diagonal, _cycled(values, diagonal.shape, table))
