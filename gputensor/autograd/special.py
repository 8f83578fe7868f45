"""The derivatives of special functions, in array code."""

import math
from typing import Any

import numpy as np

from gputensor.autograd.algebra import conj
from gputensor.autograd.rules import differentiable

# From here on the asymptotic series of I1 is good to double precision, and below it the power series is.
_ASYMPTOTIC_FROM = 18.0
_POWER_TERMS, _ASYMPTOTIC_TERMS = 32, 20
# Below this the closed forms of two slopes cancel badly, and so many terms of their series are exact.
_SMALL_ARGUMENT, _SINC_TERMS, _EXPREL_TERMS = 0.5, 8, 14
# Once the argument is raised by this much, these Bernoulli numbers give trigamma to double precision.
_TRIGAMMA_SHIFT, _BERNOULLI = 10, (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
# From here on the closed form of erfcx's slope loses two digits, and so many terms of its series are exact.
_ERFCX_FROM, _ERFCX_TERMS = 8.0, 17


@differentiable("the gradient of tanh")
def tanh_slope(x: Any) -> Any:
    """`1 - tanh(x) ** 2`, which as it stands cancels to 0 once tanh has rounded to 1."""
    left = np.where(np.real(x) < 0, x, -x) if x.dtype.kind == "c" else -abs(x)
    small = np.exp(left + left)
    return 4 * small / np.square(1 + small)


tanh_slope.gradient("x")(lambda g, x, result: g * conj(-2 * np.tanh(x) * result))


def logistic_slope(x: Any) -> Any:
    """The derivative of `1 / (1 + exp(-x))`."""
    return 0.25 * tanh_slope(0.5 * x)


def erfcx_slope(x: Any, result: Any) -> Any:
    """The derivative of erfcx, given its value (Abramowitz and Stegun, 7.1.23)."""
    is_large = x >= _ERFCX_FROM
    inverse = np.square(1 / np.where(is_large, x, _ERFCX_FROM))
    series: Any = 1
    for k in range(_ERFCX_TERMS, 0, -1):
        series = 1 - series * inverse * (k + 0.5)
    near = 2 * (np.where(is_large, 0, x) * result - 1 / math.sqrt(math.pi))
    return np.where(is_large, series * inverse / -math.sqrt(math.pi), near)


def scaled_bessel_slope(order: int, x: Any, near: Any) -> Any:
    """The derivative of `exp(-|x|)` times I0 or I1. `near` is its closed form, which cancels far from 0.

    There it is the derivative of each term of the asymptotic series (Abramowitz and Stegun, 9.7.1).
    """
    is_small = abs(x) < _ASYMPTOTIC_FROM
    inverse = 1 / np.where(is_small, _ASYMPTOTIC_FROM, abs(x))
    series: Any = _ASYMPTOTIC_TERMS + 0.5
    for k in range(_ASYMPTOTIC_TERMS, 0, -1):
        series = (k - 0.5) + series * inverse * (((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    far = -series * inverse * np.sqrt(inverse / math.tau)
    return np.where(is_small, near, far if order else np.sign(x) * far)


def i1(x: Any) -> Any:
    """The modified Bessel function of order one (Abramowitz and Stegun, 9.6.10 and 9.7.1)."""
    is_small = abs(x) < _ASYMPTOTIC_FROM
    half, large = np.where(is_small, x, 0) / 2, np.where(is_small, _ASYMPTOTIC_FROM, abs(x))
    square, inverse = half * half, 1 / large
    power: Any = 1
    for k in range(_POWER_TERMS, 0, -1):
        power = 1 + power * square / (k * (k + 1))
    tail: Any = 1
    for k in range(_ASYMPTOTIC_TERMS, 0, -1):
        tail = 1 + tail * inverse * (((2 * k - 1) ** 2 - 4) / (8 * k))
    return np.where(
        is_small, half * power, np.sign(x) * np.exp(large) * (tail / np.sqrt(2 * math.pi * large))
    )


def sinc_slope(angle: Any) -> Any:
    """The derivative of `sin(angle) / angle`."""
    is_small = abs(angle) < _SMALL_ARGUMENT
    small, large = np.where(is_small, angle, 0), np.where(is_small, 1, angle)
    square = small * small
    series: Any = 1
    for k in range(_SINC_TERMS - 1, 0, -1):
        series = 1 - series * square / (2 * k * (2 * k + 3))
    return np.where(is_small, series * small / -3, (np.cos(large) - np.sin(large) / large) / large)


def exprel_slope(x: Any) -> Any:
    """The derivative of `expm1(x) / x`."""
    is_small = abs(x) < _SMALL_ARGUMENT
    small, large = np.where(is_small, x, 0), np.where(is_small, 1, x)
    series: Any = 1
    for k in range(_EXPREL_TERMS - 1, 0, -1):
        series = 1 + series * small * ((k + 1) / (k * (k + 2)))
    return np.where(is_small, series / 2, (np.exp(large) * (large - 1) + 1) / large / large)


def trigamma(x: Any) -> Any:
    """The derivative of the digamma function (Abramowitz and Stegun, 6.4.6, 6.4.7 and 6.4.12)."""
    reflects = x < 0
    z = np.where(reflects, 1 - x, x)
    inverse = 1 / (z + _TRIGAMMA_SHIFT)
    series: Any = 0
    for bernoulli in reversed(_BERNOULLI):
        series = (series + bernoulli) * inverse * inverse
    total = sum(1 / np.square(z + k) for k in range(_TRIGAMMA_SHIFT)) + inverse * (1 + inverse / 2 + series)
    sine = np.sin(math.pi * np.where(reflects, x - np.rint(x), 0.5))
    return np.where(reflects, np.square(math.pi / sine) - total, total)
