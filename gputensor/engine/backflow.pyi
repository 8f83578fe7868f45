from collections.abc import Callable
from typing import Any, final

from typing_extensions import disjoint_base

from gputensor.core.rules import Rule
from gputensor.engine.handle import Handle
from gputensor.engine.steps import Place, Spent, Step

@disjoint_base
class Total:
    value: Any
    is_private: bool
    def __init__(self, step: Step) -> None: ...
    @property
    def step(self) -> Step: ...
    def total(self) -> Any: ...
    def add_fitted(self, place: Place, g: Any) -> None: ...

def apply_rules(
    runner_of: Callable[[Rule], Callable[..., list[Any]]], step: Step, g: Handle, totals: dict[Step, Any]
) -> None: ...

@final
class Keeper:
    def __init__(
        self, steps: list[Step], spent: Spent, keep: Callable[[Any, Step, Any, bool], None]
    ) -> None: ...
    def __call__(self, step: Step, total: Total) -> None: ...
