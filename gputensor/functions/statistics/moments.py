"""Means, variances and standard deviations."""

import math
from typing import Any

import numpy as np

from gputensor.autograd.algebra import flat_at_zero
from gputensor.autograd.rules import is_tracked
from gputensor.core.dtypes import FLOAT32, FLOAT64, INT64, DType, real_dtype
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import (
    NO_VALUE,
    ArrayLike,
    Axes,
    Out,
    as_mask,
    as_tensor,
    axes_of,
    device_dtype,
    lacks_float64,
)
from gputensor.dispatch.registry import implements
from gputensor.dispatch.results import deliver
from gputensor.engine.trace import warn
from gputensor.functions.math import reductions
from gputensor.functions.math.reductions import run_reduction
from gputensor.tensor.buffer import TensorBuffer


def _dtypes(a: TensorBuffer, dtype: Any, out: Out) -> tuple[DType, DType]:
    """The dtype of the result, and the one that it is worked out in."""
    result = device_dtype(dtype) if dtype is not None else a.dtype if a.dtype.kind in "fc" else FLOAT64
    if result.kind not in "fc" and getattr(out, "dtype", result) != result:
        raise NoKernel  # NumPy sums in one of the two dtypes, and divides in the other
    return result, FLOAT32 if result.char == "e" else result


def _axes(axis: Axes, a: TensorBuffer, where: ArrayLike) -> tuple[int, ...]:
    """Unlike a sum, these take no axis of a 0-d array, unless they count by summing a mask."""
    unmasked = where is True or where is NO_VALUE
    return axes_of(axis, 0) if unmasked and not a.ndim else reductions.reduced_axes(axis, a)


def _count(a: TensorBuffer, axes: tuple[int, ...], keepdims: Any, where: ArrayLike) -> Any:
    if where is True or where is NO_VALUE:
        return math.prod(a.shape[axis] for axis in axes)
    return reductions.sum(as_mask(where, a.shape), axes, INT64, keepdims=keepdims)


def _share(total: Any, count: Any, dtype: DType) -> TensorBuffer:
    if lacks_float64(total) and total.dtype.char in "fF" and isinstance(count, TensorBuffer):
        count = as_tensor(count, FLOAT32)  # exact up to 2**24, and then within half an ulp
    with np.errstate(invalid="ignore", divide="ignore"):
        return as_tensor(as_tensor(np.divide(total, count)), dtype)


@implements(np.mean)
def mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: Out = None,
    keepdims: Any = False,
    *,
    where: ArrayLike = True,
) -> Any:
    """Arithmetic mean along axes."""
    a = as_tensor(a)
    axes, (dtype, working) = _axes(axis, a, where), _dtypes(a, dtype, out)
    reductions.refuse_narrow_out(out, dtype)
    count = _count(a, axes, keepdims, where)
    if type(count) is int and a.size and working.kind in "fc":
        result = run_reduction("mean", np.add, a, axes, keepdims, working, real_dtype(working).type(count))
        return deliver(as_tensor(result, dtype), out, "unsafe")
    if type(count) is int and not count:
        warn("Mean of empty slice", RuntimeWarning, stacklevel=2)
    return deliver(
        _share(reductions.sum(a, axes, working, keepdims=keepdims, where=where), count, dtype), out, "unsafe"
    )


def degrees_lost(ddof: Any, correction: Any) -> Any:
    """`correction` is the Array API's name for `ddof`."""
    if correction is not NO_VALUE and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    return ddof if correction is NO_VALUE else correction


@implements(np.var)
def var(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: Out = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: ArrayLike = True,
    mean: ArrayLike = NO_VALUE,
    correction: Any = NO_VALUE,
) -> Any:
    """Variance along axes. Real data with no mask is read once."""
    a, ddof = as_tensor(a), degrees_lost(ddof, correction)
    axes, (result_dtype, working) = _axes(axis, a, where), _dtypes(a, dtype, out)
    if dtype is None:
        result_dtype = real_dtype(result_dtype)
    reductions.refuse_narrow_out(out, result_dtype)
    count, has_mean = _count(a, axes, keepdims, where), mean is not NO_VALUE and mean is not None
    freedom = max(count - ddof, 0) if type(count) is int else np.maximum(count - ddof, 0)
    if type(count) is int:
        if not freedom:
            warn("Degrees of freedom <= 0 for slice", RuntimeWarning, stacklevel=2)
        if a.size and not has_mean and working.kind == "f" and a.dtype.kind != "c":
            result = run_reduction("variance", np.add, a, axes, keepdims, working, working.type(freedom))
            return deliver(as_tensor(result, result_dtype), out, "unsafe")
    if not has_mean:
        total = reductions.sum(a, axes, working, keepdims=True, where=where)
        mean = _share(total, _count(a, axes, True, where), working)
    deviation = a - mean
    if type(count) is not int and is_tracked(
        deviation
    ):  # or a NaN that is masked out would reach the gradient
        deviation = np.where(as_mask(where, a.shape), deviation, 0)
    if deviation.dtype.kind == "c":
        squares = np.square(np.real(deviation)) + np.square(np.imag(deviation))
    else:
        squares = np.square(deviation)
    total = reductions.sum(squares, axes, None if dtype is None else working, keepdims=keepdims, where=where)
    return deliver(_share(total, freedom, total.dtype if has_mean else result_dtype), out, "unsafe")


def root(variance: Any, out: Out) -> Any:
    """A standard deviation from its variance."""
    if variance.dtype.kind not in "fc" and (variance.ndim or out is not None):
        raise NoKernel  # NumPy takes the root in place, which may be an error
    return deliver(as_tensor(as_tensor(np.sqrt(flat_at_zero(variance))), variance.dtype), out)


@implements(np.std)
def std(
    a: ArrayLike, axis: Axes = None, dtype: Any = None, out: Out = None, *args: Any, **kwargs: Any
) -> Any:
    """Standard deviation along axes. The other arguments are those of `var`."""
    return root(var(a, axis, dtype, None, *args, **kwargs), out)
