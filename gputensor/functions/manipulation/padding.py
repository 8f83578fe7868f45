"""`np.pad`: the array is written into the middle of the result, and then the margins, an axis at a time.

With one constant, that is a pending value, which fuses into its users. So is a small array's edge or image.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.autograd.rules import is_tracked
from gputensor.core.dtypes import INT64
from gputensor.core.errors import NoKernel
from gputensor.core.operation import Op
from gputensor.dispatch.operands import ArrayLike, apply, as_tensor, own, positions
from gputensor.dispatch.registry import implements
from gputensor.engine import graph
from gputensor.engine.aliases import Shape
from gputensor.engine.rewrites import canvas
from gputensor.engine.storage import View
from gputensor.functions.manipulation.joining import blank, paste
from gputensor.functions.manipulation.positional import along, coordinate, part, weighted_index
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.formats import fortran_order, is_fortran

# Up to this many elements, writing a constant everywhere costs less than a launch for each margin.
_FILL_ALL = 1 << 17
# And up to this many, so does looking up where each element comes from.
_GATHER_ALL = 1 << 19

#: The widths before and after each axis.
_Widths = list[tuple[int, int]]


class _Side:
    """One margin of one axis. `line` runs from that margin's outer end, and `length` values follow it."""

    def __init__(self, line: TensorBuffer, axis: int, width: int, length: int) -> None:
        self.line, self.axis, self.width, self.length = line, axis, width, length

    def inner(self, start: int, stop: int) -> TensorBuffer:
        """Values that are already there, counted from the margin."""
        return part(self.line, self.axis, self.width + start, self.width + stop)

    def extend(self, values: Any, count: int | None = None) -> None:
        """Fill the `count` places of the margin that are nearest to the values, by default all."""
        count = self.width if count is None else count
        part(self.line, self.axis, self.width - count, self.width)[...] = values
        self.width -= count
        self.length += count


def _constant(side: _Side, value: Any) -> None:
    side.extend(value)


def _edge(side: _Side, _: Any) -> None:
    side.extend(side.inner(0, 1))


def _linear_ramp(side: _Side, end: Any) -> None:
    edge = side.inner(0, 1)
    dtype = np.result_type(end, edge.dtype, 1.0)
    steps = along(positions((side.width,), edge).astype(dtype), side.axis, edge.ndim)
    ramp = steps * ((edge.astype(dtype) - end) / side.width) + end
    side.extend(np.floor(ramp) if edge.dtype.kind in "iu" else ramp)


def _statistic(function: Callable[..., Any], side: _Side, length: int | None) -> None:
    values = side.inner(0, side.length if length is None else min(length, side.length))
    value = function(values, axis=side.axis, keepdims=True)
    side.extend(np.rint(value) if values.dtype.kind in "iu" and value.dtype.kind == "f" else value)


def _wrap(side: _Side, _: Any) -> None:
    while side.width:
        count = min(side.width, side.length)
        side.extend(side.inner(side.length - count, side.length), count)


def _mirror(skip: int, side: _Side, reflect_type: str) -> None:
    """Mirror the values, but for the first `skip`. Each round doubles what the next can mirror."""
    if side.length == 1:
        return _edge(side, None)
    while side.width:
        count = min(side.width, side.length - skip)
        image = part(side.inner(skip, skip + count), side.axis, None, None, -1)
        side.extend(2 * side.inner(0, 1) - image if reflect_type == "odd" else image, count)


#: Each mode's way to fill a margin, its keyword, and that keyword's default.
_MODES: dict[str, tuple[Callable[[_Side, Any], None] | None, str | None, Any]] = {
    "constant": (_constant, "constant_values", 0),
    "edge": (_edge, None, None),
    "empty": (None, None, None),
    "linear_ramp": (_linear_ramp, "end_values", 0),
    "maximum": (partial(_statistic, np.max), "stat_length", None),
    "mean": (partial(_statistic, np.mean), "stat_length", None),
    "median": (partial(_statistic, np.median), "stat_length", None),
    "minimum": (partial(_statistic, np.min), "stat_length", None),
    "reflect": (partial(_mirror, 1), "reflect_type", "even"),
    "symmetric": (partial(_mirror, 0), "reflect_type", "even"),
    "wrap": (_wrap, None, None),
}


def _pairs(values: NDArray[Any], ndim: int) -> Any:
    """A value for each side of each axis. As in NumPy, a single pair keeps its dtype, and a table is weak."""
    if values.ndim < 3 and values.size in (1, 2) and values.shape != (2, 1):
        return [(values.flat[0], values.flat[-1])] * ndim
    return np.broadcast_to(values, (ndim, 2)).tolist()


def _counts(values: NDArray[Any], ndim: int) -> _Widths:
    pairs = [(round(before), round(after)) for before, after in _pairs(values, ndim)]
    if values.size and values.min() < 0:
        raise ValueError("index can't contain negative values")
    return pairs


def _widths(pad_width: Any, ndim: int) -> _Widths:
    if isinstance(pad_width, dict):
        table: list[Any] = [(0, 0)] * ndim
        for axis, width in pad_width.items():
            table[axis] = width if isinstance(width, tuple) else (width, width)
        pad_width = table
    widths = np.asarray(pad_width)
    if widths.dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    return _counts(widths, ndim)


