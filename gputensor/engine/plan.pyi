from collections.abc import Iterable, Sequence
from typing import Self, final

from gputensor.backends.base import Backend
from gputensor.engine.aliases import Grid, KernelArgument
from gputensor.engine.formula import Formula
from gputensor.engine.queue import Kernel
from gputensor.engine.storage import View

@final
class Slot:
    @staticmethod
    def leaf_buffer(operand: int, leaf: int) -> Slot: ...
    @staticmethod
    def leaf_offset(operand: int, leaf: int, unit: int = 1) -> Slot: ...
    @staticmethod
    def scalar(operand: int, number: int) -> Slot: ...
    @staticmethod
    def target_buffer(target: int = 0) -> Slot: ...
    @staticmethod
    def target_offset(target: int = 0) -> Slot: ...
    @staticmethod
    def scratch(number: int = 0) -> Slot: ...

def filled(
    arguments: list[KernelArgument | Slot], formula: Formula | None, targets: Sequence[View] = ()
) -> list[KernelArgument]: ...

@final
class Launch:
    @property
    def kernel(self) -> Kernel: ...
    def __new__(
        cls, kernel: Kernel, groups: Grid, group_size: Grid | None, *arguments: KernelArgument | Slot
    ) -> Self: ...

@final
class Plan:
    @property
    def launches(self) -> tuple[Launch, ...]: ...
    @property
    def scratch(self) -> tuple[int, ...]: ...
    def __init__(self, backend: Backend, launches: Iterable[Launch], scratch: Iterable[int] = ()) -> None: ...
    # The formulas, and last the list of targets.
    def __call__(self, *operands: Formula | list[View]) -> None: ...

def run_formula(backend: Backend, formula: Formula, targets: list[View]) -> None: ...
