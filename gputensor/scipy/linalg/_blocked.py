"""The calls of `scipy.linalg` that eliminate or reflect in a GPU's kernels, at any size.

They work in the operands' own precision. Each way takes SciPy's arguments by name. It raises `NoKernel` for
those that it lacks, and for any that SciPy might refuse or warn of, so that the complaint is SciPy's own.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from gputensor.autograd.algebra import adjoint, hermitian_from_lower
from gputensor.backends.primitives.factorise import in_double
from gputensor.backends.primitives.substitute import System
from gputensor.core.device import Device
from gputensor.core.dtypes import FLOAT64
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import as_tensor, device_of, own
from gputensor.engine import graph
from gputensor.engine.route import least_large_size, route
from gputensor.engine.work import Work
from gputensor.functions.linalg import reduced_systems
from gputensor.functions.linalg.factorising import has_blocks, in_kernels
from gputensor.functions.linalg.qr import packed_qr, qr_factors
from gputensor.functions.linalg.substituting import substituted
from gputensor.functions.random.arrays import randn
from gputensor.scipy.linalg._gradients import as_assumed
from gputensor.scipy.linalg._kernels import is_automatic
from gputensor.tensor.buffer import TensorBuffer

# SciPy warns from a condition number of 1 / eps. Its estimate of that may be a few times ours.
_MARGIN = 4
# Pivoting does not quite rule out growth in a tridiagonal solution. Without any, its residual is a few ulp.
_MOST_RESIDUAL_ULPS = 64
# A tridiagonal matrix that is within about this many ulp of a singular one is left to SciPy.
_SINGULAR_ULPS = 256
_TRANSPOSES = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}
_GENERAL, _DEFINITE = (None, "gen", "general"), ("pos", "positive definite")
_TRIANGLES = {"lower triangular": System(lower=True), "upper triangular": System(lower=False)}
_SYMMETRIC = ("sym", "symmetric", "her", "hermitian")

#: Solves for some right-hand sides, with the matrix or with its adjoint.
Solver = Callable[[Any, bool], Any]


def _require(condition: Any) -> None:
    if not condition:
        raise NoKernel


def _operands(*given: Any, finite: bool = False) -> list[Any]:
    """Matrices and what goes with them, in LAPACK's dtype. They must be `finite` if that is set."""
    arrays = [as_tensor(each) for each in given]
    _require(arrays[0].ndim >= 2 and all(x.size and x.ndim and x.dtype.char in "fdFDilq" for x in arrays))
    dtype = np.result_type(*(each.dtype if each.dtype.kind in "fc" else FLOAT64 for each in arrays))
    backend = route([each._view for each in arrays])
    _require(has_blocks(backend, dtype))
    arrays = [as_tensor(each, dtype) for each in arrays]
    if len(arrays) > 1 and arrays[0]._view.storage.backend is None:  # alone, it might be left to the host
        arrays[0] = _placed(arrays[0], backend.device)
    if finite:
        _require_finite(*arrays)
    return arrays


def _placed(a: Any, device: Device) -> Any:
    with Work(a._view, size=least_large_size(), home=device) as work:
        moved = work.computed(a._view)
    return own(graph.copy(moved, order=None, home=device))


def _require_finite(*arrays: Any) -> None:
    _require(all([np.isfinite(each).all() for each in arrays]))  # noqa: C419 (all start before one is read)


def _square(a: Any) -> Any:
    _require(a.shape[-1] == a.shape[-2])
    return a


def _by_columns(solve: Callable[[Any], Any], a: Any, b: Any) -> Any:
    """`solve(b)`, which takes only matrices, for a `b` that may be a vector, or may not fit `a`."""
    right = b[:, None] if b.ndim == 1 else b
    batches = zip(a.shape[-3::-1], right.shape[-3::-1], strict=False)
    _require(right.shape[-2] == a.shape[-1] and all(1 in pair or pair[0] == pair[1] for pair in batches))
    return solve(right)[..., 0] if b.ndim == 1 else solve(right)


def _substituted(system: System, factor: Any, b: Any, pivots: Any, finite: list[Any]) -> Any:
    """The arrays that must be `finite` are checked last, so that the device has work meanwhile."""
    x = _by_columns(lambda b: substituted(system, factor, b, pivots), factor, b)
    _require_finite(*finite)
    return x


