"""NumPy's two protocols: each call goes to its implementation, or to NumPy on the host."""

import inspect
import operator
from functools import partial
from typing import Any

import numpy as np

from gputensor.core.config import config
from gputensor.core.errors import NoGradient
from gputensor.core.gradient_mode import internal, no_grad, setting
from gputensor.core.ops import UFUNCS
from gputensor.dispatch import array_likes, float_errors, hosted, plain, small, ufuncs
from gputensor.dispatch.operands import device_of, home_of
from gputensor.dispatch.registry import (
    FUNCTIONS,
    UFUNC_FINDERS,
    UFUNC_METHODS,
    WITHOUT_GRADIENT,
    Entry,
    NoKernel,
)
from gputensor.lazy.placement import HOST_DEVICE
from gputensor.tensor import hooks
from gputensor.tensor.buffer import TensorBuffer

_CALL = Entry(ufuncs.call, shortcut=False, creates=False)
_METHOD = type(np.ndarray.astype)
# These see to small arrays themselves, or differ from NumPy's in what they do to an array's memory.
_NEVER_SHORT = frozenset(
    {
        operator.getitem,
        np.broadcast_arrays,
        operator.setitem,
        np.put,
        np.ndarray.resize,
        np.ndarray.view,
        np.ndarray.getfield,
        np.ndarray.byteswap,
    }
)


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


def _attempt(
    entry: Entry | None,
    name: str,
    numpy: Any,
    first: tuple[Any, ...],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    if config.requires_grad and not internal.get():
        with setting(internal, True):
            return _attempt(entry, name, numpy, first, args, kwargs)
    try:
        if entry is not None:
            if entry.shortcut and hosted.is_small(args, kwargs):
                return hosted.run_small(numpy, args, kwargs)
            try:
                if float_errors.are_wanted():
                    run = partial(entry.function, *first, *args, **kwargs)
                    return float_errors.checked(name, numpy, args, kwargs, run)
                return entry.function(*first, *args, **kwargs)
            except NoKernel:
                pass
            except TypeError as error:
                if not _names_new_keyword(error, numpy, kwargs):
                    raise
        return hosted.fall_back(name, numpy, args, kwargs)
    except NoGradient as error:
        if numpy not in WITHOUT_GRADIENT:
            error.call = name
            raise
    except ValueError as error:
        if (arguments := array_likes.mended(error, args, kwargs)) is None:
            raise
        return _attempt(entry, name, numpy, first, *arguments)
    with no_grad():
        return _attempt(entry, name, numpy, first, args, kwargs)


def _reflect(values: tuple[Any, ...]) -> None:
    """Let the next call on these operands take the short way, if they are in host memory."""
    for value in values:
        if type(value) is TensorBuffer and value._view.storage.backend is None:
            value._reflect()
        elif type(value) in (list, tuple) and value and type(value[0]) is TensorBuffer:
            _reflect(value)


def _function(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], quicker: Any = None) -> Any:
    entry, first = FUNCTIONS.get(func), args[0] if args else None
    if entry is not None and entry.result_size and type(first) is TensorBuffer:
        is_large = first.size < config.min_device_size <= entry.result_size(*args, **kwargs)
        if is_large and first._view.storage.home is not HOST_DEVICE:
            return _attempt(entry._replace(shortcut=False), func.__name__, func, (), args, kwargs)
    if type(first) is not TensorBuffer or (first._mirror[1].host is first._mirror[2]):
        is_scalar_method = type(func) is _METHOD and first._scalar  # type: ignore[union-attr]
        if entry is not None and func not in _NEVER_SHORT and not is_scalar_method:
            result = small.call(quicker or func, args, kwargs, not entry.shortcut)
            if result is not small.DECLINED:
                return result
        _reflect(args)
    elif first._view.storage.backend is None:
        _reflect(args)
    return _attempt(entry, func.__name__, func, (), args, kwargs)


