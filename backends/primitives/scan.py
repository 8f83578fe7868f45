"""Running a binary operation along lines: every prefix, or chosen stretches.

The source, the target and the loop's operands all have one dtype. An `associative` loop may be regrouped,
though never reordered, and in the same way on every run.
"""

from typing import Any

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.core.operation import Loop
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View


@Primitive
def scan(
    backend: Backend, loop: Loop, associative: bool, source: Formula, axis: int | None, target: View
) -> None:
    """Each prefix along an axis, or with None through all in C order, into a new target of the same shape."""
    ufunc: Any = loop.op.numpy
    values = evaluate(source)
    lines = values.reshape(-1) if axis is None else values
    target.array()[...] = ufunc.accumulate(lines, axis or 0, loop.dtype).reshape(values.shape)


@Primitive
def reduce_segments(
    backend: Backend, loop: Loop, associative: bool, source: Formula, axis: int, starts: View, target: View
) -> None:
    """`ufunc.reduceat` into a new target. `starts` is contiguous int64, and in range."""
    ufunc: Any = loop.op.numpy
    target.array()[...] = ufunc.reduceat(evaluate(source), starts.array(), axis, loop.dtype)
