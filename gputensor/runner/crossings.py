"""The rules of the boundary: which calls cross to a library, and what becomes of functions that cross.

`engine/boundary.pyx` lists the ways, and keeps these answers. A callable is judged by the code or the type
behind it, and never by its `__module__`: a C function may claim `builtins`, and Numba's the user's module.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Generator
from types import BuiltinFunctionType, CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

import gputensor.numpy as drop_in
from gputensor.engine import hooks
from gputensor.engine.boundary import find_tag
from gputensor.engine.gates import GATES, Crossing, crossing
from gputensor.engine.lowering import lowered
from gputensor.engine.marks import Marking
from gputensor.numpy._originals import original_of
from gputensor.runner import owners
from gputensor.runner.owners import Owner

AS_CALLEE, INSTANCES_AS_CALLEES, CODE_AS_CALLEE, AS_RECEIVER, AS_ARGUMENT = range(5)
DIRECT, CROSSING, LIFTING, UFUNC, ADAPTED, ASK = range(6)

# Python's own callables that call their arguments, or put them on an object.
_CALLING_TYPES = (map, filter, itertools.starmap, functools.partial)
_CALLING_MODULES = ("concurrent.futures.", "multiprocessing.pool.", "threading.Thread.", "asyncio.threads.")
_WRAPPERS: Any = (functools.partial, staticmethod, type(functools.cache(len)))
_DESCRIPTORS: Any = (type(str.join), type(int.__add__), type((0).__add__))
_DISPATCHER = type(np.sum)

#: The classes whose methods have been given to a library.
_crossed_classes: WeakSet[type] = WeakSet()
_owners_of_code: WeakKeyDictionary[CodeType, Owner] = WeakKeyDictionary()


def _way_for(owner: Owner, is_kept: bool) -> int:
    if owner is Owner.SWITCHED:
        return ASK if is_kept else DIRECT if owners.in_array_api_mode() else CROSSING
    return CROSSING if owner is Owner.LIBRARY else DIRECT


def _of_function(function: FunctionType, is_kept: bool) -> int:
    owner = owners.of_function(function)
    if owner is Owner.STANDARD:
        if "__wrapped__" in vars(function):  # its code is that of every function with such a decorator
            return ASK if is_kept else _of_callable(function.__wrapped__, False)  # type: ignore[attr-defined]
        if f"{function.__globals__['__name__']}.{function.__qualname__}".startswith(_CALLING_MODULES):
            return ADAPTED
    return _way_for(owner, is_kept)


def _of_constructor(kind: type, is_kept: bool) -> int:
    if kind is type or kind in _CALLING_TYPES:
        return ADAPTED
    makers = [kind.__init__, kind.__new__]  # type: ignore[misc]
    ways = {_of_function(each, is_kept) for each in makers if type(each) is FunctionType}
    return max(ways) if ways else _way_for(owners.of_class(kind), is_kept)


def _of_instances(kind: type, is_kept: bool) -> int:
    if kind is np.ufunc or kind is _DISPATCHER:
        return UFUNC if kind is np.ufunc else LIFTING
    if issubclass(kind, _WRAPPERS + _DESCRIPTORS):
        return ASK
    call = next((vars(each)["__call__"] for each in kind.__mro__ if "__call__" in vars(each)), None)
    return (
        _of_function(call, is_kept)
        if type(call) is FunctionType
        else _way_for(owners.of_class(kind), is_kept)
    )


def _of_callable(function: Any, is_kept: bool) -> int:
    if type(function) is MethodType:
        return _of_callable(function.__func__, is_kept)
    if type(function) is FunctionType:
        return _of_function(function, is_kept)
    if isinstance(function, type):
        return _of_constructor(function, is_kept)
    if isinstance(function, _WRAPPERS):
        return _of_callable(getattr(function, "func", None) or function.__wrapped__, is_kept)
    if isinstance(function, _DESCRIPTORS):
        return _way_for(owners.of_class(function.__objclass__), is_kept)
    if not isinstance(function, BuiltinFunctionType):
        return _of_instances(type(function), is_kept)
    if function in (setattr, functools.reduce):
        return ADAPTED
    if (holder := function.__self__) is None:
        return CROSSING
    return LIFTING if getattr(holder, "__name__", "") == "_pickle" else _of_receiver(holder, is_kept)


def _of_receiver(value: Any, is_kept: bool) -> int:
    if isinstance(value, ModuleType):
        return _way_for(owners.of_globals(vars(value)), is_kept)
    return _way_for(owners.of_class(value if isinstance(value, type) else type(value)), is_kept)


def _of_argument(kind: type) -> int:
    if issubclass(kind, (type, ModuleType, MethodType, GeneratorType, functools.partial, Marking, Crossing)):
        return ASK
    _cross_class(kind)
    return DIRECT


def _classify(role: int, subject: Any, example: Any) -> int:
    is_kept = subject is not None
    if role == AS_ARGUMENT:
        return _of_argument(subject)
    if role == INSTANCES_AS_CALLEES:
        return _of_instances(subject, is_kept)
    if role != AS_RECEIVER:
        return _of_callable(example, is_kept)
    if not is_kept:
        return _of_receiver(example, is_kept)
    if subject is np.ufunc:
        return LIFTING
    return ASK if issubclass(subject, (type, ModuleType)) else _of_receiver(subject, is_kept)


def _exact_type(*args: Any, **kwargs: Any) -> Any:
    return GATES["type"] @ args[0] if len(args) == 1 and not kwargs else type(*args, **kwargs)


def _set_attribute(target: Any, name: str, value: Any, /) -> None:
    setattr(GATES["target"] @ target, name, value)


def _passing(value: Any) -> Any:
    """An argument of one of Python's own functions that may call it."""
    if value is type:
        return _exact_type
    is_librarys = callable(value) and _of_callable(value, False) == CROSSING
    return crossing(value) if is_librarys else value


