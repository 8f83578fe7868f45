"""Functions that return views. They launch nothing, and never fall back.

Most let NumPy's own function rearrange a skeleton: an ndarray with a layout's shape and strides, whose
elements take no bytes. So the results and the errors are NumPy's, and a cache makes them cheap.
"""

import operator
from collections.abc import Callable
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import stride_tricks

from gputensor.core.sizes import CACHE_SIZE
from gputensor.dispatch.operands import ArrayLike, Axes, as_tensor, axes_of, own, scalar_if_0d
from gputensor.dispatch.registry import implements
from gputensor.engine import graph
from gputensor.engine import layout as layouts
from gputensor.engine.aliases import Shape
from gputensor.engine.layout import Layout
from gputensor.engine.storage import View
from gputensor.tensor.buffer import TensorBuffer, checked_view
from gputensor.tensor.formats import NO_BYTES, as_numbers, as_shape, fortran_order, order_letter
from gputensor.tensor.scalars import in_numpy

# Where a skeleton claims to start: far enough from 0 for any negative strides.
_ORIGIN = 1 << 60


class _Piece(NamedTuple):
    layout: Layout
    shift: int
    writeable: bool


def _skeleton(layout: Layout) -> Any:
    interface = {"version": 3, "shape": layout.shape, "strides": layout.strides, "data": (_ORIGIN, False)}
    # `descr` is optional, but NumPy 2.1.0 crashes on a void type without it.
    interface.update(typestr=NO_BYTES.str, descr=[("", NO_BYTES.str)])
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _piece(array: Any) -> _Piece:
    shift = array.ctypes.data - _ORIGIN if array.size else 0
    return _Piece(layouts.layout_of(array.shape, array.strides), shift, array.flags.writeable)


def _is_plain(value: Any) -> bool:
    """Whether an argument can be a cache key. 2.0 cannot: it equals 2, yet NumPy refuses it."""
    if type(value) is tuple:
        return set(map(type, value)) <= {int}
    return type(value) is int or value is None


@lru_cache(CACHE_SIZE)
def _geometry(function: Callable[..., Any], layout: Layout, *args: Any) -> _Piece | list[_Piece]:
    result = function(_skeleton(layout), *map(in_numpy, args))
    return [_piece(each) for each in result] if isinstance(result, list) else _piece(result)


def _cut(a: TensorBuffer, piece: _Piece) -> TensorBuffer:
    view = a._view
    result = a._derive(View(view.storage, view.dtype, piece.layout, view.offset + piece.shift))
    if not piece.writeable:
        result.flags.writeable = False
    return result


def _viewed(function: Callable[..., Any], a: ArrayLike, *args: Any) -> Any:
    """`function(a, *args)`, which makes a view or a list of views. An ndarray's views are ndarrays."""
    if not isinstance(a, TensorBuffer):
        return function(a, *map(in_numpy, args))
    geometry = _geometry if all(map(_is_plain, args)) else _geometry.__wrapped__
    found = geometry(function, a._view.layout, *args)
    return [_cut(a, piece) for piece in found] if isinstance(found, list) else _cut(a, found)


def _with_new_axes(source: ArrayLike, result: Any) -> Any:
    """Finish a view whose axes no longer mean what they did. With no axes, a scalar stays one."""
    if isinstance(source, TensorBuffer):
        if source._scalar and not result.shape:
            return source
        if result._axis_layout != "NCHW":
            result._axis_layout = "NCHW"
    return result


def _rearranged(function: Callable[..., Any], a: ArrayLike, *args: Any) -> Any:
    return _with_new_axes(a, _viewed(function, a, *args))


# Changing the shape.


@lru_cache(CACHE_SIZE)
def _new_shape(old: Shape, new: Any) -> Shape:
    return np.empty(old, NO_BYTES).reshape(as_numbers(new)).shape


def _copied_as(view: View, shape: Shape) -> View:
    return View(graph.copy(view, order=None).storage, view.dtype, layouts.contiguous(shape))


