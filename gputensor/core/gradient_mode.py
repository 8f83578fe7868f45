"""Whether operations are being recorded for gradients, in this thread."""

from contextlib import ContextDecorator
from contextvars import ContextVar
from typing import Any

enabled: ContextVar[bool] = ContextVar("gradients", default=True)
#: Whether the library itself is making arrays, so that `config.requires_grad` does not apply to them.
internal: ContextVar[bool] = ContextVar("internal", default=False)


class setting(ContextDecorator):
    """A block, or a decorator, within which a context variable has a value."""

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: ContextVar[Any], value: Any) -> None:
        self._variable, self._value = variable, value

    def _recreate_cm(self) -> "setting":
        return setting(self._variable, self._value)

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *error: object) -> None:
        self._variable.reset(self._token)


def no_grad() -> setting:
    """A block, or a decorator, within which this thread tracks no gradient."""
    return setting(enabled, False)
