"""`cdist`, `pdist` and `squareform`. Distances are float64, as SciPy's are, whatever the points' dtype."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.spatial.distance as theirs

from gputensor.autograd.algebra import untracked
from gputensor.autograd.rules import is_tracked
from gputensor.backends.primitives.pairwise import METRICS, measured, pairwise
from gputensor.core.dtypes import FLOAT64
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import as_tensor, gather, own, positions
from gputensor.engine import thrift
from gputensor.engine.route import least_large_size, runs_on_host
from gputensor.engine.work import Work
from gputensor.scipy._mirroring import Declined, implements
from gputensor.tensor.buffer import TensorBuffer

_ALIASES = {
    "chebyshev": "chebychev cheby cheb ch",
    "cityblock": "cblock cb c",
    "correlation": "co",
    "cosine": "cos",
    "euclidean": "euclid eu e",
    "hamming": "matching hamm ha h",
    "jaccard": "jacc ja j",
    "minkowski": "mi m pnorm",
    "seuclidean": "se s",
    "sqeuclidean": "sqe sqeuclid",
}
_NAMES = {name: name for name in (*METRICS, *_ALIASES)}
_NAMES |= {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}
_OF_POWER: dict[Any, str] = {1: "cityblock", 2: "euclidean", math.inf: "chebyshev"}
# SciPy's time for each coordinate of each pair, and for each pair, in ns.
_TERM, _PAIR = 0.4, 1.5
# The kernel gives each pair to one work-item. For fewer pairs than this, each with more coordinates, a
# reduction keeps more of the device busy.
_FEW_PAIRS = 1 << 12
# Against this few points, the others are read where they are, and not from a transposed copy.
_FEW_POINTS = 4


class _Measure(NamedTuple):
    """One of the primitive's metrics, and the points as it is to be given them."""

    metric: str
    points: list[Any]
    weights: Any
    power: float


def _as_points(points: Any) -> Any:
    points = as_tensor(points)
    if points.ndim != 2 or points.dtype.kind == "c" or not points.size:
        raise NoKernel
    return as_tensor(points, FLOAT64)


def _as_weights(weights: Any, depth: int) -> Any:
    weights = as_tensor(weights)
    if weights.shape != (depth,) or weights.dtype.kind == "c" or not np.all(untracked(weights) >= 0):
        raise NoKernel
    return as_tensor(weights, FLOAT64)


def _directions(points: Any) -> Any:
    with np.errstate(all="ignore"):
        return points / np.sqrt(np.sum(points * points, 1, keepdims=True))


def _name_of(metric: Any) -> str | None:
    return _NAMES.get(metric.lower()) if isinstance(metric, str) else None


def _measure(metric: Any, points: list[Any], options: dict[str, Any]) -> _Measure:
    name, depth = _name_of(metric), points[0].shape[1]
    allowed = {"minkowski": {"p", "w"}, "seuclidean": {"V"}, "cosine": (), "correlation": ()}.get(
        name or "", {"w"}
    )
    if name is None or not options.keys() <= {*allowed} or points[-1].shape[1] != depth:
        raise NoKernel
    given = options.get("V" if name == "seuclidean" else "w")
    weights, power = None if given is None else _as_weights(given, depth), options.get("p", 2.0)
    if not (isinstance(power, (int, float, np.integer, np.floating)) and power > 0):
        raise NoKernel
    with np.errstate(all="ignore"):
        if name == "seuclidean":
            if weights is None and sum(map(len, points)) < 2:
                raise NoKernel
            name, weights = (
                "euclidean",
                1 / (np.var(np.concatenate(points), 0, ddof=1) if weights is None else weights),
            )
        elif name == "correlation":
            name, points = "cosine", [each - each.mean(1, keepdims=True) for each in points]
    return _Measure(
        _OF_POWER.get(power, name) if name == "minkowski" else name, points, weights, float(power)
    )


def _above_diagonal(square: Any) -> Any:
    rows: Any = positions((len(square),), square)
    return square[rows[:, None] < rows]


