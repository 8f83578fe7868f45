"""`interp1d`."""

from typing import Any

import numpy as np
import scipy.interpolate

from gputensor.autograd.algebra import untracked
from gputensor.autograd.rules import is_tracked
from gputensor.core.dtypes import FLOAT64
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor
from gputensor.engine.recipes import repeatable
from gputensor.functions.math.interpolation import on_segments
from gputensor.scipy._composed import Size, composed
from gputensor.scipy._mirroring import implements, mirrored
from gputensor.scipy.interpolate._fitting import TrackedSpline
from gputensor.scipy.interpolate._pieces import evaluate_b_spline
from gputensor.scipy.interpolate._tables import (
    Knots,
    Table,
    as_real,
    beside,
    call_holding,
    is_worth_holding,
    knots_of,
    placed,
)
from gputensor.tensor.buffer import TensorBuffer

_Theirs = scipy.interpolate.interp1d
# SciPy's nanoseconds for one value where the points are in order, by way of `np.interp` and otherwise.
_QUICK_COST, _COST = 6, 25
#: The kinds that need nothing but the samples.
_LOCAL_KINDS = ("linear", "nearest", "nearest-up", "previous", "next")
#: A linear curve that SciPy hands to `np.interp`, which has rules of its own for infinities.
_AS_NUMPY = "np.interp"


def _knots(self: Any, like: TensorBuffer) -> Knots:
    """What the points are looked for among."""
    if self._kind == "linear":
        return knots_of(self.x, like)
    return knots_of(self.x_bds if self._kind.startswith("nearest") else self._x_shift, like, 0)


@repeatable
def _from_samples(x: Any, knots: Knots, y: TensorBuffer, kind: str) -> Any:
    """The values, before any filling. The samples run along the first axis of `y`."""
    if kind == _AS_NUMPY:
        point = as_tensor(x, FLOAT64)
        inside = on_segments(point, as_tensor(knots.tensor, FLOAT64), y, knots.count_before(point))
        return np.where(point == float(knots.last), y[-1:], inside)
    index = knots.count_before(x, "right" if kind in ("nearest-up", "next") else "left")
    if kind in ("previous", "next"):
        index = np.clip(index - (kind == "previous"), 0, len(y) - 1)
    table = Table(y, [index])
    if kind != "linear":
        return table.read()
    low, left = table.read(), knots.at(index)
    slope = (table.read(1) - low) / table.widened(knots.at(index, 1) - left)
    return slope * table.widened(x - left) + low


def _check_bounds(self: Any, x: Any, below: Any, above: Any) -> None:
    if not np.any(below | above):
        return
    is_below = bool(np.any(below))
    value = np.asarray(untracked(x).ravel()[np.argmax(below if is_below else above)])[()]
    side, end, limit = ("below", "minimum", self.x[0]) if is_below else ("above", "maximum", self.x[-1])
    raise ValueError(f"A value ({value}) in x_new is {side} the interpolation range's {end} value ({limit}).")


def _filled(self: Any, x: Any, values: Any) -> Any:
    """The values, with the fill values outside the samples' range."""
    below, above = untracked(x) < self.x[0], untracked(x) > self.x[-1]
    if self.bounds_error:
        _check_bounds(self, x, below, above)
        return values
    extra = values.shape[x.ndim :]
    fills = [(below, self._fill_value_below), (above, self._fill_value_above)]
    if isinstance(self.y, TensorBuffer) and self._repeats_an_end:
        del fills[self._kind == "previous"]
    for is_outside, fill in fills:
        if not np.can_cast(fill.dtype, values.dtype, "same_kind"):
            raise NoKernel
        fill = fill.astype(values.dtype)
        fill = fill[0] if fill.size == 1 else beside(fill.reshape(extra), x)
        values = np.where(as_tensor(is_outside)[(..., *[None] * len(extra))], fill, values)
    return values


def _size(self: Any, x: Any) -> Size:
    rate = _QUICK_COST if self._call is _Theirs._call_linear_np else _COST
    return Size(np.size(x) * self.y.size // len(self.x), rate, self.x.size + self.y.size)


@composed(_Theirs.__call__, size=_size, compiles=3)
def evaluate(self: Any, x: ArrayLike) -> TensorBuffer:
    """An `interp1d` at some points."""
    # The Krogh and barycentric interpolators share this method, and a subclass may have a way of its own.
    if type(self)._evaluate is not _Theirs._evaluate or self._call is _Theirs._call_nan_spline:
        raise NoKernel
    points, ndim = as_real(x, self.y)
    if self.x.dtype.kind not in "iuf" or len(self.x) < 2:
        raise NoKernel
    points = points if points.dtype.kind == "f" else as_tensor(points, FLOAT64)
    kind = _AS_NUMPY if self._call is _Theirs._call_linear_np else self._kind
    if kind == "spline":
        values: Any = evaluate_b_spline(self._spline, points).reshape(points.shape + self._y_extra_shape)
    elif isinstance(self.y, TensorBuffer):
        y: Any = beside(self.y, points)
        values = _from_samples(points, self._held_knots, np.moveaxis(y, self.axis, 0), kind)
    else:
        y = beside(self._y, points).reshape(len(self.x), *self._y_extra_shape)
        values = _from_samples(points, _knots(self, points), y, kind)
    return placed(values if self._extrapolate else _filled(self, points, values), ndim, self.axis)


_call = mirrored("scipy.interpolate.interp1d.__call__", _Theirs.__call__)


@implements(_Theirs)
class interp1d(_Theirs):  # type: ignore[misc, valid-type]
    """SciPy's `interp1d`. Tracked samples stay so, and those on a device stay there, except for a spline."""

    __module__ = __package__
    _spline: Any

    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        kind: Any = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: bool | None = None,
        fill_value: Any = np.nan,
        assume_sorted: bool = False,
    ) -> None:
        holds = type(self) is interp1d and (is_worth_holding(y) if kind in _LOCAL_KINDS else is_tracked(y))
        if not (holds and np.ndim(x) == 1 and np.size(x) > 1 and y.size):
            super().__init__(x, y, kind, axis, copy, bounds_error, fill_value, assume_sorted)
            return
        x, dtype = np.array(x), y.dtype if y.dtype.kind in "fc" else FLOAT64
        order = None if assume_sorted or (x[1:] >= x[:-1]).all() else np.argsort(x, kind="stable")
        # SciPy checks the arguments, with samples that take no memory.
        blank = np.broadcast_to(dtype.type(0), y.shape)
        super().__init__(
            x if order is None else x[order], blank, kind, axis, False, bounds_error, fill_value, True
        )
        self.y = (y if order is None else np.take(y, order, axis)).astype(dtype, copy=bool(copy))
        if kind in _LOCAL_KINDS:
            self._held_knots = _knots(self, y)
        else:
            self._spline = TrackedSpline(
                self.x, np.moveaxis(self.y, self.axis, 0), self._spline.k, 0, "not-a-knot", True
            )
        #: Whether one side takes the nearest sample. SciPy has put the blank's in that side's fill value.
        self._repeats_an_end = isinstance(fill_value, str) and kind in ("previous", "next")

    def __call__(self, x: ArrayLike) -> Any:
        if not isinstance(self.y, TensorBuffer):
            return _call(self, x)
        try:
            return call_holding(self.y, evaluate, self, x)
        except NoKernel:
            fill = "extrapolate" if self._repeats_an_end else self.fill_value
            options = self._kind, self.axis, False, self.bounds_error, fill, True
            return _call(_Theirs(self.x, np.asarray(self.y), *options), x)
