"""Norms of vectors and matrices."""

from typing import Any

import numpy as np

from gputensor.autograd.algebra import flat_at_zero
from gputensor.autograd.rules import is_tracked
from gputensor.core.dtypes import FLOAT64, real_dtype
from gputensor.core.errors import NoGradient
from gputensor.dispatch.operands import ArrayLike, Axes, as_tensor, axes_of
from gputensor.dispatch.registry import implements
from gputensor.functions.linalg.decompositions import svdvals
from gputensor.tensor.buffer import TensorBuffer


def _inexact(x: ArrayLike) -> TensorBuffer:
    x = as_tensor(x)
    return x if x.dtype.kind in "fc" else as_tensor(x, FLOAT64)


def _extreme(sizes: Any, largest: bool, axes: Axes, keepdims: bool) -> Any:
    return (
        np.max(sizes, axes, keepdims=keepdims, initial=0)
        if largest
        else np.min(sizes, axes, keepdims=keepdims)
    )  # type: ignore[arg-type]


def _of_vectors(x: Any, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order {ord!r} for vectors")
    if is_tracked(ord):
        raise NoGradient("the order of a norm")
    real = real_dtype(x.dtype)
    if ord is None or ord == 2:
        squares = x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x
        return np.sqrt(flat_at_zero(np.sum(squares, axes, keepdims=keepdims)))
    if ord == 0:
        return np.sum(x != 0, axes, real, keepdims=keepdims)
    if ord == 1:
        return np.sum(abs(x), axes, keepdims=keepdims)
    if abs(ord) == np.inf:
        return _extreme(abs(x), ord > 0, axes, keepdims)
    total = np.sum(flat_at_zero(abs(x)) ** float(ord), axes, keepdims=keepdims)
    return flat_at_zero(total) ** np.reciprocal(float(ord), dtype=real)


def _of_matrices(x: Any, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    if ord in (None, "fro", "f"):
        return _of_vectors(x, 2, axes, keepdims)
    if ord in (2, -2, "nuc"):
        values = svdvals(np.moveaxis(x, axes, (-2, -1)))
        found = np.sum(values, -1) if ord == "nuc" else _extreme(values, ord > 0, -1, False)
        return np.expand_dims(found, axes) if keepdims else found
    if ord not in (1, -1, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    sums = np.sum(abs(x), axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
    return _extreme(sums, ord > 0, axes, keepdims)


@implements(np.linalg.norm)
def norm(x: ArrayLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Any:
    """The norm of vectors along one axis, or of matrices along two."""
    x = _inexact(x)
    if axis is not None and not isinstance(axis, tuple):
        axis = int(axis)  # type: ignore[arg-type]
    axes = axes_of(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return _of_vectors(x, ord, axes, keepdims)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    return _of_matrices(x, ord, axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Any:
    """The norm of vectors that span any axes."""
    x = _inexact(x)
    return _of_vectors(x, ord, axes_of(axis, x.ndim), keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    """The norm of each of a stack of matrices."""
    return norm(x, ord, (-2, -1), keepdims)
