"""Small pieces of array code that many gradient rules share."""

from typing import Any

import numpy as np

from gputensor.autograd.rules import is_tracked
from gputensor.core.dtypes import FLOAT16, FLOAT32, FLOAT64, DType
from gputensor.dispatch.operands import as_tensor, lacks_float64
from gputensor.tensor.buffer import TensorBuffer

# Added one by one in float32, a million equal terms are out by 1%, and the sum stops at 2 ** 24 of them.
# Double precision is slower, so it is kept for that many terms, in a table that is far smaller.
_MANY_TERMS, _MANY_REPEATS = 1 << 19, 16


def widened(value: Any) -> Any:
    """A float16 array or scalar as float32, in which rules work, also within lists and tuples."""
    if type(value) in (list, tuple):
        return type(value)(map(widened, value))
    if isinstance(value, TensorBuffer) and value.dtype == FLOAT16:
        return as_tensor(value, FLOAT32)
    return np.float32(value) if isinstance(value, np.float16) else value


def scatter_dtype(g: Any, count: int, table_size: int) -> DType:
    """The dtype in which to add up a gradient that `count` indices picked from a table."""
    is_long = count > _MANY_TERMS and g.size > _MANY_REPEATS * table_size and not lacks_float64(g)
    return np.promote_types(g.dtype, FLOAT64 if is_long else g.dtype)


def conj(x: Any) -> Any:
    """The complex conjugate. A real value is returned as it is, which adds no step to a formula."""
    return np.conjugate(x) if x.dtype.kind == "c" else x


def adjoint(matrices: Any) -> Any:
    """The conjugate transpose of each of a stack of matrices."""
    return conj(matrices).mT


def lower_half(matrices: Any) -> Any:
    """The lower triangles, with half of each diagonal."""
    return np.tril(matrices) - np.tril(np.triu(matrices)) / 2


def hermitian_from_lower(matrices: Any) -> Any:
    """The Hermitian matrices that have these lower triangles."""
    half = lower_half(matrices)
    return half + adjoint(half)


def lower_gradient(g: Any) -> Any:
    """The gradient of those triangles, given that of the whole matrices."""
    return lower_half(g + adjoint(g))


def nonzero(x: Any) -> Any:
    """A divisor with 1 in place of 0, for a quotient that is to be 0 there."""
    return np.where(x == 0, 1, x)


def flat_at_zero(x: Any) -> Any:
    """The same values, but no gradient passes those that are 0: their root then has none, not NaN."""
    return np.where(x == 0, 0, x) if is_tracked(x) else x


def deviations(x: Any, axes: tuple[int, ...]) -> Any:
    """`x` less its mean along some axes. They sum to zero, and are exactly that for equal values.

    A plain mean is rounded, and the gradient of `std` would scale that error up to the order of 1.
    """
    first = x[(*(slice(1 if axis in axes else None) for axis in range(x.ndim)), ...)]
    rough = x - (first + np.mean(x - first, axes, keepdims=True))
    return rough - np.mean(rough, axes, keepdims=True)


def balanced(gradient: Any, is_dominant: Any, axis: int) -> Any:
    """A gradient that sums to zero along an axis, with the dominant element's taken from all the others.

    That one's own formula has `1 - p` in it, which cancels as its probability `p` nears 1.
    """
    return np.where(is_dominant, -np.where(is_dominant, 0, gradient).sum(axis, keepdims=True), gradient)


def untracked(x: Any) -> Any:
    """An array that is only being inspected, such as to check an argument."""
    return x.detach() if is_tracked(x) else x
