"""Indexing and assignment. Integers, slices, None and ... make views here; arrays go to `advanced`."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gputensor.core.node import Operand
from gputensor.core.storage import View
from gputensor.functions.operands import ArrayLike, as_tensor, check_writeable, own, scalar_if_0d, write
from gputensor.functions.registry import NoKernel, implements
from gputensor.lazy import record
from gputensor.tensor.buffer import TensorBuffer


def _is_integer(item: Any) -> bool:
    if isinstance(item, TensorBuffer):
        return item._scalar and item.dtype.kind in "iu"
    return hasattr(item, "__index__") and not isinstance(item, (bool, np.bool_, np.ndarray))


def is_basic(key: tuple[Any, ...]) -> bool:
    """Whether an index makes a view."""
    return all(type(item) in (int, slice) or item is None or item is ... or _is_integer(item) for item in key)


def basic_view(view: View, key: tuple[Any, ...]) -> View:
    """The view that a basic index selects."""
    shape, strides = view.layout.shape, view.layout.strides
    ellipses = sum(item is ... for item in key)
    used = len(key) - ellipses - sum(item is None for item in key)
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > len(shape):
        raise IndexError(
            f"too many indices for array: array is {len(shape)}-dimensional, but {used} were indexed"
        )
    new_shape: list[int] = []
    new_strides: list[int] = []
    axis = shift = 0
    for item in key:
        if item is None:
            new_shape.append(1)
            new_strides.append(0)
        elif item is ...:
            end = axis + len(shape) - used
            new_shape += shape[axis:end]
            new_strides += strides[axis:end]
            axis = end
        elif type(item) is slice:
            picked = range(*item.indices(shape[axis]))
            new_shape.append(len(picked))
            new_strides.append(strides[axis] * (picked.step if len(picked) > 1 else 1))
            shift += picked.start * strides[axis] if picked else 0
            axis += 1
        else:
            index = operator.index(item)
            if not -shape[axis] <= index < shape[axis]:
                raise IndexError(f"index {index} is out of bounds for axis {axis} with size {shape[axis]}")
            shift += index % shape[axis] * strides[axis]
            axis += 1
    return view.strided((*new_shape, *shape[axis:]), (*new_strides, *strides[axis:]), shift)


def assigned_value(value: ArrayLike, target: TensorBuffer, ndim: int) -> Operand:
    """The right-hand side of an assignment to `ndim` axes of `target`, converted as NumPy converts it."""
    if not isinstance(value, (TensorBuffer, np.ndarray, list, tuple)) and np.ndim(value) == 0:
        cell = np.empty((), target.dtype)
        cell[()] = value
        return cell[()]
    view = as_tensor(value, None if isinstance(value, (TensorBuffer, np.ndarray)) else target.dtype)._view
    while len(view.shape) > ndim and view.shape[0] == 1:
        view = view.strided(view.shape[1:], view.layout.strides[1:])
    return view


def _no_kernel(*args: Any) -> Any:
    raise NoKernel


advanced_getitem: Callable[..., Any] = _no_kernel
advanced_setitem: Callable[..., Any] = _no_kernel


@implements(operator.getitem, shortcut=False)
def getitem(a: TensorBuffer, key: Any) -> Any:
    """`a[key]`."""
    key = key if isinstance(key, tuple) else (key,)
    if not is_basic(key):
        return advanced_getitem(a, key)
    view = basic_view(a._view, key)
    if view.layout.shape or any(item is ... for item in key):
        return a._derive(view)
    return scalar_if_0d(own(record.copy(view)))


@implements(operator.setitem, shortcut=False)
def setitem(a: TensorBuffer, key: Any, value: ArrayLike) -> None:
    """`a[key] = value`."""
    if a._scalar:
        raise TypeError(f"a {a.dtype} scalar does not support item assignment")
    check_writeable(a)
    key = key if isinstance(key, tuple) else (key,)
    if not is_basic(key):
        advanced_setitem(a, key, value)
        return
    target = a._derive(basic_view(a._view, key))
    write(target, assigned_value(value, target, target.ndim))
