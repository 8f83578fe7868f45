"""The gradients of the ufuncs: a rule for each operand, or None where the result is piecewise constant in it.

A complex function that is analytic multiplies `g` by the conjugate of its derivative. At a kink the gradient
is the smallest of the slopes between its two sides, as in PyTorch, so equal operands of `maximum` share.
"""

import math
from typing import Any

import numpy as np

from gputensor.autograd.algebra import conj, nonzero
from gputensor.autograd.rules import partials
from gputensor.autograd.special import tanh_slope
from gputensor.core.ops import UFUNCS, WHERE, clip_ufunc
from gputensor.tensor.buffer import TensorBuffer


def _rules(ufuncs: Any, *rules: Any) -> None:
    for ufunc in ufuncs if isinstance(ufuncs, tuple) else (ufuncs,):
        partials(UFUNCS[ufunc][0], *rules)


def _is_complex(x: Any) -> bool:
    return bool(x.dtype.kind == "c")


partials(WHERE, None, lambda g, x: np.where(x, g, 0), lambda g, x: np.where(x, 0, g))

# Arithmetic.
_rules(np.add, lambda g: g, lambda g: g)
_rules(np.subtract, lambda g: g, lambda g: -g)
_rules(np.multiply, lambda g, y: g * conj(y), lambda g, x: g * conj(x))
_rules(np.square, lambda g, x: g * conj(2 * x))
_rules(np.divide, lambda g, y: g / conj(y), lambda g, y, result: -g * conj(result / y))
_rules(np.reciprocal, lambda g, result: -g * conj(result * result))
_rules(np.positive, lambda g: g)
_rules(np.negative, lambda g: -g)
_rules(np.conjugate, lambda g: conj(g))
_rules((np.absolute, np.fabs), lambda g, x: g * np.sign(x))
_rules(np.heaviside, None, lambda g, x: np.where(x == 0, g, 0))
_rules((np.deg2rad, np.radians), lambda g: np.deg2rad(g))
_rules((np.rad2deg, np.degrees), lambda g: np.rad2deg(g))


def _of_sign(g: Any, x: Any) -> Any:
    """A real sign is constant. A complex one turns with its argument."""
    if not _is_complex(x):
        return np.zeros_like(g)
    return np.where(x == 0, 0, (g - conj(g) * np.sign(x) ** 2) / (2 * nonzero(abs(x))))


_rules(np.sign, _of_sign)

# Division with a remainder.
_rules(np.floor_divide, None, None)
_rules((np.remainder, np.fmod), lambda g: g, lambda g, x, y, result: -g * np.rint((x - result) / y))


def _of_base(g: Any, x: Any, y: Any) -> Any:
    """To the power 0 everything is 1, a base of 0 included."""
    if not isinstance(y, TensorBuffer):
        return g * conj(y * x ** (y - 1)) if y else np.zeros_like(g)
    return g * conj(y * np.where((x == 0) & (y == 0), 1, x) ** (y - 1))


def _of_exponent(g: Any, x: Any, y: Any, result: Any) -> Any:
    """The positive powers of 0 are all 0."""
    return g * conj(result * np.log(np.where((x == 0) & (np.real(y) >= 0), 1, x)))


def _share(x: Any, y: Any, exp: np.ufunc, add: np.ufunc) -> Any:
    """`exp(x) / (exp(x) + exp(y))`, with no overflow. Equal infinities have half each."""
    return exp(-add(0, np.where(np.isinf(x) & (x == y), 0, y - x)))


# Powers and logarithms.
_rules(np.sqrt, lambda g, result: g / conj(2 * result))
_rules(np.cbrt, lambda g, result: g / (3 * result * result))
_rules((np.power, np.float_power), _of_base, _of_exponent)
_rules(
    np.hypot, lambda g, x, result: g * (x / nonzero(result)), lambda g, y, result: g * (y / nonzero(result))
)
_rules(np.exp, lambda g, result: g * conj(result))
_rules(np.exp2, lambda g, result: g * conj(result * math.log(2)))
_rules(np.expm1, lambda g, x: g * conj(np.exp(x)))
_rules(np.log, lambda g, x: g / conj(x))
_rules(np.log2, lambda g, x: g / conj(x * math.log(2)))
_rules(np.log10, lambda g, x: g / conj(x * math.log(10)))
_rules(np.log1p, lambda g, x: g / conj(1 + x))
_rules(
    np.logaddexp,
    lambda g, x, y: g * _share(x, y, np.exp, np.logaddexp),
    lambda g, x, y: g * _share(y, x, np.exp, np.logaddexp),
)
_rules(
    np.logaddexp2,
    lambda g, x, y: g * _share(x, y, np.exp2, np.logaddexp2),
    lambda g, x, y: g * _share(y, x, np.exp2, np.logaddexp2),
)


