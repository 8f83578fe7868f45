"""`interp1d`."""

import copy
from typing import Any

import numpy as np
import scipy.interpolate

from gputensor.autograd.algebra import untracked
from gputensor.autograd.rules import is_tracked
from gputensor.core.dtypes import FLOAT64
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor, first_tensor
from gputensor.engine.recipes import repeatable
from gputensor.functions.math.interpolation import on_segments
from gputensor.scipy._composed import Size, composed
from gputensor.scipy._mirroring import implements, mirrored
from gputensor.scipy.interpolate._fitting import TrackedSpline
from gputensor.scipy.interpolate._pieces import evaluate_b_spline
from gputensor.scipy.interpolate._tables import (
    HeldKnots,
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
# On a CPU, `np.interp` is faster for points in order that have fewer bytes than this.
_LEAST_QUICK = 3 << 19
#: The kinds that need nothing but the samples.
_LOCAL_KINDS = ("linear", "nearest", "nearest-up", "previous", "next")
#: A linear curve that SciPy hands to `np.interp`, which has rules of its own for infinities.
_AS_NUMPY = "np.interp"


def _searched(self: Any) -> tuple[Any, int]:
    """What the points are looked for among, and how many of those are skipped at each end."""
    if self._kind == "linear":
        return self.x, 1
    return self.x_bds if self._kind.startswith("nearest") else self._x_shift, 0


def _samples(self: Any, like: TensorBuffer) -> TensorBuffer:
    """The samples that SciPy would read, along the first axis. Only `np.interp` sees a new `y`."""
    if self._call is _Theirs._call_linear_np:
        y: Any = self.y
        if self._extrapolate or getattr(y, "dtype", None) != FLOAT64 or y.shape != self.x.shape:
            raise NoKernel
        return beside(y, like)
    if len(self._y) != len(self.x):
        raise NoKernel
    if (held := getattr(self, "_held", None)) is not None:
        y = beside(held, like)
        return as_tensor(np.moveaxis(y, self.axis, 0))
    return beside(self._y, like).reshape(len(self.x), *self._y_extra_shape)


def _as_numpy(x: Any, knots: Knots, y: Any) -> Any:
    places: Any = as_tensor(knots.tensor, FLOAT64)
    is_last, end = x == float(knots.last), y[-1:]
    if is_tracked(x):  # the curve ends at the last knot, so its slope there is the last segment's
        width = np.diff(places[-2:])
        slope = np.diff(y[-2:]) / np.where(width > 0, width, np.inf)
        end = end + np.where(is_last, x - places[-1:], 0) * np.where(np.isfinite(slope), slope, 0)
    return np.where(is_last, end, on_segments(x, places, y, knots.count_before(x)))


@repeatable
def _from_samples(x: Any, knots: Knots, y: TensorBuffer, kind: str) -> Any:
    """The values, before any filling. The samples run along the first axis of `y`."""
    if kind == _AS_NUMPY:
        return _as_numpy(as_tensor(x, FLOAT64), knots, y)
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
    if getattr(self, "_repeats_an_end", False):
        del fills[self._kind == "previous"]
    for is_outside, fill in fills:
        if not np.can_cast(fill.dtype, values.dtype, "same_kind"):
            raise NoKernel
        fill = fill.astype(values.dtype)
        fill = fill[0] if fill.size == 1 else beside(fill.reshape(extra), x)
        values = np.where(as_tensor(is_outside)[(..., *[None] * len(extra))], fill, values)
    return values


def _size(self: Any, x: Any) -> Size:
    rate, least = (_QUICK_COST, _LEAST_QUICK) if self._call is _Theirs._call_linear_np else (_COST, 0)
    return Size(np.size(x) * self.y.size // len(self.x), rate, self.x.size + self.y.size, least)


@composed(_Theirs.__call__, size=_size, compiles=3)
def evaluate(self: Any, x: ArrayLike) -> TensorBuffer:
    """An `interp1d` at some points."""
    # The Krogh and barycentric interpolators share this method, and a subclass may have a way of its own.
    if type(self)._evaluate is not _Theirs._evaluate or self._call is _Theirs._call_nan_spline:
        raise NoKernel
    points, ndim = as_real(x, first_tensor([getattr(self, "_held", None), self.y]))
    if type(self.x) is not np.ndarray or self.x.dtype.kind not in "iuf" or len(self.x) < 2:
        raise NoKernel
    points = points if points.dtype.kind == "f" else as_tensor(points, FLOAT64)
    kind = _AS_NUMPY if self._call is _Theirs._call_linear_np else self._kind
    if kind == "spline":
        values: Any = evaluate_b_spline(self._spline, points).reshape(points.shape + self._y_extra_shape)
    else:
        (searched, skipped), held = _searched(self), getattr(self, "_held_knots", None)
        knots = held.of(searched) if held else knots_of(searched, points, skipped)
        values = _from_samples(points, knots, _samples(self, points), kind)
    return placed(values if self._extrapolate else _filled(self, points, values), ndim, self.axis)


_call = mirrored("scipy.interpolate.interp1d.__call__", _Theirs.__call__)


@implements(_Theirs)
class interp1d(_Theirs):  # type: ignore[misc, valid-type]
    """SciPy's `interp1d`. Tracked samples stay so, and those on a device stay there, except for a spline."""

    __module__ = __package__
    _spline: Any
    _held: TensorBuffer | None = None
    #: Whether one side takes the nearest held sample. SciPy has put the blank's in that side's fill value.
    _repeats_an_end = False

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
        y = (
            y.astype(dtype, copy=bool(copy) or not assume_sorted)
            if order is None
            else np.take(y, order, axis)
        )
        y = y.astype(dtype, copy=False)
        self.y: Any = y
        self._held = y
        if kind in _LOCAL_KINDS:
            searched, skipped = _searched(self)
            self._held_knots = HeldKnots(searched, y, skipped)
        else:
            self._spline = TrackedSpline(
                self.x, np.moveaxis(y, self.axis, 0), self._spline.k, 0, "not-a-knot", True
            )
        self._repeats_an_end = isinstance(fill_value, str) and kind in ("previous", "next")

    @property
    def fill_value(self) -> Any:
        if self._held is None or not self._repeats_an_end:
            return super().fill_value
        if self._kind == "previous":
            return np.nan, np.take(self._held, -1, self.axis)
        return np.take(self._held, 0, self.axis), np.nan

    @fill_value.setter
    def fill_value(self, value: Any) -> None:
        _Theirs.fill_value.fset(self, value)
        self._repeats_an_end = False

    def __call__(self, x: ArrayLike) -> Any:
        if self._held is None:
            return _call(self, x)
        try:
            return call_holding(self._held, evaluate, self, x)
        except NoKernel:
            return _call(self._downloaded(), x)

    def _downloaded(self) -> Any:
        """A copy that holds nothing, for SciPy's own methods."""
        theirs, samples = copy.copy(self), np.asarray(self._held)
        theirs._held = None
        theirs.y, theirs._y = samples if self.y is self._held else self.y, self._reshape_yi(samples)
        if self._repeats_an_end:
            theirs.fill_value = self.fill_value
        return theirs
