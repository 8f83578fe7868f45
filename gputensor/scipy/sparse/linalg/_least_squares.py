"""`lsqr`, from Paige and Saunders, "LSQR: an algorithm for sparse linear equations and sparse least squares"
(1982), whose names the scalars have. The estimates and the tests for stopping are those that SciPy reports.
"""

import math
from typing import Any

import numpy as np
import scipy.sparse.linalg as theirs

from gputensor.core.dtypes import FLOAT64
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import as_tensor
from gputensor.scipy._mirroring import Declined, implements
from gputensor.scipy.sparse.linalg._operators import Action, shape_and_dtype
from gputensor.scipy.sparse.linalg._steps import Setting, cost_of, norm, read, squared_norm

_EPSILON = np.finfo(FLOAT64).eps


class _Bidiagonalisation:
    """Golub and Kahan's process. `u` and `v` are not scaled to length 1, which spares two passes."""

    def __init__(self, action: Action, residual: Any) -> None:
        self._action, self.u, self.beta = action, residual, norm(residual)
        self.alpha = 0
        if self.beta > 0:
            self.v = action.adjoint(residual) * (1 / self.beta)
            self.alpha = self._v_length = norm(self.v)
            self._u_length = self.beta

    @property
    def unit_v(self) -> Any:
        return self.v * (1 / (self._v_length or 1))

    def advance(self, other: Any) -> Any:
        """Take a step. Returns the squared norm of another vector, which needs no wait of its own."""
        scale = 1 / (self._v_length or 1)
        self.u = self._action.forward(self.v) * scale - (self.alpha / (self._u_length or 1)) * self.u
        square, other_square = read(squared_norm(self.u), squared_norm(other))
        self.beta = self._u_length = np.sqrt(square)
        if self.beta > 0:
            self.v = self._action.adjoint(self.u) * (1 / self.beta) - (self.beta * scale) * self.v
            self.alpha = self._v_length = norm(self.v)
        return other_square


def _rotation(a: Any, b: Any) -> tuple[Any, Any, Any]:
    """The cosine and sine that turn `(a, b)` onto the first axis, and its length."""
    length = np.hypot(a, b)
    return (a / length, b / length, length) if length else (0, 0, length)


def _cost(
    A: Any,
    b: Any,
    damp: Any = 0,
    atol: Any = 0,
    btol: Any = 0,
    conlim: Any = 0,
    iter_lim: Any = None,
    *_: Any,
    **__: Any,
) -> float:
    return cost_of(A, 16, 2, iter_lim)


@implements(theirs.lsqr, cost=_cost, compiles=10)
def lsqr(
    A: Any,
    b: Any,
    damp: Any = 0.0,
    atol: Any = 1e-6,
    btol: Any = 1e-6,
    conlim: Any = 1e8,
    iter_lim: Any = None,
    show: bool = False,
    calc_var: bool = False,
    x0: Any = None,
) -> Any:
    """The least-squares solution of a system of any shape. An iteration waits twice."""
    (height, width), dtype = shape_and_dtype(A)
    known, start = as_tensor(b), None if x0 is None else as_tensor(x0)
    if show or not (height and width) or known.size != height or max(known.shape, default=1) != height:
        raise NoKernel
    if start is not None and start.shape != (width,):
        raise NoKernel
    limit = 2 * width if iter_lim is None else iter_lim
    given = [known.dtype if known.dtype.kind in "fc" else FLOAT64, *([] if start is None else [start.dtype])]
    setting = Setting([A], [b, x0], np.result_type(dtype, *given))
    if setting.is_for_scipy():
        return Declined.SMALL
    action, residual = setting.action(A), setting.vector(b)
    b_norm, variances = norm(residual), setting.zeros(width, dtype=FLOAT64)
    if start is None:
        x = setting.zeros(width, dtype=FLOAT64)
    else:
        x = setting.vector(x0, start.dtype)
        residual = residual - action.forward(x)
    process = _Bidiagonalisation(action, residual)
    r1_norm = r_norm = phibar = process.beta
    rhobar, ar_norm = process.alpha, process.alpha * process.beta
    reason = count = 0
    a_norm = condition = x_norm = d_square = damped_square = x_square = z = right_sine = 0.0
    right_cosine, w = -1.0, process.unit_v if ar_norm != 0 else None
    while w is not None and not reason and count < limit:
        count, alpha = count + 1, process.alpha
        w_square = process.advance(w)
        if process.beta > 0:
            a_norm = math.sqrt(a_norm**2 + alpha**2 + process.beta**2 + damp**2)
        if damp > 0:
            cosine, sine, rhobar = _rotation(rhobar, damp)
            damped_square, phibar = damped_square + (sine * phibar) ** 2, cosine * phibar
        cosine, sine, rho = _rotation(rhobar, process.beta)
        theta, rhobar, phi, phibar = (
            sine * process.alpha,
            -cosine * process.alpha,
            cosine * phibar,
            sine * phibar,
        )
        if count == 1:
            x = x + (phi / rho) * w
        else:
            x += (phi / rho) * w
        if calc_var:
            variances = variances + (w / rho) ** 2
        w = process.unit_v - (theta / rho) * w
        d_square += w_square / rho**2

        # A rotation on the right gives the norm of x.
        remainder, gambar = phi - right_sine * rho * z, -right_cosine * rho
        x_norm = math.sqrt(x_square + (remainder / gambar) ** 2)
        right_cosine, right_sine, gamma = _rotation(gambar, theta)
        z = remainder / gamma
        x_square += z**2

        condition, ar_norm = a_norm * math.sqrt(d_square), process.alpha * abs(sine * phi)
        r1_norm = r_norm = math.sqrt(phibar**2 + damped_square)
        if damp > 0:
            r1_square = r_norm**2 - damp**2 * x_square
            r1_norm = math.copysign(math.sqrt(abs(r1_square)), r1_square)
        misfit, growth = r_norm / b_norm, a_norm * x_norm / b_norm
        slope, inverse_condition = ar_norm / (a_norm * r_norm + _EPSILON), 1 / (condition + _EPSILON)
        tests = (
            misfit <= btol + atol * growth,
            slope <= atol,
            inverse_condition <= (1 / conlim if conlim > 0 else 0),
            *(1 + each <= 1 for each in (misfit / (1 + growth), slope, inverse_condition)),
            count >= limit,
        )
        reason = next((number for number, holds in enumerate(tests, 1) if holds), 0)
    return x, reason, count, r1_norm, r_norm, a_norm, condition, ar_norm, x_norm, variances
