"""np.linalg.qr."""

from contextlib import suppress
from typing import Any

import numpy as np

from gputensor.autograd import factors
from gputensor.autograd.attaching import as_factors_of, as_function_of
from gputensor.backends.primitives.factorise import in_double
from gputensor.core.dtypes import DType
from gputensor.core.errors import NoKernel
from gputensor.core.gradient_mode import no_grad
from gputensor.core.rounding import ceil_div
from gputensor.dispatch.operands import ArrayLike, as_tensor
from gputensor.dispatch.registry import implements
from gputensor.engine.aliases import Shape
from gputensor.engine.route import route
from gputensor.functions.linalg import tall
from gputensor.functions.linalg.factorising import as_factorable, factorised, has_blocks, in_kernels
from gputensor.tensor.buffer import TensorBuffer

_QRResult = np.linalg._linalg.QRResult  # type: ignore[attr-defined]
# A GPU's compute unit takes a column, which is slow beyond this size, since it then leaves the registers.
_TALL_COLUMN_BYTES = 64 << 10
# Such a matrix is cut into pieces with at least this many rows, and this many for each column.
_PIECE_ROWS, _PIECE_ASPECT = 2048, 4


def rows_of_a_piece(shape: Shape, precision: DType) -> int:
    """The height of the pieces in which a GPU reduces matrices of this shape, or 0 if it takes them whole."""
    rows = max(_PIECE_ROWS, _PIECE_ASPECT * shape[-1])
    return rows if rows <= _TALL_COLUMN_BYTES // precision.itemsize < shape[-2] else 0


def factors_in_blocks(a: Any, mode: str, precision: DType, dtype: DType) -> list[Any]:
    """`qr_factors` on a GPU, with results of `dtype`. It raises `NoKernel` if `a` is not finite.

    A very tall matrix is first shortened as in TSQR: Demmel and others, "Communication-optimal parallel and
    sequential QR and LU factorizations" (2012). Its first rows are left as they are, so that Householder's
    method cannot tell the short matrix from the whole, and the signs are NumPy's.
    """
    *batch, m, n = a.shape
    if mode == "complete" or not (rows := rows_of_a_piece(a.shape, precision)):
        return in_kernels("qr", [a._view], *_kinds(a.shape, mode, dtype), precision=precision)
    count = ceil_div(m - n, rows)
    head = n + (m - n) % count
    *bases, triangles = factors_in_blocks(
        a[..., head:, :].reshape(*batch, count, -1, n), mode, precision, precision
    )
    short = np.concatenate([a[..., :head, :], triangles.reshape(*batch, -1, n)], axis=-2)
    *mixing, r = factors_in_blocks(short, mode, precision, precision)
    if mode == "r":
        return [as_tensor(r, dtype)]
    rest = (bases.pop() @ mixing[0][..., head:, :].reshape(triangles.shape)).reshape(*batch, -1, n)
    return [np.concatenate([mixing[0][..., :head, :], rest], -2, dtype=dtype), as_tensor(r, dtype)]


def _kinds(shape: Shape, mode: str, dtype: DType) -> list[tuple[Shape, DType]]:
    *batch, m, n = shape
    k = m if mode == "complete" else min(m, n)
    return [((*batch, *each), dtype) for each in ([(k, n)] if mode == "r" else [(m, k), (k, n)])]


@no_grad()
def qr_factors(a: TensorBuffer, mode: str, precision: DType | None = None) -> list[Any]:
    """Q and R, or for the mode "r" only R. Neither is tracked. The `precision` is double by default."""
    precision = in_double(a.dtype) if precision is None else precision
    with suppress(NoKernel):
        if not has_blocks(route([a._view]), precision):
            if mode != "complete":
                return tall.qr(a, with_q=mode != "r")
        elif a.size and rows_of_a_piece(a.shape, precision):
            return factors_in_blocks(a, mode, precision, a.dtype)
    return factorised("qr", [a._view], *_kinds(a.shape, mode, a.dtype), precision=precision)


def packed_qr(a: TensorBuffer, precision: DType | None = None) -> list[TensorBuffer]:
    """LAPACK's packed factors, and their taus."""
    taus = (*a.shape[:-2], min(a.shape[-2:]))
    return factorised("qr_raw", [a._view], (a.shape, a.dtype), (taus, a.dtype), precision=precision)


def of_r(a: Any, g: Any) -> Any:
    """The gradient of R alone, which needs Q after all."""
    q, r = qr(a)
    return factors.of_qr(q, r, np.zeros_like(q), g)


@implements(np.linalg.qr)
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """The QR factorisation of each of a stack of matrices."""
    if mode not in ("reduced", "complete", "r", "raw"):
        raise NoKernel  # NumPy warns of the other modes that it knows
    a = as_factorable(a)
    if mode == "raw":
        packed, taus = packed_qr(a)
        return packed.mT, taus
    if mode == "r":
        return as_function_of(a, "qr", of_r, *qr_factors(a, mode))
    return _QRResult(*as_factors_of(a, "qr", factors.of_qr, qr_factors(a, mode)))
