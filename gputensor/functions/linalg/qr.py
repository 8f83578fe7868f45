"""np.linalg.qr."""

from contextlib import suppress
from typing import Any

import numpy as np

from gputensor.autograd import factors
from gputensor.autograd.attaching import as_factors_of, as_function_of
from gputensor.core.errors import NoKernel
from gputensor.core.gradient_mode import no_grad
from gputensor.dispatch.operands import ArrayLike
from gputensor.dispatch.registry import implements
from gputensor.functions.linalg import tall
from gputensor.functions.linalg.factorising import as_factorable, factorised, in_lapack
from gputensor.tensor.buffer import TensorBuffer

_QRResult = np.linalg._linalg.QRResult  # type: ignore[attr-defined]


@no_grad()
def qr_factors(a: TensorBuffer, mode: str) -> list[Any]:
    """Q and R, or for the mode "r" only R. Neither is tracked."""
    *batch, m, n = a.shape
    k = m if mode == "complete" else min(m, n)
    if k == n:
        with suppress(NoKernel):
            return tall.qr(a, with_q=mode != "r")
    shapes = [(k, n)] if mode == "r" else [(m, k), (k, n)]
    return factorised("qr", [a._view], *(((*batch, *shape), a.dtype) for shape in shapes))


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
        return in_lapack("qr", np.linalg.qr, a, mode)
    if mode == "r":
        return as_function_of(a, "qr", of_r, *qr_factors(a, mode))
    return _QRResult(*as_factors_of(a, "qr", factors.of_qr, qr_factors(a, mode)))
