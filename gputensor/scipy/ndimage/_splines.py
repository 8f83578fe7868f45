"""The two steps of interpolating an image, with their gradients: finding a spline, and reading it."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.ndimage

from gputensor.autograd.rules import differentiable, is_tracked
from gputensor.backends.primitives.boundary import MIRROR, REFLECT
from gputensor.backends.primitives.splines import Prefilter, Spline, interpolate, prefilter, taps, weights
from gputensor.core.dtypes import FLOAT64, INT64, DType
from gputensor.core.operation import loop_of
from gputensor.core.ops import ADD
from gputensor.dispatch.operands import as_tensor, gather, home_of, own, positions
from gputensor.engine import graph
from gputensor.engine.aliases import Home, Shape
from gputensor.engine.layout import contiguous
from gputensor.engine.storage import View
from gputensor.engine.trace import step
from gputensor.engine.work import Work
from gputensor.functions.indexing.selection import flat_pick
from gputensor.functions.manipulation.positional import along
from gputensor.tensor.buffer import TensorBuffer

# An element here costs about as much as this many of a plain formula's, which is what the router counts.
_WORK = 8
# A gradient keeps indices and weights for this many points at a time.
_CHUNK = 1 << 21
# In a longer line, `_overwrites` changes nothing.
_SHORT_LINE = 32


@functools.cache
def _overwrites() -> bool:
    """Whether the installed SciPy has the flaw that `Prefilter` describes. It spoils even a constant."""
    return bool(abs(scipy.ndimage.spline_filter1d(np.ones(2), mode="reflect")[0] - 1) > 1e-9)


@step
def _filtered(samples: View, axes: tuple[int, ...], how: Prefilter, home: Home) -> View:
    with Work(samples, size=samples.size * _WORK, home=home, dtype=FLOAT64) as work:
        result = work.empty(samples.shape, FLOAT64)
        prefilter(work.backend, work.fused(samples), axes, how, result)
    return result


@differentiable("spline_filter")
def _coefficients(samples: TensorBuffer, axes: tuple[int, ...], how: Prefilter, home: Home) -> TensorBuffer:
    return own(_filtered(samples._view, axes, how, home))


@_coefficients.gradient("samples")
def _(g: Any, axes: tuple[int, ...], how: Prefilter, home: Home) -> Any:
    """The filter is its own transpose, once the two ends of a mirrored line are counted as halves."""
    short = [axis for axis in axes if how.mode == REFLECT and how.overwrites and g.shape[axis] < _SHORT_LINE]
    for axis in short:
        matrix = scipy.ndimage.spline_filter1d(np.eye(g.shape[axis]), how.order, 0, mode="reflect")
        g = np.moveaxis(np.moveaxis(g, axis, -1) @ matrix, -1, axis)
    shares: Any = 1.0
    for axis in axes if how.mode == MIRROR else ():
        index = along(positions((g.shape[axis],), g), axis, g.ndim)
        shares = shares * np.where((index == 0) | (index == g.shape[axis] - 1), 0.5, 1.0)
    others = [axis for axis in axes if axis not in short]
    return coefficients(g / shares, others, how.order, how.mode, False, home) * shares


def coefficients(
    samples: TensorBuffer, axes: Sequence[int], order: int, mode: int, is_exact: bool, home: Home
) -> TensorBuffer:
    """The float64 coefficients of the spline through real samples, along some axes. See `Prefilter`."""
    axes = tuple(axis for axis in axes if samples.shape[axis] > 1)
    if not (axes and samples.size):
        return samples.astype(FLOAT64)
    return _coefficients(samples, axes, Prefilter(order, mode, is_exact, _overwrites()), home)


@step
def _gathered(table: View, points: list[View], spline: Spline, dtype: DType) -> View:
    with Work(table, *points, size=points[0].size * _WORK, dtype=FLOAT64) as work:
        stored, result = work.computed(table), work.empty(points[0].shape, dtype)
        interpolate(work.backend, stored, [work.fused(each) for each in points], spline, result)
    return result


@differentiable("interpolation")
def _tracked_values(table: TensorBuffer, points: TensorBuffer, spline: Spline, dtype: DType) -> TensorBuffer:
    return own(_gathered(table._view, [each._view for each in points], spline, dtype))


def values_at(
    table: TensorBuffer, points: Sequence[TensorBuffer], spline: Spline, dtype: DType
) -> TensorBuffer:
    """A spline's values. `points` has coordinates of one shape for each of the table's axes."""
    if is_tracked(table, *points):
        return _tracked_values(table, as_tensor(np.stack(points, dtype=FLOAT64)), spline, dtype)
    return own(_gathered(table._view, [each._view for each in points], spline, dtype))


class _Neighbourhoods:
    """What some points read. Its arrays have an axis of taps for each interpolated axis, then the points."""

    def __init__(self, g: Any, points: Any, shape: Shape, strides: Shape, spline: Spline) -> None:
        self._spline = spline
        self.taps = [taps(points[axis], shape[axis], spline) for axis in spline.axes]
        indices = [self._stacked(each.indices, number) for number, each in enumerate(self.taps)]
        self.weights = [
            self._stacked(weights(each.fraction, spline.order), k) for k, each in enumerate(self.taps)
        ]
        self.is_kept = functools.reduce(operator.and_, (each.is_kept for each in self.taps))
        #: The gradient of each point that reads the table, and zero for the others.
        self.g = np.where(self.is_kept, g, 0)
        self.is_missing = functools.reduce(operator.or_, (index < 0 for index in indices))
        #: How far each tap lies from the table's first element.
        self.distances: Any = sum(
            stride * (np.maximum(indices.pop(0), 0) if axis in spline.axes else points[axis].astype(INT64))
            for axis, stride in enumerate(strides)
        )

    def _stacked(self, arrays: list[Any], number: int) -> Any:
        return np.stack(arrays).reshape(len(arrays), *[1] * (len(self._spline.axes) - 1 - number), -1)

    def slopes(self, number: int) -> Any:
        """The derivatives of one axis's weights: differences of those of the order below."""
        order, found = self._spline.order, self.taps[number]
        lower = [0, *weights(found.fraction + (-0.5 if order % 2 else 0.5), order - 1), 0]
        return self._stacked([(lower[k] - lower[k + 1]) * found.sign for k in range(order + 1)], number)


