"""Python functions that stand in for NumPy's compiled ones."""

from collections.abc import Callable
from types import BuiltinFunctionType, MethodType
from typing import Any, Self, cast

from gputensor.dispatch.registry import F


class _Builtin(staticmethod):  # type: ignore[type-arg]
    """A function that does not become a method when a class keeps it as an attribute.

    `staticmethod` forwards a call without a Python frame, and takes the function's name and documentation.
    """

    def __get__(self, instance: Any, owner: type | None = None) -> Self:
        return self

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return repr(self.__func__)


def binding_like(numpy: Callable[..., Any], module: str = "gputensor") -> Callable[[F], F]:
    """Have a public function of this module bind to an instance only if NumPy's does."""

    def decorate(function: F) -> F:
        if not isinstance(numpy, (BuiltinFunctionType, MethodType)):
            return function
        builtin = _Builtin(function)
        builtin.__module__ = module  # where pickle looks for it
        return cast(F, builtin)

    return decorate
