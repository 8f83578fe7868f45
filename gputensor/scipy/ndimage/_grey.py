"""Grey-scale morphology. Every function has the same arguments, and is made of an erosion and a dilation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.ndimage

from gputensor.backends.primitives.stencil import MAXIMUM, MINIMUM
from gputensor.core.dtypes import BOOL, FLOAT64, DType
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor
from gputensor.scipy._constants import repeatable_filter
from gputensor.scipy._mirroring import implements
from gputensor.scipy.ndimage._arguments import Output, as_axes, deliver, for_each_axis, is_array
from gputensor.scipy.ndimage._ranks import EXTREME_QUIRKS, extreme_cost, extreme_filter, image_and_dtype
from gputensor.scipy.ndimage._windows import mirrored_origin, on_host, overwrite_input, parked
from gputensor.tensor.buffer import TensorBuffer


class _Element(NamedTuple):
    """A structuring element, and how it is laid over an image."""

    size: Any
    footprint: Any
    structure: Any
    mode: Any
    cval: Any
    origin: Any
    axes: tuple[int, ...]

    def erode(self, x: TensorBuffer, dtype: DType) -> TensorBuffer:
        return extreme_filter(MINIMUM, x, dtype, *self)

    def dilate(self, x: TensorBuffer, dtype: DType) -> TensorBuffer:
        footprint, structure = (None if each is None else np.flip(each) for each in self[1:3])
        given, count = structure if footprint is None else footprint, len(self.axes)
        sizes = for_each_axis(self.size if given is None else given.shape, count)
        origin = list(map(mirrored_origin, for_each_axis(self.origin, count), sizes))
        return extreme_filter(
            MAXIMUM, x, dtype, *self._replace(footprint=footprint, structure=structure, origin=origin)
        )

    def opening(self, x: TensorBuffer, dtype: DType, output: Output) -> TensorBuffer:
        return self.dilate(parked(self.erode(x, x.dtype), x, output), dtype)

    def closing(self, x: TensorBuffer, dtype: DType, output: Output) -> TensorBuffer:
        return self.erode(parked(self.dilate(x, x.dtype), x, output), dtype)


#: Takes the element, the input, the dtype of `output`, and `output`.
_Body = Callable[[_Element, TensorBuffer, DType, Output], TensorBuffer]


def _operation(theirs: Callable[..., Any], filters: int) -> Callable[[_Body], Callable[..., Any]]:
    """Make a body the implementation of one of SciPy's functions, which runs so many filters."""

    def cost(
        input: Any, size: Any = None, footprint: Any = None, structure: Any = None, *_: Any, **named: Any
    ) -> float:
        return filters * extreme_cost(input, size, structure if footprint is None else footprint, **named)

    def register(body: _Body) -> Callable[..., Any]:
        def function(
            input: ArrayLike,
            size: Any = None,
            footprint: ArrayLike = None,
            structure: ArrayLike = None,
            output: Output = None,
            mode: Any = "reflect",
            cval: Any = 0.0,
            origin: Any = 0,
            *,
            axes: Any = None,
        ) -> Any:
            x, dtype = image_and_dtype(input, output, footprint, structure)
            flags = None if footprint is None else on_host(footprint, bool)
            heights = None if structure is None else on_host(structure, FLOAT64)
            element = _Element(size, flags, heights, mode, cval, origin, as_axes(axes, x.ndim))
            return deliver(body(element, x, dtype, output), output)

        repeated = repeatable_filter(function)
        return implements(theirs, cost=cost, compiles=1 + filters, quirks=EXTREME_QUIRKS)(repeated)

    return register


def _check_difference(x: TensorBuffer, dtype: DType) -> None:
    """SciPy subtracts into its result, which NumPy refuses for bools, and from floats into integers."""
    common = np.promote_types(x.dtype, dtype)
    if common == BOOL or not np.can_cast(common, dtype, "same_kind"):
        raise NoKernel


@_operation(scipy.ndimage.grey_erosion, 1)
def grey_erosion(element: _Element, x: TensorBuffer, dtype: DType, output: Output) -> TensorBuffer:
    return element.erode(x, dtype)


@_operation(scipy.ndimage.grey_dilation, 1)
def grey_dilation(element: _Element, x: TensorBuffer, dtype: DType, output: Output) -> TensorBuffer:
    return element.dilate(x, dtype)


@_operation(scipy.ndimage.grey_opening, 2)
def grey_opening(element: _Element, x: TensorBuffer, dtype: DType, output: Output) -> TensorBuffer:
    return element.opening(x, dtype, output)


@_operation(scipy.ndimage.grey_closing, 2)
def grey_closing(element: _Element, x: TensorBuffer, dtype: DType, output: Output) -> TensorBuffer:
    return element.closing(x, dtype, output)


@_operation(scipy.ndimage.morphological_gradient, 2)
def morphological_gradient(element: _Element, x: TensorBuffer, dtype: DType, output: Output) -> TensorBuffer:
    dtype = dtype if is_array(output) else x.dtype  # SciPy ignores a dtype here
    _check_difference(x, dtype)
    return as_tensor(parked(element.dilate(x, x.dtype), x, output) - element.erode(x, dtype), dtype)


@_operation(scipy.ndimage.morphological_laplace, 2)
def morphological_laplace(element: _Element, x: TensorBuffer, dtype: DType, output: Output) -> TensorBuffer:
    dtype = dtype if is_array(output) else x.dtype
    _check_difference(x, dtype)
    total = as_tensor(parked(element.dilate(x, x.dtype), x, output) + element.erode(x, dtype), dtype)
    for _ in range(2):
        overwrite_input(total, x, output)
        total = as_tensor(total - x, dtype)
    return total


def _tophat(
    make: Callable[[], TensorBuffer], x: TensorBuffer, dtype: DType, output: Output, is_white: bool
) -> TensorBuffer:
    if not (is_logical := x.dtype == dtype == BOOL):
        _check_difference(x, dtype)
    overwrite_input(background := make(), x, output)
    return as_tensor(x ^ background if is_logical else x - background if is_white else background - x, dtype)


@_operation(scipy.ndimage.white_tophat, 2)
def white_tophat(element: _Element, x: TensorBuffer, dtype: DType, output: Output) -> TensorBuffer:
    return _tophat(lambda: element.opening(x, dtype, output), x, dtype, output, True)


@_operation(scipy.ndimage.black_tophat, 2)
def black_tophat(element: _Element, x: TensorBuffer, dtype: DType, output: Output) -> TensorBuffer:
    return _tophat(lambda: element.closing(x, dtype, output), x, dtype, output, False)
