"""What is built on singular values: ranks, condition numbers, pseudo-inverses and least squares."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from gputensor.autograd.algebra import adjoint, conj, hermitian_from_lower, untracked
from gputensor.autograd.attaching import as_function_of, with_gradient_of
from gputensor.autograd.factors import of_svdvals
from gputensor.autograd.rules import is_tracked
from gputensor.backends import lapack
from gputensor.backends.primitives.factorise import in_double
from gputensor.core.dtypes import FLOAT64, real_dtype
from gputensor.core.errors import GradientError, NoKernel
from gputensor.core.gradient_mode import no_grad
from gputensor.core.origins import caller_level
from gputensor.dispatch.operands import NO_VALUE, ArrayLike, as_tensor, own, scalar_if_0d
from gputensor.dispatch.registry import implements
from gputensor.engine import hosted
from gputensor.engine.route import route
from gputensor.functions.linalg import reduced_systems, tall
from gputensor.functions.linalg.decompositions import svd, svdvals
from gputensor.functions.linalg.factorising import (
    as_factorable,
    as_matrices,
    has_blocks,
    in_lapack,
    result_dtype,
)
from gputensor.functions.linalg.norms import matrix_norm
from gputensor.functions.linalg.solvers import inv


def _for_each_matrix(tolerance: ArrayLike) -> Any:
    """A tolerance with an axis to meet that of the values. As in NumPy, a Python float counts as float64."""
    return as_tensor(untracked(tolerance))[..., None]


@implements(np.linalg.matrix_rank)
def matrix_rank(
    A: ArrayLike, tol: ArrayLike = None, hermitian: bool = False, *, rtol: ArrayLike = None
) -> Any:
    """How many singular values of each of a stack of matrices are above a tolerance."""
    if rtol is not None and tol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    a = untracked(as_tensor(A))
    if a.ndim < 2:
        return int(np.any(a != 0))
    values = svd(a, compute_uv=False, hermitian=hermitian)
    if tol is not None:
        return np.count_nonzero(values > _for_each_matrix(tol), axis=-1)
    rtol = max(a.shape[-2:]) * np.finfo(values.dtype).eps if rtol is None else _for_each_matrix(rtol)
    return np.count_nonzero(values > np.max(values, -1, keepdims=True, initial=0) * rtol, axis=-1)


@implements(np.linalg.cond)
def cond(x: ArrayLike, p: Any = None) -> Any:
    """The condition number of each of a stack of matrices, in the norm `p`."""
    a = as_factorable(x)
    if 0 in a.shape[-2:]:
        raise LinAlgError("cond is not defined on empty arrays")
    with np.errstate(all="ignore"):
        if p is None or p in {2, -2}:
            values = svdvals(a)
            ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
        else:
            wide = as_tensor(as_matrices(a, square=True), np.promote_types(a.dtype, FLOAT64))
            try:
                ratio = matrix_norm(a, ord=p) * matrix_norm(inv(wide), ord=p)
            except LinAlgError:  # NumPy goes on past a singular matrix, whose answer is infinity
                return in_lapack("cond", np.linalg.cond, a, p)
        ratio = as_tensor(ratio, real_dtype(a.dtype))
        return scalar_if_0d(np.where(np.isnan(ratio) & ~np.any(np.isnan(a), axis=(-2, -1)), np.inf, ratio))  # type: ignore[arg-type]


def inverted(factors: Any, is_kept: Any) -> Any:
    """The inverse of what those singular values that are kept make of a matrix."""
    u, s, vh = factors
    return adjoint(vh) @ (np.where(is_kept, 1 / np.where(is_kept, s, 1), 0)[..., None] * adjoint(u))


def _of_pinv(g: Any, a: Any, result: Any) -> Any:
    """At a constant rank: Golub and Pereyra, "The differentiation of pseudo-inverses" (1973)."""
    if a.shape[-2] < a.shape[-1]:  # so that every square product below has the shorter side
        return _of_pinv(g.mT, a.mT, result.mT).mT
    back = adjoint(result)
    outside, turned = adjoint(g) @ (result @ back), result @ adjoint(g)
    return outside - a @ (result @ outside) + back @ (turned - turned @ (result @ a) - g @ back)


def _of_deficient_pinv(g: Any, a: Any, result: Any) -> Any:
    """That rule leaves out terms in the values that were cut off. They are zero, but not their slopes."""
    if is_tracked(a):
        raise GradientError("pinv and lstsq have no second derivative at a matrix that lacks full rank.")
    return _of_pinv(g, a, result)


def cuts_only_rounding(s: Any, is_kept: Any) -> bool:
    """Whether the singular values that are not kept are negligible beside those that are."""
    least = np.min(np.where(is_kept, s, np.inf), -1, keepdims=True)
    return bool(np.all(is_kept | (s <= np.sqrt(np.finfo(s.dtype).eps) * least)) and np.any(is_kept, -1).all())


def pinv_of(a: Any, value: Any, s: Any, is_kept: Any) -> Any:
    """`value`, which inverts those singular values `s` of `a` that are kept, with its gradient."""
    if not is_tracked(a):
        return value
    if np.all(is_kept):
        return as_function_of(a, "pinv", _of_pinv, value)
    if cuts_only_rounding(s, is_kept):
        return as_function_of(a, "pinv", _of_deficient_pinv, value)
    # More than rounding errors was cut off, so this is not the pseudo-inverse of `a` itself.
    return with_gradient_of(inverted(svd(a, full_matrices=False), is_kept), "pinv", value)


@implements(np.linalg.pinv)
def pinv(
    a: ArrayLike, rcond: ArrayLike = None, hermitian: bool = False, *, rtol: ArrayLike = NO_VALUE
) -> Any:
    """The pseudo-inverse of each of a stack of matrices."""
    a = as_tensor(a)
    if rcond is not None and rtol is not NO_VALUE:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None and rtol is None:
        rcond = max(a.shape[-2:]) * np.finfo(a.dtype).eps
    elif rcond is None:
        rcond = 1e-15 if rtol is NO_VALUE else rtol
    if a.ndim > 1 and 0 in a.shape[-2:]:
        return a.mT.copy()
    with no_grad():
        # Without the drop-in's mark, since the signs of the vectors cancel here.
        factors = svd(own(a._view), full_matrices=False, hermitian=hermitian)
        s = factors.S
        is_kept = s > _for_each_matrix(rcond) * np.max(s, -1, keepdims=True)
        if is_kept.shape != s.shape:
            raise ValueError(f"tolerances of shape {np.shape(rcond)} do not fit matrices of shape {a.shape}")
        value = inverted(factors, is_kept)
    return pinv_of(hermitian_from_lower(a) if hermitian and is_tracked(a) else a, value, s, is_kept)


def solution_of(a: Any, b: Any, x: Any, residuals: Any, rank: Any, s: Any) -> tuple[Any, ...]:
    """What a least-squares solver has found for `a` and `b`, with its gradients."""
    if not (is_tracked(a, b) and a.size and b.size):
        return x, residuals, rank, s
    wide = as_tensor(a, np.promote_types(x.dtype, FLOAT64))
    is_kept = np.arange(min(a.shape)) < int(rank)
    with no_grad():
        factors = svd(wide, full_matrices=False)
        inverse = inverted(factors, is_kept)
    x = with_gradient_of(pinv_of(wide, inverse, factors.S, is_kept) @ b, "lstsq", x)
    if residuals.size:
        errors = b - a @ x
        squares = np.sum((conj(errors) * errors).real, axis=0)
        residuals = with_gradient_of(squares.reshape(residuals.shape), "lstsq", residuals)
    return x, residuals, rank, s if s is None else as_function_of(a, "lstsq", of_svdvals, s)


@no_grad()
def _lstsq(a: Any, b: Any, rcond: float | None) -> Any:
    if not (a.size and b.size):
        return hosted.run(np.linalg.lstsq, (a, b, rcond), {})
    dtype = result_dtype(a, b)
    with suppress(NoKernel):
        if not has_blocks(route([a._view, b._view]), in_double(dtype)):
            return tall.lstsq(a, b, rcond)
        cutoff = np.finfo(FLOAT64).eps * max(a.shape) if rcond is None else float(rcond)
        operands = as_tensor(a, dtype), as_tensor(b, dtype)
        x, residuals, rank, values = reduced_systems.lstsq(*operands, cutoff, in_double(dtype))
        return x, residuals, hosted.lift(np.int32(rank), x._view.storage.home), values
    return in_lapack("lstsq", lapack.lstsq, a, b, rcond)


@implements(np.linalg.lstsq)
def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> Any:
    """The least-squares solution of a system, with its residuals, rank and singular values."""
    a, b = as_tensor(a), as_tensor(b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise LinAlgError(f"lstsq takes a matrix, and a vector or a matrix, not {a.ndim} and {b.ndim} axes")
    if len(a) != len(b):
        raise LinAlgError("Incompatible dimensions")
    result_dtype(a, b)
    return solution_of(a, b, *_lstsq(a, b, rcond))


@implements(np.polyfit)
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike = None,
    cov: bool | str = False,
) -> Any:
    """The coefficients of the polynomial that fits some points best, with the highest power first."""
    terms, x, y = int(deg) + 1, as_tensor(x) + 0.0, as_tensor(y) + 0.0
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or not x.size:
        raise TypeError(f"expected {'1D' if x.ndim != 1 else 'non-empty'} vector for x")
    if y.ndim not in (1, 2):
        raise TypeError("expected 1D or 2D array for y")
    if len(x) != len(y):
        raise TypeError("expected x and y to have same length")
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    powers = np.vander(x, terms)
    if w is not None:
        w = as_tensor(w) + 0.0
        if w.shape != x.shape:
            raise TypeError("expected a 1-d array of weights, with the same length as y")
        powers *= w[:, None]
        y *= w[:, None] if y.ndim == 2 else w
    scales = np.sqrt(np.sum(powers * powers, axis=0))  # columns of one length give a far better condition
    powers = powers / scales
    scaled, residuals, rank, values = lstsq(powers, y, rcond)
    coefficients = (scaled.T / scales).T
    if full:
        return coefficients, residuals, rank, values, rcond
    if rank != terms:
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, caller_level())
    if not cov:
        return coefficients
    covariance = inv(powers.T @ powers) / np.outer(scales, scales)
    if cov != "unscaled" and len(x) <= terms:
        raise ValueError("the number of data points must exceed order to scale the covariance matrix")
    variance = 1 if cov == "unscaled" else residuals / (len(x) - terms)
    return coefficients, (covariance if y.ndim == 1 else covariance[..., None]) * variance
