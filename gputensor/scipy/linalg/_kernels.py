"""The calls of `scipy.linalg` that run in kernels: on big stacks of small matrices, and `norm` and `expm`.

Each way takes SciPy's arguments by name, and returns None to leave the call to SciPy. So does one that meets
a singular, ill-conditioned or non-finite matrix, and the error or the warning is then SciPy's own.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gputensor.autograd.algebra import adjoint
from gputensor.core.dtypes import FLOAT64
from gputensor.dispatch.operands import as_tensor
from gputensor.engine.matrix_sizes import BIG_STACK, CPU_SIDE
from gputensor.engine.route import route, runs_on_host
from gputensor.functions.linalg.factorising import reaches_lapack
from gputensor.functions.linalg.spectra import keeps_signs
from gputensor.tensor.buffer import TensorBuffer

# Up to this size of matrix, 20 terms of exp's series leave a backward error under double's roundoff: Al-Mohy
# and Higham, "Computing the action of the matrix exponential" (2011).
_TERMS, _REACH = 20, 1.25
# Each squaring doubles the error. SciPy needs fewer, and keeps a triangular matrix exact through them.
_MAX_SQUARINGS = 10


def _is_plain(a: Any) -> bool:
    """Whether it is ours, in one of LAPACK's dtypes, and large enough for a device."""
    is_ours = isinstance(a, TensorBuffer) and a.dtype.char in "fdFD" and a.size > 0
    return is_ours and not runs_on_host([a._view])


def _is_for_doubles(a: Any) -> bool:
    """Whether it is plain, and its device has float64."""
    return _is_plain(a) and route([a._view]).has_float64


def _is_finite(a: Any) -> bool:
    return bool(np.isfinite(a).all())


def _is_stack(a: Any) -> bool:
    """Whether it is a big stack of small, square, finite matrices."""
    is_big = _is_for_doubles(a) and math.prod(a.shape[:-2]) >= BIG_STACK
    return is_big and 1 < a.shape[-1] == a.shape[-2] <= CPU_SIDE and _is_finite(a)


def _is_system(a: Any, b: Any) -> bool:
    """Whether it is such a stack, with right-hand sides of its dtype that fit it."""
    is_like = isinstance(b, (TensorBuffer, np.ndarray)) and b.size > 0 and _is_stack(a) and b.dtype == a.dtype
    return is_like and (b.shape == a.shape[-1:] or b.shape[:-1] == a.shape[:-1]) and _is_finite(b)


def _inv(a: Any, assume_a: Any = None, **_: Any) -> Any:
    if assume_a not in (None, "gen", "general") or not _is_stack(a):
        return None
    inverse = np.linalg.inv(a)
    conditions = np.linalg.matrix_norm(a, ord=1) * np.linalg.matrix_norm(inverse, ord=1)
    # SciPy warns from 1 / eps. It may go by the other norm, which is up to n² times this one.
    return inverse if np.all(conditions * a.shape[-1] ** 2 < 1 / np.finfo(a.dtype).eps) else None


def _solve(a: Any, b: Any, assume_a: Any, transposed: bool, **_: Any) -> Any:
    if transposed or not _is_system(a, b) or _inv(a, assume_a) is None:
        return None
    return np.linalg.solve(a, b)


def _back_substituted(a: Any, b: Any, lower: bool) -> Any:
    """Elimination leaves an upper triangle as it is, and a lower one is that in reverse."""
    if not lower:
        return np.linalg.solve(np.triu(a), b)
    rows = -1 if b.ndim == 1 else -2
    return np.flip(np.linalg.solve(np.triu(a[..., ::-1, ::-1]), np.flip(b, rows)), rows).copy()


def _solve_triangular(a: Any, b: Any, trans: Any, lower: bool, unit_diagonal: bool, **_: Any) -> Any:
    if trans not in (0, 1, 2, "N", "T", "C") or not _is_system(a, b):
        return None
    a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a) if unit_diagonal else a
    if trans in (0, "N"):
        return _back_substituted(a, b, lower)
    return _back_substituted(a.mT if trans in (1, "T") else adjoint(a), b, not lower)


def _cho_solve(c_and_lower: Any, b: Any, **_: Any) -> Any:
    c, lower = c_and_lower
    if type(lower) is not bool or not _is_system(c, b):
        return None
    factor, half_way = c if lower else adjoint(c), b if b.ndim > 1 else b[:, None]
    x = _back_substituted(adjoint(factor), _back_substituted(factor, half_way, True), False)
    return x if b.ndim > 1 else x[..., 0]


def _det(a: Any, **_: Any) -> Any:
    return np.linalg.det(as_tensor(a, np.promote_types(a.dtype, FLOAT64))) if _is_stack(a) else None


def _cholesky(a: Any, lower: bool, **_: Any) -> Any:
    return np.linalg.cholesky(a, upper=not lower) if _is_stack(a) else None


