"""`ufunc.at`: an update in place that counts every repeat of an index."""

from typing import Any

import numpy as np

from gputensor.autograd.rules import is_tracked
from gputensor.core import numpy_release
from gputensor.dispatch import ufuncs
from gputensor.dispatch.operands import ArrayLike, as_tensor, warn_if_discarding
from gputensor.dispatch.registry import implements
from gputensor.dispatch.results import check_writeable
from gputensor.engine import hosted
from gputensor.functions.indexing.advanced_indexing import as_key, pick_of
from gputensor.functions.indexing.bounds import check_bounds, is_deferred
from gputensor.functions.indexing.putting import held_by_numpy
from gputensor.tensor.buffer import TensorBuffer

_HAS_WEAK_NUMBERS = numpy_release.is_at_least("2.6")


def _typed(ufunc: np.ufunc, a: TensorBuffer, value: Any) -> Any:
    """From NumPy 2.6 on, a Python number takes the loop's dtype, as in a plain call, and not its own."""
    if not (_HAS_WEAK_NUMBERS and type(value) in (int, float, complex)):
        return value
    _, dtype, result = ufunc.resolve_dtypes((a.dtype, type(value), None))
    # A comparison forgives an integer that is out of range.
    return value if type(value) is int and dtype.kind in "iu" and result.kind == "b" else dtype.type(value)


@implements("at")
def at(ufunc: np.ufunc, a: Any, indices: Any, b: ArrayLike = None, /) -> None:
    """`a[indices] = ufunc(a[indices], b)`, an element at a time."""
    given = () if b is None else (b,)
    if held_by_numpy(a, b):
        hosted.run(ufunc.at, (a, indices, *given), {})
        return
    if ufunc.nout != 1:
        raise ValueError("Only single output ufuncs supported at this time")
    if ufunc.nin != 1 + len(given):
        raise ValueError(
            "second operand provided when ufunc is unary" if given else "second operand needed for ufunc"
        )
    if not isinstance(a, TensorBuffer) or a._scalar:
        raise TypeError("first operand must be array")
    check_writeable(a, "the first operand")
    operands = [as_tensor(_typed(ufunc, a, each)) for each in given]
    kinds = (a.dtype, *(operand.dtype for operand in operands))
    (loop,) = ufuncs.resolve(ufunc, kinds, (a.dtype,), casting="unsafe")
    warn_if_discarding(loop.dtype, a.dtype)
    value: Any = operands[0]._view if operands else a.dtype.type(0)
    if operands and not value.shape and value.storage.backend is None and not is_tracked(value):
        value = operands[0].download()[()]
    pick = pick_of(a._view, as_key(indices))
    if not any(is_deferred(index, length) for index, length, _ in pick.unchecked):
        check_bounds(pick.unchecked)
        pick = pick._replace(unchecked=())
    if len(value.shape) > len(pick.shape):
        raise ValueError("array is not broadcastable to correct shape")
    if ufunc is np.power and loop.dtype.kind == "i" and 0 not in pick.shape and np.any(operands[0] < 0):
        raise ValueError("Integers to negative integer powers are not allowed.")
    pick.write(value, loop)