def _lu(a: Any) -> list[Any]:
    pivots = (*a.shape[:-2], min(a.shape[-2:])), np.dtype(np.int32)
    return in_kernels("lu", [a._view], (a.shape, a.dtype), pivots, precision=a.dtype)


def _lower_factor(a: Any) -> Any:
    return in_kernels("cholesky", [a._view], (a.shape, a.dtype), precision=a.dtype)[0]


def _norms(a: Any) -> Any:
    return np.max(np.sum(abs(a), axis=-2), axis=-1)


def _require_well_conditioned(a: Any, inverse_norms: Any) -> None:
    _require(np.all(_norms(a) * inverse_norms < 1 / (_MARGIN * np.finfo(a.dtype).eps)))


def _inverse_norms(solver: Solver, a: Any) -> Any:
    """One round of Hager's estimate, "Condition estimates" (1984). It is close where that matters."""
    # The start has no pattern, so that no structure in the matrix can be blind to it.
    start = np.random.default_rng(0).uniform(-1, 1, (a.shape[-1], 1))
    image = solver(as_tensor(start.astype(a.dtype)), False)
    return np.max(abs(solver(np.sign(image), True)), axis=(-2, -1))


def _solver(a: Any, structure: str | None) -> Solver:
    if structure in _TRIANGLES:
        system = _TRIANGLES[structure]
        return lambda b, turned: substituted(System(2, not system.lower) if turned else system, a, b)
    if structure in _DEFINITE:
        factor = _lower_factor(a)
        return lambda b, turned: substituted(System(twice=True), factor, b)
    packed, pivots = _lu(a)
    return lambda b, turned: substituted(System(2 * turned), packed, b, pivots)


def _solve(a: Any, b: Any, lower: bool, check_finite: bool, assume_a: Any, transposed: bool, **_: Any) -> Any:
    _require(assume_a in (*_GENERAL, *_DEFINITE, *_SYMMETRIC, *_TRIANGLES))
    a, b = _operands(a, b, finite=check_finite)
    _require(
        _square(a).shape[-1] > 1 and not (transposed and (a.dtype.kind == "c" or assume_a in _TRIANGLES))
    )
    a = as_assumed(a, assume_a, lower)
    a = a.mT if transposed else a
    solver = _solver(a, assume_a)
    x = _by_columns(lambda b: solver(b, False), a, b)
    _require_well_conditioned(a, _inverse_norms(solver, a))
    return x


def _structure_of(a: Any) -> str | None:
    """What SciPy would find, where that leaves its mark on an inverse as exact zeros or symmetry."""
    tests = ~np.any(np.tril(a, -1)), ~np.any(np.triu(a, 1)), np.all(a == adjoint(a))
    return next(compress(("upper triangular", "lower triangular", "pos"), tests), None)


def _inverse(a: Any, structure: str | None) -> Any:
    if structure not in (*_TRIANGLES, *_DEFINITE):
        return in_kernels("inv", [a._view], (a.shape, a.dtype), precision=a.dtype)[0]
    identity: Any = np.eye(a.shape[-1], dtype=a.dtype, like=a)
    if structure in _TRIANGLES:
        return substituted(_TRIANGLES[structure], a, identity)
    half = substituted(System(), _lower_factor(a), identity)
    return hermitian_from_lower(adjoint(half) @ half)


def _inv(a: Any, check_finite: bool, assume_a: Any, lower: bool, **_: Any) -> Any:
    _require(assume_a in (*_GENERAL, "pos", "sym", "her", *_TRIANGLES))
    a = as_assumed(_square(*_operands(a, finite=check_finite)), assume_a, lower)
    inverse = None
    if assume_a is None:
        with suppress(LinAlgError, NoKernel):  # a Hermitian matrix need not be definite
            inverse = _inverse(a, _structure_of(a))
    inverse = _inverse(a, assume_a) if inverse is None else inverse
    _require_well_conditioned(a, _norms(inverse))
    return inverse


def _det(a: Any, check_finite: bool, **_: Any) -> Any:
    """SciPy's result has double precision, for the sake of its range."""
    a = _square(*_operands(a, finite=check_finite))
    _require(has_blocks(route([a._view]), FLOAT64))
    return np.linalg.det(as_tensor(a, in_double(a.dtype)))


def _lu_factor(a: Any, check_finite: bool, **_: Any) -> Any:
    return tuple(_lu(*_operands(a, finite=check_finite)))


