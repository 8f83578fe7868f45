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
from gputensor.core.dtypes import is_supported
from gputensor.core.errors import NoGradient
from gputensor.core.gradient_mode import enabled, no_grad
from gputensor.core.operation import Op
from gputensor.core.ops import COPY
from gputensor.core.rules import IDENTITY, PARTIALS, REDUCTIONS, Rule, rule_of
from gputensor.dispatch.operands import own
from gputensor.dispatch.registry import F
from gputensor.engine import graph, placement, tape
from gputensor.engine.storage import View
from gputensor.tensor.buffer import TensorBuffer

P = ParamSpec("P")
R = TypeVar("R")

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


def _as_views(value: Any) -> Any:
    if isinstance(value, TensorBuffer):
        return value._view
    if isinstance(value, np.ndarray) and is_supported(value.dtype):
        return placement.borrow(value)
    return type(value)(map(_as_views, value)) if type(value) in (list, tuple) else value


def is_tracked(*values: Any) -> bool:
    """Whether using any of these arrays or views, or of those in lists, must be recorded."""
    for value in values:
        if isinstance(value, TensorBuffer):
            value = value._view
        if type(value) is View:
            if value.storage.tape is not None and value.storage.tape.is_tracked():
                return True
        elif type(value) in (list, tuple) and is_tracked(*value):
            return True
    return False


def _home(values: Iterable[Any]) -> Device | None:
    return placement.home_of([each for each in values if type(each) is View])


class Differentiable(Generic[P, R]):
    """A function that is one step on the tape. See `differentiable`."""

    def __init__(self, name: str, function: Callable[P, R]) -> None:
        self._name, self._function = name, function
        self._rules: dict[tuple[str, ...], Rule] = {}
        functools.update_wrapper(self, function)

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self._function)

    def gradient(self, *operands: str, once: bool = False) -> Callable[[F], F]:
        """Declare the rule for one argument, or for several, whose gradients it returns as a tuple.

        `once` says that differentiating the rule would be wrong, so that a second derivative is refused.
        """

        def register(function: F) -> F:
            self._rules[operands] = rule_of(function, once)
            return function

        return register

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if not (enabled.get() and is_tracked(*args, *kwargs.values())):
            return self._function(*args, **kwargs)
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        values = {name: _as_views(value) for name, value in bound.arguments.items()}
        tracked = {name for name, value in values.items() if is_tracked(value)}
        rules = [(names, rule) for names, rule in self._rules.items() if not tracked.isdisjoint(names)]
        if tracked.difference(*(names for names, _ in rules)):
            raise NoGradient(self._name)
        for name in tracked:
            if type(values[name]) is View:
                tape.check_dtype(values[name])
        with no_grad():
            returned: Any = self._function(*args, **kwargs)
            first, *others = returned if isinstance(returned, tuple) else (returned,)
            if isinstance(first, np.generic):  # from scalars="numpy"
                first = own(graph.settle(np.asarray(first), _home(values.values()), copy=True))._frozen()
            view = first if type(first) is View else first._view
            if view.dtype.kind not in "fc":
                return returned  # type: ignore[no-any-return]
            is_old = any(type(each) is View and each.storage is view.storage for each in values.values())
            if is_old or not tape.is_whole(view):
                view = graph.copy(view)
        step = tape.note(self._name, view, values, rules)
        if isinstance(returned, tuple) and step.needs_result:
            step.values["others"] = tape.saving(_as_views(others))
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
