"""Tests of closeness, equality and infinity."""

from typing import Any

import numpy as np

from gputensor.dispatch.operands import ArrayLike, Out, as_tensor, home_of, own
from gputensor.dispatch.registry import implements
from gputensor.dispatch.ufuncs import WEAK
from gputensor.engine import graph
from gputensor.engine.layout import broadcast_shapes
from gputensor.tensor.buffer import TensorBuffer


def _together(*values: ArrayLike) -> list[Any]:
    """Operands on one device, so that a formula which uses an ndarray several times uploads it once."""
    tensors = [each if type(each) in WEAK else as_tensor(each) for each in values]
    home = home_of(*[each for each in tensors if isinstance(each, TensorBuffer)])
    return [
        own(graph.copy(each._view, home=home))
        if isinstance(each, TensorBuffer) and each.size > 1 and each._view.storage.home is not home
        else each
        for each in tensors
    ]


@implements(np.isclose)
def isclose(a: ArrayLike, b: ArrayLike, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    """Whether each element of `a` is within `atol + rtol * abs(b)` of `b`."""
    a, b, rtol, atol = _together(a, b, rtol, atol)
    # In floating point, neither the difference nor the magnitude can wrap around.
    b = b * 1.0 if type(b) is int or (type(b) not in WEAK and b.dtype.kind in "biu") else b
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.allclose)
def allclose(
    a: ArrayLike, b: ArrayLike, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False
) -> bool:
    """Whether all elements are close."""
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


def _comparable(a1: ArrayLike, a2: ArrayLike) -> list[TensorBuffer]:
    """Both as arrays, or neither if one is ragged, None or text, which equal no array of numbers."""
    if any(each is None or isinstance(each, (str, bytes)) for each in (a1, a2)):
        return []
    try:
        return [as_tensor(a1), as_tensor(a2)]
    except ValueError:
        return []


@implements(np.array_equal)
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    """Whether two arrays have the same shape and elements."""
    pair = _comparable(a1, a2)
    if not pair or pair[0].shape != pair[1].shape:
        return False
    a, b = _together(*pair)
    return bool(np.all((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b))


@implements(np.array_equiv)
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool:
    """Whether two arrays broadcast together, and are then equal."""
    pair = _comparable(a1, a2)
    try:
        broadcast_shapes(*(each.shape for each in pair))
    except ValueError:
        return False
    return bool(pair) and bool(np.all(pair[0] == pair[1]))


def _is_infinity(x: ArrayLike, infinity: float, out: Out) -> Any:
    x = as_tensor(x)
    if x.dtype.kind == "c":
        raise TypeError(
            f"This operation is not supported for {x.dtype} values because it would be ambiguous."
        )
    return np.equal(x, infinity, out=out) if x.dtype.kind == "f" else np.isinf(x, out=out)


@implements(np.isposinf)
def isposinf(x: ArrayLike, out: Out = None) -> Any:
    """Whether each element is positive infinity."""
    return _is_infinity(x, np.inf, out)


@implements(np.isneginf)
def isneginf(x: ArrayLike, out: Out = None) -> Any:
    """Whether each element is negative infinity."""
    return _is_infinity(x, -np.inf, out)
