"""Reductions that ignore NaN."""

from typing import Any

import numpy as np

from gputensor.dispatch.operands import NO_VALUE, ArrayLike, Axes, Out, as_mask, as_tensor
from gputensor.dispatch.registry import implements
from gputensor.dispatch.results import deliver
from gputensor.functions.math import reductions
from gputensor.functions.statistics import moments
from gputensor.tensor.buffer import TensorBuffer


def _replaced(a: ArrayLike, value: float) -> Any:
    a = as_tensor(a)
    return np.where(np.isnan(a), a.dtype.type(value), a) if a.dtype.kind in "fc" else a


def _numbers(a: TensorBuffer, where: ArrayLike, dtype: Any, out: Out) -> Any:
    """The mask of the values that count."""
    if a.dtype.kind not in "fc":
        return where
    for name, given in (("dtype", dtype), ("out", getattr(out, "dtype", None))):
        if given is not None and np.dtype(given).kind not in "fc":
            raise TypeError(f"If a is inexact, then {name} must be inexact")
    return ~np.isnan(a) if where is True or where is NO_VALUE else ~np.isnan(a) & as_mask(where, a.shape)


@implements(np.nansum)
def nansum(a: ArrayLike, *args: Any, **kwargs: Any) -> Any:
    """`sum`, with NaN as zero."""
    return reductions.sum(_replaced(a, 0), *args, **kwargs)


@implements(np.nanprod)
def nanprod(a: ArrayLike, *args: Any, **kwargs: Any) -> Any:
    """`prod`, with NaN as one."""
    return reductions.prod(_replaced(a, 1), *args, **kwargs)


@implements(np.nanmax)
def nanmax(a: ArrayLike, axis: Axes = None, *args: Any, **kwargs: Any) -> Any:
    """`max` of the values that are not NaN."""
    return reductions.reduce(np.fmax, a, axis, None, *args, **kwargs)


@implements(np.nanmin)
def nanmin(a: ArrayLike, axis: Axes = None, *args: Any, **kwargs: Any) -> Any:
    """`min` of the values that are not NaN."""
    return reductions.reduce(np.fmin, a, axis, None, *args, **kwargs)


def _searchable(a: ArrayLike, axis: int | None, value: float) -> Any:
    a = as_tensor(a)
    if a.dtype.kind in "fc" and a.size and reductions.any(reductions.all(np.isnan(a), axis)):
        raise ValueError("All-NaN slice encountered")
    return _replaced(a, value)


@implements(np.nanargmax)
def nanargmax(a: ArrayLike, axis: int | None = None, out: Out = None, *, keepdims: Any = False) -> Any:
    """`argmax` of the values that are not NaN."""
    return reductions.argmax(_searchable(a, axis, -np.inf), axis, out, keepdims=keepdims)


@implements(np.nanargmin)
def nanargmin(a: ArrayLike, axis: int | None = None, out: Out = None, *, keepdims: Any = False) -> Any:
    """`argmin` of the values that are not NaN."""
    return reductions.argmin(_searchable(a, axis, np.inf), axis, out, keepdims=keepdims)


@implements(np.nanmean)
def nanmean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: Out = None,
    keepdims: Any = False,
    *,
    where: ArrayLike = True,
) -> Any:
    """`mean` of the values that are not NaN."""
    a = as_tensor(a)
    return moments.mean(a, axis, dtype, out, keepdims, where=_numbers(a, where, dtype, out))


@implements(np.nanvar)
def nanvar(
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
    """`var` of the values that are not NaN; NaN where they leave no degree of freedom."""
    a, ddof = as_tensor(a), moments.degrees_lost(ddof, correction)
    mask = _numbers(a, where, dtype, out)
    result = moments.var(a, axis, dtype, None, ddof, keepdims, where=mask, mean=mean)
    reductions.refuse_narrow_out(out, result.dtype)
    if a.dtype.kind in "fc":
        enough = reductions.count_nonzero(mask, axis, keepdims=keepdims) > ddof
        result = np.where(enough, result, np.nan)
    return deliver(as_tensor(result), out, "unsafe")


@implements(np.nanstd)
def nanstd(
    a: ArrayLike, axis: Axes = None, dtype: Any = None, out: Out = None, *args: Any, **kwargs: Any
) -> Any:
    """`std` of the values that are not NaN."""
    return moments.root(nanvar(a, axis, dtype, None, *args, **kwargs), out)
