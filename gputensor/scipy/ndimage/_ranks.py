"""Minimum, maximum, median, percentile and rank filters.

SciPy leaves the result open where a window has a NaN. Here extremes pass over it, and ranks sort it last.
A drop-in program gets SciPy's own answer: see `_quirks.py`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.ndimage

from gputensor.backends.primitives.boundary import CONSTANT
from gputensor.backends.primitives.stencil import MAXIMUM, MINIMUM, Window, cast
from gputensor.core.dtypes import BOOL, FLOAT64, DType
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor
from gputensor.engine.recipes import repeatable
from gputensor.scipy._constants import repeatable_filter
from gputensor.scipy._mirroring import implements
from gputensor.scipy._quirks import Arguments, has_nan
from gputensor.scipy._stencils import beside, extremes, ranked
from gputensor.scipy.ndimage._arguments import (
    Output,
    as_axes,
    as_axis,
    as_image,
    as_integer,
    deliver,
    for_each_axis,
    output_dtype,
)
from gputensor.scipy.ndimage._linear import box_windows
from gputensor.scipy.ndimage._windows import (
    as_number,
    axis_count,
    converted,
    copied,
    line_window,
    on_all_axes,
    on_host,
    places_in,
    reaches_far,
    stored_as,
    window_of,
)
from gputensor.tensor.buffer import TensorBuffer

# A box of up to this many places takes one pass. A larger one's margins cost more than a pass for each axis.
_SMALL_BOX = 256
# About how many nanoseconds SciPy takes for an element: for an extreme along an axis, and for each place of
# any other window; for each place of a rank's window, and for a rank in a vector.
_LINE_COST, _PLACE_COST, _RANK_PLACE_COST, _RANK_LINE_COST = 12, 1.2, 12, 40


def _as_element(cval: float, dtype: DType) -> Any:
    """`cval` as SciPy casts it to an image's dtype."""
    return cast(np.float64(cval), stored_as(dtype)).astype(dtype)


def _is_rounded(dtype: DType) -> bool:
    """Whether values may change on their way through float64, which SciPy compares them in."""
    return dtype.kind in "iu" and dtype.itemsize == 8


def _extreme(x: TensorBuffer, window: Window, fold: int, cval: float, dtype: DType) -> TensorBuffer:
    """One pass, which compares in the image's own dtype if that gives what float64 would."""
    own = _as_element(cval, x.dtype)
    is_held = window.mode != CONSTANT or x.dtype.kind == "f" or float(own) == cval
    if x.dtype == dtype and is_held and not _is_rounded(dtype):
        return extremes(x, window, fold, own, dtype)
    return extremes(x, window, fold, np.float64(cval), stored_as(dtype))


def box_extreme(x: TensorBuffer, lines: list[Window], fold: int, cval: float, dtype: DType) -> TensorBuffer:
    """The extreme of each box, which is given as a window along each of its axes."""
    if len(lines) > 1 and x.dtype == dtype and len({line.mode for line in lines}) == 1:
        shapes, befores = [line.shape for line in lines], [line.before for line in lines]
        shape, before = tuple(map(max, *shapes)), tuple(map(max, *befores))
        if math.prod(shape) <= _SMALL_BOX and (
            lines[0].mode != CONSTANT or float(_as_element(cval, dtype)) == cval
        ):
            lines = [Window(shape, before, lines[0].mode)]
    if not lines:
        return copied(x, dtype)
    for window in lines:
        x = _extreme(x, window, fold, cval, dtype)
    return as_tensor(x, dtype)


