"""Resampling images. Each function says where its points lie, as formulas that fuse into the gather.

The formulas round as SciPy's do, since a point that moves by one bit may change sides of an edge.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.ndimage
import scipy.special

from gputensor.autograd.algebra import untracked
from gputensor.autograd.attaching import with_gradient_of
from gputensor.autograd.rules import is_tracked
from gputensor.backends.primitives.boundary import CONSTANT, MIRROR, NEAREST, REFLECT, WRAP
from gputensor.backends.primitives.splines import OVERLAP, Spline
from gputensor.core.dtypes import FLOAT64, INT64, DType, real_dtype
from gputensor.core.errors import NoKernel
from gputensor.core.origins import caller_level
from gputensor.dispatch.operands import (
    ArrayLike,
    as_tensor,
    first_tensor,
    has_no_float64_kernels,
    home_of,
    own,
)
from gputensor.engine import graph, hosted
from gputensor.engine.aliases import Shape
from gputensor.engine.recipes import repeatable
from gputensor.engine.trace import warn
from gputensor.functions.manipulation.positional import coordinate
from gputensor.scipy._constants import repeatable_filter
from gputensor.scipy._mirroring import implements
from gputensor.scipy._quirks import Arguments, is_not_finite
from gputensor.scipy.ndimage._arguments import (
    Output,
    as_axes,
    as_axis,
    as_image,
    as_integer,
    deliver,
    for_each_axis,
    is_array,
    output_dtype,
)
from gputensor.scipy.ndimage._splines import coefficients, values_at
from gputensor.tensor.buffer import TensorBuffer

#: For each mode: how coordinates are folded, how taps are extended, and how the prefilter extends its lines.
_MODES = {
    "constant": (CONSTANT, MIRROR, MIRROR),
    "grid-constant": (NEAREST, CONSTANT, MIRROR),
    "nearest": (NEAREST, NEAREST, REFLECT),
    "mirror": (MIRROR, MIRROR, MIRROR),
    "reflect": (REFLECT, REFLECT, REFLECT),
    "grid-mirror": (REFLECT, REFLECT, REFLECT),
    "wrap": (OVERLAP, MIRROR, MIRROR),
    "grid-wrap": (WRAP, WRAP, WRAP),
}
# Where the prefilter has no exact way to extend a line, SciPy first pads it by this much.
_MARGIN = 12
# With more axes, their coordinates would not fit among a kernel's arguments.
_MOST_AXES = 12
# SciPy's nanoseconds for an element of a prefilter's pass, for a point, and for one of a point's taps.
_FILTER_COST, _POINT_COST, _TAP_COST = 10, 15, 4
# SciPy casts coordinates to 64-bit integers. From about here on they fold inexactly, and then overflow.
_FARTHEST = 2.0**52


def _cost(input: Any, points: float, order: int, rank: int | None = None) -> float:
    rank = rank or np.ndim(input)
    filtering = _FILTER_COST * rank * np.size(input) * (order > 1)
    return float(filtering + points * (_POINT_COST + _TAP_COST * (order + 1) ** rank))


def _checked(input: ArrayLike, order: Any, mode: Any) -> tuple[TensorBuffer, int]:
    image, order = as_image(input, "biufc"), as_integer(order)
    if not (0 <= order <= 5 and isinstance(mode, str) and mode in _MODES and 0 < image.ndim <= _MOST_AXES):
        raise NoKernel
    if has_no_float64_kernels(image) and not is_tracked(image):
        raise NoKernel
    return image, order


def _numbers(value: Any) -> Any:
    """A few real numbers as float64: an ndarray, unless their gradient is wanted."""
    if is_tracked(value):
        return as_tensor(as_image(value), FLOAT64)
    numbers = np.asarray(
        hosted.replacing_arrays(value, lambda x: x.download() if isinstance(x, TensorBuffer) else x)
    )
    if numbers.dtype.kind not in "biuf":
        raise NoKernel
    return numbers.astype(FLOAT64)


def _one_for_each_axis(value: Any, count: int) -> Any:
    numbers = _numbers(value)
    if numbers.shape not in ((), (count,)):
        raise NoKernel
    return np.broadcast_to(numbers, (count,))


def _by_parts(
    image: TensorBuffer, dtype: DType, function: Callable[[Any, DType], TensorBuffer]
) -> TensorBuffer:
    """`function(part, dtype)` for a real image, or for both parts of a complex one. `part` picks one."""
    if image.dtype.kind != "c":
        return function(lambda x: x, dtype)
    result = function(np.real, real_dtype(dtype)).astype(dtype)
    result.imag[...] = function(np.imag, real_dtype(dtype))
    return result


def _indices(shape: Shape, *arguments: Any) -> list[TensorBuffer]:
    """Each element's index along each axis, on the device of our first array among the arguments."""
    if not shape or len(shape) > _MOST_AXES or min(shape) < 0 or (like := first_tensor(arguments)) is None:
        raise NoKernel
    return [coordinate(shape, axis, like) for axis in range(len(shape))]


