"""Filters over the neighbours of each element: `convolve2d`, the medians, `order_filter` and `wiener`."""

import math
from typing import Any

import numpy as np
import scipy.signal

from gputensor.autograd.algebra import conj
from gputensor.backends.primitives.boundary import CONSTANT, REFLECT, WRAP
from gputensor.core.dtypes import FLOAT64
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor
from gputensor.engine.aliases import Shape
from gputensor.engine.recipes import repeatable
from gputensor.scipy._constants import as_weights, repeatable_filter
from gputensor.scipy._mirroring import implements
from gputensor.scipy._quirks import Arguments, first_array, has_nan, is_complex_and_not_finite, is_not_finite
from gputensor.scipy._stencils import beside, correlated
from gputensor.scipy.ndimage._arguments import as_image, as_integer, for_each_axis
from gputensor.scipy.ndimage._ranks import median_cost, median_filter, rank_filter
from gputensor.scipy.ndimage._windows import as_number, reaches_far
from gputensor.tensor.buffer import TensorBuffer

_BOUNDARIES = {
    "fill": CONSTANT,
    "pad": CONSTANT,
    "wrap": WRAP,
    "circular": WRAP,
    "symm": REFLECT,
    "symmetric": REFLECT,
}
# About how many nanoseconds SciPy takes for each product of `convolve2d`, and for each element of `wiener`.
_PRODUCT_COST, _WIENER_COST = 2, 80


