"""Functions that make arrays, as objects that bind as NumPy's own do, and that may have a quick way."""

import functools
from collections.abc import Callable
from types import BuiltinFunctionType, MethodType
from typing import Any, cast

from gputensor.dispatch.quick_ways import QUICK_CREATORS, QUICK_WAYS
from gputensor.dispatch.registry import F
from gputensor.engine.quick import Creator


class _Builtin(Creator):
    """One that stays a function when a class keeps it. With `__get__`, `help` shows it as a function."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self


class _Binding(Creator):
    """One that becomes a method when a class keeps it as an attribute, as a Python function does."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


def binding_like(numpy: Callable[..., Any], module: str = "gputensor") -> Callable[[F], F]:
    """Have a public function of this module bind to an instance only if NumPy's does."""

    def decorate(function: F) -> F:
        quick = QUICK_CREATORS.get(numpy) or QUICK_WAYS.get(numpy)
        binds = not isinstance(numpy, (BuiltinFunctionType, MethodType))
        if binds and quick is None:
            return function
        creator = (_Binding if binds else _Builtin)(function, quick, 2 if numpy.__name__ == "full" else 1)
        functools.update_wrapper(creator, function)
        creator.__module__ = module  # where pickle looks for it
        return cast(F, creator)

    return decorate