def _reversed_axes(view: View) -> View:
    return view.transpose(fortran_order(len(view.shape)))


@implements(np.reshape, shortcut=False)
def reshape(a: ArrayLike, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> TensorBuffer:
    """The same values under another shape: a view, wherever strides allow."""
    a = as_tensor(a)
    source = a._view
    shape = (_new_shape if _is_plain(shape) else _new_shape.__wrapped__)(source.layout.shape, shape)
    letter = "C" if order == "C" else order_letter(order, "C", source.layout)
    if letter == "K":
        raise ValueError("order 'K' is not permitted for reshaping")
    if letter == "F":
        source, shape = _reversed_axes(source), shape[::-1]
    view = None if copy else source.reshape(shape)
    if view is not None:
        return _with_new_axes(a, a._derive(_reversed_axes(view) if letter == "F" else view))
    if copy is not None and not copy:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    view = _copied_as(source, shape)
    return _with_new_axes(a, own(_reversed_axes(view) if letter == "F" else view))


def _in_reading_order(view: View, order: Any) -> View:
    letter = order_letter(order, "C", view.layout)
    if letter == "K":
        return view if view.layout.order is None else view.transpose(view.layout.order)
    return _reversed_axes(view) if letter == "F" else view


@implements(np.ravel, shortcut=False)
def ravel(a: ArrayLike, order: Any = "C") -> TensorBuffer:
    """The values in one gapless line: a view if they already are, and otherwise a copy."""
    a = as_tensor(a)
    view = _in_reading_order(a._view, order)
    if view.layout.contiguous:
        return a._derive(view.strided((view.size,), (1,)))
    return own(_copied_as(view, (view.size,)))


@implements(np.ndarray.flatten, shortcut=False)
def flatten(a: TensorBuffer, /, order: Any = "C") -> TensorBuffer:
    """A copy of the values in one line."""
    return own(_copied_as(_in_reading_order(a._view, order), (a.size,)))


@implements(np.squeeze, shortcut=False)
def squeeze(a: ArrayLike, axis: Axes = None) -> TensorBuffer:
    """Remove axes of length 1."""
    return _rearranged(np.squeeze, a, axis)


@implements(np.expand_dims, shortcut=False)
def expand_dims(a: ArrayLike, axis: Axes) -> TensorBuffer:
    """Insert axes of length 1."""
    return _viewed(np.expand_dims, a, axis)


def _at_least(function: Callable[..., Any], ndim: int, arrays: tuple[ArrayLike, ...]) -> Any:
    results = [a if isinstance(a, TensorBuffer) and a.ndim >= ndim else _viewed(function, a) for a in arrays]
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.atleast_1d, shortcut=False)
def atleast_1d(*arys: ArrayLike) -> Any:
    """Each array, with at least one axis."""
    return _at_least(np.atleast_1d, 1, arys)


@implements(np.atleast_2d, shortcut=False)
def atleast_2d(*arys: ArrayLike) -> Any:
    """Each array, with at least two axes."""
    return _at_least(np.atleast_2d, 2, arys)


@implements(np.atleast_3d, shortcut=False)
def atleast_3d(*arys: ArrayLike) -> Any:
    """Each array, with at least three axes."""
    return _at_least(np.atleast_3d, 3, arys)


# Reordering and reversing axes.


@implements(np.transpose, shortcut=False)
def transpose(a: ArrayLike, axes: Axes = None) -> TensorBuffer:
    """Permute the axes, by default reversing them. This is `np.permute_dims` too."""
    return _rearranged(np.transpose, a, axes)


@implements(np.matrix_transpose, np.linalg.matrix_transpose, shortcut=False)
def matrix_transpose(x: ArrayLike, /) -> TensorBuffer:
    """Swap the last two axes."""
    return _rearranged(np.matrix_transpose, x)


@implements(np.swapaxes, shortcut=False)
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> TensorBuffer:
    """Swap two axes."""
    return _rearranged(np.swapaxes, a, axis1, axis2)


