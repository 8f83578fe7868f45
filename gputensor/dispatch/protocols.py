"""The long ways of NumPy's two protocols: what `engine/calls.pyx` does not settle for itself."""

import inspect
import math
import sys
from collections.abc import Collection
from typing import Any

import numpy as np

from gputensor.core.config import config
from gputensor.core.errors import NoGradient, NoKernel
from gputensor.core.gradient_mode import internal, no_grad, setting
from gputensor.core.ops import UFUNCS
from gputensor.dispatch import array_likes, float_errors, ufuncs
from gputensor.dispatch.fallback import fall_back
from gputensor.dispatch.operands import device_of, home_of
from gputensor.dispatch.registry import UFUNC_FINDERS, UFUNC_METHODS, WITHOUT_GRADIENT
from gputensor.engine import hooks, hosted
from gputensor.engine.calls import FUNCTIONS, Call, Entry, call, is_left_to_numpy
from gputensor.tensor.buffer import TensorBuffer

_UFUNC_CALL = Entry(None, ufuncs.call, may_grow=True, broadcasts=True)


def _names_new_keyword(error: TypeError, numpy: Any, kwargs: dict[str, Any]) -> bool:
    """Whether our function has refused a keyword that the installed NumPy may know."""
    refused = {name: None for name in kwargs if f"unexpected keyword argument {name!r}" in str(error)}
    try:
        inspect.signature(numpy).bind_partial(**refused)
    except TypeError:
        return False
    except ValueError:  # it has no signature, so only a call can tell
        pass
    return bool(refused)


def _attempt(made: Call) -> Any:
    """Run an implementation where new arrays are tracked by default, or floating-point errors are wanted."""
    if config.requires_grad and not internal.get():
        with setting(internal, True):
            return _attempt(made)
    try:
        if float_errors.are_wanted():
            return float_errors.checked(made.name, made.numpy, made.args, made.kwargs, made.implementation)
        return made.implementation()
    except (NoKernel, NoGradient, TypeError, ValueError) as error:
        failure = error
    try:
        return _recover(failure, made)
    finally:
        del failure  # whose traceback holds this frame


def _recover(error: Exception, made: Call) -> Any:
    """The result of a call that has raised an error, if there is another way to it."""
    try:
        if isinstance(error, NoKernel) or (
            isinstance(error, TypeError) and _names_new_keyword(error, made.numpy, made.kwargs)
        ):
            return fall_back(made.name, made.numpy, made.args, made.kwargs)
        raise error
    except NoGradient as lost:
        if made.numpy not in WITHOUT_GRADIENT:
            lost.call = made.name
            raise
    except ValueError as refusal:
        if (arguments := array_likes.mended(refusal, made.args, made.kwargs)) is None:
            raise
        return Call(made.entry, made.numpy, made.name, made.first, *arguments).run()
    finally:
        del error  # whose traceback holds this frame
    with no_grad():
        return made.run()


