from collections.abc import Callable
from typing import Any, final

@final
class DrawingMethod:
    def __init__(
        self, numpy: Callable[..., Any], method: Callable[..., Any], parameters: int, is_drop_in: bool
    ) -> None: ...
    def __get__(self, instance: Any, owner: type | None = None, /) -> Any: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
