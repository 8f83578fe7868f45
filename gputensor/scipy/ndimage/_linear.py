"""Correlation, convolution, and the Gaussian and uniform filters.

Like SciPy's, each works in float64, adds in SciPy's order, and casts to the result's dtype after each axis.
So results have SciPy's very bits wherever a device has fast float64.
"""

import numbers
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import scipy.ndimage
from numpy.typing import NDArray

from gputensor.autograd.algebra import conj, untracked
from gputensor.backends.primitives import stencil
from gputensor.backends.primitives.stencil import Window
from gputensor.core.dtypes import FLOAT32, FLOAT64, DType
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor
from gputensor.engine.recipes import repeatable
from gputensor.scipy._constants import Weights, as_weights, repeatable_filter
from gputensor.scipy._mirroring import implements
from gputensor.scipy._quirks import is_not_finite
from gputensor.scipy._stencils import beside, by_parts, packed, sums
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
from gputensor.scipy.ndimage._windows import (
    as_number,
    axis_count,
    copied,
    line_window,
    mirrored_origin,
    on_all_axes,
    reaches_far,
    stored_as,
    window_of,
)
from gputensor.tensor.buffer import TensorBuffer

#: A window, and its weights or None for a mean.
Pass = tuple[Window, Weights | None]

_EPSILON = np.finfo(FLOAT64).eps
# SciPy leaves an axis alone if its sigma is no more than this.
_NO_SIGMA = 1e-15
_CACHED_KERNELS = 256
# float32 holds every integer up to this.
_EXACT_IN_SINGLE = 1 << 24
# About how many nanoseconds SciPy takes for an element in one pass, and more for each weight.
PASS_COST, _LINE_WEIGHT_COST, _WEIGHT_COST = 6, 0.4, 0.8
# A running sum along a line fills no vector, so on a CPU it gains nothing on less than this.
_LEAST_LINE_MEAN_BYTES = 1 << 20


def _line_order(weights: Weights, dtype: DType) -> int:
    """The order in which SciPy adds along one axis. Only an integer result is worth waiting to find out."""
    if isinstance(weights, TensorBuffer):
        if dtype.kind == "f":
            return stencil.LAST_FIRST_SUM
        weights = untracked(weights).download()
    return _order_of(weights.astype(FLOAT64).tobytes())


@lru_cache(_CACHED_KERNELS)
def _order_of(weights: bytes) -> int:
    values = np.frombuffer(weights, FLOAT64)
    half = values.size // 2
    for order, sign in (
        ((stencil.SYMMETRIC_SUM, -1), (stencil.ANTISYMMETRIC_SUM, 1)) if values.size % 2 else ()
    ):
        with np.errstate(all="ignore"):
            if not (abs(values[:half] + sign * values[:half:-1]) > _EPSILON).any():
                return order
    return stencil.LAST_FIRST_SUM


def _is_exact_in_single(x: TensorBuffer, weights: Weights | None, cval: float) -> bool:
    """Whether every partial sum is an integer that float32 holds, as for `sobel` of bytes."""
    if x.dtype.itemsize > 2 or not isinstance(weights, np.ndarray) or not cval.is_integer():
        return False
    values, largest = weights.astype(FLOAT64), max(1 << 8 * x.dtype.itemsize, abs(cval))
    return bool(
        (values == np.rint(values)).all() and 2 * abs(values).max() * values.size < _EXACT_IN_SINGLE / largest
    )


def _real_pass(
    window: Window, is_line: bool, x: TensorBuffer, weights: Weights | None, cval: float, dtype: DType
) -> TensorBuffer:
    if weights is None:
        return sums(x, None, window, stencil.MEAN, cval, x.shape, dtype, None)
    fold = _line_order(weights, dtype) if is_line else stencil.SPARING_SUM
    is_single = _is_exact_in_single(x, weights, cval)
    return sums(x, packed(weights), window, fold, cval, x.shape, dtype, FLOAT32 if is_single else None)