@implements(np.moveaxis, shortcut=False)
def moveaxis(a: ArrayLike, source: Axes, destination: Axes) -> TensorBuffer:
    """Move axes to new positions, and keep the others in order."""
    return _rearranged(np.moveaxis, a, source, destination)


@implements(np.rollaxis, shortcut=False)
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> TensorBuffer:
    """Move an axis to just before another."""
    return _rearranged(np.rollaxis, a, axis, start)


@implements(np.flip, shortcut=False)
def flip(m: ArrayLike, axis: Axes = None) -> Any:
    """Reverse some axes, by default all."""
    m = as_tensor(m)
    if not m.ndim:
        axes_of(axis, 0)
        return scalar_if_0d(own(graph.copy(m._view)))
    return _viewed(np.flip, m, axis)


@implements(np.fliplr, shortcut=False)
def fliplr(m: ArrayLike) -> TensorBuffer:
    """Reverse the second axis."""
    return _viewed(np.fliplr, m)


@implements(np.flipud, shortcut=False)
def flipud(m: ArrayLike) -> TensorBuffer:
    """Reverse the first axis."""
    return _viewed(np.flipud, m)


@implements(np.rot90, shortcut=False)
def rot90(m: ArrayLike, k: int = 1, axes: Axes = (0, 1)) -> TensorBuffer:
    """Turn by right angles in the plane of two axes."""
    return _viewed(np.rot90, m, k, axes)


# Repeating and skipping elements.


@implements(np.broadcast_to, shortcut=False)
def broadcast_to(array: ArrayLike, shape: Any, subok: bool = False) -> TensorBuffer:
    """A read-only view, repeated to fill a shape."""
    if isinstance(array, TensorBuffer) and array._scalar:
        array = array[...]  # copied before it is repeated, not after
    return _viewed(np.broadcast_to, array, shape)


@implements(np.broadcast_arrays, on_host=False)
def broadcast_arrays(*args: ArrayLike, subok: bool = False) -> tuple[Any, ...]:
    """Views of the arrays, all of one shape."""
    arrays: list[Any] = [
        (a[...] if a._scalar else a) if isinstance(a, TensorBuffer) else np.array(a, copy=None, subok=subok)
        for a in args
    ]
    shape = layouts.broadcast_shapes(*[a.shape for a in arrays])

    def stretched(a: Any) -> Any:
        if isinstance(a, TensorBuffer):
            return a._derive(a._view.broadcast_to(shape))
        return np.broadcast_to(a, shape, subok)

    return tuple(a if a.shape == shape else stretched(a) for a in arrays)


@implements(np.diagonal, shortcut=False)
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> TensorBuffer:
    """A read-only view of a diagonal, as the last axis."""
    return _viewed(np.diagonal, a, offset, axis1, axis2)


@implements(np.linalg.diagonal, shortcut=False)
def matrix_diagonal(x: ArrayLike, /, *, offset: int = 0) -> TensorBuffer:
    """A read-only view of a diagonal of the last two axes."""
    return diagonal(x, offset, -2, -1)


def _windows(x: Any, window_shape: Any, axis: Any, writeable: int) -> Any:
    return stride_tricks.sliding_window_view(x, window_shape, axis, writeable=bool(writeable))


@implements(stride_tricks.sliding_window_view, shortcut=False)
def sliding_window_view(
    x: ArrayLike, window_shape: Any, axis: Axes = None, *, subok: bool = False, writeable: bool = False
) -> TensorBuffer:
    """Every window of a shape, along new last axes."""
    return _viewed(_windows, x, window_shape, axis, int(writeable))


# An empty view may be given strides whose reach would overflow an address.
_HUGE_STRIDE = 1 << 48


