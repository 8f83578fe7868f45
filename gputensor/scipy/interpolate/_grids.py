"""Interpolation on a rectilinear grid: `RegularGridInterpolator` and `interpn`."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.interpolate

from gputensor.autograd.algebra import untracked
from gputensor.autograd.rules import is_tracked
from gputensor.core.dtypes import FLOAT64
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor, first_tensor
from gputensor.engine.recipes import repeatable
from gputensor.scipy._composed import Size, composed
from gputensor.scipy._mirroring import implements, mirrored
from gputensor.scipy.interpolate._pieces import basis, spline_knots
from gputensor.scipy.interpolate._tables import (
    HeldKnots,
    Knots,
    Table,
    as_points,
    beside,
    call_holding,
    is_worth_holding,
    knots_of,
    placed,
)
from gputensor.tensor.buffer import TensorBuffer

_Theirs = scipy.interpolate.RegularGridInterpolator
#: The methods that need nothing but the values.
_LOCAL_METHODS = ("linear", "nearest")
# SciPy's nanoseconds for one coordinate of one point.
_COST = 40
# A point's *taps* are the values that it reads. With more than this many, its formula takes several kernels.
_MOST_FUSED_TAPS = 4
# Those kernels store up to ten bytes for each tap, so they take this many at a time.
_CHUNK_TAPS = 1 << 25


def _coordinates(xi: Any, rank: int, like: TensorBuffer) -> tuple[list[TensorBuffer], int]:
    """The points' coordinates along each axis, which broadcast together, and the points' number of axes."""
    if isinstance(xi, tuple) and len(xi) == 1:
        (xi,) = xi
    if not isinstance(xi, tuple):
        points, ndim = as_points(xi, like)
        if not ndim:
            raise NoKernel
        xi = points.reshape(-1, rank).T if ndim == 1 else points.transpose(-1, *range(ndim - 1))
    if len(xi) != rank:
        raise NoKernel
    found = [as_points(each, like) for each in xi]
    return [points for points, _ in found], max(ndim for _, ndim in found)


def _line_basis(knots: Knots, x: Any, method: str) -> tuple[Any, list[Any]]:
    """Along one axis, the first of the values that each point takes, and their weights."""
    index = knots.count_before(x)
    if len(knots.tensor) == 1:
        return index, [1.0]
    left = knots.at(index)
    share = (x - left) / (knots.at(index, 1) - left)
    return (index + (untracked(share) > 0.5), [1.0]) if method == "nearest" else (index, [1 - share, share])


def _is_inside(points: Sequence[Any], grid: Sequence[Knots]) -> Any:
    pairs = zip(map(untracked, points), grid, strict=True)
    return functools.reduce(operator.and_, ((x >= knots.first) & (x <= knots.last) for x, knots in pairs))


@repeatable
def _interpolated(
    points: Sequence[Any],
    grid: Sequence[Knots],
    values: TensorBuffer,
    method: str,
    nu: Any,
    fill: Any,
    has_nans: bool,
) -> Any:
    """For a spline, `values` are its coefficients. With a `fill` of None, it extrapolates."""
    find, options = (_line_basis, [method] * len(grid)) if method in _LOCAL_METHODS else (basis, nu)
    indices, weights = zip(*map(find, grid, points, options), strict=True)
    table = Table(values, indices)
    result = table.read() if method == "nearest" else table.weighted(weights)
    if fill is not None:
        result = np.where(table.widened(_is_inside(points, grid)), result, fill.astype(result.dtype))
    if has_nans:
        is_nan = functools.reduce(operator.or_, (np.isnan(untracked(x)) for x in points))
        result = np.where(table.widened(is_nan), np.nan, result)
    return result


def _in_chunks(function: Callable[[Sequence[Any]], Any], points: Sequence[Any], most: int) -> Any:
    """`function(points)`, for about `most` points at a time. The points' axes come first in its result."""
    shape = np.broadcast_shapes(*(each.shape for each in points))
    if (count := math.prod(shape)) <= most:
        return function(points)
    axis, result = shape.index(max(shape)), None
    points, step = (
        [each[(None,) * (len(shape) - each.ndim)] for each in points],
        shape[axis] * most // count or 1,
    )
    for start in range(0, shape[axis], step):
        key = (*[slice(None)] * axis, slice(start, start + step))
        part = function([each[key] if each.shape[axis] > 1 else each for each in points])
        if result is None:
            result = np.empty_like(part, order="C", shape=shape + part.shape[len(shape) :])
        result[key] = part
    return result


@repeatable
def _are_all_inside(points: Sequence[Any], grid: Sequence[Knots]) -> Any:
    return np.all(_is_inside(points, grid), keepdims=True)


def _size(xi: Any, values: Any, rank: int) -> Size:
    points = (
        math.prod(np.broadcast_shapes(*map(np.shape, xi))) if isinstance(xi, tuple) else np.size(xi) // rank
    )
    copied = 0 if isinstance(values, TensorBuffer) else np.size(values)
    return Size(points * math.prod(np.shape(values)[rank:]), _COST * rank, copied)


