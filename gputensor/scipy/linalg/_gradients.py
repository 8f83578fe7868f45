"""Gradients for `scipy.linalg`. Each rule takes a call's untracked result, and then its arguments by name.

It returns that result, tracked. Most borrow the gradient of a function of `np.linalg`, or of a formula.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputensor.autograd import factors
from gputensor.autograd.algebra import adjoint, conj, hermitian_from_lower, lower_half, nonzero, untracked
from gputensor.autograd.attaching import as_factors_of, as_function_of, with_gradient_of
from gputensor.autograd.rules import differentiable
from gputensor.core.errors import NoGradient
from gputensor.dispatch.operands import as_tensor
from gputensor.functions.linalg import least_squares, qr, solvers
from gputensor.scipy import linalg as _package

#: Its functions are made from these rules, so they exist only by the time that a rule runs.
linalg: Any = _package
RULES: dict[str, Callable[..., Any]] = {}


def _rule(function: Callable[..., Any]) -> Callable[..., Any]:
    RULES[function.__name__.removeprefix("_")] = function
    return function


def _matrices(a: Any) -> Any:
    return np.atleast_2d(as_tensor(a))


def _by_columns(solver: Callable[[Any, Any], Any], b: Any, x: Any) -> Any:
    """`solver(b, x)`, which takes only matrices, for a right-hand side that may be a vector."""
    b = as_tensor(b)
    return solver(b, x) if b.ndim > 1 else solver(b[:, None], x[..., None])[..., 0]


def _hermitian(a: Any, lower: bool) -> Any:
    return hermitian_from_lower(a if lower else adjoint(a))


def as_assumed(a: Any, structure: str | None, lower: bool) -> Any:
    """The matrices that SciPy takes `a` for, having read only a part of it."""
    a = _matrices(a)
    if structure in ("pos", "positive definite", "her", "hermitian"):
        return _hermitian(a, lower)
    if structure in ("sym", "symmetric"):
        half = lower_half(a if lower else a.mT)
        return half + half.mT
    n = a.shape[-1]
    bands = {
        "diagonal": (0, 0),
        "tridiagonal": (1, 1),
        "upper triangular": (0, n),
        "lower triangular": (n, 0),
    }
    return np.triu(np.tril(a, bands[structure][1]), -bands[structure][0]) if structure in bands else a


@_rule
def _solve(x: Any, a: Any, b: Any, lower: bool, assume_a: Any, transposed: bool, **_: Any) -> Any:
    if np.size(a) == 1:  # SciPy divides by it, whatever the rows of `b`
        return _by_columns(lambda b, x: with_gradient_of(b / _matrices(a), "solve", x), np.atleast_1d(b), x)
    a = as_assumed(a, assume_a, lower)
    return with_gradient_of(np.linalg.solve(a.mT if transposed else a, np.atleast_1d(b)), "solve", x)


@_rule
def _inv(inverse: Any, a: Any, assume_a: Any = None, lower: bool = False, **_: Any) -> Any:
    if assume_a == "diagonal":  # SciPy leaves the rest as it was
        inverse = as_assumed(inverse, assume_a, lower)
    return as_function_of(as_assumed(a, assume_a, lower), "inv", solvers.of_inv, inverse)


@_rule
def _det(value: Any, a: Any, **_: Any) -> Any:
    a = as_tensor(a)  # SciPy's value may have the errors of single precision, so the rule does without it
    return with_gradient_of(np.linalg.det(as_tensor(a, np.promote_types(a.dtype, np.float64))), "det", value)


@_rule
def _norm(value: Any, a: Any, ord: Any, axis: Any, keepdims: bool, **_: Any) -> Any:
    a = as_tensor(a)
    if a.ndim == 1 and a.size and ord in (None, 2):  # at a size whose squares stay in range
        size = nonzero(np.max(abs(untracked(a))))
        formula = np.linalg.norm(a / size, ord, axis, keepdims) * size
    else:
        formula = np.linalg.norm(a, ord, axis, keepdims)
    if type(value) is float:
        value = untracked(formula) * 0 + value
    return with_gradient_of(formula, "norm", value)


@_rule
def _cholesky(factor: Any, a: Any, lower: bool, **_: Any) -> Any:
    if lower:
        return as_function_of(_matrices(a), "cholesky", solvers.of_cholesky, factor)
    return as_function_of(_matrices(a).mT, "cholesky", solvers.of_cholesky, factor.mT).mT


@_rule
def _cho_factor(result: Any, a: Any, lower: bool, **_: Any) -> Any:
    """The other triangle, which SciPy leaves undefined, becomes zero."""
    return _cholesky(np.tril(result[0]) if lower else np.triu(result[0]), a, lower), result[1]


@differentiable("solve_triangular")
def _substituted(a: Any, b: Any, x: Any, lower: bool, unit: bool) -> Any:
    return x


@_substituted.gradient("a", "b")
def _(g: Any, a: Any, result: Any, lower: bool, unit: bool) -> Any:
    of_b = linalg.solve_triangular(a, g, "C", lower, unit, check_finite=False)
    whole = -of_b @ adjoint(result)
    return np.tril(whole, -unit) if lower else np.triu(whole, +unit), of_b


@_rule
def _solve_triangular(x: Any, a: Any, b: Any, trans: Any, lower: bool, unit_diagonal: bool, **_: Any) -> Any:
    a, is_turned = as_tensor(a), trans not in (0, "N")
    a = a if not is_turned else a.mT if trans in (1, "T") else adjoint(a)
    return _by_columns(
        lambda b, x: _substituted(a, b, x, bool(lower) != is_turned, bool(unit_diagonal)), b, x
    )


def _substitute(a: Any, b: Any, trans: Any = 0, *, lower: bool, unit: bool = False) -> Any:
    return linalg.solve_triangular(a, b, trans, lower, unit, check_finite=False)


@_rule
def _cho_solve(x: Any, c_and_lower: Any, b: Any, **_: Any) -> Any:
    c, flags = as_tensor(c_and_lower[0]), np.asarray(c_and_lower[1], bool)  # a stack has one for each matrix
    factor = np.where(flags[..., None, None], c, adjoint(c))

    def solved(b: Any, x: Any) -> Any:
        formula = _substitute(factor, _substitute(factor, b, lower=True), "C", lower=True)
        return with_gradient_of(formula, "cho_solve", x)

    return _by_columns(solved, b, x)


def _row_order(pivots: Any) -> Any:
    """Where each row of LU came from, given the row that each step exchanged with."""
    pivots = np.array(pivots)
    order = np.broadcast_to(np.arange(pivots.shape[-1]), pivots.shape).copy()
    for step in range(pivots.shape[-1]):
        pair = np.stack([np.full(pivots.shape[:-1], step), pivots[..., step]], axis=-1)
        np.put_along_axis(order, pair, np.take_along_axis(order, pair[..., ::-1], -1), -1)
    return order


def _rows(a: Any, order: Any) -> Any:
    shape = np.broadcast_shapes(a.shape, (*order.shape, 1))
    return np.take_along_axis(np.broadcast_to(a, shape), np.broadcast_to(order[..., None], shape), -2)


def _of_lu(g: Any, result: Any) -> Any:
    """Of the matrix with its rows in order, for which L^-1 dA U^-1 is L^-1 dL + dU U^-1."""
    left, right = np.tril(result, -1), np.triu(result)
    middle = np.tril(g + adjoint(left) @ np.tril(g, -1), -1) + np.triu(np.triu(g) @ adjoint(right))
    middle = _substitute(result, middle, "C", lower=True, unit=True)
    return adjoint(_substitute(result, adjoint(middle), lower=False))


@_rule
def _lu_factor(result: Any, a: Any, **_: Any) -> Any:
    lu, pivots = result
    if lu.shape[-1] != lu.shape[-2]:
        raise NoGradient("the LU factors of a matrix that is not square")
    return as_function_of(_rows(as_tensor(a), _row_order(pivots)), "lu_factor", _of_lu, lu), pivots


@_rule
def _lu_solve(x: Any, lu_and_piv: Any, b: Any, trans: int, **_: Any) -> Any:
    lu, order = as_tensor(lu_and_piv[0]), _row_order(lu_and_piv[1])

    def solved(b: Any, x: Any) -> Any:
        if trans:
            formula = _substitute(lu, _substitute(lu, b, trans, lower=False), trans, lower=True, unit=True)
            formula = _rows(formula, np.argsort(order))
        else:
            formula = _substitute(lu, _substitute(lu, _rows(b, order), lower=True, unit=True), lower=False)
        return with_gradient_of(formula, "lu_solve", x)

    return _by_columns(solved, b, x)


def _shifted(x: Any, by: int) -> Any:
    """`x[..., i + by]` at each i, or zero where there is none."""
    places = np.arange(x.shape[-1]) + by
    return np.where((places >= 0) & (places < x.shape[-1]), np.roll(x, -by, -1), 0)


@differentiable("solve_banded")
def _banded(ab: Any, b: Any, x: Any, below: int, above: int) -> Any:
    return x


@_banded.gradient("ab", "b")
def _(g: Any, ab: Any, result: Any, below: int, above: int) -> Any:
    """Row `above + d` of `ab` holds the elements (j + d, j) of the matrix."""
    turned = np.stack([_shifted(conj(ab[..., above - d, :]), d) for d in range(-below, above + 1)], -2)
    of_b = linalg.solve_banded((above, below), turned, g, check_finite=False)
    bands = [np.sum(_shifted(of_b.mT, d) * adjoint(result), -2) for d in range(-above, below + 1)]
    return -np.stack(bands, -2), of_b


@_rule
def _solve_banded(x: Any, l_and_u: Any, ab: Any, b: Any, **_: Any) -> Any:
    return _by_columns(lambda b, x: _banded(as_tensor(ab), b, x, *map(int, l_and_u)), b, x)


@_rule
def _qr(result: Any, a: Any, mode: str, pivoting: bool, **_: Any) -> Any:
    if mode == "raw":
        raise NoGradient("the raw form of a QR factorisation")
    a, parts = as_tensor(a), list(result) if isinstance(result, (tuple, list)) else [result]
    if pivoting:
        a = np.take_along_axis(a, parts[-1][..., None, :], -1)
    if mode == "r":
        parts[0] = as_function_of(a, "qr", qr.of_r, parts[0])
    else:
        parts[:2] = as_factors_of(a, "qr", factors.of_qr, parts[:2])
    return type(result)(parts) if isinstance(result, (tuple, list)) else parts[0]


@_rule
def _eigh(result: Any, a: Any, b: Any, lower: bool, type: int, eigvals_only: bool, **options: Any) -> Any:
    """With B = L L^H, a generalised problem is an ordinary one in the basis of L."""
    if options["subset_by_value"] is not None:
        raise NoGradient("eigenvalues that are chosen by value")
    a = _hermitian(as_tensor(a), lower)
    if b is not None:
        root = np.linalg.cholesky(_hermitian(as_tensor(b), lower))
        into = np.linalg.inv(root) if type == 1 else adjoint(root)
        a = into @ a @ adjoint(into)
    first, last = (0, a.shape[-1]) if options["subset_by_index"] is None else options["subset_by_index"]
    chosen = ..., slice(int(first), int(last) + 1)
    if eigvals_only:
        return with_gradient_of(np.linalg.eigvalsh(a)[chosen], "eigh", result)
    values, vectors = (each[chosen] for each in np.linalg.eigh(a))
    if b is not None:
        vectors = root @ vectors if type == 3 else np.linalg.solve(adjoint(root), vectors)
    # SciPy's method gives each vector another sign, or phase.
    vectors = vectors * np.sign(np.sum(conj(untracked(vectors)) * result[1], axis=-2, keepdims=True))
    return with_gradient_of(values, "eigh", result[0]), with_gradient_of(vectors, "eigh", result[1])


@_rule
def _eigvalsh(values: Any, **given: Any) -> Any:
    return _eigh(values, eigvals_only=True, **given)


@_rule
def _svdvals(values: Any, a: Any, **_: Any) -> Any:
    return as_function_of(as_tensor(a), "svdvals", factors.of_svdvals, values)


@_rule
def _svd(result: Any, a: Any, compute_uv: bool, **_: Any) -> Any:
    if not compute_uv:
        return _svdvals(result, a)
    return tuple(as_factors_of(as_tensor(a), "svd", factors.of_svd, result))


@_rule
def _pinv(result: Any, a: Any, atol: Any, rtol: Any, return_rank: bool, **_: Any) -> Any:
    a = as_tensor(a)
    inverse, rank = (
        result if return_rank else linalg.pinv(untracked(a), atol=atol, rtol=rtol, return_rank=True)
    )
    values = np.linalg.svdvals(untracked(a))
    inverse = least_squares.pinv_of(
        a, inverse, values, np.arange(values.shape[-1]) < as_tensor(rank)[..., None]
    )
    return (inverse, rank) if return_rank else inverse


@_rule
def _lstsq(result: Any, a: Any, b: Any, lapack_driver: Any, **_: Any) -> Any:
    a, b = as_tensor(a), as_tensor(b)
    if max(a.ndim, b.ndim) > 2:
        raise NoGradient("a stack of least-squares problems")
    if lapack_driver == "gelsy" and 0 < (rank := int(result[2])) < min(a.shape):
        values = np.linalg.svdvals(untracked(a))
        if not least_squares.cuts_only_rounding(values, np.arange(len(values)) < rank):
            raise NoGradient("a solution that gelsy has cut short, by columns and not by singular values")
    return least_squares.solution_of(a, b, *result)


def _of_expm(g: Any, a: Any) -> Any:
    """A corner of the exponential of a block triangle: Higham, "Functions of Matrices", (3.16)."""
    n, turned = a.shape[-1], adjoint(a)
    size = nonzero(np.max(abs(untracked(g)), axis=(-2, -1), keepdims=True))  # or `g` would set the scaling
    block = np.block([[turned, g / size], [np.zeros_like(turned), turned]])
    return linalg.expm(block)[..., :n, n:] * size


@_rule
def _expm(value: Any, A: Any) -> Any:
    return as_function_of(_matrices(A), "expm", _of_expm, value)
