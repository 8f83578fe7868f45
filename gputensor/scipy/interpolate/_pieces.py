"""Piecewise polynomials: `PPoly` and its subclasses, such as `CubicSpline`, and B-splines."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.interpolate
from numpy.typing import NDArray

from gputensor.autograd.algebra import untracked
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike
from gputensor.scipy._mirroring import implements
from gputensor.scipy.interpolate._tables import Knots, Table, as_points, beside, cost_of, placed
from gputensor.tensor.buffer import TensorBuffer

# SciPy's nanoseconds for one value of a polynomial and of a B-spline, where the points are in order.
_POLYNOMIAL_COST, _B_SPLINE_COST = 10, 25


def _derivative(nu: Any) -> int:
    if not isinstance(nu, (int, np.integer)) or nu < 0:
        raise NoKernel
    return operator.index(nu)


def _domain(x: Any, first: Any, last: Any, extrapolate: Any) -> tuple[Any, Any]:
    """The points, wrapped if the function is periodic, and whether it has a value at each."""
    if is_periodic := extrapolate == "periodic":
        x = first + (x - first) % (last - first)
    point = untracked(x)
    if extrapolate and not is_periodic:
        return x, ~np.isnan(point)
    return x, (point >= min(first, last)) & (point <= max(first, last))


def _polynomial_cost(self: Any, x: Any, *_: Any, **__: Any) -> float:
    return cost_of(np.size(x) * self.c[0, 0].size, _POLYNOMIAL_COST, self.c)


@implements(scipy.interpolate.PPoly.__call__, cost=_polynomial_cost)
def evaluate_polynomials(self: Any, x: ArrayLike, nu: int = 0, extrapolate: Any = None) -> TensorBuffer:
    """A `PPoly`, or its derivative of order `nu`."""
    # `BPoly` shares this method, and a user's subclass may have a basis of its own.
    if getattr(type(self), "_evaluate", None) is not getattr(scipy.interpolate.PPoly, "_evaluate", None):
        raise NoKernel
    points, nu, breaks = as_points(x), _derivative(nu), np.asarray(self.x)
    if not isinstance(self, scipy.interpolate.PPoly) or self.c.shape[1] != len(breaks) - 1:
        raise NoKernel
    x, has_value = _domain(
        points, breaks[0], breaks[-1], self.extrapolate if extrapolate is None else extrapolate
    )
    knots = Knots(breaks if (rises := breaks[-1] >= breaks[0]) else -breaks, points)
    index = knots.interval_of(x if rises else -x)
    coefficients = beside(self.c, points)[::-1].swapaxes(0, 1)
    table = Table(coefficients, [index, None])
    offset = table.widened(x - knots.at(index) if rises else x + knots.at(index))
    total, power = table.read(0, 0) * 0 if nu >= len(self.c) else 0.0, None
    for degree in range(nu, len(self.c)):
        term = table.read(0, degree) if power is None else table.read(0, degree) * power
        total = total + (term * math.perm(degree, nu) if nu else term)
        power = offset if power is None else power * offset
    return placed(np.where(table.widened(has_value), total, np.nan), points, self.axis)


def _basis(knots: Knots, degree: int, x: Any, nu: int) -> tuple[Any, list[Any]]:
    """The first of the B-splines that are not zero at each point, and their derivatives of order `nu` there.

    The recurrence is that of de Boor, "On calculating with B-splines" (1972).
    """
    inner = knots.values[degree : len(knots.values) - degree]
    if nu > degree or (degree and not (inner[0] < inner[1] and inner[-2] < inner[-1])):
        raise NoKernel
    first = knots.count_before(x, skipped=degree + 1)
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


def spline_values(
    knots: Sequence[NDArray[Any]],
    coefficients: Any,
    degrees: Sequence[int],
    points: Sequence[Any],
    nu: Sequence[Any],
) -> tuple[Table, Any]:
    """A tensor-product B-spline, extrapolated, at points with a coordinate for each axis."""
    given = zip(knots, degrees, points, nu, strict=True)
    found = [_basis(Knots(np.asarray(t), x), int(k), x, _derivative(order)) for t, k, x, order in given]
    table = Table(beside(coefficients, points[0]), [first for first, _ in found])
    return table, table.weighted([values for _, values in found])


def _b_spline_cost(self: Any, x: Any, *_: Any, **__: Any) -> float:
    return cost_of(np.size(x) * self.c[0].size, _B_SPLINE_COST, self.c)


@implements(scipy.interpolate.BSpline.__call__, cost=_b_spline_cost, compiles=3)
def evaluate_b_spline(self: Any, x: ArrayLike, nu: int = 0, extrapolate: Any = None) -> TensorBuffer:
    """A `BSpline`, or its derivative of order `nu`."""
    knots, coefficients, degree = self.tck
    points = as_points(x, coefficients)
    if len(coefficients) < len(knots) - degree - 1:
        raise NoKernel
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    x, has_value = _domain(points, knots[degree], knots[-degree - 1], extrapolate)
    table, values = spline_values([knots], coefficients, [degree], [x], [nu])
    missing = complex(np.nan, np.nan) if values.dtype.kind == "c" else np.nan
    return placed(np.where(table.widened(has_value), values, missing), points, self.axis)
