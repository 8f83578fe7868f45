"""Least squares on a GPU: QR reduces the matrix to a square triangle, which has the same singular values.

If those show a full rank, substitution finishes. Only otherwise are the singular vectors needed.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from gputensor.autograd.algebra import adjoint, conj
from gputensor.backends.primitives.substitute import System
from gputensor.core.dtypes import DType, real_dtype
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import as_tensor
from gputensor.functions.linalg import spectra
from gputensor.functions.linalg.factorising import in_kernels
from gputensor.functions.linalg.qr import factors_in_blocks, rows_of_a_piece
from gputensor.functions.linalg.substituting import substituted
from gputensor.functions.linalg.tall import beside
from gputensor.tensor.buffer import TensorBuffer


def _svd(r: TensorBuffer, with_vectors: bool) -> list[Any]:
    """That of the triangle, in its own precision. A small one is quicker to download."""
    with suppress(NoKernel):  # its values span too wide a range for the kernels
        if spectra.has_kernels(r, r.dtype):
            return spectra.svd(r, r.dtype, is_full=False) if with_vectors else spectra.svdvals(r, r.dtype)
    found = np.linalg.svd(r.download()) if with_vectors else [np.linalg.svdvals(r.download())]
    return [beside(r, each, each.dtype) for each in found]


def lstsq(a: TensorBuffer, b: TensorBuffer, cutoff: float, precision: DType) -> tuple[Any, Any, int, Any]:
    """The solution, residuals, rank and singular values, untracked. The operands have one dtype.

    Values up to `cutoff` times the largest count as zero. It raises `NoKernel` if `a` is not finite.
    """
    (m, n), k, real = a.shape, min(a.shape), real_dtype(a.dtype)
    right: Any = b[:, None] if b.ndim == 1 else b
    if m < n:
        q, r = factors_in_blocks(adjoint(a), "reduced", precision, precision)
        right = as_tensor(right, precision)
    elif rows_of_a_piece((m, n + right.shape[1]), precision):
        (both,) = factors_in_blocks(np.concatenate([a, right], axis=1), "r", precision, precision)
        r, right = both[:n, :n], both[:, n:]
    else:
        kinds = ((n, n), precision), (right.shape, precision)
        r, right = in_kernels("qr_beside", [a._view, right._view], *kinds, precision=precision)
    (values,) = _svd(r, with_vectors=False)
    if not 0 < cutoff < 1:  # as LAPACK has it
        cutoff = np.finfo(precision).epsneg
    rank = int(np.count_nonzero(values > values[0] * cutoff))

    if rank == k:
        x = substituted(System(lower=False) if m >= n else System(transpose=2), r, right[:k])
    else:
        u, s, vh = _svd(r if m >= n else adjoint(r), with_vectors=True)
        x = adjoint(vh[:rank]) @ (adjoint(u[:, :rank]) @ right[:k] / s[:rank, None])
    x = as_tensor(x if m >= n else q @ x, a.dtype)
    errors = right[k:, : None if rank == n < m else 0]
    residuals = np.sum((conj(errors) * errors).real, axis=0)
    return x[:, 0] if b.ndim == 1 else x, as_tensor(residuals, real), rank, as_tensor(values, real)
