"""Whether operations are being recorded for gradients, in this thread."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

enabled: ContextVar[bool] = ContextVar("gradients", default=True)
#: Whether the library itself is making arrays, so that `config.requires_grad` does not apply to them.
internal: ContextVar[bool] = ContextVar("internal", default=False)


@contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def no_grad() -> AbstractContextManager[None]:
    """A block, or a decorator, within which this thread tracks no gradient."""
    return setting(enabled, False)
