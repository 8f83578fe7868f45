from collections.abc import Callable
from types import TracebackType
from typing import Final, final

@final
class Lock:
    def __enter__(self) -> None: ...
    def __exit__(
        self,
        kind: type[BaseException] | None = None,
        error: BaseException | None = None,
        traceback: TracebackType | None = None,
    ) -> None: ...
    def is_owned(self) -> bool: ...

lock: Final[Lock]

def without_lock(function: Callable[[], object]) -> None: ...