def extreme_filter(
    fold: int,
    x: TensorBuffer,
    dtype: DType,
    size: Any,
    footprint: Any,
    structure: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
) -> TensorBuffer:
    """The minimum or maximum of each window, whose elements a `structure` lowers or raises."""
    if size is not None if footprint is not None else size is None and structure is None:
        raise NoKernel
    cval, flags = as_number(cval), None if footprint is None else on_host(footprint, bool)
    heights = None if structure is None else on_host(structure, FLOAT64)
    if heights is None and (flags is None or flags.all()):
        lines = box_windows(x.ndim, axes, size if flags is None else flags.shape, origin, mode)
        return box_extreme(x, lines, fold, cval, dtype)
    flags = np.ones_like(heights, bool) if flags is None else flags
    if not flags.any() or (heights is not None and (heights.shape != flags.shape or x.dtype == BOOL)):
        raise NoKernel
    window = window_of(*on_all_axes(x.ndim, as_axes(axes, x.ndim), flags.shape, origin), mode, flags)
    if heights is None:
        return as_tensor(
            _extreme(x, window, fold, float(_as_element(cval, stored_as(x.dtype))), dtype), dtype
        )
    added = (heights if fold == MAXIMUM else -heights)[flags].tobytes()
    return as_tensor(extremes(x, window, fold, _as_element(cval, x.dtype), stored_as(dtype), added), dtype)


def image_and_dtype(input: ArrayLike, output: Output, *others: Any) -> tuple[TensorBuffer, DType]:
    """A real input, and the dtype of the result."""
    x = as_image(beside(input, output, *others))
    return x, output_dtype(output, x.dtype, x.shape)


def _footprint_reaches_far(given: Arguments) -> bool:
    """`reaches_far`, unless the window is a flat box. SciPy filters that line by line, and correctly."""
    footprint = given.get("footprint")
    is_box = given.get("structure") is None and (footprint is None or on_host(footprint, bool).all())
    return not is_box and reaches_far(given)


EXTREME_QUIRKS = _footprint_reaches_far, has_nan


def extreme_cost(
    input: Any, size: Any = None, footprint: Any = None, *_: Any, axes: Any = None, **__: Any
) -> float:
    lines = _LINE_COST * axis_count(input, axes)
    return np.size(input) * (
        lines if footprint is None else _LINE_COST / 2 + _PLACE_COST * np.size(footprint)
    )


