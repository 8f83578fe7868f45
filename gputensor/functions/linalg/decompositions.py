"""np.linalg: the eigenvectors of Hermitian matrices, and singular vectors."""

from contextlib import suppress
from typing import Any

import numpy as np

from gputensor.autograd import factors
from gputensor.autograd.algebra import adjoint, conj
from gputensor.autograd.attaching import as_factors_of, as_function_of
from gputensor.backends.primitives.factorise import Job, in_double
from gputensor.core.dtypes import real_dtype
from gputensor.core.errors import NoKernel
from gputensor.core.gradient_mode import no_grad
from gputensor.dispatch.operands import ArrayLike
from gputensor.dispatch.registry import implements
from gputensor.engine.aliases import Shape
from gputensor.engine.matrix_sizes import GPU_TALL_COLUMNS
from gputensor.functions.linalg import spectra, tall
from gputensor.functions.linalg.factorising import as_factorable, factorised
from gputensor.tensor.buffer import TensorBuffer

_results: Any = np.linalg._linalg  # type: ignore[attr-defined]


@no_grad()
def _factors(job: Job, a: TensorBuffer, *shapes: Shape, keeps_signs: bool = False) -> Any:
    """The factors that have these last axes, by the first way that takes the stack."""
    working, has_vectors = in_double(a.dtype), len(shapes) > 1
    is_full = has_vectors and all(len(set(each)) == 1 for each in shapes)
    has_kernels = spectra.has_kernels(a, working) and not (
        keeps_signs and spectra.is_mirrored(a, job != "svd")
    )
    if job == "svd" and not is_full and not (has_kernels and min(a.shape[-2:]) > GPU_TALL_COLUMNS):
        with suppress(NoKernel):
            return tall.svd(a, has_vectors)
    with suppress(NoKernel):
        if has_kernels and job != "svd":
            return spectra.eigh(a, working, job == "eigh", has_vectors)
        if has_kernels:
            return spectra.svd(a, working, is_full) if has_vectors else spectra.svdvals(a, working)
    kinds = [(a.shape[:-2] + shape, real_dtype(a.dtype) if len(shape) == 1 else a.dtype) for shape in shapes]
    return factorised(job, [a._view], *kinds)


def _is_lower(triangle: str) -> bool:
    if triangle.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return triangle.upper() == "L"


@implements(np.linalg.eigh)
def eigh(a: ArrayLike, UPLO: str = "L") -> Any:
    """The eigenvalues and eigenvectors of each of a stack of Hermitian matrices."""
    is_lower, keeps_signs, a = _is_lower(UPLO), spectra.keeps_signs(a), as_factorable(a, square=True)
    n = a.shape[-1]
    found = _factors("eigh" if is_lower else "eigh_upper", a, (n,), (n, n), keeps_signs=keeps_signs)
    return _results.EighResult(*as_factors_of(a if is_lower else adjoint(a), "eigh", factors.of_eigh, found))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> Any:
    """The eigenvalues of each of a stack of Hermitian matrices."""
    is_lower, a = _is_lower(UPLO), as_factorable(a, square=True)
    (values,) = _factors("eigh" if is_lower else "eigh_upper", a, a.shape[-1:])
    return as_function_of(a if is_lower else a.mT, "eigvalsh", factors.of_eigvalsh, values)


def _hermitian_svd(a: ArrayLike, compute_uv: bool) -> Any:
    if not compute_uv:
        return np.sort(abs(eigvalsh(a)))[..., ::-1]
    values, vectors = eigh(a)
    order = np.argsort(abs(values))[..., ::-1]
    values, u = np.take_along_axis(values, order, -1), np.take_along_axis(vectors, order[..., None, :], -1)
    return _results.SVDResult(u, abs(values), conj(np.where(np.signbit(values)[..., None, :], -u, u)).mT)


@implements(np.linalg.svd)
def svd(a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """The singular value decomposition of each of a stack of matrices, or only the values."""
    if hermitian:
        return _hermitian_svd(a, compute_uv)
    if not compute_uv:
        return svdvals(a)
    keeps_signs, a = spectra.keeps_signs(a), as_factorable(a)
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    left, right = ((m, m), (n, n)) if full_matrices else ((m, k), (k, n))
    found = _factors("svd", a, left, (k,), right, keeps_signs=keeps_signs)
    return _results.SVDResult(*as_factors_of(a, "svd", factors.of_svd, found))


@implements(np.linalg.svdvals)
def svdvals(x: ArrayLike, /) -> Any:
    """The singular values of each of a stack of matrices."""
    a = as_factorable(x)
    (values,) = _factors("svd", a, (min(a.shape[-2:]),))
    return as_function_of(a, "svdvals", factors.of_svdvals, values)
