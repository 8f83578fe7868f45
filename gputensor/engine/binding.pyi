from collections.abc import Callable
from typing import Any, Generic, ParamSpec, final

_P = ParamSpec("_P")

@final
class planned(Generic[_P]):
    def __init__(self, launcher: Callable[_P, Any]) -> None: ...
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> None: ...
