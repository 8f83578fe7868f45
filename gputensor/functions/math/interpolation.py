"""Evaluating curves: piecewise linear ones and polynomials."""

from typing import Any

import numpy as np

from gputensor.autograd.rules import is_tracked
from gputensor.core.dtypes import FLOAT64, DType
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor, check_cast, gather, home_of, own, scalar_if_0d
from gputensor.dispatch.registry import implements
from gputensor.engine import graph
from gputensor.functions.manipulation.positional import reshaped
from gputensor.tensor.buffer import TensorBuffer


def _safely(values: ArrayLike, dtype: DType) -> TensorBuffer:
    tensor = as_tensor(values)
    check_cast(tensor.dtype, dtype)
    return as_tensor(tensor, dtype)


def on_segments(x: Any, xp: TensorBuffer, fp: TensorBuffer, segment: TensorBuffer) -> Any:
    """Real values on the line from point `segment` to the next. An infinite end does not make them NaN."""
    xs, fs = (segment * table._view.layout.strides[0] for table in (xp, fp))
    x0, x1, f0, f1 = gather(xp, xs), gather(xp[1:], xs), gather(fp, fs), gather(fp[1:], fs)
    tracked = is_tracked(x, xp, fp)
    if tracked:  # what lies beyond the segment is not used, but an infinity there would spoil the gradient
        x = np.where((x0 <= x) & (x < x1), x, x0)
        x1 = as_tensor(np.where(x1 == x0, x0 + abs(x0) + 1, x1))
    slope = (f1 - f0) / (x1 - x0)
    forwards, backwards = slope * (x - x0) + f0, slope * (x - x1) + f1
    rescued = np.where(np.isnan(backwards) & (f0 == f1), f0, backwards)
    on_point = (x == x0) & np.isnan(forwards) if tracked else x == x0  # so that the gradient there is a slope
    return np.where(on_point, f0, np.where(np.isnan(forwards), rescued, forwards))


def _between(x: TensorBuffer, xp: TensorBuffer, fp: TensorBuffer) -> TensorBuffer:
    """The values at those `x` that lie before the last of two or more points."""
    segment: ArrayLike = np.searchsorted(xp[1:-1], x, "right")
    if fp.dtype.kind != "c":
        return on_segments(x, xp, fp, segment)
    values = on_segments(x, xp, fp.real, segment).astype(fp.dtype)
    values.imag[...] = on_segments(x, xp, fp.imag, segment)
    return values


@implements(np.interp)
def interp(
    x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    """Values at `x` of the straight lines that join some points."""
    fp = as_tensor(fp)
    x, xp, fp = _safely(x, FLOAT64), _safely(xp, FLOAT64), as_tensor(fp, np.result_type(fp.dtype, FLOAT64))
    if xp.ndim != 1 or fp.ndim != 1:
        raise ValueError("Data points must be 1-D sequences")
    if xp.size != fp.size or not xp.size:
        raise ValueError(
            "fp and xp are not of the same length" if xp.size else "array of sample points is empty"
        )
    if period is not None:
        if period == 0:
            raise ValueError("period must be a non-zero value")
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = np.argsort(xp)
        xp, fp = xp[order], fp[order]
        xp = np.concatenate((xp[-1:] - period, xp, xp[:1] + period))
        fp = np.concatenate((fp[-1:], fp, fp[:1]))
    flat = x.reshape(-1)
    values: ArrayLike = np.where(flat == xp[-1], fp[-1], _between(flat, xp, fp)) if xp.size > 1 else fp[0]
    values = np.where(flat < xp[0], fp[0] if left is None else _safely(left, fp.dtype), values)
    values = np.where(flat > xp[-1], fp[-1] if right is None else _safely(right, fp.dtype), values)
    if xp.size > 1:
        values = np.where(np.isnan(flat), flat, values)
    return scalar_if_0d(reshaped(values._view, x.shape))


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    """A polynomial's values, by Horner's rule. The highest power's coefficient comes first."""
    if isinstance(x, np.poly1d):
        raise NoKernel
    p, x = as_tensor(p), as_tensor(x)
    total = own(graph.fill(x.dtype.type(0), x.shape, home_of(p, x)))
    for coefficient in p:
        total = total * x + coefficient
    return total
