"""The gradients of reductions, of running folds, and of folds over any other groups of elements."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gputensor.autograd.algebra import conj, deviations, nonzero
from gputensor.autograd.rules import reduction_rule
from gputensor.core.dtypes import FLOAT32, real_dtype
from gputensor.core.operation import Op
from gputensor.core.ops import ADD, UFUNCS
from gputensor.core.rules import PARTIALS
from gputensor.engine.aliases import Shape

#: `over(ufunc, values)` gives each of some values, which are shaped like `x`, the fold of its own group.
Over = Callable[[np.ufunc, Any], Any]


def _count(flags: Any, like: Any, over: Over) -> Any:
    return over(np.add, flags.astype(np.promote_types(real_dtype(like.dtype), FLOAT32)))


def _of_extreme(g: Any, x: Any, result: Any, over: Over) -> Any:
    """The elements that equal the result share its gradient."""
    hits = (x == result) | (np.isnan(x) & np.isnan(result))
    return np.where(hits, g / _count(hits, g, over), 0)


def _of_extreme_number(g: Any, x: Any, result: Any, over: Over) -> Any:
    hits = x == result
    return np.where(hits, g / nonzero(_count(hits, g, over)), 0)


def _softmax(exp: np.ufunc) -> Callable[..., Any]:
    def rule(g: Any, x: Any, result: Any, over: Over) -> Any:
        # Dividing by their sum makes up for the rounding of a large result, and lets equal infinities share.
        weights = exp(np.where(np.isinf(x) & (x == result), 0, x - result))
        return g * (weights / over(np.add, weights))

    return rule


def _of_product(g: Any, x: Any, result: Any, over: Over) -> Any:
    """The product of the others. One zero among them stands for itself, which a second derivative needs."""
    is_zero, zeros = x == 0, np.where(x == 0, x, 0)
    other_zeros = _count(is_zero, g, over) - is_zero
    factor = np.where(other_zeros == 0, 1, np.where(other_zeros == 1, over(np.add, zeros) - zeros, 0))
    return g * conj(over(np.multiply, nonzero(x)) / nonzero(x) * factor)


#: For a ufunc that may fold in any order, `rule(g, x, result, over)`. All three arrays broadcast together.
FOLDS: dict[Any, Callable[..., Any]] = {
    np.multiply: _of_product,
    np.maximum: _of_extreme,
    np.minimum: _of_extreme,
    np.fmax: _of_extreme_number,
    np.fmin: _of_extreme_number,
    np.hypot: lambda g, x, result, over: g * (x / nonzero(result)),
    np.logaddexp: _softmax(np.exp),
    np.logaddexp2: _softmax(np.exp2),
}


def _along_axes(rule: Callable[..., Any]) -> Callable[..., Any]:
    return lambda g, x, result, axes: rule(g, x, result, lambda f, each: f.reduce(each, axes, keepdims=True))


for _ufunc in FOLDS.keys() - {np.multiply}:
    reduction_rule(UFUNCS[_ufunc][0])(_along_axes(FOLDS[_ufunc]))


@reduction_rule(ADD)
def _of_sum(g: Any) -> Any:
    return g


@reduction_rule("mean")
def _of_mean(g: Any, divisor: Any) -> Any:
    return g / divisor


@reduction_rule("variance")
def _of_variance(g: Any, x: Any, axes: Shape, divisor: Any) -> Any:
    return g * (2 / divisor) * deviations(x, axes)


@reduction_rule(UFUNCS[np.multiply][0])
def _of_prod(g: Any, x: Any, axes: Shape) -> Any:
    """The product of what comes before each element, times that of what comes after: nothing is divided."""
    last = tuple(range(-len(axes), 0))
    moved = np.moveaxis(x, axes, last)
    rows = moved.reshape(*moved.shape[: -len(axes)], math.prod(moved.shape[-len(axes) :]))
    before = np.cumulative_prod(rows[..., :-1], axis=-1, include_initial=True)
    after = np.cumulative_prod(rows[..., :0:-1], axis=-1, include_initial=True)[..., ::-1]
    return g * conj(np.moveaxis((before * after).reshape(moved.shape), last, axes))


def _partial(op: Op, operand: int, **values: Any) -> Any:
    rule = PARTIALS[op][operand]
    gradient = rule.function(*(values[name] for name in rule.names))
    return np.zeros_like(values["g"]) if gradient is None else gradient


def of_accumulation(op: Op, g: Any, x: Any, result: Any) -> Any:
    """The gradient of `op`'s running fold along the first axis.

    The whole gradient of each prefix is its own plus a multiple of the next one's. That recurrence is solved
    by doubling (Kogge and Stone, 1973), which takes a pass for each bit of the length and divides by nothing.
    """
    if len(x) < 2:
        return g
    steps = {"x": result[:-1], "y": x[1:], "result": result[1:]}
    carried, reach = _partial(op, 0, g=np.ones_like(g[1:]), **steps), 1
    while reach < len(x):
        g = np.concatenate([g[:-reach] + carried * g[reach:], g[-reach:]])
        carried, reach = carried[:-reach] * carried[reach:], 2 * reach
    return np.concatenate([g[:1], _partial(op, 1, g=g[1:], **steps)])
