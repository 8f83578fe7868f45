"""`np.emath`: functions that turn complex when an element lies outside their real domain.

The dtype of the result depends on the values, so each call on real input waits for one reduction.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputensor.dispatch.operands import ArrayLike, as_tensor
from gputensor.dispatch.registry import implements
from gputensor.tensor.buffer import TensorBuffer


def _complex(x: TensorBuffer) -> TensorBuffer:
    single = x.dtype == np.float32 or (x.dtype.kind in "iu" and x.dtype.itemsize <= 2)
    return as_tensor(x, np.complex64 if single else np.complex128)


def _beyond_zero(x: ArrayLike) -> TensorBuffer:
    x = as_tensor(x)
    return _complex(x) if x.dtype.kind in "if" and np.any(x < 0) else x


def _beyond_one(x: ArrayLike) -> TensorBuffer:
    x = as_tensor(x)
    return _complex(x) if x.dtype.kind in "iuf" and np.any(abs(x) > 1) else x


def _widening(function: Any, ufunc: np.ufunc, widen: Callable[[ArrayLike], TensorBuffer]) -> None:
    implements(function)(lambda x: ufunc(widen(x)))


_widening(np.emath.sqrt, np.sqrt, _beyond_zero)
_widening(np.emath.log, np.log, _beyond_zero)
_widening(np.emath.log2, np.log2, _beyond_zero)
_widening(np.emath.log10, np.log10, _beyond_zero)
_widening(np.emath.arccos, np.arccos, _beyond_one)
_widening(np.emath.arcsin, np.arcsin, _beyond_one)
_widening(np.emath.arctanh, np.arctanh, _beyond_one)


@implements(np.emath.logn)
def logn(n: ArrayLike, x: ArrayLike) -> Any:
    """The logarithm of `x` to the base `n`."""
    return np.log(_beyond_zero(x)) / np.log(_beyond_zero(n))


@implements(np.emath.power)
def power(x: ArrayLike, p: ArrayLike) -> Any:
    """`x` to the power `p`, which may be a negative integer."""
    p = as_tensor(p)
    return np.power(_beyond_zero(x), p * 1.0 if p.dtype.kind == "i" and np.any(p < 0) else p)
