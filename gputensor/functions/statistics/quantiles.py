"""Medians, quantiles and percentiles: a sort, and then a formula that picks from it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gputensor.autograd.algebra import untracked
from gputensor.autograd.rules import is_tracked
from gputensor.core import numpy_release
from gputensor.core.dtypes import FLOAT16, FLOAT32, FLOAT64, INT64
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import (
    NO_VALUE,
    ArrayLike,
    Axes,
    Out,
    as_tensor,
    axes_of,
    gather,
    own,
    positions,
)
from gputensor.dispatch.registry import implements
from gputensor.dispatch.results import deliver
from gputensor.engine import graph, hosted
from gputensor.functions.math.reductions import refuse_narrow_out
from gputensor.functions.sorting.ordering import sorted_rows
from gputensor.tensor.buffer import TensorBuffer

# The continuous methods' alpha and beta (Hyndman and Fan, "Sample quantiles in statistical packages").
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}
# Before 2.4, NumPy rounds a number `q` to the dtype of the data, and works out the ranks in that.
_ROUNDS_LEVELS = not numpy_release.is_at_least("2.4")


class _Sorted:
    """An array sorted over some axes, as rows. With `skip_nan`, each row ends before its NaNs."""

    def __init__(self, a: TensorBuffer, axis: Axes, skip_nan: bool) -> None:
        axes = axes_of(axis, a.ndim)
        kept = [each for each in range(a.ndim) if each not in axes]
        self.shape = tuple(a.shape[each] for each in kept)
        self._kept_shape = tuple(1 if each in axes else n for each, n in enumerate(a.shape))
        self.length = math.prod(a.shape[each] for each in axes)
        rows = np.transpose(a, [*kept, *axes]).reshape(*self.shape, self.length)
        self._rows = sorted_rows(rows)
        inexact = a.dtype.kind in "fc"
        #: How many values each row has: one number, or an array. A row of nothing but NaN keeps one.
        self.count: Any = self.length
        if inexact and skip_nan:
            self.count = np.maximum(np.sum(~np.isnan(self._rows), axis=-1), 1)
        self._spreads_nan = inexact and not skip_nan

    def at(self, ranks: Any) -> Any:
        """The values of these ranks, which broadcast against `shape`. They are clipped to each row."""
        ranks = np.maximum(np.minimum(as_tensor(ranks, INT64), self.count - 1), 0)
        return gather(self._rows, as_tensor(positions(self.shape, self._rows) * self.length + ranks))

    def finish(self, result: Any, out: Out, keepdims: Any, casting: str, broadcasts: bool) -> Any:
        """Deliver a result. Where NumPy's last step is elementwise, it `broadcasts` to a larger `out`."""
        if self._spreads_nan:
            last = self._rows[..., -1]
            result = np.where(np.isnan(last), last, result)
        result = as_tensor(result)
        if keepdims is not NO_VALUE and keepdims:
            result = result.reshape(result.shape[: result.ndim - len(self.shape)] + self._kept_shape)
        if broadcasts and isinstance(out, (TensorBuffer, np.ndarray)):
            result = result._derive(result._view.broadcast_to(out.shape))
        return deliver(own(graph.copy(result._view, order=None)), out, casting)