def _slide(
    in1: ArrayLike, in2: ArrayLike, mode: Any, boundary: Any, fillvalue: Any, flips: bool
) -> TensorBuffer:
    x, kernel = as_image(beside(in1, in2), "biufc"), as_image(in2, "biufc")
    dtype = np.result_type(x.dtype, kernel.dtype)
    is_known = mode in ("full", "same", "valid") and boundary in tuple(_BOUNDARIES)
    if not (is_known and x.ndim == kernel.ndim == 2 and x.size and kernel.size) or dtype.kind == "b":
        raise NoKernel
    cval = as_number(fillvalue, dtype.kind == "c")
    if dtype.kind in "iu" and not (
        cval.is_integer() and max(np.iinfo(dtype).min, -(2**53)) <= cval <= min(np.iinfo(dtype).max, 2**53)
    ):
        raise NoKernel
    if mode == "valid" and not all(np.greater_equal(x.shape, kernel.shape)):
        if any(np.greater(x.shape, kernel.shape)):
            raise NoKernel
        swapped = _slide(in2, in1, mode, boundary, fillvalue, flips)
        return swapped if flips else swapped[::-1, ::-1]  # type: ignore[no-any-return]
    overhang = [size - 1 for size in kernel.shape]
    before = [each if mode == "full" else 0 if mode == "valid" else (each + flips) // 2 for each in overhang]
    growth = {"full": 1, "same": 0, "valid": -1}[mode]
    shape = tuple(length + growth * each for length, each in zip(x.shape, overhang, strict=True))
    weights = np.flip(as_weights(in2)) if flips else conj(as_weights(in2))
    return correlated(x, weights, tuple(before), shape, _BOUNDARIES[boundary], cval, dtype)


def _product_cost(in1: Any, in2: Any, *_: Any, **__: Any) -> float:
    return _PRODUCT_COST * np.size(in1) * np.size(in2)


@implements(scipy.signal.convolve2d, cost=_product_cost, quirks=[is_complex_and_not_finite("in1", "in2")])
@repeatable_filter
def convolve2d(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> TensorBuffer:
    """The convolution of two matrices, summed directly."""
    return _slide(in1, in2, mode, boundary, fillvalue, True)


@implements(scipy.signal.correlate2d, cost=_product_cost, quirks=[is_complex_and_not_finite("in1", "in2")])
@repeatable_filter
def correlate2d(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> TensorBuffer:
    """The cross-correlation of two matrices, summed directly."""
    return _slide(in1, in2, mode, boundary, fillvalue, False)


def _sizes(size: Any, ndim: int) -> Shape:
    sizes = tuple(map(as_integer, for_each_axis(3 if size is None else size, ndim)))
    if not sizes or min(sizes) < 1:
        raise NoKernel
    return sizes


def _check_odd(shape: Shape) -> None:
    if not math.prod(shape) % 2:
        raise NoKernel


def _overhangs(given: Arguments) -> bool:
    """A quirk: `reaches_far`, for the arguments of `order_filter`."""
    return reaches_far({"input": given["a"], "footprint": given["domain"], "mode": "constant"})


def _median_cost(volume: Any = None, kernel_size: Any = None, input: Any = None) -> float:
    return median_cost(input if volume is None else volume, 3 if kernel_size is None else kernel_size)


@implements(scipy.signal.medfilt, cost=_median_cost, quirks=[has_nan])
@repeatable
def medfilt(volume: ArrayLike, kernel_size: Any = None) -> Any:
    """The median of each box, with zeros outside the array."""
    x = as_image(beside(volume, kernel_size), "iuf")
    _check_odd(sizes := _sizes(kernel_size, x.ndim))
    if any(np.greater(sizes, x.shape)):  # SciPy warns
        raise NoKernel
    return median_filter(x, sizes, mode="constant")


@implements(scipy.signal.medfilt2d, cost=_median_cost, quirks=[has_nan])
@repeatable
def medfilt2d(input: ArrayLike, kernel_size: Any = 3) -> Any:
    """The same for a matrix."""
    x = as_image(beside(input, kernel_size), "iuf")
    if x.dtype.char not in "Bfd":
        return medfilt(x, kernel_size)
    _check_odd(sizes := _sizes(kernel_size, 2))
    return median_filter(x, sizes, mode="constant")


@implements(
    scipy.signal.order_filter,
    cost=lambda a, domain, rank: median_cost(a, None, domain),
    quirks=[has_nan, _overhangs],
)
def order_filter(a: ArrayLike, domain: ArrayLike, rank: int) -> Any:
    """The element of this rank among the neighbours that `domain` picks, with zeros outside the array."""
    _check_odd(as_tensor(domain).shape)
    return rank_filter(as_image(beside(a, domain), "iuf"), rank, footprint=domain, mode="constant")


def _local_mean(x: Any, sizes: Shape) -> Any:
    for axis, size in enumerate(sizes):
        ones = np.ones([size if each == axis else 1 for each in range(x.ndim)], FLOAT64)
        x = correlated(x, ones, tuple(each // 2 for each in ones.shape))
    return x / math.prod(sizes)


def _may_lack_noise(given: Arguments) -> bool:
    """A quirk: unless the noise is positive, a flat window divides by 0, or in SciPy by its FFT's rounding.

    The noise that is estimated from integers is negative if their squares wrap around.
    """
    if (noise := given.get("noise")) is not None:
        return not np.all(np.greater(noise, 0))
    x = first_array(given)
    return x.dtype.kind in "iu" and bool(np.any(np.abs(x) > math.isqrt(np.iinfo(x.dtype).max)))


@implements(scipy.signal.wiener, cost=_WIENER_COST, compiles=5, quirks=[is_not_finite, _may_lack_noise])
def wiener(im: ArrayLike, mysize: Any = None, noise: Any = None) -> Any:
    """Each element drawn towards its local mean, the more so where the local variance is near the noise."""
    x: Any = as_image(beside(im, mysize, noise), "iuf")
    sizes = _sizes(mysize, x.ndim)
    if not x.size:
        raise NoKernel
    mean = _local_mean(x, sizes)
    variance = _local_mean(x * x, sizes) - mean * mean
    noise = np.mean(variance) if noise is None else noise
    return np.where(variance < noise, mean, mean + (x - mean) * (1 - noise / variance))
