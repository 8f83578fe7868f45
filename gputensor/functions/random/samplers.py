"""Gamma, Poisson and binomial variates: the twins in NumPy of the samplers in `kernels_cl/random.cl`."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.functions.random.philox import blocks, random_op, until_accepted

Floats = NDArray[np.float64]
#: Values, and which of them are rejected.
Attempt = tuple[Floats, NDArray[np.bool_]]

# Hoermann's methods hold from this mean on. Below it a search takes few steps, and never more than these.
_REJECTION_MEAN, _SEARCH_STEPS = 10, 64


def _unit(bits: NDArray[np.uint64]) -> Floats:
    return ((bits >> 12) + 0.5) * 2.0**-52


def _gamma(shape: Floats, *stream: Any) -> Attempt:
    front, back = blocks(*stream).T
    d = shape - 1 / 3
    x, u = np.sqrt(-2 * np.log(_unit(front))) * np.cos(2 * np.pi * _unit(back << 32)), _unit(back)
    v = (1 + 1 / np.sqrt(9 * d) * x) ** 3
    above = (u >= 1 - 0.0331 * (x * x) ** 2) & (np.log(u) >= 0.5 * x * x + d * (1 - v + np.log(v)))
    return d * v, (v <= 0) | above


def _search(active: Any, u: Floats, p: Floats, rate: Floats, decay: Any, most: Any) -> Floats:
    result = np.zeros_like(u)
    for k in range(_SEARCH_STEPS):
        active = active & (u > p) & (k < most)
        if not active.any():
            break
        result += active
        u, p = u - p, p * ((rate - decay * k) * (1 / (k + 1)))
    return result


def _stirling_rest(k: Floats) -> Floats:
    x = 1 / (k + 1)
    series = (1 / 12 - (1 / 360 - x * x / 1260) * x * x) * x
    return np.where(k == 0, 0.08106146679532726, np.where(k == 1, 0.04134069595540929, series))


def _poisson(mean: Floats, *stream: Any) -> Attempt:
    first, v = _unit(blocks(*stream)).T
    small = mean < _REJECTION_MEAN
    found = _search(small, first, np.exp(-mean), mean, 0, np.inf)
    if small.all():
        return found, ~small
    b, u = 0.931 + 2.53 * np.sqrt(mean), first - 0.5
    a, gap = 0.02483 * b - 0.059, 0.5 - abs(u)
    k = np.floor((2 * a / gap + b) * u + mean + 0.43)
    excess = k + 1 - mean
    doubtful = (gap < 0.07) | (v > 0.9277 - 3.6224 / (b - 2))
    height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (gap * gap) + b) * np.sqrt(2 * np.pi * (k + 1))
    above = np.log(height) > excess - k * np.log1p(excess / mean) - _stirling_rest(k)
    return np.where(small, found, k), ~small & doubtful & ((k < 0) | above)


def _binomial(n: Floats, p: Floats, *stream: Any) -> Attempt:
    first, v = _unit(blocks(*stream)).T
    small, odds = n * p < _REJECTION_MEAN, p / (1 - p)
    found = _search(small, first, np.exp(n * np.log1p(-p)), n * odds, odds, n)
    if small.all():
        return found, ~small
    spread, u, mode = np.sqrt(n * p * (1 - p)), first - 0.5, np.floor((n + 1) * p)
    b, gap = 1.15 + 2.53 * spread, 0.5 - abs(u)
    a = 0.0248 * b + 0.01 * p - 0.0873
    k = np.floor((2 * a / gap + b) * u + n * p + 0.5)
    d = k - mode
    bound = d * np.log(odds * (n - mode + 1) / (mode + 1)) - (k + 0.5) * np.log1p(d / (mode + 1))
    bound -= (n - k + 0.5) * np.log1p(-d / (n - mode + 1))
    bound += _stirling_rest(mode) + _stirling_rest(n - mode) - _stirling_rest(k) - _stirling_rest(n - k)
    doubtful = (gap < 0.07) | (v > 0.92 - 4.2 / b)
    above = np.log(v * (2.83 + 5.1 / b) * spread / (a / (gap * gap) + b)) > bound
    return np.where(small, found, k), ~small & ((k < 0) | (k > n) | (doubtful & above))


#: For a shape of 1 or more.
GAMMA = random_op("gamma", partial(until_accepted, _gamma), "f")
POISSON = random_op("poisson", partial(until_accepted, _poisson), "f")
#: For a probability of 1/2 or less.
BINOMIAL = random_op("binomial", partial(until_accepted, _binomial), "f", parameters=2)
