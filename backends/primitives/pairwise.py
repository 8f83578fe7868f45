"""The distance between each of one set of points and each of another."""

from typing import Any

import numpy as np

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View

#: A kernel knows a metric by its place here.
METRICS = (
    *("sqeuclidean", "euclidean", "cityblock", "chebyshev", "minkowski"),
    *("cosine", "canberra", "braycurtis", "hamming", "jaccard"),
)


def _ratio(above: Any, below: Any) -> Any:
    return above / np.where(below == 0, 1, below)


def _root(total: Any, power: float) -> Any:
    """At 0 a root has no slope. It is given one of 0 there, as a norm is."""
    return np.where(total == 0, 0, np.where(total == 0, 1, total) ** (1 / power))


def measured(metric: str, a: Any, b: Any, weights: Any, power: float) -> Any:
    """The distances along the last axis of arrays that broadcast: each metric's definition, as array code."""

    def total(terms: Any) -> Any:
        return np.sum(terms if weights is None else terms * weights, -1, np.float64)

    if metric == "cosine":
        return 1 - np.clip(total(a * b) / (np.sqrt(total(a * a)) * np.sqrt(total(b * b))), -1, 1)
    if metric == "hamming":
        return total(a != b) / (a.shape[-1] if weights is None else weights.sum())
    if metric == "jaccard":
        return _ratio(total((a != 0) != (b != 0)), total((a != 0) | (b != 0)))
    gaps = abs(a - b)
    if metric == "chebyshev":  # which passes over a NaN
        return np.where((gaps > 0) if weights is None else (gaps > 0) & (weights > 0), gaps, 0).max(-1)
    if metric == "canberra":
        return total(_ratio(gaps, abs(a) + abs(b)))
    if metric == "braycurtis":
        return total(gaps) / total(abs(a + b))
    if metric == "minkowski":
        return _root(total(gaps**power), power)
    if metric == "cityblock":
        return total(gaps)
    return _root(total(gaps * gaps), 2) if metric == "euclidean" else total(gaps * gaps)


@Primitive
def pairwise(
    backend: Backend, metric: str, a: Formula, b: Formula, weights: Formula | None, power: float, target: View
) -> None:
    """`target[i, j]` is the distance from row `i` of `a` to column `j` of `b`, as `measured` has it.

    A target of one axis gets those with `i < j`, row by row. All are float64, and nothing is empty.
    For "cosine" the points must have unit length.
    """
    given = None if weights is None else evaluate(weights)
    with np.errstate(all="ignore"):
        rows = np.array([measured(metric, row, evaluate(b).T, given, power) for row in evaluate(a)])
    target.array()[...] = rows if len(target.shape) == 2 else rows[np.triu_indices(len(rows), 1)]
