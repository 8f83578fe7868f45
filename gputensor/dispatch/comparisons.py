"""Comparing with a Python int that the array's dtype cannot hold, which NumPy allows."""

from functools import lru_cache
from typing import Any

import numpy as np

from gputensor.core.dtypes import DType
from gputensor.core.operation import Loop, loop_of
from gputensor.core.ops import UFUNCS

COMPARISONS = frozenset(
    UFUNCS[each][0] for each in (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
)


@lru_cache
def _limits(dtype: DType) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def within_range(loop: Loop, operands: list[Any]) -> tuple[Loop, list[Any]]:
    """A comparison, restated if a Python int in it lies beyond the dtype: all elements then agree."""
    side = int(type(operands[1]) is int)
    number, array = operands[side], operands[1 - side]
    if type(number) is not int or loop.inputs[side].kind not in "iu":
        return loop, operands
    low, high = _limits(loop.inputs[side])
    if low <= number <= high:
        return loop, operands
    beyond = 1 if number > high else -1
    holds = loop.op.numpy(0, beyond) if side else loop.op.numpy(beyond, 0)
    dtype = loop.inputs[1 - side]
    op = UFUNCS[np.less_equal if holds else np.greater][0]
    return loop_of(op, (dtype, dtype), loop.dtype), [array, _limits(dtype)[1]]