def _in_chunks(
    g: Any, points: Any, shape: Shape, strides: Shape, spline: Spline
) -> Iterator[_Neighbourhoods]:
    g, points = g.reshape(-1), points.reshape(len(shape), -1)
    for start in range(0, g.size, _CHUNK):
        yield _Neighbourhoods(
            g[start : start + _CHUNK], points[:, start : start + _CHUNK], shape, strides, spline
        )


@_tracked_values.gradient("table")
def _(g: Any, points: Any, shape: Shape, spline: Spline) -> Any:
    """Each point adds to its taps. Those sums have the same bits on every run."""
    total = own(graph.fill(np.float64(0), shape, home_of(g, points)))
    for each in _in_chunks(g, points, shape, contiguous(shape).strides, spline):
        terms = as_tensor(np.where(each.is_missing, 0, math.prod(each.weights, start=each.g)))
        flat_pick(total._view, each.distances._view).write(terms._view, loop_of(ADD, (FLOAT64,) * 2, FLOAT64))
    return total


@_tracked_values.gradient("points")
def _(g: Any, table: Any, points: Any, spline: Spline) -> Any:
    if not spline.order:
        return None
    chunks, tap_axes = [], tuple(range(len(spline.axes)))
    for each in _in_chunks(g, points, table.shape, table._view.layout.strides, spline):
        values = np.where(each.is_missing, np.float64(spline.outside), gather(table, each.distances))
        rows = [np.zeros_like(each.g, FLOAT64)] * table.ndim
        for k, axis in enumerate(spline.axes):
            factors = [*each.weights[:k], each.slopes(k), *each.weights[k + 1 :]]
            rows[axis] = (
                np.where(each.is_kept, np.sum(math.prod(factors, start=values), tap_axes), 0) * each.g
            )
        chunks.append(np.stack(rows))
    return np.concatenate(chunks, 1).reshape(points.shape)
