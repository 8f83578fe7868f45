"""Functions that NumPy builds from ufuncs, built from the same ones on our arrays, to join batches.

Each gets a call that was about to run in NumPy, on an array of a batch's size. It makes the very operations
that NumPy would, so the bits are NumPy's, or returns None and leaves the call to NumPy.
"""

from typing import Any

import numpy as np

from gputensor.engine import hooks

# Up to this count, dividing a float32 by it in float32 is the same as NumPy's dividing in double.
_EXACT_COUNT = 1 << 24


def _is_ours(a: Any, dtypes: str = "fd") -> bool:
    return type(a) is hooks.array_type and a.dtype.char in dtypes  # type: ignore[attr-defined]


def _is_one_axis(a: Any, axis: Any, keepdims: Any) -> bool:
    return (
        _is_ours(a)
        and type(axis) is int
        and a.ndim > 1
        and -a.ndim <= axis < a.ndim
        and type(keepdims) is bool
    )


def _norm(
    x: Any = None, ord: Any = None, axis: Any = None, keepdims: Any = False, *more: Any, **named: Any
) -> Any:
    if (
        more
        or named
        or not _is_one_axis(x, axis, keepdims)
        or not (ord is None or (type(ord) is int and ord == 2))
    ):
        return None
    return np.sqrt((x * x).sum(axis=axis, keepdims=keepdims))


def _var(
    a: Any = None, axis: Any = None, *more: Any, ddof: Any = 0, keepdims: Any = False, **named: Any
) -> Any:
    if more or named or not _is_one_axis(a, axis, keepdims):
        return None
    count = a.shape[axis]
    if type(ddof) is not int or not 0 <= ddof < count <= _EXACT_COUNT:
        return None
    return np.square(a - a.sum(axis=axis, keepdims=True) / count).sum(axis=axis, keepdims=keepdims) / (
        count - ddof
    )


def _std(*args: Any, **named: Any) -> Any:
    return None if (variance := _var(*args, **named)) is None else np.sqrt(variance)


def _angle(z: Any = None, *more: Any, **named: Any) -> Any:
    return None if more or named or not _is_ours(z, "FD") else np.arctan2(z.imag, z.real)


def _nan_to_num(
    x: Any = None,
    copy: Any = True,
    nan: Any = 0.0,
    posinf: Any = None,
    neginf: Any = None,
    *more: Any,
    **named: Any,
) -> Any:
    if (
        more
        or named
        or type(copy) is not bool
        or not (_is_ours(x, "fdFD") and x.flags.c_contiguous and x.flags.writeable)
    ):
        return None
    largest = float(np.finfo(x.dtype).max)
    values = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    if not all(isinstance(each, float) and abs(each) <= largest for each in values):
        return None
    result = x.copy() if copy else x
    parts = result.view(x.dtype.char.lower())
    parts[parts == np.inf], parts[parts == -np.inf] = float(values[1]), float(values[2])
    parts[np.isnan(parts)] = float(nan)
    return result


hooks.HOST_WAYS |= {
    np.linalg.norm: _norm,
    np.var: _var,
    np.std: _std,
    np.angle: _angle,
    np.nan_to_num: _nan_to_num,
}
