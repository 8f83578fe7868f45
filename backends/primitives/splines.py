"""B-splines on a grid of whole numbers: their coefficients, and their values at any points.

The arithmetic is that of SciPy's ndimage, step for step. `taps` is plain array code, so gradients use it too.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.backends.primitives.boundary import CONSTANT, MIRROR, NEAREST, REFLECT, WRAP, extended
from gputensor.core.dtypes import DType
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View

#: A way to fold coordinates, beside those of `boundary.py`: a period that ends on the last element.
OVERLAP = 5
#: For each order, the roots inside the unit circle of the B-spline's values at whole numbers.
POLES = {
    2: (-0.1715728752538099,),
    3: (-0.2679491924311227,),
    4: (-0.36134122590022016, -0.013725429297339121),
    5: (-0.4305753470999738, -0.04309628820326465),
}
_SCIPY_MODES = {MIRROR: "mirror", REFLECT: "reflect", WRAP: "grid-wrap"}


class Spline(NamedTuple):
    """How a table of coefficients is read."""

    order: int
    #: The axes that are interpolated along, in order. Along the others, coordinates are indices in range.
    axes: tuple[int, ...]
    #: Where a coordinate outside the table goes. With NEAREST it stays, and CONSTANT gives `outside`.
    fold: int
    #: How the table is then extended for the taps. With CONSTANT, it is by `outside`.
    beyond: int
    outside: float


class Prefilter(NamedTuple):
    """How samples become coefficients."""

    #: From 2 to 5.
    order: int
    #: How a line is extended: MIRROR, REFLECT or WRAP.
    mode: int
    #: Whether it must give SciPy's very bits, as a result that will be rounded to integers needs.
    is_exact: bool
    #: Before release 1.18, SciPy overwrote the first sample of a reflected line too soon, which shows in
    #: lines of up to about twenty. This says whether the installed one does.
    overwrites: bool


class Taps(NamedTuple):
    """What some points read along one axis."""

    #: For each tap, its index, or -1 if it reads the constant.
    indices: list[Any]
    #: How far each point lies past its middle tap.
    fraction: Any
    #: The derivative of the fraction by the coordinate, which is 1 or -1.
    sign: Any
    #: Whether each point reads any taps at all.
    is_kept: Any


def _folded(x: Any, length: int, fold: int) -> tuple[Any, Any]:
    """Where coordinates outside the table would land, and whether they would be turned back."""
    if fold == CONSTANT or length == 1:
        return np.where(np.isnan(x) | (fold == CONSTANT), -1.0, 0.0), False
    span, is_above = length - (fold in (MIRROR, OVERLAP)), x > 0
    period = 2 * span if fold in (MIRROR, REFLECT) else span
    turns = np.trunc(np.where(is_above, x, -(fold == WRAP) - x) / period)
    above, below = x - period * turns, x + period * turns
    if fold in (WRAP, OVERLAP):
        return np.where(is_above, above, x + period * (turns + 1)), False
    if fold == MIRROR:
        back, is_back = -below, below > -span
    else:
        below = np.where(x < -period, below, x)
        back, is_back = np.where(below > -1e-15, 1e-15, -below) - 1, below >= -span
    is_back = np.where(is_above, above >= length, is_back)
    back = np.where(is_above, period - above - (fold == REFLECT), back)
    return np.where(is_back, back, np.where(is_above, above, below + period)), is_back


def taps(x: Any, length: int, spline: Spline) -> Taps:
    """The taps of float64 coordinates along an axis of this length."""
    order, sign, is_kept = spline.order, 1.0, True
    if spline.fold != NEAREST:
        is_inside, (landed, is_back) = (x >= 0) & (x <= length - 1), _folded(x, length, spline.fold)
        x = np.where(is_inside, x, landed)
        is_kept, sign = x > -1, 1.0 - 2 * (is_back & ~is_inside)
        x = np.where(is_kept, x, 0)
    middle = np.floor(x if order % 2 else x + 0.5)
    first = np.minimum(np.fmax(middle, -order - 1), length + order + 1).astype(np.int64) - order // 2
    indices = [extended(first + k, length, spline.beyond) for k in range(order + 1)]
    return Taps(indices, x - middle, sign, is_kept)


def weights(t: Any, order: int) -> list[Any]:
    """The taps' weights, for points that lie `t` past the middle one."""
    u, v = 1 - t, 0.5 - t
    found = [u] * order
    if order == 2:
        found = [0.5 * v * v, 0.75 - t * t]
    elif order == 3:
        found = [u * u * u / 6, *((d * d * (d - 2) * 3 + 4) / 6 for d in (t, u))]
    elif order == 4:
        left, right = (d * (d * (d * (5 - d) / 6 - 1.25) + 5 / 24) + 55 / 96 for d in (1 + t, u))
        found = [(v * v) * (v * v) / 24, left, (t * t) * (t * t * 0.25 - 0.625) + 115 / 192, right]
    elif order == 5:
        near = [(d * d) * ((d * d) * (0.25 - d / 12) - 0.5) + 0.55 for d in (t, u)]
        left, right = (
            d * (d * (d * (d * (d / 24 - 0.375) + 1.25) - 1.75) + 0.625) + 0.425 for d in (t + 1, u + 1)
        )
        found = [u * (u * u) * (u * u) / 120, left, *near, right]
    last = np.ones_like(t)
    for each in found:
        last = last - each
    return [*found, last]


def _stored(values: NDArray[Any], dtype: DType) -> NDArray[Any]:
    if dtype.kind == "b":
        return np.asarray(values.astype(np.int32) & 255 != 0)
    if dtype.kind == "f":
        return values
    limits, values = np.iinfo(dtype), values + np.where(values > 0, 0.5, -0.5)
    values = np.where(
        np.isnan(values), limits.min if limits.bits >= 32 else 0, np.maximum(values, limits.min)
    )
    return np.where(values >= limits.max, dtype.type(limits.max), values.astype(dtype))


@Primitive
def interpolate(
    backend: Backend, table: View, coordinates: Sequence[Formula], spline: Spline, target: View
) -> None:
    """Fill a new target with a spline's values. Nothing is empty or complex.

    There are coordinates of the target's shape for each of the table's axes. An integer result is rounded
    half away from zero, and saturates.
    """
    values, total = table.array(), np.zeros(target.shape)
    with np.errstate(all="ignore"):
        points = [evaluate(each).astype(np.float64) for each in coordinates]
        found = [taps(points[axis], table.shape[axis], spline) for axis in spline.axes]
        shares = [weights(each.fraction, spline.order) for each in found]
        key = [each.astype(np.intp) for each in points]
        for chosen in itertools.product(range(spline.order + 1), repeat=len(found)):
            is_missing: Any = False
            for axis, each, k in zip(spline.axes, found, chosen, strict=True):
                key[axis] = each.indices[k]
                is_missing = is_missing | (key[axis] < 0)
            term = np.where(is_missing, np.float64(spline.outside), values[tuple(key)])
            for share, k in zip(shares, chosen, strict=True):
                term = term * share[k]
            total += term
        for each in found:
            total = np.where(each.is_kept, total, spline.outside)
        target.array()[...] = _stored(total, target.dtype)


@Primitive
def prefilter(backend: Backend, source: Formula, axes: tuple[int, ...], how: Prefilter, target: View) -> None:
    """Fill a new float64 target with the coefficients of the spline through real samples.

    There is at least one of `axes`, and each has two samples or more.
    """
    from scipy.ndimage import spline_filter1d

    values = evaluate(source)
    for axis in axes:
        values = spline_filter1d(values, how.order, axis, target.array(), _SCIPY_MODES[how.mode])
