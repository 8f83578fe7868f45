"""Questions about arrays that need none of their values, and NumPy's functions for printing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputensor.dispatch.operands import ArrayLike
from gputensor.dispatch.registry import implements
from gputensor.engine.exchange import in_host_memory
from gputensor.engine.overlap import overlaps
from gputensor.engine.storage import View
from gputensor.tensor.buffer import TensorBuffer


def left_to_numpy(substitute: Callable[[TensorBuffer], Any], *functions: Callable[..., Any]) -> None:
    """Let NumPy run these functions, which return no arrays, on a substitute for each TensorBuffer."""

    def lower(value: Any) -> Any:
        return substitute(value) if isinstance(value, TensorBuffer) else value

    def register(function: Callable[..., Any]) -> None:
        @implements(function, shortcut=False)
        def answer(*args: Any, **kwargs: Any) -> Any:
            return function(*map(lower, args), **{name: lower(value) for name, value in kwargs.items()})

    for function in functions:
        register(function)


left_to_numpy(TensorBuffer._stand_in, np.iscomplexobj, np.isrealobj)
left_to_numpy(TensorBuffer._stand_in, np.result_type, np.can_cast, np.common_type)
left_to_numpy(lambda a: a._stand_in() if a.ndim else a._in_numpy(), np.min_scalar_type)
left_to_numpy(lambda a: np.asanyarray(a._printable()), np.array_repr, np.array_str)


@implements(np.shape, shortcut=False)
def shape(a: TensorBuffer) -> tuple[int, ...]:
    """The length of each axis."""
    return a.shape


@implements(np.ndim, shortcut=False)
def ndim(a: TensorBuffer) -> int:
    """The number of axes."""
    return a.ndim


@implements(np.size, shortcut=False)
def size(a: TensorBuffer, axis: Any = None) -> int:
    """The number of elements, in all or along some axes."""
    return a.size if axis is None else np.size(a._stand_in(), axis)


@implements(np.array2string, shortcut=False)
def array2string(a: TensorBuffer, *args: Any, **kwargs: Any) -> str:
    """The values as text. Of a large array it downloads only the corners."""
    printable = a._printable(kwargs.get("threshold"), kwargs.get("edgeitems"))
    return np.array2string(np.asanyarray(printable), *args, **kwargs)


def _share(function: Callable[..., bool], a: ArrayLike, b: ArrayLike, max_work: int) -> bool:
    if isinstance(a, TensorBuffer) and isinstance(b, TensorBuffer):
        mine, its = a._view, b._view
        if mine.storage is its.storage or (mine.storage.mem is its.storage.mem is not None):
            return overlaps(mine, View(mine.storage, its.dtype, its.layout, its.offset), max_work)
    # Only host memory can be reached in any other way.
    a, b = (in_host_memory(x._view) if isinstance(x, TensorBuffer) else x for x in (a, b))
    return a is not None and b is not None and function(a, b, max_work)


@implements(np.shares_memory, shortcut=False)
def shares_memory(a: ArrayLike, b: ArrayLike, /, max_work: int | None = None) -> bool:
    """Whether two arrays have a byte in common."""
    return _share(np.shares_memory, a, b, -1 if max_work is None else max_work)


@implements(np.may_share_memory, shortcut=False)
def may_share_memory(a: ArrayLike, b: ArrayLike, /, max_work: int | None = None) -> bool:
    """Whether the ranges of memory that two arrays span overlap."""
    return _share(np.may_share_memory, a, b, max_work or 0)
