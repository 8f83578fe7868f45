from collections.abc import Sequence
from typing import Final, final

import numpy as np

from gputensor.core.dtypes import DType
from gputensor.engine.aliases import FormulaStep, Shape
from gputensor.engine.layout import Layout
from gputensor.engine.storage import View

LOAD: Final[int]
SCALAR: Final[int]
APPLY: Final[int]
POSITION: Final[int]
GATHER: Final[int]
REDUCE: Final[int]
CLAMPED_LOAD: Final[int]
NARROW_LIMIT: Final[int]

def step_dtype(step: FormulaStep) -> DType: ...
def step_arguments(step: FormulaStep) -> tuple[int, ...]: ...

@final
class Structure:
    @property
    def shape(self) -> Shape: ...
    @property
    def steps(self) -> tuple[FormulaStep, ...]: ...
    @property
    def results(self) -> tuple[int, ...]: ...
    @property
    def layouts(self) -> tuple[Layout, ...]: ...
    @property
    def row_rank(self) -> int: ...
    @property
    def interleaved(self) -> int: ...
    @property
    def wide(self) -> bool: ...
    @property
    def dtype(self) -> DType: ...
    def __init__(
        self,
        shape: Shape,
        steps: tuple[FormulaStep, ...],
        results: tuple[int, ...],
        layouts: tuple[Layout, ...],
        row_rank: int,
        interleaved: int,
        wide: bool,
    ) -> None: ...
    def replace(
        self,
        *,
        shape: Shape = ...,
        steps: tuple[FormulaStep, ...] = ...,
        results: tuple[int, ...] = ...,
        layouts: tuple[Layout, ...] = ...,
        row_rank: int = ...,
        interleaved: int = ...,
        wide: bool = ...,
    ) -> Structure: ...
    def __hash__(self) -> int: ...
    def __eq__(self, other: object, /) -> bool: ...

def is_wide(view: View) -> bool: ...

@final
class Formula:
    @property
    def structure(self) -> Structure: ...
    @property
    def leaves(self) -> list[View]: ...
    @property
    def scalars(self) -> list[np.generic]: ...
    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def view(self) -> View | None: ...
    def __init__(self, structure: Structure, leaves: list[View], scalars: list[np.generic]) -> None: ...
    @staticmethod
    def of(view: View) -> Formula: ...
    @staticmethod
    def of_scalar(value: np.generic, shape: Sequence[int]) -> Formula: ...