def _over_squares(value: Any, x: Any, y: Any) -> Any:
    """`value / (x**2 + y**2)`, with no overflow, and 0 at the origin."""
    radius = nonzero(np.hypot(x, y))
    return value / radius / radius


def _leg(x: Any) -> Any:
    return np.sqrt((1 - x) * (1 + x))


# Trigonometry. The complex inverses go by their results, which know the side of a branch cut.
_rules(np.sin, lambda g, x: g * conj(np.cos(x)))
_rules(np.cos, lambda g, x: -g * conj(np.sin(x)))
_rules(np.tan, lambda g, x: g * (conj(tanh_slope(1j * x)) if _is_complex(x) else 1 + np.square(np.tan(x))))
_rules(np.sinh, lambda g, x: g * conj(np.cosh(x)))
_rules(np.cosh, lambda g, x: g * conj(np.sinh(x)))
_rules(np.tanh, lambda g, x: g * conj(tanh_slope(x)))
_rules(np.arcsin, lambda g, x: g / (conj(np.cos(np.arcsin(x))) if _is_complex(x) else _leg(x)))
_rules(np.arccos, lambda g, x: -g / (conj(np.sin(np.arccos(x))) if _is_complex(x) else _leg(x)))
_rules(np.arctan, lambda g, x: g / conj(1 + x * x))
_rules(np.arctan2, lambda g, x, y: g * _over_squares(y, x, y), lambda g, x, y: -g * _over_squares(x, x, y))
_rules(np.arcsinh, lambda g, x: g / (conj(np.cosh(np.arcsinh(x))) if _is_complex(x) else np.hypot(x, 1)))
_rules(
    np.arccosh,
    lambda g, x: g / (conj(np.sinh(np.arccosh(x))) if _is_complex(x) else np.sqrt(x - 1) * np.sqrt(x + 1)),
)
_rules(np.arctanh, lambda g, x: g / conj((1 - x) * (1 + x)))

# Rounding, and the parts of a float.
_rules((np.floor, np.ceil, np.trunc, np.rint, np.spacing), None)
_rules(np.modf, lambda g: g)
_rules(np.frexp, lambda g, x: np.ldexp(g, -np.frexp(x)[1]))
_rules(np.ldexp, lambda g, y: np.ldexp(g, y), None)
_rules(np.copysign, lambda g, x, y: np.where(np.signbit(y), -g, g) * np.sign(x), None)
_rules(np.nextafter, lambda g: g, None)


def _unless(loses: Any, ties: Any, g: Any) -> Any:
    return np.where(loses, 0, np.where(ties, g * 0.5, g))


# Extremes. A NaN that reaches the result takes the gradient with it, and one that is skipped gets none.
_rules(np.maximum, lambda g, x, y: _unless(x < y, x == y, g), lambda g, x, y: _unless(y < x, x == y, g))
_rules(np.minimum, lambda g, x, y: _unless(x > y, x == y, g), lambda g, x, y: _unless(y > x, x == y, g))
_rules(
    (np.fmax, np.fmin),
    lambda g, x, y, result: _unless(x != result, x == y, g),
    lambda g, x, y, result: _unless(y != result, x == y, g),
)

#: For `clip(x, y, z)`. A value that is exactly on a bound keeps all of the gradient.
CLIP_RULES = (
    lambda g, x, y, z: np.where((x < y) | (x > z), 0, g),
    lambda g, x, y, z: np.where((x < y) & (y <= z), g, 0),
    lambda g, x, y, z: np.where((x > z) | (y > z), g, 0),
)
_rules(clip_ufunc, *CLIP_RULES)