@composed(
    _Theirs.__call__,
    size=lambda self, xi, *_, **__: _size(xi, self.values, len(self.grid)),
    compiles=8,
)
def evaluate(self: Any, xi: Any, method: str | None = None, *, nu: Any = None) -> TensorBuffer:
    """A `RegularGridInterpolator` at some points."""
    # A user's subclass may have ways of its own.
    steps = "_prepare_xi", "_find_indices", "_evaluate_linear", "_evaluate_nearest"
    if any(getattr(type(self), name, None) is not getattr(_Theirs, name, None) for name in steps):
        raise NoKernel
    method, grid = self.method if method is None else method, self.grid
    if (like := first_tensor([values := self.values, xi])) is None:
        raise NoKernel
    points, ndim = _coordinates(xi, len(grid), like)
    if type(values) not in (np.ndarray, TensorBuffer) or values.dtype.kind not in "fc":
        raise NoKernel
    fill: Any = None if self.bounds_error or self.fill_value is None else np.asarray(self.fill_value)[()]
    if np.ndim(fill) > values.ndim - len(grid):
        raise NoKernel
    if method in _LOCAL_METHODS and nu is None:
        if held := getattr(self, "_held_knots", None):
            knots = list(map(HeldKnots.of, held, grid))
        else:
            knots = [knots_of(axis, like) for axis in grid]
    else:
        nu = [0] * len(grid) if nu is None else nu
        if method != self.method or (spline := self._spline) is None or np.shape(nu) != (len(grid),):
            raise NoKernel
        knots, values = [spline_knots(t, k, like) for t, k in zip(spline.t, spline.k, strict=True)], spline.c
    if self.bounds_error and not _are_all_inside(points, knots):
        axis = next(axis for axis in range(len(grid)) if not _are_all_inside([points[axis]], [knots[axis]]))
        raise ValueError(f"One of the requested xi is out of bounds in dimension {axis}")
    values, options = beside(values, like), (method, nu, fill, not self.bounds_error)
    taps = 1 if method == "nearest" else math.prod(max(each.skipped, 2) for each in knots)
    if taps <= _MOST_FUSED_TAPS or is_tracked(values, *points):
        return placed(_interpolated(points, knots, values, *options), ndim)
    most = _CHUNK_TAPS // (taps * math.prod(values.shape[len(grid) :]) or 1)
    return placed(_in_chunks(lambda some: _interpolated(some, knots, values, *options), points, most), ndim)


_call = mirrored("scipy.interpolate.RegularGridInterpolator.__call__", _Theirs.__call__)


@implements(_Theirs)
class RegularGridInterpolator(_Theirs):  # type: ignore[misc, valid-type]
    """SciPy's class. Values that are on a device, or tracked, stay so if the method is linear or nearest."""

    __module__ = __package__
    _held: TensorBuffer | None = None

    def __init__(
        self,
        points: Sequence[ArrayLike],
        values: ArrayLike,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: Any = np.nan,
        *,
        solver: Any = None,
        solver_args: Any = None,
    ) -> None:
        points = [
            each.download() if isinstance(each, TensorBuffer) and not is_tracked(each) else np.asarray(each)
            for each in points
        ]
        options = method, bounds_error, fill_value
        if type(self) is RegularGridInterpolator and is_worth_holding(values) and method in _LOCAL_METHODS:
            super().__init__(points, _blank(values), *options, solver=solver, solver_args=solver_args)
            with contextlib.suppress(NoKernel):
                self._hold(values)
        if self._held is None:
            values = np.asarray(values) if isinstance(values, TensorBuffer) else values
            super().__init__(points, values, *options, solver=solver, solver_args=solver_args)

    def _hold(self, values: TensorBuffer) -> None:
        if self._descending_dimensions and self.method == "nearest" and values.dtype.kind not in "fc":
            raise NoKernel  # only here does SciPy return integers
        self._held = as_tensor(np.flip(as_tensor(values, self._values.dtype), self._descending_dimensions))
        self._held_knots = [HeldKnots(axis, values) for axis in self.grid]

    @property
    def values(self) -> Any:
        return super().values if self._held is None else self._held

    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Any:
        if self._held is None:
            return _call(self, xi, method, nu=nu)
        try:
            return call_holding(self._held, evaluate, self, xi, method, nu=nu)
        except NoKernel:
            theirs = _Theirs(
                self.grid, np.asarray(self._held), self.method, self.bounds_error, self.fill_value
            )
            return _call(theirs, xi, method, nu=nu)


def _blank(values: TensorBuffer) -> Any:
    """Values that take no memory, for SciPy to check the other arguments against."""
    return np.broadcast_to((values.dtype if values.dtype.kind in "fc" else FLOAT64).type(0), values.shape)


@composed(
    scipy.interpolate.interpn,
    size=lambda points, values, xi, *_, **__: _size(xi, values, len(points)),
    compiles=8,
)
def interpn(
    points: Sequence[ArrayLike],
    values: ArrayLike,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> TensorBuffer:
    """Values on a grid, interpolated at the points `xi`."""
    if method not in _LOCAL_METHODS or (like := first_tensor([values, xi, points])) is None:
        raise NoKernel
    if not isinstance(values, (TensorBuffer, list, tuple)) and type(values) is not np.ndarray:
        raise NoKernel
    values = beside(values, like)
    interpolator = RegularGridInterpolator(points, _blank(values), method, bounds_error, fill_value)
    interpolator._hold(values)
    return evaluate(interpolator, xi)
