"""What the filters share: where their windows lie, their constants, and SciPy's casts."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.primitives.stencil import Window, casts
from gputensor.core.dtypes import BOOL, DType
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor
from gputensor.engine.aliases import Shape
from gputensor.scipy._quirks import Arguments, first_array
from gputensor.scipy.ndimage._arguments import (
    Output,
    as_axes,
    as_integer,
    deliver,
    for_each_axis,
    is_array,
    mode_of,
)
from gputensor.tensor.buffer import TensorBuffer

UINT8 = np.dtype(np.uint8)
# SciPy 1.17 reflects an image wrongly from this many of its lengths past an end.
_FAR_LENGTHS = 4


def as_number(value: Any, is_complex: bool = False) -> Any:
    """A scalar argument, such as `cval`, as a float or a complex number."""
    if isinstance(value, (TensorBuffer, np.ndarray)) and not value.ndim:
        value = np.asarray(value)[()]
    if not isinstance(value, (numbers.Complex if is_complex else numbers.Real, np.bool_)):
        raise NoKernel
    return complex(value) if is_complex else float(value)  # type: ignore[arg-type]


def on_host(values: ArrayLike, dtype: Any) -> NDArray[Any]:
    """A small array that decides which kernel runs, such as a footprint."""
    if isinstance(values, TensorBuffer) and not values.requires_grad:
        values = values.download()
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or not array.size:
        raise NoKernel
    return array.astype(dtype, copy=False)


def mirrored_origin(origin: Any, size: Any) -> int:
    """The origin with which a window, turned round, has the same element over the result."""
    return -as_integer(origin) - 1 + as_integer(size) % 2


def _before(size: int, origin: Any) -> int:
    if not 0 <= (before := size // 2 + as_integer(origin)) < size:
        raise NoKernel
    return before


def line_window(ndim: int, axis: int, size: int, origin: Any, mode: Any) -> Window:
    """A window along one axis."""
    shape, before = [1] * ndim, [0] * ndim
    shape[axis], before[axis] = size, _before(size, origin)
    return Window(tuple(shape), tuple(before), mode_of(mode))


def on_all_axes(ndim: int, axes: tuple[int, ...], shape: Shape, origin: Any) -> tuple[Shape, list[Any]]:
    """The shape of a window and its origins, given for some axes.

    As in SciPy, the shape goes to the axes in increasing order, and so do the origins if all axes are named.
    """
    origins = for_each_axis(origin, len(axes))
    if len(shape) != len(axes) or not all(shape):
        raise NoKernel
    if len(axes) == ndim:
        return shape, origins
    sizes, shifts = dict(zip(sorted(axes), shape, strict=True)), dict(zip(axes, origins, strict=True))
    return tuple(sizes.get(axis, 1) for axis in range(ndim)), [shifts.get(axis, 0) for axis in range(ndim)]


def window_of(shape: Shape, origins: list[Any], mode: Any, footprint: NDArray[Any] | None = None) -> Window:
    """A window over all axes. `footprint` is of bools, and may lack axes of length 1."""
    flags = None if footprint is None or footprint.all() else (footprint != 0).tobytes()
    return Window(shape, tuple(map(_before, shape, origins)), mode_of(mode), flags)


def reaches_far(given: Arguments) -> bool:
    """A quirk: whether a window overhangs the image by so much that SciPy reads the wrong elements."""
    shape = first_array(given).shape
    axes = as_axes(given.get("axes"), len(shape))
    arrays = [given[name] for name in ("weights", "footprint", "structure") if given.get(name) is not None]
    sizes = np.shape(arrays[0]) if arrays else for_each_axis(given.get("size"), len(axes))
    if len(shape) == 1:  # whose ranks have a method of their own, which goes wrong sooner
        return bool(sizes[0] > shape[0])
    if given.get("mode") in ("constant", "nearest", "mirror", "wrap"):
        return False
    shift = max(map(abs, for_each_axis(given.get("origin", 0), len(axes))), default=0)
    # An array's axes go to the image's in increasing order, and sizes may go in the order given.
    pairs = (pair for order in (axes, sorted(axes)) for pair in zip(order, sizes, strict=True))
    return any(shape[axis] > 1 and size // 2 + shift >= _FAR_LENGTHS * shape[axis] for axis, size in pairs)


def stored_as(dtype: DType) -> DType:
    """The dtype of a result until it is done. SciPy casts to bool as to a byte, so 0.5 and 256 are false."""
    return UINT8 if dtype == BOOL else dtype


def converted(x: TensorBuffer, dtype: DType) -> TensorBuffer:
    """`x` as SciPy's loops would store it in this dtype. It is `x` itself if that has the dtype."""
    for each in (*casts(x.dtype, stored_as(dtype)), dtype) if x.dtype != dtype else ():
        x = as_tensor(x, each)
    return x


def copied(x: TensorBuffer, dtype: DType) -> TensorBuffer:
    """The result of a filter that has nothing to do."""
    return x.astype(dtype, order="C")  # type: ignore[no-any-return]


def overwrite_input(result: TensorBuffer, x: TensorBuffer, output: Output) -> None:
    """Write an early result to `output` if that is the input's memory: SciPy's later steps would see it."""
    if is_array(output) and np.may_share_memory(x, output):
        deliver(result, output)


def parked(early: TensorBuffer, x: TensorBuffer, output: Output) -> TensorBuffer:
    """An early result, moved to `output` to save its memory if that can hold it and is not the input's."""
    fits = isinstance(output, TensorBuffer) and (output.dtype, output.device) == (early.dtype, early.device)
    if not fits or early.requires_grad or np.may_share_memory(x, output):
        return early
    return deliver(early, output)  # type: ignore[no-any-return]


def places_in(ndim: int, size: Any, *footprints: Any) -> int:
    """How many places a window has, for a call's cost."""
    for footprint in footprints:
        if footprint is not None:
            return int(np.size(footprint))
    return int(math.prod(size) if np.iterable(size) else size**ndim)


def axis_count(input: Any, axes: Any) -> int:
    """Along how many axes a filter works, for a call's cost."""
    return int(np.ndim(input) if axes is None else np.size(axes))
