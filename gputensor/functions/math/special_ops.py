"""Special functions that NumPy lacks, as elementwise operations on floats. The host needs no SciPy."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.autograd.rules import partials
from gputensor.autograd.special import logistic_slope
from gputensor.core.operation import Op

# Beyond this, erfc has underflowed or reached 2.
_REACH = 28
# Table entries in each unit: so many that four Gauss-Legendre nodes integrate a step to within 1e-17.
_STEPS, _NODES = 256, 4


@cache
def _table(function: Callable[[float], float]) -> NDArray[np.float64]:
    return np.array([function(k / _STEPS) for k in range(-_REACH * _STEPS, _REACH * _STEPS + 1)])


@cache
def _quadrature() -> list[tuple[float, float]]:
    """Nodes in (0, 1), and weights that sum to 2."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return list(zip((nodes + 1) / 2, weights, strict=True))


def _from_table(function: Callable[[float], float], x: Any) -> tuple[Any, Any]:
    """A function at the table's nearest point, and how much erf rises from that point to `x`."""
    x = np.clip(x, -_REACH, _REACH, dtype=np.float64)
    place = np.rint(np.where(np.isnan(x), 0, x) * _STEPS)
    near = place / _STEPS  # its square is exact
    step = x - near
    mean = sum(weight * np.exp((2 * near + node * step) * (-node * step)) for node, weight in _quadrature())
    rise = np.exp(-near * near) * step * mean / math.sqrt(math.pi)
    return _table(function)[place.astype(np.intp) + _REACH * _STEPS], rise


@np.errstate(under="ignore")
def _erf(x: Any) -> Any:
    return np.copysign(np.add(*_from_table(math.erf, x)), x).astype(x.dtype)


@np.errstate(under="ignore")
def _erfc(x: Any) -> Any:
    return np.subtract(*_from_table(math.erfc, x)).astype(x.dtype)


@np.errstate(over="ignore", under="ignore")
def _logistic(x: Any) -> Any:
    return (1 / (1 + np.exp(-x.astype(np.promote_types(x.dtype, np.float32))))).astype(x.dtype)


ERF = Op("erf", _erf, {"f": "erf(a)"}, costly=True)
ERFC = Op("erfc", _erfc, {"f": "erfc(a)"}, costly=True)
LOGISTIC = Op("logistic", _logistic, {"f": "(S)1 / ((S)1 + exp(-a))"}, costly=True)

partials(ERF, lambda g, x: g * (2 / math.sqrt(math.pi)) * np.exp(-x * x))
partials(ERFC, lambda g, x: g * (-2 / math.sqrt(math.pi)) * np.exp(-x * x))
partials(LOGISTIC, lambda g, x: g * logistic_slope(x))
