"""Finding where points lie among knots, and reading tables of values there."""

import functools
import itertools
import math
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gputensor.autograd.algebra import untracked
from gputensor.autograd.rules import is_tracked
from gputensor.backends.base import TABLE_CACHES
from gputensor.core.dtypes import FLOAT64, INT64, DType
from gputensor.core.errors import NoKernel
from gputensor.core.gradient_mode import internal, setting
from gputensor.dispatch.operands import (
    ArrayLike,
    as_tensor,
    device_dtype,
    gather,
    home_of,
    lacks_float64,
    own,
)
from gputensor.engine import graph
from gputensor.engine.aliases import Home, Shape
from gputensor.engine.marks import as_drop_in
from gputensor.engine.recording import recordings
from gputensor.functions.manipulation.positional import weighted_index
from gputensor.tensor.buffer import TensorBuffer

T = TypeVar("T")

# This many tables stay on their devices between calls. A larger one costs as much to recognise as to copy.
_KEPT_TABLES, _MOST_KEPT_BYTES = 32, 1 << 18
# Knots count as even if each is within this share of a step of its even place. It must be under a half.
_MOST_UNEVEN = 0.4
_FEW = 64


def is_worth_holding(values: Any) -> bool:
    """Whether an interpolator should keep this array, which SciPy would download or refuse as tracked."""
    return isinstance(values, TensorBuffer) and (
        is_tracked(values) or values._view.storage.backend is not None
    )


