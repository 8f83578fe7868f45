"""Evenly spaced values, equal to NumPy's to the bit. On a device the linear ones are pending formulas."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from gputensor.autograd.rules import is_tracked
from gputensor.core.dtypes import BOOL, FLOAT16, FLOAT32, INT64, SUPPORTED, named_dtype, real_dtype
from gputensor.core.ops import WHERE
from gputensor.dispatch.operands import NO_VALUE, ArrayLike, apply, as_tensor, own
from gputensor.engine import graph, hosted
from gputensor.engine.route import is_small
from gputensor.functions.creation.destination import Destination, adopt_new, is_small_shape
from gputensor.functions.creation.keywords import Extras, creation
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.scalars import in_numpy

_REAL = (int, float, np.integer, np.floating)


def _first_tensor(*values: Any) -> TensorBuffer | None:
    return next((value for value in values if isinstance(value, TensorBuffer)), None)


def _replace(values: TensorBuffer, where: Any, value: Any) -> TensorBuffer:
    return apply(WHERE, (BOOL, values.dtype, values.dtype), values.dtype, where, value, values)


def _length(start: Any, stop: Any, step: Any) -> int:
    """The length of a range of real numbers, or 0 for arguments that only NumPy can judge."""
    if not (isinstance(start, _REAL) and isinstance(stop, _REAL) and isinstance(step, _REAL) and step):
        return 0
    try:
        count = float((stop - start) / step)  # type: ignore[operator]
    except OverflowError:
        return 0
    return math.ceil(count) if 0 < count < sys.maxsize else 0


def _progression(head: NDArray[Any], length: int, to: Destination) -> TensorBuffer:
    """Go on from the first two values as NumPy does: `first + i * (second - first)`, in their own dtype."""
    dtype, index = head.dtype, own(graph.positions((length,), to.home))
    if dtype == INT64 and head.tolist() == [0, 1]:
        return index
    working = head.astype(FLOAT32) if dtype == FLOAT16 else head
    with np.errstate(all="ignore"):
        first, (delta,) = working[0], np.diff(working)
        formula = (first + np.arange(2, dtype=working.dtype) * delta).astype(dtype)
    values = (first + index.astype(working.dtype) * delta).astype(dtype, copy=False)
    if formula.tobytes() != head.tobytes():  # as with -0.0, or a difference that was rounded
        values = _replace(_replace(values, index == 0, head[0]), index == 1, head[1])
    return values


@creation(np.arange)
def arange(
    start: Any = NO_VALUE, stop: Any = None, step: Any = None, dtype: Any = None, **extras: Unpack[Extras]
) -> Any:
    """The values from `start` up to `stop`, `step` apart. A single argument is the stop."""
    counts = step is None and type(start) is int and (stop is None or type(stop) is int)
    if counts and not extras and is_small_shape(start if stop is None else stop - start):
        return adopt_new(np.arange(start, stop, dtype=dtype))
    to = Destination(_first_tensor(start, stop, step), **extras)
    if start is NO_VALUE and stop is None:
        raise TypeError("arange() requires stop to be specified.")
    given = [in_numpy(each) for each in ((stop, None, step) if start is NO_VALUE else (start, stop, step))]
    start, stop, step = (0, given[0], given[2]) if given[1] is None else given
    step = 1 if step is None else step
    length = _length(start, stop, step)
    if length > 2 and not is_small(length):
        bounds = [np.asarray(each).dtype for each in given if each is not None]
        kind = np.result_type(np.intp, *bounds) if dtype is None else np.dtype(dtype)
        if kind.kind in "iuf" and not to.leaves_to_numpy(length, kind):
            number = float if kind.kind == "f" else int
            head = np.array([number(start), number(start + step)], kind)
            return to.finish(_progression(head, length, to))
    return to.adopt(np.arange(*given, dtype=dtype), dtype=dtype)


def _tracked(
    curve: Callable[..., Any], ends: tuple[Any, ...], num: int, endpoint: bool, dtype: Any, axis: int
) -> Any:
    """`curve(t, *ends)` for `t` from 0 to 1, as array code, which has a gradient."""
    ends = tuple(each if np.isscalar(each) else as_tensor(each) for each in ends)
    t = linspace(0, 1, num, endpoint, dtype=real_dtype(np.result_type(*ends)), like=_first_tensor(*ends))
    values = curve(t.reshape(-1, *[1] * max(map(np.ndim, ends))), *ends)
    return np.moveaxis(values, 0, axis).astype(dtype or values.dtype)


def _line(t: Any, start: Any, stop: Any) -> Any:
    return start * (1 - t) + stop * t


@creation(np.linspace)
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    **extras: Unpack[Extras],
) -> Any:
    """`num` evenly spaced values from `start` to `stop`."""
    if (
        not (extras or retstep)
        and isinstance(start, _REAL)
        and isinstance(stop, _REAL)
        and is_small_shape(num)
    ):
        return adopt_new(np.linspace(start, stop, num, endpoint, False, dtype, axis).copy())
    to, num = Destination(_first_tensor(start, stop), **extras), operator.index(num)
    if is_tracked(start, stop):
        line = to.reuse(_tracked(_line, (start, stop), num, endpoint, dtype, axis))
        return (line, np.subtract(stop, start) / (max(num - endpoint, 0) or np.nan)) if retstep else line
    start, stop = in_numpy(start), in_numpy(stop)
    # With no values to make, NumPy still checks the ends, and finds their common shape and dtype.
    none = np.linspace(start, stop, 0)
    kind = none.dtype if dtype is None else named_dtype(dtype)
    is_plain = num > 1 and type(none) is np.ndarray and none.dtype in SUPPORTED
    size = num * math.prod(none.shape[1:])
    if not is_plain or to.leaves_to_numpy(size, kind) or not to.computes_in(none.dtype):
        made, step = np.linspace(start, stop, num, endpoint, True, dtype, axis)  # type: ignore[call-overload]
        result = to.adopt(made, dtype=dtype)
    else:
        start, stop = np.asarray(start, none.dtype), np.asarray(stop, none.dtype)
        intervals = num - 1 if endpoint else num
        step = (stop - start) / intervals
        index = own(graph.positions((num,) + (1,) * (none.ndim - 1), to.home))
        values = index.astype(none.dtype)
        # A step that underflows to zero would lose the whole range.
        values = (values / intervals * (stop - start) if (step == 0).any() else values * step) + start
        if endpoint:
            values = _replace(values, index == num - 1, stop)
        if kind.kind in "iu":
            values = np.floor(values)
        result = to.finish(np.moveaxis(values, 0, axis).astype(kind))
    return (result, hosted.run(lambda: step, (), {}, to.home)) if retstep else result


# The next two are made by NumPy and uploaded: a device's `pow` could turn an exact 1000 into 999.99...


@creation(np.logspace)
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: Any = None,
    axis: int = 0,
    **extras: Unpack[Extras],
) -> Any:
    """`base` to evenly spaced powers."""
    to = Destination(_first_tensor(start, stop, base), **extras)
    if is_tracked(start, stop, base):
        ends = start, stop, base
        return to.reuse(_tracked(lambda t, a, b, c: c ** _line(t, a, b), ends, num, endpoint, dtype, axis))
    start, stop, base = map(in_numpy, (start, stop, base))
    return to.adopt(np.logspace(start, stop, operator.index(num), endpoint, base, dtype, axis), dtype=dtype)


@creation(np.geomspace)
def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
    **extras: Unpack[Extras],
) -> Any:
    """`num` values from `start` to `stop`, each a constant multiple of the last."""
    to = Destination(_first_tensor(start, stop), **extras)
    if is_tracked(start, stop):
        return to.reuse(_tracked(lambda t, a, b: a * (b / a) ** t, (start, stop), num, endpoint, dtype, axis))
    start, stop = in_numpy(start), in_numpy(stop)
    return to.adopt(np.geomspace(start, stop, operator.index(num), endpoint, dtype, axis), dtype=dtype)