def _element_strides(shape: Shape, strides: Any, itemsize: int) -> tuple[int, ...]:
    """Strides in bytes as strides in elements. One that is never stepped along may be any number."""
    strides = tuple(map(operator.index, strides))
    if len(strides) != len(shape):
        raise ValueError(f"shape {shape} needs {len(shape)} strides, but {len(strides)} were given")
    if 0 not in shape and any(n > 1 and stride % itemsize for n, stride in zip(shape, strides, strict=True)):
        raise ValueError(f"strides {strides} must be multiples of the item size, {itemsize} bytes")
    usable = [0 if 0 in shape and abs(stride) > _HUGE_STRIDE else stride for stride in strides]
    return tuple(0 if stride % itemsize else stride // itemsize for stride in usable)


def as_strided(
    x: ArrayLike,
    shape: Any = None,
    strides: Any = None,
    subok: bool = False,
    writeable: bool = True,
    *,
    check_bounds: bool | None = None,
) -> Any:
    """A view with any shape and strides, in bytes. A TensorBuffer's must always lie within its storage."""
    if isinstance(x, TensorBuffer) and x._is_drop_in and strides is not None:
        strides = tuple(strides)
        if any(stride % x.itemsize for stride in strides):  # only an ndarray can step by part of an element
            x = np.asarray(x)
    if not isinstance(x, TensorBuffer):
        options: dict[str, Any] = {} if check_bounds is None else {"check_bounds": check_bounds}
        return stride_tricks.as_strided(x, shape, strides, subok, writeable, **options)
    # As in NumPy, a contiguous array gives its new shape contiguous strides.
    shape = x.shape if shape is None else as_shape(tuple(shape))
    if strides is None:
        steps = layouts.contiguous(shape).strides if x.is_contiguous else x.element_strides
    else:
        steps = _element_strides(shape, strides, x.itemsize)
    result = x._derive(checked_view(x._view.storage, x.dtype, shape, steps, x.storage_offset))
    result._writeable &= bool(writeable)
    return _with_new_axes(x, result)


# Cutting into pieces.


@implements(np.split, shortcut=False)
def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[TensorBuffer]:
    """Cut an axis into equal pieces, or at these indices."""
    return _viewed(np.split, ary, indices_or_sections, axis)


@implements(np.array_split, shortcut=False)
def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[TensorBuffer]:
    """Cut an axis into nearly equal pieces, or at these indices."""
    return _viewed(np.array_split, ary, indices_or_sections, axis)


@implements(np.vsplit, shortcut=False)
def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[TensorBuffer]:
    """Split the first axis."""
    return _viewed(np.vsplit, ary, indices_or_sections)


@implements(np.hsplit, shortcut=False)
def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[TensorBuffer]:
    """Split the second axis, or the only one."""
    return _viewed(np.hsplit, ary, indices_or_sections)


@implements(np.dsplit, shortcut=False)
def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[TensorBuffer]:
    """Split the third axis."""
    return _viewed(np.dsplit, ary, indices_or_sections)


@implements(np.unstack, shortcut=False)
def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Any, ...]:
    """The array at each position of an axis."""
    x = as_tensor(x)
    if not x.ndim:
        raise ValueError("Input array must be at least 1-d.")
    return tuple(moveaxis(x, axis, 0))


@implements(np.trim_zeros)
def trim_zeros(filt: ArrayLike, trim: Any = "fb", axis: Axes = None) -> TensorBuffer:
    """The view without the zeros at the front and back of some axes. Finding them reads the values."""
    np.trim_zeros(np.ones(1), trim)  # for NumPy's own check of `trim`
    filt, trim = as_tensor(filt), trim.lower()
    axes = axes_of(axis, filt.ndim)
    if not axes or not ("f" in trim or "b" in trim):
        return filt
    nonzero: Any = filt != 0
    key = [slice(0) if each in axes else slice(None) for each in range(filt.ndim)]
    for each in axes if nonzero.any() else ():
        used = nonzero.any(axis=tuple(other for other in range(filt.ndim) if other != each))
        start = int(used.argmax()) if "f" in trim else None
        key[each] = slice(start, len(used) - int(used[::-1].argmax()) if "b" in trim else None)
    return filt[tuple(key)]
