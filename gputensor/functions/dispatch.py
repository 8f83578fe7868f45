"""NumPy's two protocols: each call goes to its implementation, or to NumPy on the host."""

from typing import Any

import numpy as np

from gputensor.core.ops import UFUNCS
from gputensor.functions import hosted, plain, ufuncs
from gputensor.functions.operands import device_of, home_of
from gputensor.functions.registry import FUNCTIONS, UFUNC_METHODS, Entry, NoKernel
from gputensor.tensor import hooks
from gputensor.tensor.buffer import TensorBuffer

_CALL = Entry(ufuncs.call, shortcut=False, creates=False)


def _attempt(
    entry: Entry | None,
    name: str,
    numpy: Any,
    first: tuple[Any, ...],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    if entry is not None:
        if entry.shortcut and hosted.is_small(args, kwargs):
            return hosted.run(numpy, args, kwargs)
        try:
            return entry.function(*first, *args, **kwargs)
        except NoKernel:
            pass
    return hosted.fall_back(name, numpy, args, kwargs)


def _function(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _attempt(FUNCTIONS.get(func), func.__name__, func, (), args, kwargs)


def _create(like: TensorBuffer, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    entry = FUNCTIONS.get(func)
    if entry is None:
        return hosted.fall_back(func.__name__, func, args, kwargs, home_of(like))
    if entry.creates and kwargs.get("device") is None:
        return entry.function(*args, **{**kwargs, "device": device_of(like)})
    return _attempt(entry, func.__name__, func, (), args, kwargs)


def _is_foreign(value: Any) -> bool:
    """Whether an operand is another library's array, which gets its own turn at the call."""
    override = getattr(type(value), "__array_ufunc__", np.ndarray.__array_ufunc__)
    return override is not np.ndarray.__array_ufunc__ and not isinstance(value, TensorBuffer)


def _ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not kwargs and method == "__call__" and (result := plain.call(ufunc, inputs)) is not None:
        return result
    if any(map(_is_foreign, (*inputs, *kwargs.get("out", ())))):
        return NotImplemented
    if method != "__call__":
        entry = UFUNC_METHODS.get(method) if ufunc in UFUNCS else None
        return _attempt(entry, f"{ufunc.__name__}.{method}", getattr(ufunc, method), (ufunc,), inputs, kwargs)
    if ufunc in UFUNCS:
        return _attempt(_CALL, ufunc.__name__, ufunc, (ufunc,), inputs, kwargs)
    return _function(ufunc, inputs, kwargs)


def _operate(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    result = plain.call(ufunc, inputs)
    return ufunc(*inputs) if result is None else result


hooks.function, hooks.create, hooks.ufunc, hooks.operate = _function, _create, _ufunc, _operate
