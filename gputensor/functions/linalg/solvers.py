"""np.linalg: systems, inverses, determinants and Cholesky factors, and chains of products."""

import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from gputensor.autograd.algebra import adjoint, conj, lower_gradient, lower_half, untracked
from gputensor.autograd.rules import differentiable
from gputensor.core.dtypes import real_dtype
from gputensor.dispatch.operands import ArrayLike, Out, as_tensor, home_of, own, scalar_if_0d
from gputensor.dispatch.registry import implements
from gputensor.engine import graph
from gputensor.engine.layout import broadcast_shapes
from gputensor.engine.storage import View
from gputensor.functions.linalg import products
from gputensor.functions.linalg.factorising import as_factorable, as_matrices, factorised, result_dtype
from gputensor.tensor.buffer import TensorBuffer

_SlogdetResult = np.linalg._linalg.SlogdetResult  # type: ignore[attr-defined]
# The minors of a matrix take the fourth power of its side in memory, so a larger one does without.
_MAX_SIDE_FOR_MINORS = 8
# A determinant and an inverse come from two eliminations, which may round apart by this many ulp.
_MAX_CONDITION = 1e8


@differentiable("solve")
def _solve(a: View, b: View) -> TensorBuffer:
    return factorised("solve", [a, b], (b.shape, b.dtype))[0]


@_solve.gradient("a", "b")
def _(g: Any, a: Any, result: Any) -> Any:
    of_b = solve(adjoint(a), g)
    return -of_b @ adjoint(result), of_b


@differentiable("inv")
def _inv(a: TensorBuffer) -> TensorBuffer:
    return factorised("inv", [a._view], (a.shape, a.dtype))[0]


@_inv.gradient("a")
def of_inv(g: Any, result: Any) -> Any:
    return -(adjoint(result) @ g @ adjoint(result))


@differentiable("det")
def _det(a: TensorBuffer) -> TensorBuffer:
    return factorised("det", [a._view], (a.shape[:-2], a.dtype))[0]


def _singular_cofactors(a: Any) -> Any:
    """The cofactors of matrices of any rank."""
    unit = np.eye(a.shape[-1], dtype=bool)
    if len(unit) <= _MAX_SIDE_FOR_MINORS:  # each is a determinant with one row of the identity put in
        return np.stack([det(np.where(row[:, None], unit[:, None], a[..., None, :, :])) for row in unit], -2)
    # Stewart, "On the adjugate matrix" (1998). Each singular value gives way to the product of the others.
    u, s, vh = np.linalg.svd(a)
    others = np.prod(np.where(unit, 1, s[..., None, :]), axis=-1)
    return (det(u) * det(vh))[..., None, None] * conj(u * others[..., None, :] @ vh)


@_det.gradient("a")
def _(g: Any, a: Any, result: Any) -> Any:
    """The cofactors: the inverse times the determinant, unless that is zero or is mostly rounding error."""
    with suppress(LinAlgError):
        turned = inv(a).mT
        conditions = np.sum(abs(untracked(a) * untracked(turned)), axis=(-2, -1))
        if not np.any((result == 0) | (conditions > _MAX_CONDITION)):
            return conj(result[..., None, None] * turned) * g[..., None, None]
    return conj(_singular_cofactors(a)) * g[..., None, None]


@differentiable("slogdet")
def _slogdet(a: TensorBuffer) -> tuple[TensorBuffer, TensorBuffer]:
    batch = a.shape[:-2]
    sign, logarithm = factorised("slogdet", [a._view], (batch, a.dtype), (batch, real_dtype(a.dtype)))
    return logarithm, sign


@differentiable("slogdet")
def _phase(a: TensorBuffer, sign: TensorBuffer) -> TensorBuffer:
    """The sign of a complex determinant, which turns as the matrix changes."""
    return sign


@_slogdet.gradient("a")
def _(g: Any, a: Any) -> Any:
    return g[..., None, None] * adjoint(inv(a))


