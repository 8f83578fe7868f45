"""Building matrices: diagonal, triangular and Vandermonde."""

import operator
from typing import Any

import numpy as np

from gputensor.core.dtypes import INT64
from gputensor.dispatch.operands import ArrayLike, as_tensor, home_of, own
from gputensor.dispatch.registry import implements
from gputensor.dispatch.results import write
from gputensor.engine import graph
from gputensor.functions.manipulation.joining import blank
from gputensor.functions.manipulation.positional import weighted_index
from gputensor.tensor.buffer import TensorBuffer


@implements(np.diagflat, shortcut=False)
def diagflat(v: ArrayLike, k: int = 0) -> TensorBuffer:
    """A matrix of zeros with an array's elements on diagonal `k`."""
    flat, k = as_tensor(v).reshape(-1), operator.index(k)
    side = flat.size + abs(k)
    matrix = own(graph.fill(flat.dtype.type(0), (side, side), home_of(flat)))
    write(matrix._derive(matrix._view.strided(flat.shape, (side + 1,), max(k, -k * side))), flat._view)
    return matrix


@implements(np.diag, shortcut=False)
def diag(v: ArrayLike, k: int = 0) -> Any:
    """A matrix from its diagonal, or the diagonal of a matrix."""
    v = as_tensor(v)
    if v.ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    return diagflat(v, k) if v.ndim == 1 else np.diagonal(v, k)


def _triangle(m: ArrayLike, k: int, kept: np.ufunc) -> TensorBuffer:
    """Zeros, except where the number of an element's diagonal compares with `k` as `kept`."""
    m = as_tensor(m)
    if not m.ndim:
        raise TypeError("a triangle needs an array with at least one axis")
    diagonals, bias = weighted_index((m.shape * 2)[-2:], (-1, 1), m)
    return np.where(kept(diagonals, np.int64(k) + bias), m, m.dtype.type(0))


@implements(np.tril)
def tril(m: ArrayLike, k: int = 0) -> TensorBuffer:
    """Matrices with zeros above diagonal `k`."""
    return _triangle(m, k, np.less_equal)


@implements(np.triu)
def triu(m: ArrayLike, k: int = 0) -> TensorBuffer:
    """Matrices with zeros below diagonal `k`."""
    return _triangle(m, k, np.greater_equal)


@implements(np.vander)
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> TensorBuffer:
    """A matrix whose columns are the powers of a vector."""
    x = as_tensor(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    columns = x.size if N is None else operator.index(N)
    if columns < 0:
        raise ValueError("negative dimensions are not allowed")
    matrix = blank((x.size, columns), np.promote_types(x.dtype, INT64), [x._view])
    powers = matrix if increasing else matrix[:, ::-1]
    powers[:, :1] = 1
    if columns > 1:
        powers[:, 1:] = np.cumprod(np.broadcast_to(x[:, None], (x.size, columns - 1)), 1, matrix.dtype)
    return matrix
