"""Solving with matrices that are triangular, tridiagonal or factorised already. Nothing here is tracked."""

from typing import Any

from gputensor.backends.primitives.substitute import System, substitute
from gputensor.dispatch.operands import own
from gputensor.engine.layout import broadcast_shapes
from gputensor.engine.work import Work
from gputensor.functions.linalg.factorising import as_one_stack
from gputensor.tensor.buffer import TensorBuffer


def substituted(
    system: System, factor: TensorBuffer, b: TensorBuffer, pivots: TensorBuffer | None = None
) -> Any:
    """The result of the primitive `substitute`, for operands whose batch axes broadcast."""
    operands = [(factor, 2), (b, 2), *([] if pivots is None else [(pivots, 1)])]
    batch = broadcast_shapes(*(each.shape[:-axes] for each, axes in operands))
    views = [(each._view.broadcast_to(batch + each.shape[-axes:]), axes) for each, axes in operands]
    with Work(*(view for view, _ in views)) as work:
        matrices, right, *exchanges = (as_one_stack(work, *each) for each in views)
        result = work.empty(right.shape, right.dtype)
        substitute(work.backend, system, matrices, exchanges[0] if exchanges else None, right, result)
    return own(result)