def _fall_back(name: str, numpy: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call that has no implementation."""
    return _recover(NoKernel(), Call(_NO_KERNEL, numpy, name, (), args, kwargs))


def _decline(*args: Any, **kwargs: Any) -> Any:
    raise NoKernel


_NO_KERNEL = Entry(None, _decline, never_on_host=True)


def _overrides_functions(kind: Any) -> bool:
    """Whether it is a subclass of ndarray that gives functions its own meaning, as arrays with units do."""
    return issubclass(kind, np.ndarray) and kind.__array_function__ is not np.ndarray.__array_function__


def _dispatching(func: Any) -> Any:
    """`func` as a fallback that NumPy dispatches anew, so that such a subclass has its turn."""

    def function(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)

    function.__name__ = func.__name__
    return function


def _array_function(
    like: TensorBuffer, func: Any, types: Collection[type], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if not all(issubclass(each, (TensorBuffer, np.ndarray)) for each in types):
        return NotImplemented
    if len(types) > 1 and any(map(_overrides_functions, types)):
        return call(_dispatching(func), args, kwargs)
    hooks.load_functions()
    if (entry := FUNCTIONS.get(func)) is None:
        return fall_back(func.__name__, func, args, kwargs, home_of(like))
    if not entry.creates:
        return call(func, args, kwargs)
    return entry.function(*args, **{**kwargs, "device": kwargs.get("device") or device_of(like)})


def _is_foreign(value: Any) -> bool:
    """Whether an operand is another library's array, which gets its own turn at the call."""
    override = getattr(type(value), "__array_ufunc__", np.ndarray.__array_ufunc__)
    return override is not np.ndarray.__array_ufunc__ and not isinstance(value, TensorBuffer)


def _with_foreign(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call with another library's array in it. One that declines our arrays gets ndarrays instead."""
    operands: tuple[Any, ...] = (*inputs, *kwargs.get("out", ()), kwargs.get("where"))
    ours = next(place for place, each in enumerate(operands) if isinstance(each, TensorBuffer))
    for each in operands[ours:]:  # NumPy has asked the earlier ones already
        if _is_foreign(each) and not isinstance(each, np.ndarray):
            result = each.__array_ufunc__(ufunc, method, *inputs, **kwargs)
            if result is not NotImplemented:
                return result
    return fall_back(ufunc.__name__, getattr(ufunc, method), inputs, kwargs)


def _wraps_results(value: Any) -> bool:
    """Whether NumPy hands a ufunc's result to this operand, to make its own type of it, as PyTorch does."""
    is_array = isinstance(value, (TensorBuffer, np.ndarray, np.generic))
    return not is_array and hasattr(type(value), "__array_wrap__")


def _is_plainly_small(inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a ufunc's method needs none of our functions. Once Python is exiting, they cannot be loaded."""
    work = math.prod(max(each.size, 1) for each in hosted.arrays_in(inputs))
    return (work < config.min_device_size or sys.is_finalizing()) and is_left_to_numpy(inputs, kwargs)


def _ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    out = kwargs.get("out", ())
    if any(map(_is_foreign, inputs + out)) or ("where" in kwargs and _is_foreign(kwargs["where"])):
        return _with_foreign(ufunc, method, inputs, kwargs)
    if not out and method in ("__call__", "outer") and any(map(_wraps_results, inputs)):
        return fall_back(ufunc.__name__, getattr(ufunc, method), inputs, kwargs)
    if method != "__call__":
        for name in ("array", "indices"):  # given by keyword, they are among the inputs as well
            kwargs.pop(name, None)
    if not hooks.has_functions and (method != "__call__" or ufunc not in UFUNCS):
        if ufunc in UFUNCS and _is_plainly_small(inputs, kwargs):
            return hosted.run(getattr(ufunc, method), inputs, kwargs)
        hooks.load_functions()
    if ufunc not in UFUNCS and ufunc not in FUNCTIONS:
        for find in UFUNC_FINDERS:
            find(ufunc)
    if method != "__call__":
        entry = UFUNC_METHODS.get(method, _NO_KERNEL) if ufunc in UFUNCS else _NO_KERNEL
        return Call(
            entry, getattr(ufunc, method), f"{ufunc.__name__}.{method}", (ufunc,), inputs, kwargs
        ).run()
    if ufunc not in UFUNCS:
        return call(ufunc, inputs, kwargs)
    result = Call(_UFUNC_CALL, ufunc, ufunc.__name__, (ufunc,), inputs, kwargs).run()
    if type(result) is TensorBuffer and "out" not in kwargs:
        for value in inputs:  # arithmetic leaves the axes what they were
            if type(value) is TensorBuffer and value._axis_layout != "NCHW" and value.ndim == result.ndim:
                result._axis_layout = value._axis_layout
    return result


def _operate(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    return float_errors.operate(ufunc, inputs) if float_errors.are_wanted() else ufunc(*inputs)


hooks.function, hooks.array_function, hooks.ufunc, hooks.operate = call, _array_function, _ufunc, _operate
hooks.attempt, hooks.recover, hooks.fall_back = _attempt, _recover, _fall_back
hooks.plain_loop, hooks.NO_KERNEL = ufuncs.plain_loop, _NO_KERNEL
