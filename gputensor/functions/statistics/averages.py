"""Weighted averages, covariance and correlation."""

from typing import Any

import numpy as np

from gputensor.core.dtypes import FLOAT64
from gputensor.dispatch.operands import (
    NO_VALUE,
    ArrayLike,
    Axes,
    as_tensor,
    axes_of,
    device_dtype,
    home_of,
    own,
    scalar_if_0d,
)
from gputensor.dispatch.registry import implements
from gputensor.engine import graph
from gputensor.engine.trace import warn
from gputensor.functions.manipulation.positional import reshaped, with_rank
from gputensor.tensor.buffer import TensorBuffer


def _aligned(weights: TensorBuffer, a: TensorBuffer, axis: Axes) -> Any:
    """Weights for all of `a`, or for the axes given, in a shape that broadcasts against it."""
    if weights.shape == a.shape:
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = axes_of(axis, a.ndim)
    if weights.shape != tuple(a.shape[each] for each in axes):
        raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
    ordered = np.transpose(weights, sorted(range(len(axes)), key=axes.__getitem__))
    return ordered.reshape([length if each in axes else 1 for each, length in enumerate(a.shape)])


@implements(np.average)
def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike = None,
    returned: bool = False,
    *,
    keepdims: bool = NO_VALUE,
) -> Any:
    """The weighted mean, and if `returned` the sum of the weights too."""
    a, keepdims = as_tensor(a), keepdims is not NO_VALUE and keepdims
    axes = axes_of(axis, a.ndim)
    if weights is None:
        mean = np.mean(a, axes, keepdims=keepdims)
        total = mean.dtype.type(a.size / mean.size)
    else:
        weights = _aligned(as_tensor(weights), a, axis)
        dtype = np.result_type(a.dtype, weights.dtype, *([FLOAT64] if a.dtype.kind in "biu" else []))
        total = np.sum(weights, axes, dtype, keepdims=keepdims)
        if np.any(total == 0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        mean = np.sum(np.multiply(a, weights, dtype=dtype), axes, keepdims=keepdims) / total
    if not returned:
        return mean
    totals = as_tensor(total)._view.broadcast_to(mean.shape)
    return mean, scalar_if_0d(own(graph.copy(totals, home=home_of(a, as_tensor(total)))))


def _variables(m: TensorBuffer, dtype: Any, transposed: bool) -> TensorBuffer:
    """A matrix with a row for each variable."""
    if m.ndim > 2:
        raise ValueError(f"m and y may have at most 2 dimensions, not {m.ndim}")
    m = as_tensor(m, dtype)
    matrix = m._derive(with_rank(m._view, 2))
    return matrix.T if transposed else matrix


def _sample_weights(given: ArrayLike, name: str, count: int) -> TensorBuffer:
    weights = as_tensor(given, FLOAT64)
    if name == "fweights" and not np.all(weights == np.rint(weights)):
        raise TypeError("fweights must be integer")
    if weights.shape != (count,):
        raise RuntimeError(
            f"{name} must have one value for each of {count} samples, not shape {weights.shape}"
        )
    if np.any(weights < 0):
        raise ValueError(f"{name} cannot be negative")
    return weights


def _freedom(count: int, weights: Any, aweights: Any, ddof: int) -> Any:
    """The divisor of the sums of products."""
    total = count if weights is None else np.sum(weights)
    freedom = total - (ddof if aweights is None or not ddof else ddof * np.sum(weights * aweights) / total)
    if freedom <= 0:
        warn("Degrees of freedom <= 0 for slice", RuntimeWarning, stacklevel=3)
        return 0.0
    return freedom


@implements(np.cov)
def cov(
    m: ArrayLike,
    y: ArrayLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike = None,
    aweights: ArrayLike = None,
    *,
    dtype: Any = None,
) -> TensorBuffer:
    """The covariance matrix."""
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be integer")
    m, others = as_tensor(m), [] if y is None else [as_tensor(y)]
    dtype = (
        np.result_type(FLOAT64, *(x.dtype for x in (m, *others))) if dtype is None else device_dtype(dtype)
    )
    samples: ArrayLike = _variables(m, dtype, not rowvar and m.ndim != 1)
    if not len(samples):
        return own(graph.fill(np.float64(0), (0, 0), home_of(m)))
    for other in others:
        rows = _variables(other, dtype, not rowvar and other.ndim == 2 and len(other) != 1)
        samples = np.concatenate((samples, rows))
    count = samples.shape[1]
    weights = None if fweights is None else _sample_weights(fweights, "fweights", count)
    if aweights is not None:
        aweights = _sample_weights(aweights, "aweights", count)
        weights = aweights if weights is None else weights * aweights
    mean = average(samples, 1, weights, keepdims=True)
    freedom = _freedom(count, weights, aweights, int(not bias) if ddof is None else ddof)
    centred = np.subtract(samples, mean).astype(dtype, casting="same_kind", copy=False)
    weighted = centred if weights is None else centred * weights
    products = centred @ (np.conj(weighted) if weighted.dtype.kind == "c" else weighted).T
    scaled = as_tensor(products * np.true_divide(1, freedom), products.dtype)
    return reshaped(scaled._view, ()) if scaled.size == 1 else scaled


@implements(np.corrcoef)
def corrcoef(
    x: ArrayLike,
    y: ArrayLike = None,
    rowvar: bool = True,
    bias: Any = NO_VALUE,
    ddof: Any = NO_VALUE,
    *,
    dtype: Any = None,
) -> Any:
    """Pearson's correlation coefficients. `bias` and `ddof`, which older NumPy accepts, have no effect."""
    matrix = cov(x, y, rowvar, dtype=dtype)
    if not matrix.ndim:
        return matrix / matrix
    deviations = np.sqrt(np.diagonal(matrix).real)
    matrix = matrix / deviations[:, None] / deviations
    if matrix.dtype.kind != "c":
        return np.clip(matrix, -1, 1)
    for component in (matrix.real, matrix.imag):
        np.clip(component, -1, 1, out=component)
    return matrix
