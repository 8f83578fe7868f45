"""Interpolation on a rectilinear grid: `RegularGridInterpolator` and `interpn`."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.interpolate

from gputensor.autograd.algebra import untracked
from gputensor.autograd.rules import is_tracked
from gputensor.core.dtypes import FLOAT64
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor, first_tensor
from gputensor.scipy._mirroring import implements, mirrored
from gputensor.scipy.interpolate._pieces import spline_values
from gputensor.scipy.interpolate._tables import Knots, Table, as_points, beside, cost_of, is_worth_holding
from gputensor.tensor.buffer import TensorBuffer

_Theirs = scipy.interpolate.RegularGridInterpolator
#: The methods that need nothing but the values.
_LOCAL_METHODS = ("linear", "nearest")
# SciPy's nanoseconds for one coordinate of one point.
_COST = 40


def _coordinates(xi: Any, rank: int, like: TensorBuffer) -> list[TensorBuffer]:
    """The points' coordinates along each axis, which broadcast together."""
    if isinstance(xi, tuple) and len(xi) == 1:
        (xi,) = xi
    if isinstance(xi, tuple):
        found = [as_points(each, like) for each in xi]
    else:
        points = as_points(xi, like)
        points = points.reshape(-1, rank) if points.ndim == 1 else points
        found = list(np.moveaxis(points, -1, 0)) if points.ndim else []
    if len(found) != rank:
        raise NoKernel
    return found


def _from_values(
    grid: Sequence[Knots], values: TensorBuffer, points: Sequence[Any], method: str
) -> tuple[Table, Any]:
    indices, weights = [], []
    for knots, x in zip(grid, points, strict=True):
        index = knots.interval_of(x)
        if len(knots.values) == 1:
            weights.append([1.0])
        else:
            left = knots.at(index)
            share = (x - left) / (knots.at(index, 1) - left)
            weights.append([1 - share, share])
            index = index + (untracked(share) > 0.5) if method == "nearest" else index
        indices.append(index)
    table = Table(values, indices)
    return table, table.read() if method == "nearest" else table.weighted(weights)


def _finished(self: Any, points: Sequence[Any], table: Table, values: Any) -> TensorBuffer:
    """The values, checked or filled where the points are outside the grid, and NaN where they are."""
    points = [untracked(x) for x in points]
    inside = [(x >= axis[0]) & (x <= axis[-1]) for x, axis in zip(points, self.grid, strict=True)]
    if self.bounds_error:
        if not np.all(functools.reduce(operator.and_, inside)):
            axis = next(axis for axis, each in enumerate(inside) if not np.all(each))
            raise ValueError(f"One of the requested xi is out of bounds in dimension {axis}")
        return as_tensor(values[...])
    if self.fill_value is not None:
        fill = np.asarray(self.fill_value).astype(values.dtype)
        if fill.ndim > values.ndim - max(x.ndim for x in points):
            raise NoKernel
        values = np.where(table.widened(functools.reduce(operator.and_, inside)), values, fill[()])
    return as_tensor(
        np.where(table.widened(functools.reduce(operator.or_, map(np.isnan, points))), np.nan, values)
    )


def _points_cost(xi: Any, values: Any, rank: int) -> float:
    size = (
        math.prod(np.broadcast_shapes(*map(np.shape, xi))) * len(xi) if isinstance(xi, tuple) else np.size(xi)
    )
    return cost_of(size * math.prod(np.shape(values)[rank:]), _COST, values)


@implements(
    _Theirs.__call__,
    cost=lambda self, xi, *_, **__: _points_cost(xi, self.values, len(self.grid)),
    compiles=4,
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
    points = _coordinates(xi, len(grid), like)
    if method in _LOCAL_METHODS and nu is None and type(values) in (np.ndarray, TensorBuffer):
        if values.dtype.kind not in "fc":
            raise NoKernel
        knots = getattr(self, "_held_knots", None) or [Knots(axis, like) for axis in grid]
        return _finished(self, points, *_from_values(knots, beside(values, like), points, method))
    nu = [0] * len(grid) if nu is None else nu
    if method != self.method or (spline := self._spline) is None or np.shape(nu) != (len(grid),):
        raise NoKernel
    return _finished(self, points, *spline_values(spline.t, spline.c, spline.k, points, nu))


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
        if not (
            type(self) is RegularGridInterpolator and is_worth_holding(values) and method in _LOCAL_METHODS
        ):
            values = np.asarray(values) if isinstance(values, TensorBuffer) else values
            super().__init__(points, values, *options, solver=solver, solver_args=solver_args)
        else:
            super().__init__(points, _blank(values), *options, solver=solver, solver_args=solver_args)
            self._hold(values)

    def _hold(self, values: TensorBuffer) -> None:
        self._held = as_tensor(np.flip(as_tensor(values, self._values.dtype), self._descending_dimensions))
        self._held_knots = [Knots(axis, values) for axis in self.grid]

    @property
    def values(self) -> Any:
        return super().values if self._held is None else self._held

    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Any:
        if self._held is None:
            return _call(self, xi, method, nu=nu)
        try:
            return evaluate(self, xi, method, nu=nu)
        except NoKernel:
            theirs = _Theirs(
                self.grid, np.asarray(self._held), self.method, self.bounds_error, self.fill_value
            )
            return _call(theirs, xi, method, nu=nu)


def _blank(values: TensorBuffer) -> Any:
    """Values that take no memory, for SciPy to check the other arguments against."""
    return np.broadcast_to((values.dtype if values.dtype.kind in "fc" else FLOAT64).type(0), values.shape)


@implements(
    scipy.interpolate.interpn,
    cost=lambda points, values, xi, *_, **__: _points_cost(xi, values, len(points)),
    compiles=4,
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