def filtered(
    x: TensorBuffer, passes: Iterable[Pass], cval: Any, dtype: DType, are_lines: bool = True
) -> TensorBuffer:
    """A new array of this dtype: `x` after each pass in turn."""
    result, cval = x, as_number(cval, x.dtype.kind == "c")
    for window, weights in passes:
        real_filter = partial(_real_pass, window, are_lines)
        if dtype.kind == "c":
            result = by_parts(real_filter, result, weights, cval, dtype)
        else:
            result = real_filter(result, weights, cval, stored_as(dtype))
    return copied(x, dtype) if result is x else as_tensor(result, dtype)


def image_and_dtype(input: ArrayLike, output: Output, *weights: Any) -> tuple[TensorBuffer, DType]:
    """The input of a linear filter, and the dtype of its result."""
    x = as_image(beside(input, output, *weights), "biufc")
    is_complex = any(as_tensor(each).dtype.kind == "c" for each in (x, *weights))
    return x, output_dtype(output, x.dtype, x.shape, is_complex)


def _correlate_line(
    input: ArrayLike,
    given: ArrayLike,
    axis: Any,
    output: Output,
    mode: Any,
    cval: Any,
    origin: Any,
    flips: bool,
) -> Any:
    (x, dtype), weights = image_and_dtype(input, output, given), as_weights(given)
    if weights.ndim != 1 or not weights.size:
        raise NoKernel
    origin = mirrored_origin(origin, weights.size) if flips else origin
    window = line_window(x.ndim, as_axis(axis, x.ndim), weights.size, origin, mode)
    return deliver(filtered(x, [(window, weights[::-1] if flips else conj(weights))], cval, dtype), output)


def _line_cost(input: Any, weights: Any, *_: Any, **__: Any) -> float:
    return np.size(input) * (PASS_COST + _LINE_WEIGHT_COST * np.size(weights))


@implements(scipy.ndimage.correlate1d, cost=_line_cost)
@repeatable_filter
def correlate1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    """The correlation with a vector, along one axis."""
    return _correlate_line(input, weights, axis, output, mode, cval, origin, False)


@implements(scipy.ndimage.convolve1d, cost=_line_cost)
@repeatable_filter
def convolve1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    """The convolution with a vector, along one axis."""
    return _correlate_line(input, weights, axis, output, mode, cval, origin, True)


def _correlate(
    input: ArrayLike,
    given: ArrayLike,
    output: Output,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
    flips: bool,
) -> Any:
    (x, dtype), weights = image_and_dtype(input, output, given), as_weights(given)
    shape, origins = on_all_axes(x.ndim, as_axes(axes, x.ndim), weights.shape, origin)
    if not weights.ndim:
        raise NoKernel
    window = window_of(shape, list(map(mirrored_origin, origins, shape)) if flips else origins, mode)
    only = window, np.flip(weights) if flips else conj(weights)
    return deliver(filtered(x, [only], cval, dtype, are_lines=False), output)


def _cost(input: Any, weights: Any, *_: Any, **__: Any) -> float:
    return np.size(input) * (PASS_COST / 2 + _WEIGHT_COST * np.size(weights))


