"""The derivatives of special functions, in array code."""

import math
from typing import Any

import numpy as np

# From here on the asymptotic series of I1 is good to double precision, and below it the power series is.
_ASYMPTOTIC_FROM = 18.0
_POWER_TERMS, _ASYMPTOTIC_TERMS = 32, 20
# Below this the closed forms of two slopes cancel badly, and so many terms of their series are exact.
_SMALL_ARGUMENT, _SINC_TERMS, _EXPREL_TERMS = 0.5, 8, 14
# Once the argument is raised by this much, these Bernoulli numbers give trigamma to double precision.
_TRIGAMMA_SHIFT, _BERNOULLI = 10, (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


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