def _distances(measure: _Measure) -> Any:
    """Between two sets of points, or in condensed form within one."""
    metric, points, weights, power = measure
    a, b, is_condensed = points[0], points[-1], len(points) == 1
    pairs, depth = len(a) * len(b), a.shape[1]
    is_query = metric == "cosine" and min(len(a), len(b)) <= _FEW_POINTS  # not worth scaling the rest
    if is_tracked(a, b, weights) or pairs < min(depth, _FEW_PAIRS) or is_query:
        with np.errstate(all="ignore"):
            found = measured(metric, a[:, None], b, weights, power)
        return _above_diagonal(found) if is_condensed else found
    if metric == "cosine":
        a = _directions(a)
        b = a if is_condensed else _directions(b)
    operands = [each._view for each in (a, b, weights) if each is not None]
    with Work(*operands, size=pairs * depth) as work:
        result = target = work.empty(
            (len(a) * (len(a) - 1) // 2,) if is_condensed else (len(a), len(b)), FLOAT64
        )
        if len(b) <= _FEW_POINTS < len(a):  # vectors run along the columns, and each metric is symmetric
            a, b, target = b, a, result.transpose((1, 0))
        columns = work.fused(b.T._view if len(a) <= _FEW_POINTS else work.contiguous(b.T._view))
        scales = None if weights is None else work.fused(work.computed(weights._view))
        pairwise(work.backend, metric, work.fused(work.computed(a._view)), columns, scales, power, target)
    return own(result)


def _delivered(metric: Any, given: list[Any], out: Any, options: dict[str, Any]) -> Any:
    views = [each._view for each in (*given, out, *options.values()) if isinstance(each, TensorBuffer)]
    if not is_tracked(*views) and runs_on_host(views, least_large_size(), dtype=FLOAT64):
        return Declined.SMALL  # on a device that lacks float64
    points = [_as_points(each) for each in given]
    shape = tuple(map(len, points)) if len(points) == 2 else (math.comb(len(points[0]), 2),)
    if out is not None:
        is_array = type(out) in (TensorBuffer, np.ndarray) and out.flags.c_contiguous and out.flags.writeable
        if not is_array or out.shape != shape or out.dtype != FLOAT64:
            raise NoKernel
    if 0 in shape:
        raise NoKernel
    result = _distances(_measure(metric, points, options))
    if out is None:
        return result
    out[...] = result if isinstance(out, TensorBuffer) else result.download()
    return out


def _cost(pairs: float, points: Any, metric: Any) -> float:
    """A metric that has no kernel counts for nothing under thrift, so that it starts no driver."""
    if thrift.is_in_force() and _name_of(metric) is None:
        return 0
    return float(pairs * (_PAIR + _TERM * np.shape(points)[1]))


@implements(theirs.cdist, cost=lambda XA, XB, metric="euclidean", **_: _cost(len(XA) * len(XB), XA, metric))
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: Any = None, **kwargs: Any) -> Any:
    """The distance from each row of `XA` to each row of `XB`."""
    return _delivered(metric, [XA, XB], out, kwargs)


@implements(theirs.pdist, cost=lambda X, metric="euclidean", **_: _cost(len(X) ** 2 / 2, X, metric))
def pdist(X: Any, metric: Any = "euclidean", *, out: Any = None, **kwargs: Any) -> Any:
    """The distance from each row of `X` to each later one."""
    return _delivered(metric, [X], out, kwargs)


@implements(theirs.squareform, cost=3)
def squareform(X: Any, force: Any = "no", checks: bool = True) -> Any:
    """A condensed vector of distances as a symmetric matrix, or the reverse."""
    values: Any = as_tensor(X)
    if values.ndim != {"tomatrix": 1, "tovector": 2}.get(force.lower(), values.ndim) or values.size < 2:
        raise NoKernel
    if values.ndim == 2 and values.shape[0] == values.shape[1]:
        plain = untracked(values)
        if checks and not (np.all(plain == plain.T) and np.all(plain.diagonal() == 0)):
            raise NoKernel
        return _above_diagonal(values)
    side = math.isqrt(2 * values.size) + 1
    if values.ndim != 1 or math.comb(side, 2) != values.size:
        raise NoKernel
    columns: Any = positions((side,), values)
    # Where each row's run would start, if it began with the first column.
    starts = (columns * (2 * side - 3 - columns) >> 1) - 1
    rows = columns[:, None]
    places = np.maximum(np.where(rows < columns, starts[:, None] + columns, starts + rows), 0)
    return np.where(
        rows == columns, values.dtype.type(0), gather(values, places * values._view.layout.strides[0])
    )
