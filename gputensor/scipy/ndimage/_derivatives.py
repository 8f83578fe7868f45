"""Sobel's and Prewitt's filters, Laplacians and the magnitudes of gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.ndimage

from gputensor.autograd.algebra import flat_at_zero
from gputensor.core.dtypes import DType
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor
from gputensor.scipy import ndimage
from gputensor.scipy._constants import repeatable_filter
from gputensor.scipy._mirroring import implements
from gputensor.scipy.ndimage._arguments import Output, as_axes, as_axis, deliver, for_each_axis
from gputensor.scipy.ndimage._linear import (
    PASS_COST,
    Pass,
    filtered,
    gaussian_cost,
    gaussian_passes,
    image_and_dtype,
)
from gputensor.scipy.ndimage._windows import axis_count, copied, line_window, overwrite_input, parked
from gputensor.tensor.buffer import TensorBuffer

_DIFFERENCE, _SECOND_DIFFERENCE = np.array([-1.0, 0, 1]), np.array([1.0, -2, 1])
#: The weights with which each of these filters smooths along the other axes.
_SMOOTHING = {"sobel": np.array([1.0, 2, 1]), "prewitt": np.ones(3)}


def _edge_passes(kind: str, ndim: int, axis: Any, mode: Any) -> list[Pass]:
    axis, modes = as_axis(axis, ndim), for_each_axis(mode, ndim)
    return [
        (line_window(ndim, each, 3, 0, modes[each]), _DIFFERENCE if each == axis else _SMOOTHING[kind])
        for each in (axis, *range(axis), *range(axis + 1, ndim))
    ]


@implements(scipy.ndimage.sobel, cost=2 * PASS_COST)
@repeatable_filter
def sobel(
    input: ArrayLike, axis: int = -1, output: Output = None, mode: Any = "reflect", cval: Any = 0.0
) -> Any:
    """A difference along one axis, smoothed by 1, 2, 1 along the others."""
    x, dtype = image_and_dtype(input, output)
    return deliver(filtered(x, _edge_passes("sobel", x.ndim, axis, mode), cval, dtype), output)


@implements(scipy.ndimage.prewitt, cost=2 * PASS_COST)
@repeatable_filter
def prewitt(
    input: ArrayLike, axis: int = -1, output: Output = None, mode: Any = "reflect", cval: Any = 0.0
) -> Any:
    """A difference along one axis, smoothed by 1, 1, 1 along the others."""
    x, dtype = image_and_dtype(input, output)
    return deliver(filtered(x, _edge_passes("prewitt", x.ndim, axis, mode), cval, dtype), output)


def _over_axes(
    x: TensorBuffer,
    dtype: DType,
    passes_for: Callable[[int, Any], list[Pass]],
    output: Output,
    mode: Any,
    cval: Any,
    axes: Any,
    is_magnitude: bool = False,
) -> Any:
    """The sum of a derivative along each axis, or the root of the sum of their squares."""
    axes = as_axes(axes, x.ndim)
    if not axes:
        return deliver(copied(x, dtype), output)
    first, *others = map(passes_for, axes, for_each_axis(mode, len(axes)))

    def term(derivative: Any) -> Any:
        return derivative * derivative if is_magnitude else derivative

    kept = parked(filtered(x, first, cval, dtype), x, output)
    total = term(kept)
    for number, passes in enumerate(others):
        if number:  # or the sum would keep every derivative alive
            kept[...] = total
            total = kept
        overwrite_input(total, x, output)
        total = total + term(filtered(x, passes, cval, dtype))
    return deliver(as_tensor(np.sqrt(flat_at_zero(total)), dtype) if is_magnitude else total, output)


@implements(scipy.ndimage.laplace, cost=2 * PASS_COST)
@repeatable_filter
def laplace(
    input: ArrayLike, output: Output = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Any:
    """The sum of the second differences along each axis."""
    x, dtype = image_and_dtype(input, output)

    def passes_for(axis: int, mode: Any) -> list[Pass]:
        return [(line_window(x.ndim, axis, 3, 0, mode), _SECOND_DIFFERENCE)]

    return _over_axes(x, dtype, passes_for, output, mode, cval, axes)


def _gaussian_derivative(
    ndim: int, sigma: Any, order: int, keywords: dict[str, Any]
) -> Callable[[int, Any], list[Pass]]:
    if not keywords.keys() <= {"truncate", "radius"}:
        raise NoKernel
    return lambda axis, mode: gaussian_passes(
        ndim, sigma, [order * (each == axis) for each in range(ndim)], mode, **keywords
    )


def _gaussian_cost(input: Any, sigma: Any, *_: Any, axes: Any = None, **__: Any) -> float:
    return axis_count(input, axes) * gaussian_cost(input, sigma, axes=axes)


@implements(scipy.ndimage.gaussian_laplace, cost=_gaussian_cost)
@repeatable_filter
def gaussian_laplace(
    input: ArrayLike,
    sigma: Any,
    output: Output = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Any:
    """The sum of the second derivatives of a Gaussian along each axis."""
    x, dtype = image_and_dtype(input, output)
    axes = as_axes(axes, x.ndim)
    sigmas = for_each_axis(sigma, len(axes))
    if len(axes) < x.ndim:
        sigmas = [sigmas[axes.index(axis)] if axis in axes else 0 for axis in range(x.ndim)]
    return _over_axes(x, dtype, _gaussian_derivative(x.ndim, sigmas, 2, kwargs), output, mode, cval, axes)


@implements(scipy.ndimage.gaussian_gradient_magnitude, cost=_gaussian_cost)
@repeatable_filter
def gaussian_gradient_magnitude(
    input: ArrayLike,
    sigma: Any,
    output: Output = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Any:
    """The length of the vector of a Gaussian's first derivatives."""
    x, dtype = image_and_dtype(input, output)
    return _over_axes(
        x, dtype, _gaussian_derivative(x.ndim, sigma, 1, kwargs), output, mode, cval, axes, True
    )


@implements(scipy.ndimage.generic_gradient_magnitude, cost=5 * PASS_COST)
def generic_gradient_magnitude(
    input: ArrayLike,
    derivative: Callable[..., Any],
    output: Output = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    extra_arguments: tuple[Any, ...] = (),
    extra_keywords: dict[str, Any] | None = None,
    *,
    axes: Any = None,
) -> Any:
    """The length of the vector of derivatives, if `derivative` is `sobel` or `prewitt`."""
    kind = getattr(derivative, "__name__", "")
    is_known = kind in _SMOOTHING and any(
        derivative is getattr(each, kind) for each in (scipy.ndimage, ndimage)
    )
    if not is_known or extra_arguments or extra_keywords:
        raise NoKernel
    x, dtype = image_and_dtype(input, output)
    return _over_axes(
        x, dtype, lambda *each: _edge_passes(kind, x.ndim, *each), output, mode, cval, axes, True
    )
