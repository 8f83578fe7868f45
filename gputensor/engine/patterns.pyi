from collections.abc import Iterable
from typing import NamedTuple

from gputensor.engine.aliases import Shape
from gputensor.engine.layout import Layout

CONSTANT: str
UNIT: str
STRIDED: str

class Mode(NamedTuple):
    linear: bool
    step: str

class Pattern(NamedTuple):
    ranks: tuple[int, ...]
    modes: tuple[tuple[Mode, ...], ...]

def magic_for(divisor: int) -> tuple[int, int]: ...
def analyse(
    shape: Shape, layouts: Iterable[Layout], groups: tuple[tuple[int, ...], ...]
) -> tuple[Pattern, list[int]]: ...
