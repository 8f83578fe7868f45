"""The calls of `scipy.linalg` for eigenvalues and singular values that run in a GPU's kernels, at any size.

They work in the operand's own precision. Each way takes SciPy's arguments by name, and raises `NoKernel` for
those that it lacks, and for any that SciPy would refuse.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

from gputensor.autograd.algebra import adjoint, hermitian_from_lower
from gputensor.backends.primitives.spectrum import Method
from gputensor.core.dtypes import FLOAT64
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import as_tensor
from gputensor.functions.linalg import spectra
from gputensor.functions.linalg.least_squares import inverted
from gputensor.scipy import linalg as _package
from gputensor.tensor.buffer import TensorBuffer

#: Its functions exist only by the time that one of these runs.
linalg: Any = _package
# Whose signs each of SciPy's drivers has. Any that finds a subset has those of "evr".
_SIGNS: dict[str, Method] = {"evr": "syevr", "evd": "syevd", "gvd": "syevd"}
_DIVIDING_EIGH = partial(scipy.linalg.eigh, driver="evd")
_WITH_SUBSETS = ("evr", "evx", "gvx")
_WITHOUT_B, _WITH_B = ("ev", "evd", "evr", "evx"), ("gv", "gvd", "gvx")
# SciPy refuses a full factor that LAPACK's 32-bit integers cannot index.
_MOST_ELEMENTS = 2**31 - 1


def _matrices(a: Any, shows_vectors: bool = False, is_hermitian: bool = False) -> TensorBuffer:
    """An operand that these kernels take."""
    if not (isinstance(a, TensorBuffer) and a.ndim >= 2 and a.dtype.char in "fdFDilq"):
        raise NoKernel
    dtype = a.dtype if a.dtype.kind in "fc" else FLOAT64
    if not spectra.has_kernels(a, dtype):
        raise NoKernel
    is_kept, a = shows_vectors and spectra.keeps_signs(a), as_tensor(a, dtype)
    if is_kept and spectra.is_mirrored(a, is_hermitian):
        raise NoKernel
    return a


def _chosen(n: int, by_index: Any, by_value: Any, is_stack: bool) -> Callable[[Any], slice]:
    """A function that says which of the eigenvalues are wanted."""
    bounds = by_index if by_value is None else by_value
    if bounds is None:
        return lambda values: slice(None)
    if not (by_index is None or by_value is None) or type(bounds) not in (list, tuple) or len(bounds) != 2:
        raise NoKernel
    if by_value is None and 0 <= int(bounds[0]) <= int(bounds[1]) < n:
        return lambda values: slice(int(bounds[0]), int(bounds[1]) + 1)
    if by_index is None and bounds[0] < bounds[1] and not is_stack:
        return lambda values: slice(*(int(np.count_nonzero(values <= float(each))) for each in bounds))
    raise NoKernel


def _eigh(
    a: Any, b: Any, lower: bool, type: int, check_finite: bool, eigvals_only: bool = True, **options: Any
) -> Any:
    """With B = L L^H, a generalised problem is an ordinary one in the basis of L."""
    a, subsets = (
        _matrices(a, not eigvals_only, True),
        (options["subset_by_index"], options["subset_by_value"]),
    )
    has_subset, n = any(each is not None for each in subsets), a.shape[-1]
    driver = options["driver"] or ("evr" if b is None else "gvx" if has_subset else "gvd")
    if driver not in (_WITHOUT_B if b is None else _WITH_B):
        raise NoKernel
    if not (driver in _WITH_SUBSETS if has_subset else driver in _SIGNS or eigvals_only):
        raise NoKernel
    if a.shape[-2] != n or (check_finite and not np.isfinite(a).all()):
        raise NoKernel
    chosen = _chosen(n, *subsets, a.ndim > 2)
    if b is not None:
        is_like = isinstance(b, (TensorBuffer, np.ndarray)) and (b.shape, b.dtype) == (a.shape, a.dtype)
        if not is_like or type not in (1, 2, 3):
            raise NoKernel
        root = linalg.cholesky(as_tensor(b), lower, check_finite=check_finite)
        root, a = (root, a) if lower else (adjoint(root), adjoint(a))
        a = hermitian_from_lower(a)
        if type == 1:
            a = linalg.solve_triangular(
                root, adjoint(linalg.solve_triangular(root, a, lower=True)), lower=True
            )
        else:
            a = adjoint(root) @ a @ root
    method = _SIGNS.get(driver, "syevr")
    values, *vectors = spectra.eigh(a, a.dtype, bool(lower), not eigvals_only, method, _DIVIDING_EIGH)
    if has_subset:
        wanted = chosen(values)
        values, *vectors = (each[..., wanted].copy() for each in (values, *vectors))
    if eigvals_only:
        return values
    if b is None or not vectors[0].size:
        return values, vectors[0]
    return values, root @ vectors[0] if type == 3 else linalg.solve_triangular(root, vectors[0], "C", True)


def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = False, lapack_driver: Any = "gesdd", **_: Any
) -> Any:
    a = _matrices(a, compute_uv)
    if lapack_driver != "gesdd" and (compute_uv or lapack_driver != "gesvd"):
        raise NoKernel
    if not compute_uv:
        return spectra.svdvals(a, a.dtype)[0]
    if full_matrices and max(a.shape[-2:]) ** 2 > _MOST_ELEMENTS:
        raise NoKernel
    return tuple(spectra.svd(a, a.dtype, bool(full_matrices), scipy.linalg.svd))


def _pinv(a: Any, atol: Any, rtol: Any, return_rank: bool, **_: Any) -> Any:
    a = _matrices(a)
    atol, rtol = atol or 0, max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
    if not all(np.ndim(each) == 0 and each >= 0 for each in (atol, rtol)):
        raise NoKernel
    factors = spectra.svd(a, a.dtype, False)
    is_kept = factors[1] > atol + factors[1][..., :1] * rtol
    inverse = inverted(factors, is_kept)
    return (inverse, np.sum(is_kept, -1)) if return_rank else inverse


_WAYS: dict[str, Callable[..., Any]] = {
    "eigh": _eigh,
    "eigvalsh": _eigh,
    "pinv": _pinv,
    "svd": _svd,
    "svdvals": _svd,
}


def in_spectral_kernels(name: str, given: dict[str, Any]) -> Any:
    """The result of the function of this name, or None."""
    try:
        return _WAYS[name](**given) if name in _WAYS else None
    except (NoKernel, np.linalg.LinAlgError):
        return None
