"""The ufuncs of `scipy.special` that have kernels, for real operands.

SciPy is never imported here. Its ufuncs reach us through `__array_ufunc__`, and the first of them to arrive
registers them all. SciPy resolves their dtypes, and is what the host runs.
"""

import inspect
import sys
from typing import Any

import numpy as np

from gputensor.core.operation import Op
from gputensor.core.ops import UFUNCS
from gputensor.functions.special_ops import ERF, ERFC, LOGISTIC

_CODE = {
    # The error function, and the normal distribution.
    "erfcx": "F(erfcx)(a)",
    "erfinv": "F(erfinv)(a)",
    "erfcinv": "F(erfcinv)(a)",
    "ndtr": "F(ndtr)(a)",
    "ndtri": "F(ndtri)(a)",
    "log_ndtr": "F(log_ndtr)(a)",
    # The logistic function.
    "logit": "F(logit)(a)",
    "log_expit": "(a < (S)0 ? a : (T)-0.0f) - log1p(exp(-fabs(a)))",
    # The gamma function. `psi` is also `digamma`.
    "gamma": "tgamma(a)",
    "gammaln": "isinf(a) ? a : lgamma(a)",
    "loggamma": "a < (S)0 ? (T)NAN : lgamma(a)",
    "gammasgn": "F(gammasgn)(a)",
    "rgamma": "F(rgamma)(a)",
    "psi": "F(psi)(a)",
    # Entropies and losses.
    "xlogy": "a == (S)0 && !isnan(b) ? (T)0 : a * log(b)",
    "xlog1py": "a == (S)0 && !isnan(b) ? (T)0 : a * log1p(b)",
    "entr": "a == (S)0 ? (T)0 : a < (S)0 ? (T)-INFINITY : -a * log(a)",
    "rel_entr": "F(divergence)(a, b, a * F(log_ratio)(a, b), (T)0)",
    "kl_div": "F(divergence)(a, b, a * F(log_ratio)(a, b) + (b - a), b)",
    "huber": "F(huber)(a, b)",
    # Modified Bessel functions.
    "i0": "F(bessel_i)(a, 0, false)",
    "i0e": "F(bessel_i)(a, 0, true)",
    "i1": "F(bessel_i)(a, 1, false)",
    "i1e": "F(bessel_i)(a, 1, true)",
    # Powers and logarithms.
    "boxcox": "F(boxcox)(log(a), b)",
    "boxcox1p": "F(boxcox)(log1p(a), b)",
    "inv_boxcox": "exp(F(unboxcox)(a, b))",
    "inv_boxcox1p": "expm1(F(unboxcox)(a, b))",
    "cbrt": "cbrt(a)",
    "exp2": "exp2(a)",
    "exp10": "exp10(a)",
    "expm1": "expm1(a)",
    "log1p": "log1p(a)",
    "exprel": "F(exprel)(a)",
}


def scipy_function(name: str) -> Any:
    """SciPy's function of this name, without the wrapper of its Array API mode. None if it is not loaded."""
    return inspect.unwrap(getattr(sys.modules.get("scipy.special"), name, None))  # type: ignore[arg-type]


def _declare(name: str, code: str) -> Op:
    library = {"f": "math/special.cl"} if "F(" in code else {}
    return Op(
        f"special_{name}",
        lambda *operands: scipy_function(name)(*operands),
        {"f": code},
        library,
        costly=True,
    )


#: The operation for each of SciPy's names.
OPS = {"erf": ERF, "erfc": ERFC, "expit": LOGISTIC} | {
    name: _declare(name, code) for name, code in _CODE.items()
}


def register(ufunc: np.ufunc) -> bool:
    """If this is one of these ufuncs, give each its kernel from now on, and say so."""
    if ufunc.__name__ not in OPS or scipy_function(ufunc.__name__) is not ufunc:
        return False
    for name, op in OPS.items():
        if isinstance(each := scipy_function(name), np.ufunc):
            UFUNCS.setdefault(each, (op,))
    return True