def _lu_solve(lu_and_piv: Any, b: Any, trans: Any, check_finite: bool, **_: Any) -> Any:
    packed, pivots = lu_and_piv
    (packed, b), pivots = _operands(packed, b), as_tensor(pivots)
    _require(trans in (0, 1, 2) and pivots.dtype.kind == "i" and pivots.shape == _square(packed).shape[:-1])
    if np.any((pivots < 0) | (pivots >= pivots.shape[-1])):
        raise ValueError(f"lu_solve: each pivot must be one of the {pivots.shape[-1]} rows, counted from 0")
    system, pivots = System(int(trans)), as_tensor(pivots, np.dtype(np.int32))
    return _substituted(system, packed, b, pivots, [b] if check_finite else [])


def _cholesky(a: Any, lower: bool, check_finite: bool, **_: Any) -> Any:
    a = _square(*_operands(a, finite=check_finite))
    return _lower_factor(a) if lower else _lower_factor(a.mT).mT


@cache
def _habits_of_cho_factor() -> tuple[bool, bool]:
    """Whether the installed SciPy's clears the other triangle, and makes its flag an array, as in 1.18."""
    factor, flag = scipy.linalg.cho_factor(np.eye(2) + 1)
    return not factor[1, 0], isinstance(flag, np.ndarray)


def _cho_factor(a: Any, lower: bool, check_finite: bool, **_: Any) -> Any:
    """A stack has a flag for each matrix."""
    factor = _cholesky(a, lower, check_finite)
    is_set = np.tri(factor.shape[-1], dtype=bool, like=factor)
    clears, is_array = _habits_of_cho_factor()
    flags = np.full(factor.shape[:-2], lower, like=factor) if is_array or factor.ndim > 2 else lower
    other = 0 if clears else as_tensor(a, factor.dtype)
    return np.where(is_set if lower else is_set.T, factor, other), flags


def _cho_solve(c_and_lower: Any, b: Any, check_finite: bool, **_: Any) -> Any:
    c, flags = c_and_lower
    c, b = _operands(c, b)
    _require(np.ndim(flags) == 0 or np.all(flags) or not np.any(flags))
    system = System(0 if np.all(flags) else 2, twice=True)
    return _substituted(system, _square(c), b, None, [c, b] if check_finite else [])


def _solve_triangular(
    a: Any, b: Any, trans: Any, lower: bool, unit_diagonal: bool, check_finite: bool, **_: Any
) -> Any:
    _require(type(trans) in (int, str) and trans in _TRANSPOSES)
    a, b = _operands(a, b)
    system = System(_TRANSPOSES[trans], bool(lower) == (not _TRANSPOSES[trans]), bool(unit_diagonal))
    x = _substituted(system, _square(a), b, None, [a, b] if check_finite else [])
    _require(unit_diagonal or np.all(np.diagonal(a, 0, -2, -1)))
    return x


def _tridiagonal_solution(bands: Any, b: Any) -> Any:
    """The solution, if it is backward stable, and the matrix is not singular but for rounding."""
    x = substituted(System(tridiagonal=True), bands, b)
    above, on, below = (bands[..., band, :, None] * x for band in range(3))
    edge = np.zeros_like(on[..., :1, :])
    above, below = (
        np.concatenate([above[..., 1:, :], edge], -2),
        np.concatenate([edge, below[..., :-1, :]], -2),
    )
    rounding = np.max(abs(above) + abs(on) + abs(below), axis=-2) * np.finfo(x.dtype).eps
    residuals = np.max(abs(above + on + below - b), axis=-2)
    _require(
        np.all((residuals <= _MOST_RESIDUAL_ULPS * rounding) & (_MARGIN * rounding <= np.max(abs(b), -2)))
    )
    return x


def _require_regular(bands: Any) -> None:
    """A singular system can have solutions, and the kernel may find one where SciPy meets a pivot of zero.

    It has none for a right-hand side without a pattern, and so that one's "solution" comes out huge.
    """
    above, on, below = (abs(bands[..., band, :]) for band in range(3))
    reach = _SINGULAR_ULPS * np.finfo(bands.dtype).eps
    if np.all(on * (1 - reach) > above + below):  # a dominant diagonal proves it, at less cost
        return
    probe = randn(bands.shape[-1], 1, seed=0, dtype=on.dtype, device=device_of(bands))
    x = substituted(System(tridiagonal=True), bands, as_tensor(probe, bands.dtype))
    _require(np.all(abs(x[..., 0]) * np.maximum(on, np.maximum(above, below)) < 1 / reach))


