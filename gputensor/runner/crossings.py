"""The rules of the boundary: which calls cross to a library, and what becomes of functions that cross.

`engine/boundary.pyx` lists the ways, and keeps these answers. A callable is judged by the code or the type
behind it, and never by its `__module__`: a C function may claim `builtins`, and Numba's the user's module.
"""

import dataclasses
import functools
import itertools
import os
import sys
from collections import UserDict, UserList, deque
from collections.abc import Callable, Generator
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GeneratorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

import gputensor.numpy as drop_in
from gputensor.core.origins import is_ours
from gputensor.engine import hooks
from gputensor.engine.array import Items
from gputensor.engine.boundary import find_tag
from gputensor.engine.gates import Crossing
from gputensor.engine.lowering import lowered
from gputensor.engine.marks import Marking
from gputensor.numpy._originals import original_of
from gputensor.runner import mirrors, owners
from gputensor.runner.owners import Owner
from gputensor.tensor.buffer import TensorBuffer

AS_CALLEE, INSTANCES_AS_CALLEES, CODE_AS_CALLEE, AS_RECEIVER, AS_ARGUMENT = range(5)
DIRECT, CROSSING, LIFTING, UFUNC, CALLS_FIRST, CALLS_SECOND = range(6)
WRAPPING, FIELDS, ASK, DISPATCHING, FOLDING, MIRRORED = range(6, 12)

# Python's own callables that call their arguments, or put them on an object.
_CALLING_TYPES = (type, map, filter, itertools.starmap, functools.partial)
_CALLING_MODULES = ("concurrent.futures.", "multiprocessing.pool.", "threading.Thread.", "asyncio.threads.")
_WRAPPERS: Any = (functools.partial, staticmethod, type(functools.cache(len)))
_WRAPPING = (FunctionType, *_WRAPPERS)
_DESCRIPTORS: Any = (type(str.join), type(int.__add__), type((0).__add__))
_DISPATCHER = type(np.sum)
# Python's own iterators that may give our arrays, but not those whose type a library may look for.
_ITERABLES: Any = ([], (), {}.values(), {}.items(), deque())
_ITERATORS = {type(iter(each)) for each in _ITERABLES}
_ITERATORS |= {Items, type(reversed([])), reversed, map, filter, zip, enumerate}
_ITERATORS |= {each for each in vars(itertools).values() if type(each) is type and hasattr(each, "__next__")}
_ITERATORS -= {itertools.count, itertools.cycle, itertools.groupby}
_VALUES: Any = type({}.values())
_ITEMS: Any = type({}.items())
_BOUND = (MethodType, MethodWrapperType, BuiltinFunctionType)
_CALLABLES = (type, *_BOUND, Marking, Crossing, *_WRAPPERS)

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
            return WRAPPING if is_kept else _of_callable(vars(function)["__wrapped__"], False)
        if f"{function.__globals__['__name__']}.{function.__qualname__}".startswith(_CALLING_MODULES):
            return CALLS_FIRST
        if function.__name__ == "run_in_executor":
            return CALLS_SECOND
    if owner is Owner.LIBRARY and str(function.__globals__.get("__name__")).startswith("scipy."):
        return MIRRORED
    return _way_for(owner, is_kept)


def _of_constructor(kind: type, is_kept: bool) -> int:
    if kind in _CALLING_TYPES or kind is itertools.accumulate:
        return CALLS_SECOND if kind is itertools.accumulate else CALLS_FIRST
    call = type(kind).__call__  # a library's metaclass may make the instances, as for Numba's `jitclass`
    if type(call) is FunctionType and owners.of_function(call) is Owner.LIBRARY:
        return CROSSING
    makers = [kind.__init__, kind.__new__]  # type: ignore[misc]
    ways = {_of_function(each, is_kept) for each in makers if type(each) is FunctionType}
    ways = {CROSSING if way == MIRRORED else way for way in ways}
    return max(ways) if ways else _way_for(owners.of_class(kind), is_kept)


def _of_instances(kind: type, is_kept: bool) -> int:
    if kind is np.ufunc or kind is _DISPATCHER:
        return UFUNC if kind is np.ufunc else DISPATCHING
    if mirrors.is_transform(kind) and not os.environ.get("SCIPY_ARRAY_API"):
        return MIRRORED
    if issubclass(kind, _WRAPPERS + _DESCRIPTORS):
        return ASK if issubclass(kind, (functools.partial, *_DESCRIPTORS)) else WRAPPING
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
        return CALLS_FIRST
    if function in (sum, max, min):
        return FOLDING
    if (holder := function.__self__) is None:
        return CROSSING
    return LIFTING if getattr(holder, "__name__", "") == "_pickle" else _of_receiver(holder, is_kept)


