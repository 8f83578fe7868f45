"""Checking indices while a block is recorded, where nothing can be read back. The next read raises."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from gputensor.backends.primitives.scatter import scatter
from gputensor.core.dtypes import BOOL, INT32, INT64, DType
from gputensor.core.operation import Op, loop_of
from gputensor.core.ops import WHERE
from gputensor.dispatch.operands import as_tensor, own
from gputensor.engine import deferred, evaluate, graph
from gputensor.engine.aliases import Operand
from gputensor.engine.lock import lock
from gputensor.engine.storage import View
from gputensor.engine.work import Work

# Up to this many indices each write to the table of flags, in one launch. More would queue up at its one
# cache line, so they are reduced first.
_MAX_WRITERS = 1 << 14

_CLAMP = Op("clamp", lambda a, b, c: np.minimum(np.maximum(a, b), c), {"i": "min(max(a, b), c)"})


def clamped(index: View, low: int, length: int) -> View:
    """Indices as int64, with each that is not in `range(low, length)` moved to its nearer end."""
    return graph.elementwise(
        loop_of(_CLAMP, (INT64,) * 3, INT64), (index, np.int64(low), np.int64(length - 1))
    )


def outside(index: View, low: int, length: int) -> View:
    """Where indices are not in `range(low, length)`."""
    values = as_tensor(own(index), INT64)
    return as_tensor((values < low) | (values >= length), BOOL)._view


def none_of(failures: Sequence[View]) -> View:
    """One boolean that says whether all of these are false throughout."""
    allowed = as_tensor(~reduce(np.logical_or, [np.any(own(each)) for each in failures]))
    with lock:  # now, since the write that it guards may change the indices
        evaluate.compute(allowed._view.storage)
    return allowed._view


def where(condition: View, chosen: Operand, other: Operand, dtype: DType) -> View:
    return graph.elementwise(loop_of(WHERE, (BOOL, dtype, dtype), dtype), (condition, chosen, other))


def raise_later(failed: View, kind: type[Exception], message: str) -> None:
    """Have the next read raise an error if any of these booleans is true, now or in a later run."""
    if failed.size > _MAX_WRITERS:
        failed = as_tensor(np.any(own(failed)))._view
    with Work(failed) as work:
        table, slot = deferred.new_flag(work.backend, kind, message)
        slots = as_tensor(
            own(failed.strided((1,), (0,)) if not failed.shape else failed) * np.int64(slot)
        )._view
        ones = graph.fill(INT32.type(1), slots.shape, slots.storage.home)
        scatter(work.backend, work.target(table), work.fused(slots), work.fused(ones), True)
