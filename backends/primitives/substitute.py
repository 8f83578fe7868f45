"""Solving with each of a stack of triangular factors, or of tridiagonal matrices."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.base import Backend, Primitive
from gputensor.engine.storage import View


class System(NamedTuple):
    """What a factor stands for."""

    #: 0 for the factor as it is, 1 for its transpose, and 2 for its adjoint. The rest describe that matrix.
    transpose: int = 0
    lower: bool = True
    #: Whether its diagonal is taken to be ones.
    unit: bool = False
    #: Whether the system is the triangle times its adjoint, as in Cholesky's method.
    twice: bool = False
    #: Whether it is three rows instead, which hold a matrix's diagonals as SciPy's `solve_banded` has them.
    tridiagonal: bool = False


def _solve(t: NDArray[Any], x: NDArray[Any], lower: bool, unit: bool = False) -> None:
    if not lower:
        t, x = t[..., ::-1, ::-1], x[..., ::-1, :]
    for k in range(t.shape[-1]):
        x[..., k : k + 1, :] -= t[..., k : k + 1, :k] @ x[..., :k, :]
        x[..., k, :] /= 1 if unit else t[..., k, k, None]


def _solve_tridiagonal(bands: NDArray[Any], x: NDArray[Any]) -> None:
    """Elimination with partial pivoting, on rows of three coefficients and the right-hand sides."""
    n = x.shape[-2]
    rows = np.concatenate([np.zeros((*x.shape[:-1], 3), x.dtype), x], axis=-1)
    rows[..., 1:, 0], rows[..., 1], rows[..., :-1, 2] = (
        bands[..., 2, :-1],
        bands[..., 1, :],
        bands[..., 0, 1:],
    )
    for k in range(n):
        rows[..., k, :3] = np.roll(rows[..., k, :3], -1, axis=-1) * [1, 1, 0]
        pair = rows[..., k : k + 2, :]
        pair[...] = np.where(abs(pair[..., -1:, :1]) > abs(pair[..., :1, :1]), pair[..., ::-1, :], pair)
        pair[..., 1:, :] -= pair[..., 1:, :1] / pair[..., :1, :1] * pair[..., :1, :]
    for k in reversed(range(n)):
        known = rows[..., k, None, 1 : min(3, n - k)] @ x[..., k + 1 : k + 3, :]
        x[..., k, :] = (rows[..., k, 3:] - known[..., 0, :]) / rows[..., k, :1]


def _exchange(x: NDArray[Any], pivots: NDArray[Any], order: int) -> None:
    for index in np.ndindex(pivots.shape[:-1]):
        for k, other in list(enumerate(pivots[index]))[::order]:
            x[index][[k, other]] = x[index][[other, k]]


@Primitive
def substitute(
    backend: Backend, system: System, factor: View, pivots: View | None, b: View, result: View
) -> None:
    """Write the solution for the right-hand sides `b` to a new result.

    With `pivots`, int32 and in range, the factor is a packed LU, and only `system.transpose` counts.
    The rest have one float or complex dtype. All have the same batch axes, which can be merged into one, and
    none is empty.
    """
    t, x = factor.array(), result.array()
    t = (t, t.mT, t.conj().mT)[system.transpose]
    x[...] = b.array()
    with np.errstate(all="ignore"):
        if system.tridiagonal:
            return _solve_tridiagonal(t, x)
        if pivots is None:
            _solve(t, x, system.lower, system.unit)
            if system.twice:
                _solve(t.conj().mT, x, not system.lower)
            return
        if not system.transpose:
            _exchange(x, pivots.array(), 1)
        _solve(t, x, True, not system.transpose)
        _solve(t, x, False, bool(system.transpose))
        if system.transpose:
            _exchange(x, pivots.array(), -1)
