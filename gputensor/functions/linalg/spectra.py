"""`eigh` and `svd` of any size, on a device whose memory LAPACK cannot reach.

Each function works in the precision `working`, and gives untracked results in that of its operand. It raises
`NoKernel` for a stack that has NaN or infinity, so that the result or the error is LAPACK's own.
"""

import math
from functools import reduce
from typing import Any

import numpy as np

from gputensor.autograd.algebra import adjoint, conj
from gputensor.backends.primitives.factorise import has_stack_kernel
from gputensor.backends.primitives.spectrum import Method, spectrum
from gputensor.core.dtypes import FLOAT64, DType, real_dtype
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import as_tensor, own
from gputensor.engine import evaluate, recording
from gputensor.engine.aliases import Shape
from gputensor.engine.route import is_small, route
from gputensor.engine.work import Work
from gputensor.functions.linalg.factorising import has_blocks
from gputensor.functions.linalg.qr import qr_factors
from gputensor.tensor.buffer import TensorBuffer

_STATUS = np.dtype(np.int32)
# From this many rows for each column, LAPACK's xGESDD starts with QR: for real matrices, and for complex.
_QR_ASPECTS = {"f": (11, 6), "c": (17, 9)}


def has_kernels(a: TensorBuffer, working: DType) -> bool:
    """Whether these functions take a stack. A small one costs less to send to LAPACK, and a big stack of
    tiny matrices has faster kernels."""
    if not a.size or is_small(a.size) or recording.current() or has_stack_kernel("svd", a.shape, FLOAT64):
        return False
    return has_blocks(route([a._view]), working)


def _scaled(a: Any, working: DType, is_hermitian: bool = False) -> tuple[Any, Any]:
    """Each matrix divided by a power of two, and that power. Its largest element is then near 1, so that no
    square leaves the range. Of a Hermitian matrix this keeps only what LAPACK reads."""
    real, parts = real_dtype(working), [a.real, a.imag] if a.dtype.kind == "c" else [a]
    if is_hermitian:
        parts = [np.tril(part, -number) for number, part in enumerate(parts)]
    largest = np.max(reduce(np.maximum, map(abs, parts)), axis=(-2, -1), keepdims=True)
    if not np.isfinite(largest).all():
        raise NoKernel
    limit = -np.finfo(real).minexp - 1
    scales = np.ldexp(real.type(1), np.clip(np.frexp(largest)[1], -limit, limit))
    factors = 1 / scales
    scaled, *imaginary = (part * factors for part in parts)
    # Unlike a complex product or a sum, this keeps a real part of -0, which can decide a reflection's sign.
    return scaled - imaginary[0] * complex(0, -1) if imaginary else scaled, scales[..., 0]


def _spectrum(method: Method, is_turned: bool, a: TensorBuffer, *shapes: Shape) -> list[Any]:
    """The values, and vectors with these last axes."""
    batch = a.shape[:-2]
    with Work(a._view, size=max([a.size, *(math.prod(batch + each) for each in shapes)])) as work:
        results = [work.empty((*batch, a.shape[-1]), real_dtype(a.dtype))]
        results += [work.empty(batch + each, a.dtype) for each in shapes]
        work.backend.upload(status := work.empty((1,), _STATUS), np.zeros(1, _STATUS))
        spectrum(work.backend, method, is_turned, work.fused(a._view), results, status)
    if shapes and evaluate.read(status)[0]:
        raise NoKernel
    return [own(each) for each in results]


def _in_order(vectors: Any, dtype: DType) -> Any:
    """A factor in C order, and in the operand's precision."""
    return vectors.astype(dtype, "C", copy=False)


@np.errstate(all="ignore")
def eigh(
    a: TensorBuffer, working: DType, is_lower: bool, with_vectors: bool, method: Method = "syevd"
) -> list[Any]:
    """The eigenvalues of each Hermitian matrix, and its eigenvectors."""
    scaled, scales = _scaled(a if is_lower else a[..., ::-1, ::-1], working, is_hermitian=True)
    values, *vectors = _spectrum(method, not is_lower, scaled, *[a.shape[-2:]] * with_vectors)
    vectors = [_in_order(each if is_lower else each[..., ::-1, :], a.dtype) for each in vectors]
    return [as_tensor(values * scales, real_dtype(a.dtype)), *vectors]


def _starts_with_qr(a: TensorBuffer) -> bool:
    (side, length), (rows, columns) = sorted(a.shape[-2:]), _QR_ASPECTS[a.dtype.kind]
    return length >= side * rows // columns


def _upright(a: Any) -> Any:
    return adjoint(a) if a.shape[-2] < a.shape[-1] else a


@np.errstate(all="ignore")
def svdvals(a: TensorBuffer, working: DType) -> list[Any]:
    """The singular values of each matrix."""
    scaled, scales = _scaled(_upright(a), working)
    if len(set(a.shape[-2:])) > 1 and _starts_with_qr(a):
        (scaled,) = qr_factors(scaled, "r", working)
    (values,) = _spectrum("gesdd", False, scaled)
    return [as_tensor(values * scales, real_dtype(a.dtype))]


@np.errstate(all="ignore")
def svd(a: TensorBuffer, working: DType, is_full: bool) -> list[Any]:
    """U, the singular values, and the conjugate transpose of V, for each matrix."""
    scaled, scales = _scaled(_upright(a), working)
    (m, n), is_wide = scaled.shape[-2:], a.shape[-2] < a.shape[-1]
    if m > n and _starts_with_qr(a):
        q, r = qr_factors(scaled, "complete" if is_full else "reduced", working)
        del scaled
        r = r[..., :n, :]
        values, u, vt = _spectrum("gesdd", False, adjoint(r) if is_wide else r, (n, n), (n, n))
        u, vt = (vt.mT, u.mT) if is_wide else (u, vt)
        u = np.concatenate([q[..., :n] @ u, q[..., n:]], -1) if is_full else q @ u
    else:
        values, u, vt = _spectrum("gesdd", is_wide, scaled, (m, m if is_full else n), (n, n))
    u, vh = (vt.mT, adjoint(u)) if is_wide else (u, conj(vt))
    return [_in_order(u, a.dtype), as_tensor(values * scales, real_dtype(a.dtype)), _in_order(vh, a.dtype)]