@_phase.gradient("a")
def _(g: Any, a: Any, result: Any) -> Any:
    return 1j * (g[..., None, None] * conj(result[..., None, None])).imag * adjoint(inv(a))


@differentiable("cholesky")
def _cholesky(a: View) -> TensorBuffer:
    return factorised("cholesky", [a], (a.shape, a.dtype))[0]


@_cholesky.gradient("a")
def of_cholesky(g: Any, result: Any) -> Any:
    """After Murray, "Differentiation of the Cholesky decomposition". Only the lower triangle was read."""
    upper = adjoint(result)
    return lower_gradient(solve(upper, adjoint(solve(upper, lower_half(upper @ np.tril(g))))))


@cache
def _checks_without_columns() -> bool:
    """Whether this release of NumPy refuses a singular matrix even with nothing to solve for."""
    try:
        np.linalg.solve(np.zeros((1, 1)), np.zeros((1, 0)))
    except LinAlgError:
        return True
    return False


@implements(np.linalg.solve)
def solve(a: ArrayLike, b: ArrayLike) -> TensorBuffer:
    """The solution of `a @ x == b`, for each of a stack of systems."""
    a, b = as_matrices(a, square=True), as_tensor(b)
    dtype = result_dtype(a, b)
    a, b = as_tensor(a, dtype), as_tensor(b, dtype)
    right = b._view.strided((b.size, 1), (*b._view.layout.strides, 0)) if b.ndim == 1 else b._view
    if not b.ndim or right.shape[-2] != a.shape[-1]:
        raise ValueError(
            f"solve: a right-hand side of shape {b.shape} does not fit matrices of shape {a.shape}"
        )
    batch = broadcast_shapes(a.shape[:-2], right.shape[:-2])
    operands = [view.broadcast_to(batch + view.shape[-2:]) for view in (a._view, right)]
    if not right.shape[-1] and operands[0].size and _checks_without_columns():
        inv(a)
    x = _solve(*operands)
    return own(x._view.strided(x.shape[:-1], x._view.layout.strides[:-1])) if b.ndim == 1 else x


@implements(np.linalg.inv)
def inv(a: ArrayLike) -> TensorBuffer:
    """The inverse of each of a stack of matrices."""
    return _inv(as_factorable(a, square=True))


@implements(np.linalg.det)
def det(a: ArrayLike) -> Any:
    """The determinant of each of a stack of matrices."""
    return scalar_if_0d(_det(as_factorable(a, square=True)))


@implements(np.linalg.slogdet)
def slogdet(a: ArrayLike) -> Any:
    """The sign of each determinant, and the logarithm of its magnitude."""
    a = as_factorable(a, square=True)
    logarithm, sign = _slogdet(a)
    sign = _phase(a, sign) if a.dtype.kind == "c" else sign
    return _SlogdetResult(scalar_if_0d(sign), scalar_if_0d(logarithm))


@implements(np.linalg.cholesky)
def cholesky(a: ArrayLike, /, *, upper: bool = False) -> TensorBuffer:
    """The triangular factor of each of a stack of Hermitian, positive definite matrices."""
    a = as_factorable(a, square=True)
    flipped = (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2)
    factor = _cholesky(a._view.transpose(flipped) if upper else a._view)
    return own(graph.copy(factor._view.transpose(flipped), order=None)) if upper else factor


@implements(np.linalg.tensorsolve)
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Any:
    """The solution of `tensordot(a, x, x.ndim) == b`, once `axes` of `a` are moved to the end."""
    a, b = as_tensor(a), as_tensor(b)
    if axes is not None:
        a = as_tensor(np.transpose(a, (*(axis for axis in range(a.ndim) if axis not in axes), *axes)))
    shape = a.shape[b.ndim - a.ndim :]
    n = math.prod(shape)
    if a.size != n * n:
        raise LinAlgError("Input arrays must satisfy prod(a.shape[b.ndim:]) == prod(a.shape[:b.ndim])")
    return solve(a.reshape(n, n), b.reshape(b.size)).reshape(shape)