def _solve_banded(l_and_u: Any, ab: Any, b: Any, check_finite: bool, **_: Any) -> Any:
    _require(tuple(l_and_u) == (1, 1))
    ab, b = _operands(ab, b, finite=check_finite)
    _require(ab.shape[-2] == 3 and ab.shape[-1] > 1)
    x = _by_columns(lambda b: _tridiagonal_solution(ab, b), ab, b)
    _require_regular(ab)
    return x


def _qr(a: Any, lwork: Any, mode: Any, pivoting: bool, check_finite: bool, **_: Any) -> Any:
    _require(mode in ("full", "qr", "economic", "r", "raw") and is_automatic(lwork) and not pivoting)
    (a,) = _operands(a, finite=check_finite)
    if mode not in ("r", "raw"):
        return tuple(qr_factors(a, "reduced" if mode == "economic" else "complete", a.dtype))
    _require(mode == "r" or a.ndim == 2)
    packed, taus = packed_qr(a, a.dtype)
    if mode == "raw":
        return (packed, taus), np.triu(packed[: a.shape[1]])
    return (np.triu(packed),) if a.ndim == 2 else np.triu(packed)


def _lstsq(a: Any, b: Any, cond: Any, check_finite: bool, lapack_driver: Any, **_: Any) -> Any:
    _require(lapack_driver in (None, "gelsd") and np.ndim(cond) == 0)
    a, b = _operands(a, b, finite=check_finite)
    _require(a.ndim == 2 and b.ndim <= 2 and len(a) == len(b))
    cutoff = float(np.finfo(a.dtype).eps if cond is None else cond)
    x, residuals, rank, values = reduced_systems.lstsq(a, b, cutoff, a.dtype)
    if not residuals.size:
        return x, as_tensor(residuals, a.dtype), rank, values
    return x, residuals[0] if b.ndim == 1 else residuals, rank, values


_WAYS: dict[str, Callable[..., Any]] = {
    "cho_factor": _cho_factor,
    "cho_solve": _cho_solve,
    "cholesky": _cholesky,
    "det": _det,
    "inv": _inv,
    "lstsq": _lstsq,
    "lu_factor": _lu_factor,
    "lu_solve": _lu_solve,
    "qr": _qr,
    "solve": _solve,
    "solve_banded": _solve_banded,
    "solve_triangular": _solve_triangular,
}
#: The operand whose memory SciPy gives to a function's first result, if it is allowed to.
_OVERWRITTEN = dict.fromkeys(("cho_factor", "cholesky", "inv", "lu_factor"), "a")
_OVERWRITTEN |= dict.fromkeys(("cho_solve", "lu_solve", "solve", "solve_banded", "solve_triangular"), "b")


@cache
def _overwrites_rows(name: str) -> bool:
    """Whether the installed SciPy's function works in place on a matrix in C order too, as two do in 1.18."""
    if name not in ("cho_factor", "cholesky"):
        return False
    getattr(scipy.linalg, name)(a := np.eye(2) * 4, overwrite_a=True)
    return bool(a[0, 0] == 2)


def _overwriting(name: str, given: dict[str, Any], result: Any) -> Any:
    """The result in the operand's memory, where LAPACK would leave it. Some programs count on that."""
    if type(result) is tuple:
        return _overwriting(name, given, result[0]), *result[1:]
    operand = given[_OVERWRITTEN[name]]
    is_open = (
        isinstance(operand, (TensorBuffer, np.ndarray))
        and (operand.flags.f_contiguous or (operand.flags.c_contiguous and _overwrites_rows(name)))
        and operand.flags.writeable
    )
    if not (is_open and result.ndim <= 2 and (operand.shape, operand.dtype) == (result.shape, result.dtype)):
        return result
    if name == "cho_factor":  # in place, every release leaves the other triangle as it was
        is_set = np.tri(result.shape[-1], dtype=bool, like=result)
        result = np.where(is_set if given["lower"] else is_set.T, result, operand)
    operand[...] = result
    return operand if isinstance(operand, TensorBuffer) else result


def in_blocks(name: str, given: dict[str, Any]) -> Any:
    """The result of the function of this name, or None."""
    if name not in _WAYS:
        return None
    try:
        with np.errstate(all="ignore"):
            result = _WAYS[name](**given)
    except (NoKernel, LinAlgError):
        return None
    key = _OVERWRITTEN.get(name)
    return _overwriting(name, given, result) if key and given[f"overwrite_{key}"] else result
