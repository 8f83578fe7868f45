"""The derivatives of special functions, in array code."""

import math
from typing import Any

import numpy as np

# From here on the asymptotic series of I1 is good to double precision, and below it the power series is.
_ASYMPTOTIC_FROM = 18.0
_POWER_TERMS, _ASYMPTOTIC_TERMS = 32, 20
# Below this angle the closed form of sinc's slope cancels badly, and eight terms of its series are exact.
_SMALL_ANGLE, _SINC_TERMS = 0.5, 8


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
    is_small = abs(angle) < _SMALL_ANGLE
    small, large = np.where(is_small, angle, 0), np.where(is_small, 1, angle)
    square = small * small
    series: Any = 1
    for k in range(_SINC_TERMS - 1, 0, -1):
        series = 1 - series * square / (2 * k * (2 * k + 3))
    return np.where(is_small, series * small / -3, (np.cos(large) - np.sin(large) / large) / large)