def _call_with_crossings(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function is functools.partial:  # whose `func` must stay as it is. Calling it crosses.
        is_crossing = args and _of_callable(args[0], False) == CROSSING
        given: Any = lowered((args, kwargs)) if is_crossing else (args, kwargs)
        return function(*given[0], **given[1])
    if "target" in kwargs:
        kwargs["target"] = _passing(kwargs["target"])
    return function(*map(_passing, args[:1]), *args[1:], **kwargs)


def _adapt(function: Any) -> Any:
    if function is type or function is setattr:
        return _exact_type if function is type else _set_attribute
    return functools.partial(_call_with_crossings, function)


def _cross_function(function: Any) -> None:
    """Have one of the user's functions check where its results go, since a library may now call it."""
    while function is not None:
        if type(function) is FunctionType and (tag := find_tag(function.__code__)) and not tag.has_returns:
            function.__code__ = tag.unit.with_returns(tag.key)
        function = vars(function).get("__wrapped__") if type(function) is FunctionType else None


def _cross_class(kind: type) -> None:
    if kind not in _crossed_classes:
        _crossed_classes.add(kind)
        for member in [member for each in kind.__mro__ for member in vars(each).values()]:
            if isinstance(member, (property, classmethod, staticmethod)):
                member = member.fget if isinstance(member, property) else member.__func__
            _cross_function(member)


def _lowering(generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """A generator as a library gets it. Dropping this does not close it, since the user may go on with it."""
    advance: Callable[[Any], Any] = generator.send
    given = None
    while True:
        try:
            value = advance(given)
        except StopIteration as stop:
            return stop.value
        try:
            advance, given = generator.send, (yield lowered(value))
        except Exception as error:
            advance, given = generator.throw, error


def _crossed(value: Any) -> Any:
    if type(value) is GeneratorType:
        return _lowering(value) if find_tag(value.gi_code) else value
    if type(value) is Crossing:
        return value.function
    if (original := original_of(value)) is not value:
        return original
    if isinstance(value, type):
        _cross_class(value)
    elif isinstance(value, (MethodType, functools.partial)):
        _crossed(value.__func__ if isinstance(value, MethodType) else value.func)
    else:
        _cross_function(value)
    return value


def _returns_to_library() -> bool:
    frame = sys._getframe(1).f_back
    while frame is not None and not find_tag(frame.f_code):
        if (owner := _owners_of_code.get(frame.f_code)) is None:
            owner = _owners_of_code[frame.f_code] = owners.of_globals(frame.f_globals)
        if owner is not Owner.STANDARD:
            return _way_for(owner, False) == CROSSING
        frame = frame.f_back
    return False


hooks.classify, hooks.adapt, hooks.crossed = _classify, _adapt, _crossed
hooks.returns_to_library, hooks.drop_in_type = _returns_to_library, drop_in.ndarray
