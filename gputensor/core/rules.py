"""The tables of gradient rules. `autograd/` fills them in."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from gputensor.core.operation import Op


class Rule(NamedTuple):
    """Array code that gives the gradient of some operands. Its parameters are matched by name."""

    function: Callable[..., Any]
    names: tuple[str, ...]
    #: Whether differentiating the rule itself would give a wrong second derivative.
    once: bool


def rule_of(function: Callable[..., Any], once: bool = False) -> Rule:
    return Rule(function, tuple(inspect.signature(function).parameters), once)


#: The rule of a copy, a cast or a move.
IDENTITY = rule_of(lambda g: g)
#: What an elementwise rule calls the operands.
OPERAND_NAMES = "xyzw"

#: A rule for each operand.
PARTIALS: dict[Op, tuple[Rule, ...]] = {}
#: Keyed by a reduction's kind, or for a fold by its operation. "gather" is here too.
REDUCTIONS: dict[str | Op, Rule] = {}
