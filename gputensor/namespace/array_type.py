"""`gt.ndarray`, which is NumPy's arrays and ours at once, and `gt.isscalar`."""

import functools
import sys
from collections.abc import Callable
from types import MethodDescriptorType
from typing import Any

import numpy as np

from gputensor.core.dtypes import SUPPORTED
from gputensor.functions.creation.filled import empty
from gputensor.namespace.wrapping import StandIn
from gputensor.tensor.buffer import TensorBuffer


class _ArrayType(StandIn):
    def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any], **options: Any) -> Any:
        if not any(isinstance(base, _ArrayType) for base in bases):
            return super().__new__(cls, name, bases, members, **options)
        # A user's subclass derives from NumPy's own class, as it would have without us.
        bases = tuple(np.ndarray if isinstance(base, _ArrayType) else base for base in bases)
        return type(name, bases, members, **options)

    def __instancecheck__(cls, instance: Any) -> bool:
        return (
            not instance._scalar if isinstance(instance, TensorBuffer) else isinstance(instance, np.ndarray)
        )

    def __eq__(cls, other: object) -> bool:
        """So that `type(x) == np.ndarray` holds too."""
        if other is TensorBuffer:
            # singledispatch merges classes that are equal, and would then miss what is registered for this.
            return sys._getframe(1).f_globals is not vars(functools)
        return isinstance(other, _ArrayType) or other is np.ndarray

    def __hash__(cls) -> int:
        return hash(np.ndarray)


class ndarray(np.ndarray, metaclass=_ArrayType):
    """An array: NumPy's own or a TensorBuffer, but not a scalar.

    Calling it gives a TensorBuffer with undefined contents, or over a `buffer` NumPy's own array.
    """

    __module__ = "gputensor"
    stands_for = (np.ndarray, TensorBuffer)

    def __new__(
        cls,
        shape: Any,
        dtype: Any = None,
        buffer: Any = None,
        offset: Any = 0,
        strides: Any = None,
        order: Any = None,
    ) -> Any:
        if cls is ndarray and buffer is None and strides is None and np.dtype(dtype) in SUPPORTED:
            return empty(shape, dtype, order)
        if isinstance(buffer, TensorBuffer):  # NumPy keeps the object, but not the loan of its memory
            buffer = np.asarray(buffer)
        kind = np.ndarray if cls is ndarray else cls
        return np.ndarray.__new__(kind, shape, dtype, buffer, offset, strides, order)

    # The only true instances come from `.view(gt.ndarray)` on NumPy's own arrays. They act as plain ones.

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __getitem__(self, key: Any) -> Any:
        # Subclasses also call this one by name.
        return (
            np.asarray(self)[key]
            if isinstance(type(self), _ArrayType)
            else _own_class(self).__getitem__(self, key)
        )

    def __repr__(self) -> str:
        return (
            repr(np.asarray(self)) if isinstance(type(self), _ArrayType) else _own_class(self).__repr__(self)
        )


def _own_class(array: Any) -> Any:
    return TensorBuffer if isinstance(array, TensorBuffer) else np.ndarray


def _unbound(name: str) -> Callable[..., Any]:
    """A method that takes either kind of array, for calls such as `map(np.ndarray.tolist, rows)`."""

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(_own_class(self), name)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, getattr(np.ndarray, name).__doc__
    method.__module__, method.__qualname__ = "gputensor", f"ndarray.{name}"
    return method


for _name, _member in vars(np.ndarray).items():
    if isinstance(_member, MethodDescriptorType) and not _name.startswith("_"):
        setattr(ndarray, _name, _unbound(_name))


def isscalar(element: Any) -> bool:
    """Whether it is a Python or NumPy scalar, or one of ours, such as `x.sum()`. A 0-d array is not."""
    return element._scalar if isinstance(element, TensorBuffer) else np.isscalar(element)
