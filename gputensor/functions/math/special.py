"""The ufuncs of `scipy.special` that have kernels, for real operands.

SciPy is never imported here. Its ufuncs reach us through `__array_ufunc__`, and the first of them to arrive
registers them all. SciPy resolves their dtypes, and is what the host runs.
"""

import inspect
import math
import sys
from typing import Any

import numpy as np

from gputensor.autograd.rules import partials
from gputensor.autograd.special import erfcx_slope, exprel_slope, scaled_bessel_slope, trigamma
from gputensor.core.operation import Op
from gputensor.core.ops import UFUNCS
from gputensor.dispatch.registry import UFUNC_FINDERS
from gputensor.functions.math.special_ops import ERF, ERFC, LOGISTIC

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


@UFUNC_FINDERS.append
def _register(ufunc: np.ufunc) -> None:
    """If this is one of these ufuncs, give each its kernel from now on."""
    if ufunc.__name__ not in OPS or scipy_function(ufunc.__name__) is not ufunc:
        return
    for name, op in OPS.items():
        if isinstance(each := scipy_function(name), np.ufunc):
            UFUNCS.setdefault(each, (op,))


# Gradients.


def _call(name: str, x: Any) -> Any:
    return scipy_function(name)(x)


def _share(x: Any, y: Any) -> Any:
    """`x / y`, but 0 wherever `x` is, since there these functions do not depend on `y`."""
    return x / np.where(x == 0, 1, y)


def _bessel_slope(x: Any, result: Any, zeroth: str) -> Any:
    """The derivative of I1, times exp(-|x|) if the other two are."""
    return _call(zeroth, x) - np.where(x == 0, 0.5, result / np.where(x == 0, 1, x))


def _rgamma_slope(x: Any) -> Any:
    """The left half goes by the reflection formula, which has no poles where the function has its zeros."""
    reflects = x < 0.5
    z, angle = np.where(reflects, 1 - x, x), math.pi * x
    psi, rgamma = _call("psi", z), _call("rgamma", z)
    reflected = (np.cos(angle) - psi * np.sin(angle) / math.pi) / np.where(reflects, rgamma, 1)
    return np.where(reflects, reflected, -psi * rgamma)


def _by_power(log: Any, power: Any) -> Any:
    """The derivative, by its power, of the Box-Cox transform of the value with this logarithm."""
    return log * log * exprel_slope(power * log)


def _log_ratio(x: Any, y: Any) -> Any:
    """`log(x / y)`, also where that quotient would round to 1, overflow or underflow."""
    is_near = abs(x - y) < 0.5 * y
    return np.where(is_near, np.log1p(np.where(is_near, x - y, 0) / y), np.log(x) - np.log(y))


def _shortfall(x: Any, y: Any) -> Any:
    """`1 - _share(x, y)`, which does not cancel for nearly equal values."""
    is_near = abs(x - y) < 0.5 * y
    return np.where(is_near, (y - x) / np.where(is_near, y, 1), 1 - _share(x, y))


def _inverse_boxcox_slope(x: Any, y: Any) -> Any:
    return scipy_function("inv_boxcox")(x, y) / (1 + x * y)


def _inverse_boxcox_log(x: Any, y: Any) -> Any:
    """The logarithm of `inv_boxcox`. That may round to 1, and `inv_boxcox1p` to -1, so each has its range."""
    value, less_one = (scipy_function(name)(x, y) for name in ("inv_boxcox", "inv_boxcox1p"))
    return np.where(value < 0.5, np.log(value), np.log1p(np.where(value < 0.5, 0, less_one)))


# The two inverses differ by a constant.
_OF_INVERSE_BOXCOX = (
    lambda g, x, y: g * _inverse_boxcox_slope(x, y),
    lambda g, x, y: -g * _inverse_boxcox_slope(x, y) * _by_power(_inverse_boxcox_log(x, y), y),
)
_ROOT_PI, _ROOT_TAU = math.sqrt(math.pi), math.sqrt(math.tau)
_RULES: dict[str, tuple[Any, ...]] = {
    "erfcx": (lambda g, x, result: g * erfcx_slope(x, result),),
    "erfinv": (lambda g, result: g * (_ROOT_PI / 2) * np.exp(result * result),),
    "erfcinv": (lambda g, result: g * (-_ROOT_PI / 2) * np.exp(result * result),),
    "ndtr": (lambda g, x: g / _ROOT_TAU * np.exp(-0.5 * x * x),),
    "ndtri": (lambda g, result: g * _ROOT_TAU * np.exp(0.5 * result * result),),
    "log_ndtr": (lambda g, x: g * (2 / _ROOT_TAU) / _call("erfcx", x * -math.sqrt(0.5)),),
    "logit": (lambda g, x: g / (x * (1 - x)),),
    "log_expit": (lambda g, x: g * _call("expit", -x),),
    "gamma": (lambda g, x, result: g * result * _call("psi", x),),
    "gammaln": (lambda g, x: g * _call("psi", x),),
    "loggamma": (lambda g, x: g * _call("psi", x),),
    "gammasgn": (None,),
    "rgamma": (lambda g, x: g * _rgamma_slope(x),),
    "psi": (lambda g, x: g * trigamma(x),),
    "xlogy": (lambda g, y: g * np.log(y), lambda g, x, y: g * _share(x, y)),
    "xlog1py": (lambda g, y: g * np.log1p(y), lambda g, x, y: g * _share(x, 1 + y)),
    "entr": (lambda g, x: -g * (1 + np.log(x)),),
    "rel_entr": (lambda g, x, y: g * (1 + _log_ratio(x, y)), lambda g, x, y: -g * _share(x, y)),
    "kl_div": (lambda g, x, y: g * _log_ratio(x, y), lambda g, x, y: g * _shortfall(x, y)),
    "huber": (lambda g, x, y: g * np.maximum(abs(y) - x, 0), lambda g, x, y: g * np.clip(y, -x, x)),
    "i0": (lambda g, x: g * _call("i1", x),),
    "i0e": (lambda g, x, result: g * scaled_bessel_slope(0, x, _call("i1e", x) - np.sign(x) * result),),
    "i1": (lambda g, x, result: g * _bessel_slope(x, result, "i0"),),
    "i1e": (
        lambda g, x, result: (
            g * scaled_bessel_slope(1, x, _bessel_slope(x, result, "i0e") - np.sign(x) * result)
        ),
    ),
    "boxcox": (lambda g, x, y: g * x ** (y - 1), lambda g, x, y: g * _by_power(np.log(x), y)),
    "boxcox1p": (lambda g, x, y: g * (1 + x) ** (y - 1), lambda g, x, y: g * _by_power(np.log1p(x), y)),
    "inv_boxcox": _OF_INVERSE_BOXCOX,
    "inv_boxcox1p": _OF_INVERSE_BOXCOX,
    "exprel": (lambda g, x: g * exprel_slope(x),),
    "cbrt": (lambda g, result: g / (3 * result * result),),
    "exp2": (lambda g, result: g * math.log(2) * result,),
    "exp10": (lambda g, result: g * math.log(10) * result,),
    "expm1": (lambda g, x: g * np.exp(x),),
    "log1p": (lambda g, x: g / (1 + x),),
}
for _name, _rules in _RULES.items():
    partials(OPS[_name], *_rules)
