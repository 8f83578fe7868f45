from collections.abc import Callable
from typing import Generic, ParamSpec, TypeVar, final

from typing_extensions import disjoint_base

from gputensor.core.operation import Loop
from gputensor.engine.aliases import Home, Order, Shape
from gputensor.engine.handle import Handle
from gputensor.engine.hooks import Arguments
from gputensor.engine.storage import View

_P = ParamSpec("_P")
_R = TypeVar("_R")

@final
class Part: ...

@final
class Argument: ...

@final
class Sequence: ...

@final
class Elementwise:
    def __init__(
        self, loop: Loop, operands: Arguments, shape: Shape | None, order: Order, home: Home
    ) -> None: ...

class Unrepeatable(Exception): ...

@final
class Recipe:
    def __init__(
        self,
        noted: list[tuple[Callable[..., object], Arguments, object, bool]],
        result: object,
        arrays: list[Handle],
        views: list[View],
    ) -> None: ...

@disjoint_base
class Repeatable(Generic[_P, _R]):
    __name__: str
    __qualname__: str
    def __init__(self, function: Callable[_P, _R], tracks: bool = False) -> None: ...
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R: ...
    def count_recipes(self) -> int: ...

repeatable = Repeatable