def is_automatic(lwork: Any) -> bool:
    """Whether `qr` chooses its own workspace. From SciPy 1.18 on, the default is a bare object."""
    return lwork is None or type(lwork) is object or lwork == -1


def _qr(a: Any, lwork: Any, mode: str, pivoting: bool, **_: Any) -> Any:
    is_usual = mode in ("full", "economic") and is_automatic(lwork) and not pivoting
    return tuple(np.linalg.qr(a)) if is_usual and _is_stack(a) else None


def _eigh(a: Any, b: Any, lower: bool, type: int, eigvals_only: bool = True, **options: Any) -> Any:
    """The kernel's signs are those of the driver "evd". A drop-in program gets its own driver's."""
    choices = (b, options["subset_by_index"], options["subset_by_value"])
    if type != 1 or any(each is not None for each in choices):
        return None
    if options["driver"] != "evd" and (options["driver"] or (keeps_signs(a) and not eigvals_only)):
        return None
    if not _is_stack(a):
        return None
    triangle: Any = "L" if lower else "U"
    return np.linalg.eigvalsh(a, triangle) if eigvals_only else tuple(np.linalg.eigh(a, triangle))


def _svd(a: Any, compute_uv: bool = False, lapack_driver: str = "gesdd", **_: Any) -> Any:
    if lapack_driver != "gesdd" or not _is_stack(a):
        return None
    return tuple(np.linalg.svd(a)) if compute_uv else np.linalg.svdvals(a)


def _pinv(a: Any, atol: Any, rtol: Any, return_rank: bool, **_: Any) -> Any:
    is_usual = atol is None and rtol is None and not return_rank
    return np.linalg.pinv(a, a.shape[-1] * np.finfo(a.dtype).eps) if is_usual and _is_stack(a) else None


def _norm(a: Any, ord: Any, axis: Any, keepdims: bool, check_finite: bool) -> Any:
    if not _is_plain(a) or (check_finite and not _is_finite(a)):
        return None
    found = np.linalg.norm(a, ord, axis, keepdims)
    if axis is not None or keepdims:
        return found
    # Where SciPy calls BLAS or LAPACK itself, it returns Python's own float.
    if a.ndim == 2 and ord in (1, np.inf) and a.flags.c_contiguous != a.flags.f_contiguous:
        return float(found)
    if a.ndim > 1 or ord not in (None, 2):
        return found
    # SciPy scales a vector, so that no square leaves the range. That matters only near its ends.
    limits, length = np.finfo(a.dtype), float(found)
    return length if math.sqrt(a.size * float(limits.tiny / limits.eps)) < length < math.inf else None


def _expm(A: Any) -> Any:
    """Scaling and squaring of a Taylor series, which takes nothing but products.

    The scale follows the norms of powers, which may be far below that of the matrix: Al-Mohy and Higham, "A
    new scaling and squaring algorithm for the matrix exponential" (2009).
    """
    if not _is_for_doubles(A) or A.ndim < 2 or A.shape[-1] != A.shape[-2]:
        return None
    if reaches_lapack(route([A._view])) and not _is_stack(A):
        return None
    a: Any = as_tensor(A, np.promote_types(A.dtype, FLOAT64))
    square = a @ a
    cube, fourth = square @ a, square @ square
    third_root, fourth_root = (
        np.linalg.matrix_norm(each, ord=1, keepdims=True) ** (1 / k) for k, each in ((3, cube), (4, fourth))
    )
    squarings = np.ceil(np.log2(np.maximum(np.maximum(third_root, fourth_root) / _REACH, 1)))
    if not (most := float(squarings.max())) <= _MAX_SQUARINGS:
        return None
    scale = np.ldexp(1.0, -squarings.astype(np.int32))
    powers = [np.eye(a.shape[-1]), a * scale, square * scale**2, cube * (scale**2 * scale)]
    fourth = fourth * (scale**2) ** 2
    total: Any = None
    for first in reversed(range(0, _TERMS, 4)):  # Horner's rule in the fourth power
        terms = sum(powers[k] * (1 / math.factorial(first + k)) for k in (3, 2, 1, 0))
        total = terms if total is None else terms + total @ fourth
    for done in range(int(most)):
        total = np.where(done < squarings, total @ total, total)
    return as_tensor(total, A.dtype)


_WAYS: dict[str, Callable[..., Any]] = {
    "cho_solve": _cho_solve,
    "cholesky": _cholesky,
    "det": _det,
    "eigh": _eigh,
    "eigvalsh": _eigh,
    "expm": _expm,
    "inv": _inv,
    "norm": _norm,
    "pinv": _pinv,
    "qr": _qr,
    "solve": _solve,
    "solve_triangular": _solve_triangular,
    "svd": _svd,
    "svdvals": _svd,
}


def in_kernels(name: str, given: dict[str, Any]) -> Any:
    """The result of the function of this name, or None."""
    try:
        with np.errstate(all="ignore"):
            return _WAYS[name](**given) if name in _WAYS else None
    except np.linalg.LinAlgError:
        return None