def _resampled(
    image: TensorBuffer,
    points: Sequence[TensorBuffer],
    output: Output,
    order: int,
    mode: str,
    cval: Any,
    prefilter: bool,
    axes: tuple[int, ...] | None = None,
) -> Any:
    """The image at some points. Along any axis that is not among `axes`, they are indices."""
    shape, is_complex, home = points[0].shape, image.dtype.kind == "c", home_of(image, *points)
    dtype, axes = output_dtype(output, image.dtype, shape, is_complex), axes or tuple(range(image.ndim))
    cval = np.asarray(cval.download() if isinstance(cval, TensorBuffer) and not is_tracked(cval) else cval)
    if cval.ndim or cval.dtype.kind not in "biuf" + "c" * is_complex or not image.size:
        raise NoKernel
    if 0 in shape:
        return deliver(own(graph.fill(dtype.type(0), shape, home)), output)
    fold, beyond, filter_mode = _MODES[mode]
    filters = prefilter and order > 1
    widths = [(_MARGIN * (filters and fold == NEAREST and axis in axes),) * 2 for axis in range(image.ndim)]
    points = [
        as_tensor(x, FLOAT64) + width if width else x for x, (width, _) in zip(points, widths, strict=True)
    ]

    def padded(samples: TensorBuffer, outside: Any) -> Any:
        if fold != NEAREST:
            return samples
        if beyond == NEAREST:
            return np.pad(samples, widths, "edge")
        return np.pad(samples, widths, constant_values=outside)

    def values(part: Any, dtype: DType) -> TensorBuffer:
        table, outside = part(image), part(cval)[()]
        if filters:
            table = coefficients(padded(table, outside), axes, order, filter_mode, dtype.kind != "f", home)
        return values_at(table, points, Spline(order, axes, fold, beyond, float(outside)), dtype)

    return deliver(_by_parts(image, dtype, values), output)


def _filtered(image: TensorBuffer, axes: Sequence[int], order: int, output: Output, mode: str) -> Any:
    """The prefilter. SciPy stores its result after each axis, so any dtype but float64 rounds each time."""

    def values(part: Any, dtype: DType) -> TensorBuffer:
        found = part(image)
        for group in [axes] if dtype == FLOAT64 else [[axis] for axis in axes]:
            found = coefficients(found, group, order, _MODES[mode][2], dtype.kind != "f", home_of(image))
            if dtype.kind != "f":  # as C does it: by way of a wide integer, and a bool is a byte
                found = found.astype(INT64).astype(np.uint8 if dtype.kind == "b" else dtype)
            found = as_tensor(found, dtype)
        return found.astype(dtype, order="C", copy=False)

    dtype = output_dtype(output, image.dtype, image.shape, image.dtype.kind == "c")
    if dtype.kind == "b" and len(axes) > 1:
        raise NoKernel
    return deliver(image.astype(dtype, order="C") if order < 2 else _by_parts(image, dtype, values), output)


@implements(scipy.ndimage.spline_filter1d, cost=_FILTER_COST, quirks=[is_not_finite])
@repeatable
def spline_filter1d(
    input: ArrayLike, order: int = 3, axis: int = -1, output: Output = np.float64, mode: str = "mirror"
) -> Any:
    """The coefficients of the spline through the samples along one axis."""
    image, order = _checked(input, order, mode)
    return _filtered(image, [as_axis(axis, image.ndim)], order, output, mode)


