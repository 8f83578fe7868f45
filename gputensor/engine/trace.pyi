from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

_Ts = TypeVarTuple("_Ts")
_R = TypeVar("_R")

def spoil() -> None: ...
def step(function: Callable[[*_Ts], _R]) -> Callable[[*_Ts], _R]: ...
