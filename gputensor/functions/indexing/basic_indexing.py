"""The views that integers, slices, None and ... select, and the right-hand side of an assignment."""

import operator
from typing import Any

import numpy as np

from gputensor.core.dtypes import DType
from gputensor.core.layout import layout_of
from gputensor.core.node import Operand
from gputensor.core.storage import View
from gputensor.dispatch.operands import ArrayLike, as_tensor
from gputensor.tensor.buffer import TensorBuffer


def is_integer(item: Any) -> bool:
    """Whether an index is one integer. A 0-d array is not: as in NumPy, it selects a copy."""
    if isinstance(item, TensorBuffer):
        return item._scalar and item.dtype.kind in "iu"
    return hasattr(item, "__index__") and not isinstance(item, (bool, np.bool_, np.ndarray))


def is_basic(key: tuple[Any, ...]) -> bool:
    """Whether an index makes a view."""
    for item in key:
        kind = type(item)
        if not (kind is slice or kind is int or item is None or item is ... or is_integer(item)):
            return False
    return True


def has_ellipsis(key: tuple[Any, ...]) -> bool:
    """Whether an index holds `...`, which makes a result without axes an array, not a scalar."""
    for item in key:  # noqa: SIM110 (a generator would double the cost of reading an element)
        if item is ...:
            return True
    return False


def _axes_left(key: tuple[Any, ...], ndim: int) -> int:
    """How many axes a basic index leaves to its ellipsis."""
    ellipses = used = 0
    for item in key:
        if item is ...:
            ellipses += 1
        elif item is not None:
            used += 1
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > ndim:
        raise IndexError(f"too many indices for array: array is {ndim}-dimensional, but {used} were indexed")
    return ndim - used


def basic_view(view: View, key: tuple[Any, ...]) -> View:
    """The view that a basic index selects. Loops run this for every slice, so it makes one pass."""
    shape, strides, offset = view.layout.shape, view.layout.strides, view.offset
    new_shape: tuple[int, ...] = ()
    new_strides: tuple[int, ...] = ()
    axis, ndim = 0, len(shape)
    if len(key) > ndim:
        _axes_left(key, ndim)
    for item in key:
        if type(item) is slice:
            start, stop, step = item.indices(shape[axis])
            length = stop - start if step == 1 else len(range(start, stop, step))
            if length > 0:
                offset += start * strides[axis]
            new_shape += (length if length > 0 else 0,)
            new_strides += (strides[axis] * step if length > 1 else strides[axis],)
        elif item is None:
            new_shape += (1,)
            new_strides += (0,)
            continue
        elif item is ...:
            end = axis + _axes_left(key, ndim)
            new_shape += shape[axis:end]
            new_strides += strides[axis:end]
            axis = end
            continue
        else:
            index, length = item if type(item) is int else operator.index(item), shape[axis]
            if not -length <= index < length:
                raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")
            offset += index % length * strides[axis]
        axis += 1
    return View(
        view.storage, view.dtype, layout_of(new_shape + shape[axis:], new_strides + strides[axis:]), offset
    )


def converted(value: ArrayLike, dtype: DType) -> Operand:
    """The right-hand side of an assignment to this dtype. Only an array may keep a dtype of its own."""
    if isinstance(value, (TensorBuffer, np.ndarray)):
        return as_tensor(value)._view
    if type(value) in (int, float) or (not isinstance(value, (list, tuple)) and np.ndim(value) == 0):
        cell: Any = np.empty((), dtype)
        cell[()] = value
        return cell[()]
    return as_tensor(value, dtype)._view


def check_element(value: Operand) -> None:
    """Raise unless a value can be assigned to the one element that an integer for each axis names."""
    if value.shape:
        raise ValueError("setting an array element with a sequence.")


def without_leading_ones(value: Operand, ndim: int) -> Operand:
    """A value without the axes of length 1 that an assignment to `ndim` axes drops."""
    while type(value) is View and len(value.shape) > ndim and value.shape[0] == 1:
        value = value.strided(value.shape[1:], value.layout.strides[1:])
    return value


def assigned_value(value: ArrayLike, target: TensorBuffer, ndim: int) -> Operand:
    """The right-hand side of an assignment to `ndim` axes of `target`, converted as NumPy converts it."""
    return without_leading_ones(converted(value, target.dtype), ndim)
