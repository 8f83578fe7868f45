"""The views that integers, slices, None and ... select, and the right-hand side of an assignment."""

from typing import Any

import numpy as np

from gputensor.core.dtypes import DType
from gputensor.dispatch.operands import ArrayLike, as_tensor
from gputensor.engine.aliases import Operand
from gputensor.engine.storage import View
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
