"""np.linalg.qr."""

from contextlib import suppress
from typing import Any

import numpy as np

from gputensor.autograd import factors
from gputensor.autograd.attaching import as_factors_of, as_function_of
from gputensor.backends.base import Backend
from gputensor.backends.primitives.factorise import in_double
from gputensor.core.dtypes import DType
from gputensor.core.errors import NoKernel
from gputensor.core.gradient_mode import no_grad
from gputensor.dispatch.operands import ArrayLike
from gputensor.dispatch.registry import implements
from gputensor.engine.route import route
from gputensor.functions.linalg import tall
from gputensor.functions.linalg.factorising import as_factorable, factorised, has_blocks
from gputensor.tensor.buffer import TensorBuffer

_QRResult = np.linalg._linalg.QRResult  # type: ignore[attr-defined]
# One compute unit takes each column, which is slow once that has left its registers. `tall` is then the
# faster, unless the columns are so many that its work on the host takes longer.
_MOST_BLOCKED_ROWS, _MOST_BLOCKED_ASPECT = 8192, 64


def prefers_blocks(a: TensorBuffer, backend: Backend, precision: DType) -> bool:
    """Whether there are blocked kernels, and `a` is not so tall that products alone are faster."""
    is_very_tall = a.ndim == 2 and len(a) > max(_MOST_BLOCKED_ROWS, _MOST_BLOCKED_ASPECT * a.shape[1])
    return not is_very_tall and has_blocks(backend, precision)


@no_grad()
def qr_factors(a: TensorBuffer, mode: str, precision: DType | None = None) -> list[Any]:
    """Q and R, or for the mode "r" only R. Neither is tracked. The `precision` is double by default."""
    *batch, m, n = a.shape
    precision = in_double(a.dtype) if precision is None else precision
    k = m if mode == "complete" else min(m, n)
    if k == n and not prefers_blocks(a, route([a._view]), precision):
        with suppress(NoKernel):
            return tall.qr(a, with_q=mode != "r")
    shapes = [(k, n)] if mode == "r" else [(m, k), (k, n)]
    return factorised("qr", [a._view], *(((*batch, *each), a.dtype) for each in shapes), precision=precision)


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
