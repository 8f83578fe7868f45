"""Piecewise polynomials: `PPoly` and its subclasses, such as `CubicSpline`, and B-splines."""

import math
import operator
from typing import Any

import numpy as np
import scipy.interpolate
from numpy.typing import NDArray

from gputensor.autograd.algebra import untracked
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike
from gputensor.engine.recipes import repeatable
from gputensor.scipy._composed import Size, composed
from gputensor.scipy.interpolate._tables import Knots, Table, as_points, beside, knots_of, placed
from gputensor.tensor.buffer import TensorBuffer

# SciPy's nanoseconds for one value of a polynomial and of a B-spline, where the points are in order.
_POLYNOMIAL_COST, _B_SPLINE_COST = 10, 25


def _derivative(nu: Any) -> int:
    if not isinstance(nu, (int, np.integer)) or nu < 0:
        raise NoKernel
    return operator.index(nu)


def _domain(x: Any, knots: Knots, extrapolate: Any) -> tuple[Any, Any]:
    """The points, wrapped if the function is periodic, and whether it has a value at each."""
    if is_periodic := extrapolate == "periodic":
        x = knots.first + (x - knots.first) % (knots.last - knots.first)
    point = untracked(x)
    if extrapolate and not is_periodic:
        return x, ~np.isnan(point)
    return x, (point >= knots.first) & (point <= knots.last)


@repeatable
def _polynomials(x: Any, knots: Knots, rises: bool, coefficients: Any, nu: int, extrapolate: Any) -> Any:
    """Falling knots have been negated."""
    x, has_value = _domain(x if rises else -x, knots, extrapolate)
    index = knots.count_before(x)
    table = Table(coefficients[::-1].swapaxes(0, 1), [index, None])
    offset = table.widened(x - knots.at(index) if rises else knots.at(index) - x)
    total, power = np.zeros_like(table.read()) if nu >= len(coefficients) else 0.0, None
    for degree in range(nu, len(coefficients)):
        term = table.read(0, degree) if power is None else table.read(0, degree) * power
        total = total + (term * math.perm(degree, nu) if nu else term)
        power = offset if power is None else power * offset
    return np.where(table.widened(has_value), total, np.nan)


def _size(x: Any, coefficients: Any, own_axes: int, rate: float) -> Size:
    return Size(np.size(x) * math.prod(coefficients.shape[own_axes:]), rate, coefficients.size)


@composed(
    scipy.interpolate.PPoly.__call__,
    size=lambda self, x, *_, **__: _size(x, self.c, 2, _POLYNOMIAL_COST),
    compiles=2,
)
def evaluate_polynomials(self: Any, x: ArrayLike, nu: int = 0, extrapolate: Any = None) -> TensorBuffer:
    """A `PPoly`, or its derivative of order `nu`."""
    # `BPoly` shares this method, and a user's subclass may have a basis of its own.
    if getattr(type(self), "_evaluate", None) is not getattr(scipy.interpolate.PPoly, "_evaluate", None):
        raise NoKernel
    (points, ndim), breaks, coefficients = as_points(x), self.x, self.c
    if not isinstance(self, scipy.interpolate.PPoly) or coefficients.shape[1] != len(breaks) - 1:
        raise NoKernel
    rises, extrapolate = (
        bool(breaks[-1] >= breaks[0]),
        self.extrapolate if extrapolate is None else extrapolate,
    )
    knots = knots_of(breaks if rises else -breaks, points)
    values = _polynomials(points, knots, rises, beside(coefficients, points), _derivative(nu), extrapolate)
    return placed(values, ndim, self.axis)


def spline_knots(values: NDArray[Any], degree: int, like: TensorBuffer) -> Knots:
    """A B-spline's knots, of which a search skips one more than its degree."""
    inner = values[degree : len(values) - degree]
    if degree and not (inner[0] < inner[1] and inner[-2] < inner[-1]):
        raise NoKernel
    return knots_of(values, like, int(degree) + 1)


def basis(knots: Knots, x: Any, nu: Any) -> tuple[Any, list[Any]]:
    """The first of the B-splines that are not zero at each point, and their derivatives of order `nu` there.

    The recurrence is that of de Boor, "On calculating with B-splines" (1972).
    """
    if _derivative(nu) > (degree := knots.skipped - 1):
        raise NoKernel
    first = knots.count_before(x)
    near = {shift: knots.at(first, shift) for shift in range(1, 2 * degree + 1)}
    values: list[Any] = [1.0]
    for level in range(1, degree + 1):
        lower, values = values, [0.0]
        for k, value in enumerate(lower, degree + 1):
            left, right = near[k - level], near[k]
            if level > degree - nu:
                share = level * value / (right - left)
                values[-1:] = values[-1] - share, share
            else:
                share = value / (right - left)
                values[-1:] = values[-1] + share * (right - x), share * (x - left)
    return first, values


@repeatable
def _b_spline(x: Any, knots: Knots, coefficients: TensorBuffer, nu: Any, extrapolate: Any) -> Any:
    x, has_value = _domain(x, knots, extrapolate)
    first, weights = basis(knots, x, nu)
    table, missing = (
        Table(coefficients, [first]),
        complex(np.nan, np.nan) if coefficients.dtype.kind == "c" else np.nan,
    )
    return np.where(table.widened(has_value), table.weighted([weights]), missing)


@composed(
    scipy.interpolate.BSpline.__call__,
    size=lambda self, x, *_, **__: _size(x, self.c, 1, _B_SPLINE_COST),
    compiles=4,
)
def evaluate_b_spline(self: Any, x: ArrayLike, nu: int = 0, extrapolate: Any = None) -> TensorBuffer:
    """A `BSpline`, or its derivative of order `nu`."""
    knots, coefficients, degree = self.tck
    points, ndim = as_points(x, coefficients)
    if len(coefficients) < len(knots) - degree - 1:
        raise NoKernel
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    values = _b_spline(
        points, spline_knots(knots, degree, points), beside(coefficients, points), nu, extrapolate
    )
    return placed(values, ndim, self.axis)
