"""Giving gradients to results that were computed untracked, such as the several factors of one matrix."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from gputensor.autograd.rules import differentiable, is_tracked
from gputensor.core.dtypes import DType
from gputensor.dispatch.operands import as_tensor
from gputensor.engine.aliases import Shape

_Kinds = tuple[tuple[Shape, DType], ...]


def _split(joined: Any, kinds: _Kinds) -> list[Any]:
    ends = itertools.accumulate((math.prod(shape) for shape, _ in kinds), initial=0)
    parts = (joined[start:stop] for start, stop in itertools.pairwise(ends))
    return [
        (part if dtype.kind == "c" else part.real).reshape(shape)
        for part, (shape, dtype) in zip(parts, kinds, strict=True)
    ]


@cache
def _joining(name: str, rule: Callable[..., Any]) -> Callable[..., Any]:
    """A step has one result, so the factors are laid end to end in one array."""

    @differentiable(name)
    def join(a: Any, factors: Sequence[Any], kinds: _Kinds) -> Any:
        return np.concatenate([each.reshape(each.size) for each in factors])

    @join.gradient("a")
    def _(g: Any, result: Any, kinds: _Kinds) -> Any:
        return rule(*_split(result, kinds), *_split(g, kinds))

    return join


def as_factors_of(a: Any, name: str, rule: Callable[..., Any], factors: Sequence[Any]) -> Sequence[Any]:
    """The factors of `a`, tracked if it is. `rule(*factors, *their_gradients)` gives its gradient.

    The rule gets all of them at once, and tracked ones for a second derivative.
    """
    if not (is_tracked(a) and a.size):
        return factors
    kinds = tuple((each.shape, each.dtype) for each in factors)
    return [each.copy() for each in _split(_joining(name, rule)(a, tuple(factors), kinds), kinds)]


@cache
def _passing(name: str, rule: Callable[..., Any]) -> Callable[..., Any]:
    @differentiable(name)
    def same(a: Any, value: Any) -> Any:
        return value

    same.gradient("a")(rule)
    return same


def as_function_of(a: Any, name: str, rule: Callable[..., Any], value: Any) -> Any:
    """One result, tracked if `a` is. `rule` is an ordinary one, which may name `g`, `a` and `result`."""
    return _passing(name, rule)(a, as_tensor(value)) if is_tracked(a) and a.size else value


def _unchanged(g: Any) -> Any:
    return g


def with_gradient_of(formula: Any, name: str, value: Any) -> Any:
    """`value`, with the gradient of a formula that gives the same but for rounding."""
    return as_function_of(formula, name, _unchanged, value)