def _create(like: TensorBuffer, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    entry = FUNCTIONS.get(func)
    if entry is None:
        return hosted.fall_back(func.__name__, func, args, kwargs, home_of(like))
    if not entry.creates:
        return _function(func, args, kwargs)
    return entry.function(*args, **{**kwargs, "device": kwargs.get("device") or device_of(like)})


def _is_foreign(value: Any) -> bool:
    """Whether an operand is another library's array, which gets its own turn at the call."""
    override = getattr(type(value), "__array_ufunc__", np.ndarray.__array_ufunc__)
    return override is not np.ndarray.__array_ufunc__ and not isinstance(value, TensorBuffer)


def _plain(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    """A call with no keywords by one of the two quick ways, or None."""
    first = inputs[0] if type(inputs[0]) is TensorBuffer else inputs[-1]
    if type(first) is TensorBuffer and first._mirror[1].host is first._mirror[2]:
        result = small.call(ufunc, inputs, {}, True) if ufunc in UFUNCS or ufunc in FUNCTIONS else None
        return None if result is small.DECLINED else result
    return plain.call(ufunc, inputs) if ufunc in UFUNCS and not float_errors.are_wanted() else None


def _with_foreign(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call with another library's array in it. One that declines our arrays gets ndarrays instead."""
    operands = (*inputs, *kwargs.get("out", ()), kwargs.get("where"))
    ours = next(place for place, each in enumerate(operands) if isinstance(each, TensorBuffer))
    for each in operands[ours:]:  # NumPy has asked the earlier ones already
        if _is_foreign(each) and not isinstance(each, np.ndarray):
            result = type(each).__array_ufunc__(each, ufunc, method, *inputs, **kwargs)
            if result is not NotImplemented:
                return result
    return hosted.fall_back(ufunc.__name__, getattr(ufunc, method), inputs, kwargs)


def _ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not kwargs and method == "__call__" and (result := _plain(ufunc, inputs)) is not None:
        return result
    out = kwargs.get("out", ())
    in_place = len(kwargs) == len(out) == 1 and out[0] is inputs[0] and method == "__call__"
    if (
        in_place
        and type(out[0]) is TensorBuffer
        and ufunc in UFUNCS
        and not float_errors.are_wanted()
        and plain.call(ufunc, inputs, True) is not None
    ):
        return out[0]
    _reflect(inputs + out)
    if any(map(_is_foreign, inputs + out)) or ("where" in kwargs and _is_foreign(kwargs["where"])):
        return _with_foreign(ufunc, method, inputs, kwargs)
    if ufunc not in UFUNCS and ufunc not in FUNCTIONS:
        for find in UFUNC_FINDERS:
            find(ufunc)
    if method != "__call__":
        for name in ("array", "indices"):  # given by keyword, they are among the inputs as well
            kwargs.pop(name, None)
        entry = UFUNC_METHODS.get(method) if ufunc in UFUNCS else None
        if (
            entry
            and (result := small.call(getattr(ufunc, method), inputs, kwargs, not entry.shortcut))
            is not small.DECLINED
        ):
            return result
        return _attempt(entry, f"{ufunc.__name__}.{method}", getattr(ufunc, method), (ufunc,), inputs, kwargs)
    if ufunc not in UFUNCS:
        return _function(ufunc, inputs, kwargs)
    if (result := small.call(ufunc, inputs, kwargs, True)) is not small.DECLINED:
        return result
    result = _attempt(_CALL, ufunc.__name__, ufunc, (ufunc,), inputs, kwargs)
    if type(result) is TensorBuffer and "out" not in kwargs:
        for value in inputs:  # arithmetic leaves the axes what they were
            if type(value) is TensorBuffer and value._axis_layout != "NCHW" and value.ndim == result.ndim:
                result._tag(value._axis_layout)
    return result


def _operate(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    result = _plain(ufunc, inputs) if ufunc in UFUNCS else None
    if result is not None:
        return result
    if float_errors.are_wanted():
        float_errors.check_scalars(ufunc, inputs)
    return ufunc(*inputs)


hooks.function, hooks.create, hooks.ufunc, hooks.operate = _function, _create, _ufunc, _operate