@implements(
    scipy.ndimage.spline_filter, cost=lambda input, *_, **__: _cost(input, 0, 3), quirks=[is_not_finite]
)
@repeatable
def spline_filter(input: ArrayLike, order: int = 3, output: Output = np.float64, mode: str = "mirror") -> Any:
    """The coefficients of the spline through the samples."""
    image, order = _checked(input, order, mode)
    if order < 2:
        raise NoKernel
    return _filtered(image, range(image.ndim), order, output, mode)


def _mapping_cost(
    input: Any, coordinates: Any, output: Any = None, order: int = 3, *_: Any, **__: Any
) -> float:
    shape = coordinates.shape[1:] if is_array(coordinates) else np.shape(coordinates[0])
    return _cost(input, math.prod(shape), order)


def _has_far_points(given: Arguments) -> bool:
    """A quirk: an infinite or huge coordinate, which overflows in SciPy unless the mode is `constant`."""
    if given.get("mode", "constant") == "constant":
        return False
    points = given["coordinates"]
    is_listed = isinstance(points, (list, tuple)) and all(map(is_array, points))
    arrays = map(as_image, points if is_listed else [points])
    return any(each.itemsize > 2 and np.any(abs(each) >= _FARTHEST) for each in arrays)


@implements(scipy.ndimage.map_coordinates, cost=_mapping_cost, compiles=3, quirks=[_has_far_points])
@repeatable
def map_coordinates(
    input: ArrayLike,
    coordinates: ArrayLike,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    """The image at the points whose coordinates lie along the first axis of `coordinates`."""
    image, order = _checked(input, order, mode)
    is_listed = isinstance(coordinates, (list, tuple)) and all(map(is_array, coordinates))
    if not is_listed and not (coordinates := as_image(coordinates)).ndim:
        raise NoKernel
    if len(coordinates) != image.ndim or not all(np.ndim(each) for each in coordinates):
        raise NoKernel
    points = [as_image(each) for each in coordinates]
    if len({each.shape for each in points}) > 1:
        raise NoKernel
    return _resampled(image, points, output, order, mode, cval, prefilter)


def _combined(indices: Sequence[TensorBuffer], factors: Any, offset: Any) -> Any:
    for index, factor in zip(indices, factors, strict=True):
        offset = offset + index * factor
    return offset


def _moves_far(given: Arguments) -> bool:
    """A quirk: coordinates that overflow in SciPy, from a transform that is huge or not finite."""
    parts = {name: _numbers(given[name]) for name in ("matrix", "offset", "shift") if name in given}
    if "matrix" in parts and parts["matrix"].ndim == 1 and not parts["matrix"].all():
        return True  # the offset is divided by it
    return not all((abs(each) < _FARTHEST).all() for each in parts.values())


def _affine_cost(
    input: Any,
    matrix: Any,
    offset: Any = 0,
    output_shape: Any = None,
    output: Any = None,
    order: int = 3,
    *_: Any,
    **__: Any,
) -> float:
    return _cost(input, math.prod(np.shape(input) if output_shape is None else output_shape), order)


@implements(scipy.ndimage.affine_transform, cost=_affine_cost, compiles=3, quirks=[_moves_far])
@repeatable_filter
def affine_transform(
    input: ArrayLike,
    matrix: ArrayLike,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    """The image at `matrix @ index + offset`, for each index of the result."""
    image, order = _checked(input, order, mode)
    if output_shape is None:
        output_shape = output.shape if is_array(output) else image.shape
    indices = _indices(tuple(map(as_integer, output_shape)), input, matrix, offset, output)
    matrix, rank = _numbers(matrix), image.ndim
    if matrix.shape == (rank + 1, rank + 1) and np.array_equal(
        untracked(matrix)[rank], np.eye(rank + 1)[rank]
    ):
        matrix = matrix[:rank]
    if matrix.shape == (rank, rank + 1):
        matrix, offset = matrix[:, :rank], matrix[:, rank]
    offset = _one_for_each_axis(offset, rank)
    if matrix.shape == (rank, len(indices)):
        points = [_combined(indices, row, start) for row, start in zip(matrix, offset, strict=True)]
    elif matrix.shape == (rank,) == (len(indices),):
        points = [
            (i + start) * scale for i, start, scale in zip(indices, offset / matrix, matrix, strict=True)
        ]
    else:
        raise NoKernel
    return _resampled(image, points, output, order, mode, cval, prefilter)


def _shift_cost(input: Any, shift: Any, output: Any = None, order: int = 3, *_: Any, **__: Any) -> float:
    return _cost(input, np.size(input), order)


@implements(scipy.ndimage.shift, cost=_shift_cost, compiles=3, quirks=[_moves_far])
@repeatable
def shift(
    input: ArrayLike,
    shift: Any,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    """The image, moved by any distance along each axis."""
    image, order = _checked(input, order, mode)
    indices, distances = _indices(image.shape, input, shift, output), _one_for_each_axis(shift, image.ndim)
    points = [index - distance for index, distance in zip(indices, distances, strict=True)]
    return _resampled(image, points, output, order, mode, cval, prefilter)


def _zoom_cost(input: Any, zoom: Any, output: Any = None, order: int = 3, *_: Any, **__: Any) -> float:
    factor = math.prod(zoom) if isinstance(zoom, (list, tuple, np.ndarray)) else zoom ** np.ndim(input)
    return _cost(input, np.size(input) * (1 if isinstance(factor, TensorBuffer) else factor), order)


@implements(scipy.ndimage.zoom, cost=_zoom_cost, compiles=3)
@repeatable
def zoom(
    input: ArrayLike,
    zoom: Any,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Any:
    """The image, stretched by a factor along each axis."""
    image, order = _checked(input, order, mode)
    factors = for_each_axis(zoom, image.ndim)
    shape = tuple(round(n * factor) for n, factor in zip(image.shape, factors, strict=True))
    if prefilter and all(factor == 1 for factor in factors):
        dtype = output_dtype(output, image.dtype, shape, image.dtype.kind == "c")
        return deliver(image.astype(dtype, order="C"), output)
    points, ends = [], 0 if grid_mode else 1
    for index, old, new in zip(_indices(shape, input, zoom, output), image.shape, shape, strict=True):
        scale = (old - ends) / (new - ends) if new != ends else 1.0
        points.append((index + 0.5) * scale - 0.5 if grid_mode else index * scale)
    if grid_mode and mode in ("constant", "wrap"):
        message = f"It is recommended to use mode = grid-{mode} instead of {mode} when grid_mode is True."
        warn(message, UserWarning, caller_level())
    return _resampled(image, points, output, order, mode, cval, prefilter)


def _rotation_cost(
    input: Any,
    angle: Any,
    axes: Any = None,
    reshape: Any = True,
    output: Any = None,
    order: int = 3,
    *_: Any,
    **__: Any,
) -> float:
    return _cost(input, np.size(input), order, 2)


@implements(scipy.ndimage.rotate, cost=_rotation_cost, compiles=3)
@repeatable
def rotate(
    input: ArrayLike,
    angle: Any,
    axes: Any = (1, 0),
    reshape: bool = True,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    """The image, turned by some degrees in the plane of two axes."""
    image, order = _checked(input, order, mode)
    axes = tuple(sorted(as_axes(list(axes), image.ndim)))
    degrees = untracked(angle).download()[()] if isinstance(angle, TensorBuffer) else angle
    if len(axes) != 2 or _numbers(degrees).ndim or not np.isfinite(degrees):
        raise NoKernel
    cosine, sine = scipy.special.cosdg(degrees), scipy.special.sindg(degrees)
    matrix: Any = np.array([[cosine, sine], [-sine, cosine]])
    height, width = old = new = np.array([image.shape[axis] for axis in axes])
    if reshape:
        corners = matrix @ [[0, 0, height, height], [0, width, 0, width]]
        new = (np.ptp(corners, axis=1) + 0.5).astype(int)
    if is_tracked(angle):
        turn = np.radians(as_tensor(angle, FLOAT64))
        turned = np.cos(turn) * np.eye(2) + np.sin(turn) * np.array([[0, 1], [-1, 0]])
        matrix = with_gradient_of(turned, "rotate", matrix.astype(FLOAT64))
    offset = (old - 1) / 2 - matrix @ ((new - 1) / 2)
    shape = tuple(int(new[axes.index(axis)]) if axis in axes else n for axis, n in enumerate(image.shape))
    points = _indices(shape, input, angle, output)
    plane = [points[axis] for axis in axes]
    for axis, row, start in zip(axes, matrix, offset, strict=True):
        points[axis] = _combined(plane, row, start)
    return _resampled(image, points, output, order, mode, cval, prefilter, axes)