def _median(numpy: Callable[..., Any], a: ArrayLike, axis: Axes, out: Out, keepdims: Any) -> Any:
    a = as_tensor(a)
    if not a.size:
        return hosted.run(numpy, (a, axis, out), {"keepdims": keepdims})
    dtype = a.dtype if a.dtype.kind in "fc" else FLOAT64
    refuse_narrow_out(out, dtype)
    rows = _Sorted(a, axis, skip_nan=numpy is np.nanmedian)
    working = np.promote_types(dtype, FLOAT32)
    low, high = (as_tensor(rows.at(rank), working) for rank in ((rows.count - 1) // 2, rows.count // 2))
    middle = np.where(rows.count % 2 == 1, low, (low + high) / 2)
    return rows.finish(as_tensor(middle, dtype), out, keepdims, "unsafe", broadcasts=numpy is np.nanmedian)


@implements(np.median)
def median(
    a: ArrayLike, axis: Axes = None, out: Out = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    """The middle value, or the mean of the two middle ones."""
    return _median(np.median, a, axis, out, keepdims)


@implements(np.nanmedian)
def nanmedian(
    a: ArrayLike, axis: Axes = None, out: Out = None, overwrite_input: bool = False, keepdims: Any = NO_VALUE
) -> Any:
    """The median of the values that are not NaN."""
    return _median(np.nanmedian, a, axis, out, keepdims)


def _rank(method: str, n: Any, q: Any) -> Any:
    """For a method that picks one of `n` values, its rank. None for a method that interpolates."""
    if method in _ROUNDINGS:
        return _ROUNDINGS[method]((n - 1) * q)
    if method == "inverted_cdf":
        return np.ceil(n * q - 1)
    if method == "closest_observation":
        place = n * q - 1 - 0.5
        return np.where(place % 2 == 1, place, np.floor(place) + 1)
    return (n - 1) * q if method == "linear" and q.dtype.kind != "f" else None


def _place(method: str, n: Any, q: Any) -> tuple[Any, Any]:
    """For a method that interpolates, the fractional rank and the weight of the value above it."""
    if method == "averaged_inverted_cdf":
        place = n * q - 1
        return place, np.where(place % 1 == 0, 0.5, 1.0)
    if method == "midpoint":
        place = 0.5 * (np.floor((n - 1) * q) + np.ceil((n - 1) * q))
    elif method == "linear":
        place = (n - 1) * q
    else:
        alpha, beta = _PLOTTING_POSITIONS[method]
        place = n * q + (alpha + q * (1 - alpha - beta)) - 1
    return place, place - np.floor(place)


def _interpolate(rows: _Sorted, place: Any, weight: Any, dtype: Any) -> Any:
    below = np.floor(place).astype(INT64)
    low, high = rows.at(below), rows.at(below + 1)
    # Stepping from the nearer end keeps the result monotonic, and exact at both.
    step, rest = high - low, (1 - weight).astype(dtype)
    return np.where(weight >= 0.5, high - step * rest, low + step * weight.astype(dtype))


def _quantile_function(numpy: Callable[..., Any], scale: int, skip_nan: bool) -> Callable[..., Any]:
    def function(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes = None,
        out: Out = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: Any = False,
        *,
        weights: ArrayLike = None,
        interpolation: Any = None,
    ) -> Any:
        if weights is not None or interpolation is not None:
            raise NoKernel
        a = as_tensor(a)
        given = as_tensor(q)
        levels: Any = np.asarray(untracked(given))
        q = q if isinstance(q, (int, float)) else levels
        if not a.size:
            return hosted.run(numpy, (a, q, axis, out), {"method": method, "keepdims": keepdims})
        # NumPy checks the arguments, and chooses the dtype, whose rule differs between its versions.
        dtype = numpy(np.zeros(1, a.dtype), q, method=method).dtype
        rows = _Sorted(a, axis, skip_nan)
        levels = given if is_tracked(given) else levels
        divisor: Any = scale
        if _ROUNDS_LEVELS and a.dtype.kind == "f":
            divisor = a.dtype.type(scale)
            is_number = type(q) in (int, float) or (scale == 1 and isinstance(q, float))
            levels = levels.astype(a.dtype) if is_number else levels
        levels = (levels / divisor if scale > 1 else levels).reshape(levels.shape + (1,) * len(rows.shape))
        if levels.dtype == FLOAT16 and rows.length > np.finfo(FLOAT16).max:
            raise NoKernel  # the ranks overflow, and what follows from that is NumPy's to say
        n = rows.count
        if isinstance(n, TensorBuffer) and levels.dtype.kind == "f":
            n = as_tensor(n, levels.dtype)
        rank = _rank(method, n, levels)
        result = _interpolate(rows, *_place(method, n, levels), dtype) if rank is None else rows.at(rank)
        casting = "unsafe" if skip_nan else "same_kind"
        return rows.finish(as_tensor(result, dtype), out, keepdims, casting, skip_nan or rank is None)

    function.__name__ = function.__qualname__ = numpy.__name__
    function.__doc__ = (
        f"The values below which `q` parts in {scale} of the data lie{', NaN aside' * skip_nan}."
    )
    return implements(numpy)(function)


quantile = _quantile_function(np.quantile, 1, skip_nan=False)
percentile = _quantile_function(np.percentile, 100, skip_nan=False)
nanquantile = _quantile_function(np.nanquantile, 1, skip_nan=True)
nanpercentile = _quantile_function(np.nanpercentile, 100, skip_nan=True)
