"""`np.minmax`, which is new in NumPy 2.6."""

from typing import Any

import numpy as np

from gputensor.dispatch.operands import NO_VALUE, ArrayLike, Axes, as_tensor
from gputensor.dispatch.registry import implements
from gputensor.functions.math.reductions import reduce


def _pair(value: tuple[Any, ...], name: str) -> tuple[Any, ...]:
    if len(value) != 2:
        raise ValueError(f"{name} needs one entry for the minimum and one for the maximum, not {len(value)}")
    return value


def _apart_from(outs: tuple[Any, ...], value: Any) -> Any:
    """An operand that the maximum can still read once the minimum has been written."""
    is_written = outs[0] is not None and hasattr(value, "shape") and np.may_share_memory(outs[0], value)
    return value.copy() if is_written else value


@implements(*([np.minmax] if hasattr(np, "minmax") else []))
def minmax(
    a: ArrayLike,
    axis: Axes = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: ArrayLike = True,
) -> tuple[Any, Any]:
    """The smallest and the largest value along axes; NaN if there is one."""
    if out is not None and not isinstance(out, tuple):
        raise TypeError("'out' must be a tuple of arrays")
    outs = _pair(out, "out") if out is not None else (None, None)
    initials = _pair(initial, "initial") if isinstance(initial, tuple) else (initial, initial)
    if isinstance(initial, tuple) and any(each is None for each in initial):
        raise ValueError("entries of a tuple 'initial' cannot be None")
    a, where, floor = (_apart_from(outs, each) for each in (as_tensor(a), where, initials[1]))
    smallest = reduce(np.minimum, a, axis, None, outs[0], keepdims, initials[0], where)
    return smallest, reduce(np.maximum, a, axis, None, outs[1], keepdims, floor, where)