def _of_receiver(value: Any, is_kept: bool) -> int:
    if isinstance(value, ModuleType):
        return _way_for(owners.of_globals(vars(value)), is_kept)
    return _way_for(owners.of_class(value if isinstance(value, type) else type(value)), is_kept)


def _of_argument(kind: type) -> int:
    _cross_class(kind)
    if kind in _ITERATORS or issubclass(
        kind, (*_CALLABLES, ModuleType, GeneratorType, deque, _VALUES, _ITEMS)
    ):
        return ASK
    is_record = dataclasses.is_dataclass(kind) and owners.of_class(kind) is not Owner.KNOWING
    is_record |= issubclass(kind, (SimpleNamespace, UserDict, UserList))
    return FIELDS if is_record and kind.__dictoffset__ else DIRECT


def _classify(role: int, subject: Any, example: Any) -> int:
    is_kept = subject is not None
    if role == AS_ARGUMENT:
        return _of_argument(subject)
    if role == INSTANCES_AS_CALLEES:
        return _of_instances(subject, is_kept)
    if role != AS_RECEIVER:
        return _of_callable(example, is_kept)
    if not is_kept or isinstance(subject, ModuleType):
        return _of_receiver(example if subject is None else subject, is_kept)
    if subject is np.ufunc:
        return LIFTING
    return ASK if issubclass(subject, (type, ModuleType)) else _of_receiver(subject, is_kept)


def _cross_function(function: Any) -> None:
    """Have one of the user's functions check where its results go, since a library may now call it."""
    while function is not None:
        if type(function) is FunctionType and (tag := find_tag(function.__code__)) and not tag.has_returns:
            function.__code__ = tag.unit.with_returns(tag.key)
        function = getattr(function, "__wrapped__", None) if isinstance(function, _WRAPPING) else None


def _cross_class(kind: type) -> None:
    if kind not in _crossed_classes:
        _crossed_classes.add(kind)
        for member in [member for each in kind.__mro__ for member in vars(each).values()]:
            if isinstance(member, (property, classmethod)):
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
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # less this frame
            raise
        try:
            advance, given = generator.send, (yield lowered(value))
        except Exception as error:
            advance, given = generator.throw, error


def _crossed_collection(values: Any) -> Any:
    """A deque, which is changed in place, or a view of a dict. It is judged by its first and last items."""
    ends = (next(iter(values), None), next(reversed(values), None))
    if lowered(ends) is ends:
        return values
    if isinstance(values, deque):
        for place, each in enumerate([*values]):
            deque.__setitem__(values, place, lowered(each))
        return values
    if isinstance(values, _ITEMS):
        return dict(map(lowered, values)).items()
    return dict(enumerate(map(lowered, values))).values()


def _crossed_partial(partial: functools.partial[Any]) -> Any:
    """The user's function keeps its arguments, and checks its results. NumPy's would return our arrays."""
    function = _crossed(partial.func)
    is_users = type(function) is not BuiltinFunctionType and _of_callable(function, False) == DIRECT
    if is_users or type(partial) is not functools.partial:
        return partial
    given = (partial.args, tuple(partial.keywords.items()))
    if (new := lowered(given)) is given and function is partial.func:
        return partial
    return functools.partial(function, *new[0], **dict(new[1]))


def _crossed(value: Any) -> Any:
    if type(value) is GeneratorType:
        is_own = find_tag(value.gi_code) or (value.gi_frame and is_ours(value.gi_frame.f_globals))
        return _lowering(value) if is_own and value.gi_code is not _lowering.__code__ else value
    if type(value) in _ITERATORS:
        return map(lowered, value)
    if isinstance(value, (deque, _VALUES, _ITEMS)):
        return _crossed_collection(value)
    if type(value) is Crossing:
        return value.function
    if (original := original_of(value)) is not value:
        return original
    if isinstance(value, functools.partial):
        return _crossed_partial(value)
    if isinstance(value, _BOUND) and isinstance(value.__self__, TensorBuffer):
        return getattr(lowered(value.__self__), value.__name__, value)
    if type(value) is FunctionType and find_tag(value.__code__):  # Numba passes the defaults by itself
        value.__defaults__ = lowered(value.__defaults__)
    if isinstance(value, type):
        _cross_class(value)
    else:
        _cross_function(value.__func__ if isinstance(value, MethodType) else value)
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


hooks.classify, hooks.crossed = _classify, _crossed
hooks.returns_to_library, hooks.drop_in_type = _returns_to_library, drop_in.ndarray
