from collections.abc import Callable
from typing import Generic, TypeVar, TypeVarTuple

from typing_extensions import disjoint_base

_Ts = TypeVarTuple("_Ts")
_R = TypeVar("_R")

def spoil() -> None: ...
def warn(message: str, category: type[Warning], stacklevel: int = 2) -> None: ...

@disjoint_base
class step(Generic[*_Ts, _R]):
    def __init__(self, function: Callable[[*_Ts], _R]) -> None: ...
    def __call__(self, *arguments: *_Ts) -> _R: ...
