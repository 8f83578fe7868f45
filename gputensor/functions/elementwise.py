"""Elementwise functions that are not ufuncs. They are made of ufuncs, so they fuse."""

from typing import Any

import numpy as np

from gputensor.core.dtypes import BOOL
from gputensor.core.operation import loop_of
from gputensor.core.ops import WHERE, clip_ufunc
from gputensor.functions.operands import NO_VALUE, ArrayLike, Out, as_tensor, own
from gputensor.functions.registry import implements
from gputensor.lazy import record

_WEAK = (int, float, complex)


@implements(np.where, shortcut=False)
def where(condition: ArrayLike, x: ArrayLike = NO_VALUE, y: ArrayLike = NO_VALUE, /) -> Any:
    """Elements of `x` where the condition holds, else of `y`. With the condition alone, its indices."""
    if x is NO_VALUE:
        return np.nonzero(condition)
    if y is NO_VALUE:
        raise ValueError("either both or neither of x and y should be given")
    choices = [each if type(each) in _WEAK else as_tensor(each)._view for each in (x, y)]
    dtype = np.result_type(*[each if type(each) in _WEAK else each.dtype for each in choices])
    # A Python number is converted as NumPy's own function converts it.
    operands = [np.where(True, each, dtype.type(0))[()] if type(each) in _WEAK else each for each in choices]
    loop = loop_of(WHERE, (BOOL, dtype, dtype), dtype)
    return own(record.elementwise(loop, [as_tensor(condition)._view, *operands]))


@implements(np.ndarray.clip)
def clip_method(
    a: ArrayLike, min: ArrayLike = None, max: ArrayLike = None, out: Out = None, **kwargs: Any
) -> Any:
    """Values limited to a range. A bound of None, or a Python int beyond the dtype, is no bound."""
    a = a if hasattr(a, "dtype") else np.asarray(a)
    if a.dtype.kind in "iu":
        limits = np.iinfo(a.dtype)
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
    if min is None:
        return np.positive(a, out=out, **kwargs) if max is None else np.minimum(a, max, out=out, **kwargs)
    return (
        np.maximum(a, min, out=out, **kwargs) if max is None else clip_ufunc(a, min, max, out=out, **kwargs)
    )


@implements(np.clip)
def clip(
    a: ArrayLike,
    a_min: ArrayLike = NO_VALUE,
    a_max: ArrayLike = NO_VALUE,
    out: Out = None,
    *,
    min: ArrayLike = NO_VALUE,
    max: ArrayLike = NO_VALUE,
    **kwargs: Any,
) -> Any:
    """Values limited to a range, which is given by position or as `min` and `max`."""
    if a_min is NO_VALUE and a_max is NO_VALUE:
        a_min, a_max = (None if bound is NO_VALUE else bound for bound in (min, max))
    elif a_min is NO_VALUE or a_max is NO_VALUE:
        raise TypeError(
            f"clip() missing 1 required positional argument: 'a_{'min' if a_min is NO_VALUE else 'max'}'"
        )
    elif min is not NO_VALUE or max is not NO_VALUE:
        raise ValueError(
            "Passing `min` or `max` keyword argument when `a_min` and `a_max` are provided is forbidden."
        )
    return clip_method(a, a_min, a_max, out, **kwargs)