@implements(scipy.ndimage.correlate, cost=_cost, quirks=[reaches_far])
@repeatable_filter
def correlate(
    input: ArrayLike,
    weights: ArrayLike,
    output: Output = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The correlation with an array of weights."""
    return _correlate(input, weights, output, mode, cval, origin, axes, False)


@implements(scipy.ndimage.convolve, cost=_cost, quirks=[reaches_far])
@repeatable_filter
def convolve(
    input: ArrayLike,
    weights: ArrayLike,
    output: Output = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The convolution with an array of weights."""
    return _correlate(input, weights, output, mode, cval, origin, axes, True)


@lru_cache(_CACHED_KERNELS, typed=True)
def _gaussian_weights(sigma: Any, order: int, radius: int) -> NDArray[Any]:
    """SciPy's own weights, as its response to an impulse."""
    impulse = np.zeros(2 * radius + 1)
    impulse[radius] = 1
    return scipy.ndimage.gaussian_filter1d(impulse, sigma, 0, order, mode="constant", radius=radius)[::-1]  # type: ignore[no-any-return]


def _gaussian_pass(
    ndim: int, axis: int, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any
) -> Pass:
    if isinstance(sigma, (TensorBuffer, np.ndarray)):
        sigma = np.asarray(sigma)[()]
    reach = as_number(truncate) * as_number(sigma)
    radius = int(reach + 0.5) if radius is None else radius
    if not isinstance(radius, numbers.Integral) or radius < 0:
        raise NoKernel
    weights = _gaussian_weights(sigma, as_integer(order), int(radius))
    return line_window(ndim, axis, weights.size, 0, mode), weights


def gaussian_passes(
    ndim: int, sigma: Any, order: Any, mode: Any, truncate: Any = 4.0, radius: Any = None, axes: Any = None
) -> list[Pass]:
    axes = as_axes(axes, ndim)
    each = zip(
        axes, *(for_each_axis(value, len(axes)) for value in (sigma, order, mode, radius)), strict=True
    )
    return [
        _gaussian_pass(ndim, axis, sigma, order, mode, truncate, radius)
        for axis, sigma, order, mode, radius in each
        if as_number(sigma) > _NO_SIGMA
    ]


def _gaussian_line_cost(input: Any, sigma: Any, *_: Any, **__: Any) -> float:
    return np.size(input) * (PASS_COST + _LINE_WEIGHT_COST * 8 * float(sigma))


def gaussian_cost(input: Any, sigma: Any, *_: Any, axes: Any = None, **__: Any) -> float:
    sigmas = sigma if np.iterable(sigma) else [sigma] * axis_count(input, axes)
    return sum(_gaussian_line_cost(input, each) for each in sigmas if each)


@implements(scipy.ndimage.gaussian_filter1d, cost=_gaussian_line_cost)
@repeatable
def gaussian_filter1d(
    input: ArrayLike,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Output = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Any:
    """The convolution with a Gaussian or one of its derivatives, along one axis."""
    x, dtype = image_and_dtype(input, output)
    only = _gaussian_pass(x.ndim, as_axis(axis, x.ndim), sigma, order, mode, truncate, radius)
    return deliver(filtered(x, [only], cval, dtype), output)


@implements(scipy.ndimage.gaussian_filter, cost=gaussian_cost)
@repeatable_filter
def gaussian_filter(
    input: ArrayLike,
    sigma: Any,
    order: Any = 0,
    output: Output = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    """The convolution with a Gaussian or one of its derivatives."""
    x, dtype = image_and_dtype(input, output)
    passes = gaussian_passes(x.ndim, sigma, order, mode, truncate, radius, axes)
    return deliver(filtered(x, passes, cval, dtype), output)


def box_windows(ndim: int, axes: Any, size: Any, origin: Any, mode: Any) -> list[Window]:
    """A window along each of `axes` for which the size is more than 1."""
    axes = as_axes(axes, ndim)
    each = zip(axes, *(for_each_axis(value, len(axes)) for value in (size, origin, mode)), strict=True)
    return [line_window(ndim, axis, int(size), *rest) for axis, size, *rest in each if as_number(size) > 1]


@implements(
    scipy.ndimage.uniform_filter1d,
    cost=PASS_COST,
    least_on_cpu=_LEAST_LINE_MEAN_BYTES,
    quirks=[is_not_finite],
)
@repeatable
def uniform_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    """The mean of each window along one axis."""
    x, dtype = image_and_dtype(input, output)
    window = line_window(x.ndim, as_axis(axis, x.ndim), as_integer(size), origin, mode)
    return deliver(filtered(x, [(window, None)], cval, dtype), output)


@implements(scipy.ndimage.uniform_filter, cost=2 * PASS_COST, quirks=[is_not_finite])
@repeatable_filter
def uniform_filter(
    input: ArrayLike,
    size: Any = 3,
    output: Output = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    """The mean of each box."""
    x, dtype = image_and_dtype(input, output)
    passes = [(window, None) for window in box_windows(x.ndim, axes, size, origin, mode)]
    return deliver(filtered(x, passes, cval, dtype), output)