@implements(np.linalg.tensorinv)
def tensorinv(a: ArrayLike, ind: int = 2) -> Any:
    """The inverse with respect to `tensordot` over `ind` axes."""
    a = as_tensor(a)
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    return inv(a.reshape(math.prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


@implements(np.linalg.matrix_power)
def matrix_power(a: ArrayLike, n: int) -> Any:
    """Each of a stack of matrices to an integer power, by repeated squaring."""
    square, n = as_matrices(a, square=True), operator.index(n)
    if n == 0:
        identity = as_tensor(np.eye(square.shape[-1], dtype=square.dtype))._view
        return own(graph.copy(identity.broadcast_to(square.shape), order=None, home=home_of(square)))
    if n < 0:
        square, n = inv(square), -n
    result = None
    for bit in range(n.bit_length()):
        square = square @ square if bit else square
        if n >> bit & 1:
            result = square if result is None else result @ square
    return result


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[ArrayLike], *, out: Out = None) -> Any:
    """The product of a chain of matrices, bracketed for the fewest multiplications."""
    chain = [as_tensor(each) for each in arrays]
    if len(chain) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(chain) == 2:
        return products.dot(chain[0], chain[1], out)
    if any(each.ndim != 2 for each in chain[1:-1]) or not {chain[0].ndim, chain[-1].ndim} <= {1, 2}:
        raise LinAlgError(
            "Only the first and the last array may be one-dimensional; the rest must be matrices"
        )
    sides = [
        math.prod(chain[0].shape[:-1]),
        *(each.shape[0] for each in chain[1:]),
        math.prod(chain[-1].shape[1:]),
    ]

    @cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The cost of the product of `chain[start:stop]`, and where to split it."""
        options = (
            (cheapest(start, at)[0] + cheapest(at, stop)[0] + sides[start] * sides[at] * sides[stop], at)
            for at in range(start + 1, stop)
        )
        return min(options, default=(0, start))

    def product(start: int, stop: int, out: Out = None) -> Any:
        at = cheapest(start, stop)[1]
        return chain[start] if at == start else products.dot(product(start, at), product(at, stop), out)

    return product(0, len(chain), out)


@implements(np.linalg.matmul, shortcut=False)
def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Any:
    """`np.matmul`."""
    return np.matmul(x1, x2)


@implements(np.linalg.vecdot, shortcut=False)
def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Any:
    """`np.vecdot`."""
    return np.vecdot(x1, x2, axis=axis)  # type: ignore[call-overload]


@implements(np.linalg.tensordot, shortcut=False)
def tensordot(x1: ArrayLike, x2: ArrayLike, /, *, axes: Any = 2) -> Any:
    """`np.tensordot`."""
    return products.tensordot(x1, x2, axes)


@implements(np.linalg.outer, shortcut=False)
def outer(x1: ArrayLike, x2: ArrayLike, /) -> Any:
    """`np.outer`, of vectors only."""
    x1, x2 = as_tensor(x1), as_tensor(x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"Input arrays must be one-dimensional, but they have {x1.ndim} and {x2.ndim} axes")
    return products.outer(x1, x2)


@implements(np.linalg.cross, shortcut=False)
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Any:
    """`np.cross`, of vectors with three components only."""
    x1, x2 = as_tensor(x1), as_tensor(x2)
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise ValueError(
            f"Both inputs must be 3-dimensional vectors, not {x1.shape[axis]} and {x2.shape[axis]}"
        )
    return products.cross(x1, x2, axis=axis)


@implements(np.linalg.trace)
def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> Any:
    """`np.trace` of the last two axes."""
    return products.trace(x, offset, -2, -1, dtype)