def _settings(mode: str, options: dict[str, Any], ndim: int) -> Any:
    """The value of a mode's keyword for each side of each axis."""
    if mode not in _MODES:
        raise ValueError(f"mode '{mode}' is not supported")
    _, keyword, default = _MODES[mode]
    if unknown := set(options) - {keyword}:
        raise ValueError(f"unsupported keyword arguments for mode '{mode}': {unknown}")
    value = options.get(keyword, default) if keyword else None
    stays_on_device = mode == "constant" and isinstance(value, TensorBuffer) and not value.ndim
    if value is None or keyword == "reflect_type" or stays_on_device:
        return [(value, value)] * ndim
    return (_counts if keyword == "stat_length" else _pairs)(np.asarray(value), ndim)


def _source(distance: Any, index: Any, length: Any, stride: Any, slope: Any, before: Any, after: Any) -> Any:
    image = slope * index + np.where(index < 0, before, after)
    return distance + stride * np.where((index < 0) | (index >= length), image, index)


# The distance so far, plus that to the element which an index outside the array stands for.
_SOURCE = Op(
    "pad_source", _source, {"i": "F(pad_source)(a, b, c, d, e, f, g)"}, {"i": "distances.cl"}, costly=True
)
#: For a length, an index i stands for `slope * i` plus one number before the array, and another after it.
_IMAGES: dict[str, Callable[[int], tuple[int, int, int]]] = {
    "edge": lambda length: (0, 0, length - 1),
    "reflect": lambda length: (-1, 0, 2 * length - 2),
    "symmetric": lambda length: (-1, -1, 2 * length - 1),
    "wrap": lambda length: (1, length, -length),
}


def _is_better_gathered(
    view: View, shape: Shape, widths: _Widths, mode: str, options: dict[str, Any]
) -> bool:
    if mode not in _IMAGES or options.get("reflect_type") == "odd" or is_tracked(view):
        return False
    has_one_image = mode == "edge" or all(max(pair) < n for pair, n in zip(widths, view.shape, strict=True))
    # A gather would have all of a pending storage computed.
    return has_one_image and view.storage.size <= view.size < math.prod(shape) <= _GATHER_ALL


def _gathered(
    array: TensorBuffer, shape: Shape, widths: _Widths, mode: str, order: Shape | None
) -> TensorBuffer:
    """The padded array as one pending value, each element of which is looked up."""
    axes = order or tuple(range(array.ndim))
    stored = array._view.transpose(axes)
    shape, widths = tuple(shape[axis] for axis in axes), [widths[axis] for axis in axes]
    unpadded = tuple(0 if any(pair) else n for pair, n in zip(widths, stored.layout.strides, strict=True))
    distances, bias = weighted_index(shape, unpadded, array)
    for axis, (length, stride) in enumerate(zip(stored.shape, stored.layout.strides, strict=True)):
        if any(widths[axis]):
            index = coordinate(shape, axis, array) - widths[axis][0]
            distances = apply(
                _SOURCE, [INT64] * 7, INT64, distances, index, length, stride, *_IMAGES[mode](length)
            )
    gathered = graph.gather(stored, (distances - bias)._view)
    return own(gathered.transpose(tuple(map(axes.index, range(array.ndim)))))


@implements(np.pad)
def pad(array: ArrayLike, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> TensorBuffer:
    """An array with margins."""
    if callable(mode):
        raise NoKernel
    array = as_tensor(array)
    view, ndim = array._view, array.ndim
    widths, settings = _widths(pad_width, ndim), _settings(mode, kwargs, ndim)
    fill = _MODES[mode][0]
    for axis, length in enumerate(array.shape):
        if not length and any(widths[axis]) and mode not in ("constant", "empty"):
            raise ValueError(f"can't extend empty axis {axis} using modes other than 'constant' or 'empty'")
    if mode in ("maximum", "minimum") and array.size and any(0 in pair for pair in settings):
        raise ValueError("stat_length of 0 yields no value for padding")
    shape = tuple(length + sum(pair) for length, pair in zip(array.shape, widths, strict=True))
    is_only_fortran = is_fortran(view.layout) and not view.layout.contiguous
    order = fortran_order(ndim) if is_only_fortran else None
    if _is_better_gathered(view, shape, widths, mode, kwargs):
        return _gathered(array, shape, widths, mode, order)
    one_constant = mode == "constant" and np.ndim(kwargs.get("constant_values", 0)) == 0
    padded = (
        own(canvas(shape, array.dtype, order, [view]))
        if one_constant
        else blank(shape, array.dtype, [view], order)
    )
    if one_constant and ndim and (padded._view.storage.node or padded.size <= _FILL_ALL):
        padded[...], fill = settings[0][0], None
    paste(padded, [(tuple(before for before, _ in widths), view)])
    if fill is None or not padded.size:
        return padded
    middle = [slice(before, before + length) for length, (before, _) in zip(array.shape, widths, strict=True)]
    for axis in range(ndim):
        # Earlier axes have their margins by now, and so give the corners.
        region = padded[(..., *middle[axis + 1 :])]
        for step, width, setting in zip((1, -1), widths[axis], settings[axis], strict=True):
            if width:
                fill(_Side(part(region, axis, None, None, step), axis, width, array.shape[axis]), setting)
    return padded
