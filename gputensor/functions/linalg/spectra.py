"""`eigh` and `svd` of any size, on a device whose memory LAPACK cannot reach.

Each function works in the precision `working`, and gives untracked results in that of its operand. It raises
`NoKernel` for a stack that has NaN or infinity, so that the result or the error is LAPACK's own. So it does
for one with values that are too tiny, beside the largest, for the kernels to keep their digits.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from gputensor.autograd.algebra import adjoint
from gputensor.backends.primitives.factorise import DECLINED, has_stack_kernel
from gputensor.backends.primitives.spectrum import Method, Signs, deflation_of, spectrum
from gputensor.core.dtypes import FLOAT64, DType, real_dtype
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import as_tensor, own
from gputensor.engine import evaluate, recording
from gputensor.engine.aliases import Shape
from gputensor.engine.recipes import repeatable
from gputensor.engine.route import is_small, route
from gputensor.engine.work import Work
from gputensor.functions.linalg.factorising import has_blocks
from gputensor.functions.linalg.qr import factors_in_blocks, rows_of_a_piece
from gputensor.tensor.buffer import TensorBuffer

_FINE, _DECLINED = np.int32(0), np.int32(DECLINED)
# The reflections neglect elements whose squares are under TINY_SQUARE, in `linalg/orthogonal.cl`. That can
# spoil a value which is under this share of its matrix's largest element, in single and in double precision.
_TINY = {"f": 1e-13, "d": 1e-125}
# Mirror images may differ by this many ulp of the largest element, as they do on a grid from `linspace`.
_MIRROR_ULPS = 64


def has_kernels(a: TensorBuffer, working: DType) -> bool:
    """Whether these functions take a stack. A small one costs less to send to LAPACK, and a big stack of
    tiny matrices has faster kernels."""
    if not a.size or is_small(a.size) or recording.current() or has_stack_kernel("svd", a.shape, FLOAT64):
        return False
    return has_blocks(route([a._view]), working)


def keeps_signs(a: Any) -> bool:
    """Whether an operand is from a program that was written for NumPy, and may print or plot its vectors."""
    return isinstance(a, TensorBuffer) and a._is_drop_in


@np.errstate(all="ignore")
def is_mirrored(a: Any, is_hermitian: bool) -> bool:
    """Whether each matrix has the same magnitudes when read from its far corner, as a second difference has.

    Its halves then have equal values, and only LAPACK's own rounding gives the vectors LAPACK's signs.
    """
    sizes = abs(a)
    turned = sizes[..., ::-1, ::-1]
    # Turned this way, each triangle stays in its place, so it does not matter if only one is filled in.
    turned = turned.mT if is_hermitian and a.shape[-1] == a.shape[-2] else turned
    return bool(np.max(abs(sizes - turned)) <= _MIRROR_ULPS * np.finfo(a.dtype).eps * np.max(sizes))


def _has_lost_digits(a: Any, scaled_values: Any, scales: Any) -> bool:
    """Whether a matrix has tiny values that may come from tiny elements, and not only from cancellation."""
    tiny = _TINY[scaled_values.dtype.char]
    is_tiny = abs(scaled_values) < tiny
    if not np.any(is_tiny):
        return False
    return bool(np.any((a != 0) & (abs(a) < tiny * scales[..., None]) & np.any(is_tiny, -1)[..., None, None]))


@repeatable
def _scaled(a: Any, working: DType, is_hermitian: bool) -> tuple[Any, Any, Any]:
    """Each matrix divided by a power of two, that power, and a status that is 0 if they are all finite.

    A matrix's largest element is then near 1, so that no square leaves the range. One that is not finite
    becomes zeros, so that the kernels can start before anyone knows.
    """
    real, parts = real_dtype(working), [a.real, a.imag] if a.dtype.kind == "c" else [a]
    if is_hermitian:  # only what LAPACK reads
        parts = [np.tril(part, -number) for number, part in enumerate(parts)]
    largest = np.max(reduce(np.maximum, map(abs, parts)), axis=(-2, -1), keepdims=True)
    is_finite, limit = np.isfinite(largest), -np.finfo(real).minexp - 1
    scales = np.ldexp(real.type(1), np.clip(np.frexp(largest)[1], -limit, limit))
    factors = 1 / scales
    scaled, *imaginary = (np.where(is_finite, part * factors, 0) for part in parts)
    status = np.where(is_finite.all(keepdims=True), _FINE, _DECLINED).reshape(1)
    # Unlike a complex product or a sum, this keeps a real part of -0, which can decide a reflection's sign.
    return scaled - imaginary[0] * complex(0, -1) if imaginary else scaled, scales[..., 0], status


@np.errstate(all="ignore")
def _spectrum(
    signs: Signs, a: TensorBuffer, working: DType, *shapes: Shape, adjoint_of: int = -1
) -> list[Any]:
    """The values, and vectors with these last axes. Those at the place `adjoint_of` come as their adjoint."""
    batch, (scaled, scales, status) = a.shape[:-2], _scaled(a, working, signs.method != "gesdd")
    by_columns = (*range(len(batch)), a.ndim - 1, a.ndim - 2)
    size = max([a.size, *(math.prod(batch + each) for each in shapes)])
    with Work(scaled._view, status._view, size=size, writes=status._view) as work:
        flag = work.target(status._view)
        results = [work.empty((*batch, a.shape[-1]), real_dtype(working))]
        for number, shape in enumerate(shapes):
            results.append(work.empty(batch + shape, working, by_columns if number == adjoint_of else None))
        spectrum(work.backend, signs, work.fused(scaled._view), results, flag)
    values, vectors = own(results[0]), list[Any](map(own, results[1:]))
    found = [as_tensor(values * scales, real_dtype(a.dtype))]
    for number, each in enumerate(vectors):
        if number == adjoint_of:
            each = np.conjugate(each.mT, out=each.mT) if working.kind == "c" else each.mT
        found.append(as_tensor(each, a.dtype))
    if evaluate.read(status._view)[0] or _has_lost_digits(a, values, scales):
        raise NoKernel
    return found


def eigh(
    a: TensorBuffer,
    working: DType,
    is_lower: bool,
    with_vectors: bool,
    method: Method = "syevd",
    like: Callable[..., Any] = np.linalg.eigh,
) -> list[Any]:
    """The eigenvalues of each Hermitian matrix, and its eigenvectors.

    Their signs are those of `method`, in the LAPACK whose divide and conquer is behind the function `like`.
    """
    shapes, signs = [a.shape[-2:]] * with_vectors, Signs(method, not is_lower, deflation_of(like, False))
    values, *vectors = _spectrum(signs, a if is_lower else a[..., ::-1, ::-1], working, *shapes)
    return [values, *(each if is_lower else each[..., ::-1, :].copy() for each in vectors)]


def svdvals(a: TensorBuffer, working: DType) -> list[Any]:
    """The singular values of each matrix."""
    tall = a.mT if a.shape[-2] < a.shape[-1] else a
    if rows_of_a_piece(tall.shape, working):
        (tall,) = factors_in_blocks(tall, "r", working, working)
    return [as_tensor(_spectrum(Signs("gesdd"), tall, working)[0], real_dtype(a.dtype))]


def svd(
    a: TensorBuffer, working: DType, is_full: bool, like: Callable[..., Any] = np.linalg.svd
) -> list[Any]:
    """U, the singular values, and the conjugate transpose of V, for each matrix, with the signs of `like`."""
    is_wide, (n, m) = a.shape[-2] < a.shape[-1], sorted(a.shape[-2:])
    tall = adjoint(a) if is_wide else a
    if not is_full and rows_of_a_piece(tall.shape, working):
        q, r = factors_in_blocks(tall, "reduced", working, working)
        u, values, vh = svd(adjoint(r) if is_wide else r, working, False, like)
        u, vh = (u, vh @ adjoint(q)) if is_wide else (q @ u, vh)
        return [as_tensor(u, a.dtype), as_tensor(values, real_dtype(a.dtype)), as_tensor(vh, a.dtype)]
    signs, shapes = Signs("gesdd", is_wide, deflation_of(like, True)), ((m, m if is_full else n), (n, n))
    values, first, second = _spectrum(signs, tall, working, *shapes, adjoint_of=0 if is_wide else 1)
    return [second, values, first] if is_wide else [first, values, second]
