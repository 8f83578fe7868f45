"""Finding where points lie among knots, and reading tables of values there."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.autograd.algebra import untracked
from gputensor.autograd.rules import is_tracked
from gputensor.core.dtypes import FLOAT64, INT64
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor, gather, lacks_float64
from gputensor.functions.indexing.taking import settled
from gputensor.functions.manipulation.positional import weighted_index
from gputensor.tensor.buffer import TensorBuffer

# Knots count as even if each is within this share of a step of its even place. It must be under a half.
_MOST_UNEVEN = 0.4
_FEW = 64
# Our nanoseconds to copy and check an element of a table.
_TABLE_COST = 4


def cost_of(points: float, rate: float, table: Any) -> float:
    """SciPy's time for some points, less ours for a table that each call must bring to the device."""
    return max(points * rate - (0 if isinstance(table, TensorBuffer) else np.size(table) * _TABLE_COST), 0)


def is_worth_holding(values: Any) -> bool:
    """Whether an interpolator should keep this array, which SciPy would download or refuse as tracked."""
    return isinstance(values, TensorBuffer) and (
        is_tracked(values) or values._view.storage.backend is not None
    )


def as_real(x: ArrayLike, like: Any = None) -> TensorBuffer:
    """Real coordinates. If they are not ours and `like` is, they are copied to its device."""
    points = as_tensor(x)
    if points.dtype.kind == "c":
        raise NoKernel
    is_foreign = isinstance(like, TensorBuffer) and not isinstance(x, TensorBuffer) and not is_tracked(points)
    return beside(np.asarray(points), like) if is_foreign else points


def as_points(x: ArrayLike, like: Any = None) -> TensorBuffer:
    """The same as float64."""
    return as_tensor(as_real(x, like), FLOAT64)


def beside(table: Any, like: TensorBuffer) -> TensorBuffer:
    """A table as one of our arrays. An ndarray is copied, once for all the gathers that read it."""
    return table if isinstance(table, TensorBuffer) else settled(np.asarray(table), like)


class Knots:
    """Numbers in rising order, at least one of them."""

    def __init__(self, values: NDArray[Any], like: TensorBuffer) -> None:
        self.values, self.tensor = values, beside(values, like)
        self._scales: dict[int, float] = {}

    def _scale(self, skipped: int) -> float:
        """The reciprocal of the step, if the knots that are not skipped are even, or else 0."""
        if skipped not in self._scales:
            values = self.values[skipped : len(self.values) - skipped].astype(FLOAT64, copy=False)
            with np.errstate(all="ignore"):
                scale = (len(values) - 1) / (values[-1] - values[0]) if len(values) > 1 else 1
                # A few knots are tried first, since uneven ones seldom pass that.
                is_even = all(
                    abs((values[::step] - values[0]) * scale - np.arange(0, len(values), step)).max()
                    < _MOST_UNEVEN
                    for step in ((len(values) // _FEW, 1) if len(values) > _FEW**2 else (1,))
                )
            self._scales[skipped] = float(scale) if is_even else 0
        return self._scales[skipped]

    def count_before(self, x: Any, side: Any = "right", skipped: int = 0) -> Any:
        """`searchsorted`, among all but `skipped` knots at each end. For even knots it is a formula."""
        x, count = untracked(x), len(self.values) - 2 * skipped
        if count <= 0:
            return np.zeros_like(x, INT64)
        knots = self.tensor[skipped : skipped + count]
        if lacks_float64(x) or not (scale := self._scale(skipped)):
            return np.searchsorted(knots, x, side)
        guess = (as_tensor(x, FLOAT64) - float(self.values[skipped])) * scale + 0.5
        nearest = np.maximum(np.fmin(guess, count - 1), 0).astype(INT64)
        knot = gather(knots, nearest)
        return nearest + ~(x < knot if side == "right" else x <= knot)

    def interval_of(self, x: Any, side: Any = "right") -> Any:
        """The number of the interval that holds each point, or of the nearest one."""
        return self.count_before(x, side, 1)

    def at(self, index: Any, shift: int = 0) -> Any:
        return gather(self.tensor[shift:], index)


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


def placed(values: Any, x: TensorBuffer, axis: int) -> TensorBuffer:
    """A result whose first axes are those of the points, with them moved to `axis`. It is never a scalar."""
    values = as_tensor(values[...])
    return as_tensor(np.moveaxis(values, range(x.ndim), range(axis, axis + x.ndim))) if axis else values
