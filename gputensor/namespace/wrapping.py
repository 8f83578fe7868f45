"""Putting our arrays on both sides of a NumPy function, or class, that knows nothing of them."""

import copyreg
import functools
import pkgutil
from abc import ABCMeta
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from gputensor.dispatch.builtin import binding_like
from gputensor.dispatch.registry import F
from gputensor.engine.marks import as_drop_in
from gputensor.functions.creation.destination import Destination, adopt_new
from gputensor.functions.creation.keywords import tracking
from gputensor.tensor.buffer import TensorBuffer

_HAS_ARRAYS = frozenset((np.ndarray, tuple))


def lowered(value: Any) -> Any:
    """A value with NumPy's own array or scalar for each TensorBuffer, in lists, tuples and dicts too."""
    if isinstance(value, TensorBuffer):
        return value._in_numpy()
    if type(value) in (list, tuple):
        return type(value)(map(lowered, value))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(lowered, value))
    if type(value) is dict:
        return {key: lowered(item) for key, item in value.items()}
    return value


@tracking
def adopted(result: Any, source: Any = None) -> Any:
    """A new ndarray, or a tuple of them, as TensorBuffers on the device of `source`. Scalars stay NumPy's."""
    if type(result) is tuple:
        return tuple(adopted(each, source) for each in result)
    if type(result) is not np.ndarray:
        return result
    if source is None and result.flags.forc:
        return adopt_new(result)
    made = Destination(like=source).adopt(result, dtype=result.dtype)
    return as_drop_in(made) if getattr(source, "_is_drop_in", False) else made


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run a function that makes new arrays, or fills an argument and returns it."""
    given = (*args, *kwargs.values()) if kwargs else args
    if TensorBuffer not in map(type, given):
        result = function(*args, **kwargs)
        return adopted(result) if type(result) in _HAS_ARRAYS and id(result) not in map(id, given) else result
    passed = [each._in_numpy() if isinstance(each, TensorBuffer) else each for each in given]
    result = function(*passed[: len(args)], **dict(zip(kwargs, passed[len(args) :], strict=True)))
    for original, each in zip(given, passed, strict=True):
        if result is each and isinstance(result, np.ndarray):
            if original is not each:
                original[...] = result
            return original
    return adopted(result, next(each for each in given if isinstance(each, TensorBuffer)))


def named_after(numpy: F, function: Callable[..., Any], module: str = "gputensor") -> F:
    """Give a function the name, documentation and signature of NumPy's, as a member of one of our modules."""
    functools.update_wrapper(function, numpy, updated=())
    function.__module__, function.__qualname__ = module, function.__name__  # where pickle looks for it
    return binding_like(numpy, module)(cast(F, function))


def placing(numpy: F, module: str = "gputensor") -> F:
    """NumPy's function, returning TensorBuffers."""
    return named_after(numpy, lambda *args, **kwargs: call(numpy, args, kwargs), module)


def lowering(assertion: F, module: str) -> F:
    """One of NumPy's assertions that looks for an ndarray, accepting TensorBuffers."""

    def compare(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True  # for pytest
        return assertion(*lowered(args), **lowered(kwargs))

    return named_after(assertion, compare, module)


class StandIn(ABCMeta):
    """The type of a class that replaces one of NumPy's. Instances of `stands_for` count as its own."""

    stands_for: tuple[type, ...]

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, vars(cls).get("stands_for", ())) or type.__instancecheck__(cls, instance)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, vars(cls).get("stands_for", ())) or type.__subclasscheck__(cls, subclass)


class DropInClass(StandIn):
    """The type of such a class in `gputensor.numpy`, which pickles as NumPy's."""


def reduce_class(cls: Any) -> Any:
    """What pickle stores for one of the drop-in's classes. A user's subclass keeps its own name."""
    if "stands_for" not in vars(cls):
        return cls.__qualname__
    numpy = cls.stands_for[0]
    return pkgutil.resolve_name, (f"{numpy.__module__}:{numpy.__name__}",)


copyreg.pickle(DropInClass, reduce_class)