def _extreme_filters(fold: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def along_axis(
        input: ArrayLike,
        size: int,
        axis: int = -1,
        output: Output = None,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: int = 0,
    ) -> Any:
        """The extreme of each window along one axis."""
        x, dtype = image_and_dtype(input, output)
        window = line_window(x.ndim, as_axis(axis, x.ndim), as_integer(size), origin, mode)
        return deliver(box_extreme(x, [window], fold, as_number(cval), dtype), output)

    def over_window(
        input: ArrayLike,
        size: Any = None,
        footprint: ArrayLike = None,
        output: Output = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Any:
        """The extreme of each window."""
        x, dtype = image_and_dtype(input, output, footprint)
        return deliver(
            extreme_filter(fold, x, dtype, size, footprint, None, mode, cval, origin, axes), output
        )

    return repeatable(along_axis), repeatable_filter(over_window)


minimum_filter1d, minimum_filter = _extreme_filters(MINIMUM)
maximum_filter1d, maximum_filter = _extreme_filters(MAXIMUM)
implements(scipy.ndimage.minimum_filter1d, cost=_LINE_COST, quirks=[has_nan])(minimum_filter1d)
implements(scipy.ndimage.maximum_filter1d, cost=_LINE_COST, quirks=[has_nan])(maximum_filter1d)
implements(scipy.ndimage.minimum_filter, cost=extreme_cost, quirks=EXTREME_QUIRKS)(minimum_filter)
implements(scipy.ndimage.maximum_filter, cost=extreme_cost, quirks=EXTREME_QUIRKS)(maximum_filter)


def _rank_filter(
    rank_among: Callable[[int], int],
    input: ArrayLike,
    size: Any,
    footprint: Any,
    output: Output,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
) -> Any:
    (x, dtype), cval = image_and_dtype(input, output, footprint), as_number(cval)
    axes, flags = as_axes(axes, x.ndim), None if footprint is None else on_host(footprint, bool)
    if (size is None) == (flags is None):
        raise NoKernel
    sizes = tuple(map(as_integer, for_each_axis(size, len(axes)))) if flags is None else flags.shape
    shape, origins = on_all_axes(x.ndim, axes, sizes, origin)
    modes = dict(zip(axes, for_each_axis(mode, len(axes)), strict=True))
    window = window_of(shape, origins, mode if isinstance(mode, str) else "constant", flags)
    taps = window.taps()
    if not -taps <= (rank := rank_among(taps)) < taps:
        raise NoKernel
    if (rank := rank % taps) in (0, taps - 1):
        each = mode if isinstance(mode, str) else [modes.get(axis, "constant") for axis in range(x.ndim)]
        size, footprint = (shape, None) if flags is None else (None, flags.reshape(shape))
        fold = MAXIMUM if rank else MINIMUM
        return deliver(
            extreme_filter(fold, x, dtype, size, footprint, None, each, cval, origins, None), output
        )
    own = _as_element(cval, x.dtype)
    # SciPy has another method for vectors. It treats holes in a footprint, and a `cval` that the dtype
    # cannot hold, in ways of its own.
    is_lost = window.mode == CONSTANT and x.dtype.kind != "f" and float(own) != cval
    if (
        not isinstance(mode, str)
        or (x.ndim == 1 and (window.footprint or is_lost))
        or (x.dtype == BOOL and is_lost)
    ):
        raise NoKernel
    result = ranked(x, window, rank, own)
    if x.ndim == 1:
        return deliver(as_tensor(result, dtype), output)
    is_plain = dtype == x.dtype and not _is_rounded(dtype)
    return deliver(result if is_plain else converted(as_tensor(result, FLOAT64), dtype), output)


def median_cost(
    input: Any, size: Any = None, footprint: Any = None, *_: Any, axes: Any = None, **__: Any
) -> float:
    if np.ndim(input) == 1:
        return np.size(input) * _RANK_LINE_COST
    return np.size(input) * _RANK_PLACE_COST * places_in(axis_count(input, axes), size, footprint)


def _rank_cost(input: Any, *args: Any, **kwargs: Any) -> float:
    return median_cost(input, *args[1:], **kwargs)


@implements(scipy.ndimage.rank_filter, cost=_rank_cost, quirks=[reaches_far, has_nan])
@repeatable_filter
def rank_filter(
    input: ArrayLike,
    rank: int,
    size: Any = None,
    footprint: ArrayLike = None,
    output: Output = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The element of this rank in each window. A negative rank counts from the largest."""
    return _rank_filter(lambda _: as_integer(rank), input, size, footprint, output, mode, cval, origin, axes)


@implements(scipy.ndimage.median_filter, cost=median_cost, quirks=[reaches_far, has_nan])
@repeatable_filter
def median_filter(
    input: ArrayLike,
    size: Any = None,
    footprint: ArrayLike = None,
    output: Output = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The middle element of each window, or the larger of the middle two."""
    return _rank_filter(lambda taps: taps // 2, input, size, footprint, output, mode, cval, origin, axes)


@implements(scipy.ndimage.percentile_filter, cost=_rank_cost, quirks=[reaches_far, has_nan])
@repeatable_filter
def percentile_filter(
    input: ArrayLike,
    percentile: float,
    size: Any = None,
    footprint: ArrayLike = None,
    output: Output = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The element of each window that has this percentage of the others below it."""
    number = as_number(percentile)
    share = percentile if isinstance(percentile, np.floating) else number  # whose own precision SciPy keeps
    share = share + 100.0 if number < 0 else share
    if not 0 <= share <= 100:
        raise NoKernel

    def rank_among(taps: int) -> int:
        return taps - 1 if share == 100 else int(float(taps) * share / 100.0)

    return _rank_filter(rank_among, input, size, footprint, output, mode, cval, origin, axes)
