"""Declaring gradients. A rule is array code, whose parameters are matched by name.

`g` is the gradient of the result, `result` the result itself, and `shape` and `layout` those of the operand
in question. Only what a needed rule names is saved. The backward pass sums what a rule returns over the axes
that were broadcast, and casts it to the operand's dtype.
"""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from gputensor.core.device import Device
from gputensor.core.errors import NoGradient
from gputensor.core.gradient_mode import no_grad
from gputensor.core.operation import Op
from gputensor.core.ops import COPY
from gputensor.core.rules import IDENTITY, PARTIALS, REDUCTIONS, Rule, rule_of
from gputensor.dispatch.operands import own
from gputensor.dispatch.registry import F
from gputensor.engine import graph, placement, tape
from gputensor.engine.recipes import repeatable
from gputensor.engine.storage import View
from gputensor.engine.trace import step

P = ParamSpec("P")
R = TypeVar("R")
_Rules = tuple[tuple[tuple[str, ...], Rule], ...]

_ZERO = rule_of(lambda: None)


def partials(op: Op, *rules: Callable[..., Any] | None) -> None:
    """Declare a rule for each operand of an elementwise operation. None is a gradient of zero.

    The rules call the operands `x`, `y`, `z` and `w`, and get them in the loop's dtypes. Some are scalars.
    """
    PARTIALS[op] = tuple(_ZERO if rule is None else rule_of(rule) for rule in rules)


def reduction_rule(*keys: str | Op) -> Callable[[F], F]:
    """Declare the rule of these kinds of reduction, or of folds with these operations.

    It may name `x`, `axes` and `divisor`, and gets `g` and `result` with the reduced axes kept.
    """

    def register(function: F) -> F:
        REDUCTIONS.update(dict.fromkeys(keys, rule_of(function)))
        return function

    return register


is_tracked = tape.any_tracked
_note = step(tape.note_call)


def _home(values: Iterable[Any]) -> Device | None:
    return placement.home_of([each for each in values if type(each) is View])


class Differentiable(Generic[P, R]):
    """A function that is one step on the tape. See `differentiable`."""

    def __init__(self, name: str, function: Callable[P, R]) -> None:
        self._name, self._function = name, repeatable(function)
        #: By the names of the tracked arguments, the rules that give their gradients.
        self._needed: dict[tuple[str, ...], _Rules] = {}
        self._rules: dict[tuple[str, ...], Rule] = {}
        functools.update_wrapper(self, function)

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self._function)

    @functools.cached_property
    def _names(self) -> tuple[str, ...]:
        return tuple(self._signature.parameters)

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments by name, with views in place of arrays."""
        names = self._names
        if kwargs or len(args) != len(names):
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = tuple(bound.arguments.values())
        return dict(zip(names, tape.as_views(args), strict=True))

    def _rules_for(self, tracked: tuple[str, ...]) -> _Rules:
        if tracked not in self._needed:
            rules = [(names, rule) for names, rule in self._rules.items() if {*names} & {*tracked}]
            if {*tracked}.difference(*(names for names, _ in rules)):
                raise NoGradient(self._name)
            self._needed[tracked] = tuple(rules)
        return self._needed[tracked]

    def gradient(self, *operands: str, once: bool = False) -> Callable[[F], F]:
        """Declare the rule for one argument, or for several, whose gradients it returns as a tuple.

        `once` says that differentiating the rule would be wrong, so that a second derivative is refused.
        """

        def register(function: F) -> F:
            self._rules[operands] = rule_of(function, once)
            return function

        return register

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if not is_tracked(*args, *kwargs.values()):
            return self._function(*args, **kwargs)
        values = self._named(args, kwargs)
        rules = self._rules_for(tape.tracked_names(values))
        with no_grad():
            returned: Any = self._function(*args, **kwargs)
            first, *others = returned if isinstance(returned, tuple) else (returned,)
            if isinstance(first, np.generic):  # from scalars="numpy"
                first = own(graph.settle(np.asarray(first), _home(values.values()), copy=True))._frozen()
            view = first if type(first) is View else first._view
            if view.dtype.kind not in "fc":
                return returned  # type: ignore[no-any-return]
            if not tape.is_new_whole(view, values):
                view = graph.copy(view)
        further = tape.as_views(others) if isinstance(returned, tuple) else None
        _note(self._name, view, self._names, tuple(values.values()), rules, further)
        first = view if type(first) is View else own(view)._named_after(first)
        if not isinstance(returned, tuple):
            return first  # type: ignore[return-value]
        return getattr(returned, "_make", tuple)((first, *others))  # type: ignore[return-value]


def differentiable(name: str) -> Callable[[Callable[P, R]], Differentiable[P, R]]:
    """Make a function one step, called `name`, whose rules are then declared with its `gradient`.

    Its body runs untracked. It takes arrays or views, and returns a new one, or a tuple that begins with one:
    the other items, such as indices, have no gradient. Its rules may name any of its arguments.
    """
    return functools.partial(Differentiable, name)


PARTIALS[COPY] = (IDENTITY,)