def call_holding(held: TensorBuffer, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call the implementation for an interpolator that holds one of our arrays, however small the work."""
    with setting(internal, True):  # so that `config.requires_grad` does not track our temporaries
        result = function(*args, **kwargs)
    return as_drop_in(result) if held._is_drop_in else result


@functools.lru_cache(_KEPT_TABLES)
def _kept(make: Callable[..., Any], data: bytes, dtype: DType, shape: Shape, *others: Any) -> Any:
    return make(np.frombuffer(data, dtype).reshape(shape), *others)


TABLE_CACHES.append(_kept.cache_clear)
if hasattr(os, "register_at_fork"):  # a child cannot use its parent's tables
    os.register_at_fork(after_in_child=_kept.cache_clear)


def _made_once(make: Callable[..., T], values: NDArray[Any], like: TensorBuffer, *others: Any) -> T:
    """`make(values, home, *others)`. A small table is known again by its contents, which may have changed."""
    device_dtype(values.dtype)
    if values.nbytes > _MOST_KEPT_BYTES or recordings:
        return make(values, home_of(like), *others)
    kept: T = _kept(make, values.tobytes(), values.dtype, values.shape, home_of(like), *others)
    return kept


def _copied(values: NDArray[Any], home: Home) -> TensorBuffer:
    return own(graph.settle(values, home, copy=True))


def beside(values: Any, like: TensorBuffer) -> TensorBuffer:
    """A table as one of our arrays. Memory that NumPy has is copied, once for all the steps that read it."""
    if not isinstance(values, TensorBuffer):
        return _made_once(_copied, np.asarray(values), like)
    return values.copy() if values._view.storage.is_pinned("lent") else values


def as_real(x: ArrayLike, like: Any = None) -> tuple[TensorBuffer, int]:
    """Real coordinates, on the device of `like` if they have none, and their number of axes.

    They are given at least one, so that no step makes a scalar of NumPy's.
    """
    points = as_tensor(x)
    if points.dtype.kind == "c":
        raise NoKernel
    if isinstance(x, TensorBuffer):
        points = beside(x, x)
    elif isinstance(like, TensorBuffer) and not is_tracked(points):
        points = _copied(np.asarray(points), home_of(like))
    return (points if points.ndim else points[None]), points.ndim


def as_points(x: ArrayLike, like: Any = None) -> tuple[TensorBuffer, int]:
    """The same as float64."""
    points, ndim = as_real(x, like)
    return as_tensor(points, FLOAT64), ndim


class Knots(NamedTuple):
    """Numbers in rising order. A search leaves out the `skipped` ones at each end."""

    tensor: TensorBuffer
    skipped: int
    #: The innermost of the skipped knots, or else the first and the last.
    first: Any
    last: Any
    #: If the knots of a search are even, the first of them and the reciprocal of the step. Otherwise 0.
    origin: float
    scale: float

    def count_before(self, x: Any, side: Any = "right") -> Any:
        """`searchsorted`, which for even knots is a formula. With one skipped, it finds an interval."""
        x, count = untracked(x), len(self.tensor) - 2 * self.skipped
        if count <= 0:
            return np.zeros_like(x, INT64)
        knots = self.tensor[self.skipped : self.skipped + count]
        if lacks_float64(x) or not self.scale:
            return np.searchsorted(knots, x, side)
        guess = (as_tensor(x, FLOAT64) - self.origin) * self.scale + 0.5
        nearest = np.maximum(np.fmin(guess, count - 1), 0).astype(INT64)
        knot = gather(knots, nearest)
        return nearest + ~(x < knot if side == "right" else x <= knot)

    def at(self, index: Any, shift: int = 0) -> Any:
        return gather(self.tensor[shift:], index)


def _spacing(values: NDArray[Any]) -> tuple[float, float]:
    if not len(values):
        return 0, 0
    with np.errstate(all="ignore"):
        scale = (len(values) - 1) / (values[-1] - values[0]) if len(values) > 1 else 1
        # A few knots are tried first, since uneven ones seldom pass that.
        for step in (len(values) // _FEW + 1, 1):
            errors = (values[::step] - values[0]) * scale - np.arange(0, len(values), step)
            if not abs(errors).max() < _MOST_UNEVEN:
                return 0, 0
    return float(values[0]), float(scale)


def _knots(values: NDArray[Any], home: Home, skipped: int) -> Knots:
    searched, end = values[skipped : len(values) - skipped].astype(FLOAT64, copy=False), max(skipped - 1, 0)
    return Knots(_copied(values, home), skipped, values[end], values[-1 - end], *_spacing(searched))


def knots_of(values: NDArray[Any], like: TensorBuffer, skipped: int = 1) -> Knots:
    return _made_once(_knots, np.asarray(values), like, skipped)


class HeldKnots:
    """Knots that stay on a device however many they are, for as long as their values are the same."""

    def __init__(self, values: NDArray[Any], like: TensorBuffer, skipped: int = 1) -> None:
        self._latest = values.copy(), knots_of(values, like, skipped)

    def of(self, values: NDArray[Any]) -> Knots:
        before, knots = self._latest
        if values.dtype != before.dtype or not np.array_equal(values, before):
            knots = knots_of(values, knots.tensor, knots.skipped)
            self._latest = values.copy(), knots
        return knots


class Table:
    """Values whose first axes are indexed. The others, its *extra* ones, come last in what is read.

    An index of None is 0 for every point.
    """

    def __init__(self, values: TensorBuffer, indices: Sequence[Any]) -> None:
        self._values, self._extra = values, values.shape[len(indices) :]
        if not values.size:
            raise NoKernel
        strides = values._view.layout.strides
        terms = [
            index if stride == 1 else index * stride
            for index, stride in zip(indices, strides, strict=False)
            if index is not None
        ]
        self._distances = self.widened(functools.reduce(operator.add, terms))
        if self._extra:
            shape, weights = np.shape(self._distances)[: -len(self._extra)], strides[len(indices) :]
            within, bias = weighted_index(shape + self._extra, (0,) * len(shape) + weights, self._distances)
            self._distances = self._distances + within - bias

    def widened(self, x: Any) -> Any:
        """An array for the points, with an axis of length 1 for each extra one."""
        return as_tensor(x)[(..., *[None] * len(self._extra))] if self._extra else as_tensor(x)

    def read(self, *shifts: int) -> Any:
        """The values at the indices plus these shifts."""
        return gather(self._values[tuple(slice(shift, None) for shift in shifts)], self._distances)

    def weighted(self, weights: Sequence[Sequence[Any]]) -> Any:
        """The sum over a box of values from the indices on, each times a weight for each axis."""
        total: Any = 0.0
        for chosen in itertools.product(*map(enumerate, weights)):
            shifts, factors = zip(*chosen, strict=True)
            total = total + math.prod(map(self.widened, factors), start=self.read(*shifts))
        return total


def placed(values: Any, ndim: int, axis: int = 0) -> TensorBuffer:
    """A result whose first axes are those of points that had `ndim`, with them moved to `axis`."""
    if not ndim:
        return as_tensor(values[0, ...])
    return as_tensor(np.moveaxis(values, range(ndim), range(axis, axis + ndim)) if axis else values)
