"""What every function does with its result: return it, or write it to `out`."""

from typing import Any

import numpy as np

from gputensor.dispatch.operands import Out, scalar_if_0d, warn_if_discarding
from gputensor.engine import evaluate
from gputensor.engine.aliases import Operand
from gputensor.engine.layout import describe
from gputensor.engine.storage import View
from gputensor.engine.write import store
from gputensor.tensor.buffer import TensorBuffer


def check_writeable(target: Any, what: str = "assignment destination") -> None:
    if not (target._writeable if isinstance(target, TensorBuffer) else target.flags.writeable):
        raise ValueError(f"{what} is read-only")


def write(target: Any, value: Operand) -> None:
    """Broadcast, cast and write a value to a TensorBuffer or an ndarray."""
    check_writeable(target)
    if isinstance(target, TensorBuffer):
        warn_if_discarding(value.dtype, target.dtype)
        store(target._view, value)
    else:
        target[...] = evaluate.read(value) if isinstance(value, View) else value


def deliver(result: TensorBuffer, out: Out = None, casting: Any = "same_kind") -> Any:
    """Return a new result, or write it to `out` and return that."""
    if isinstance(out, tuple):
        (out,) = out
    if out is None:
        return scalar_if_0d(result)
    if not isinstance(out, (TensorBuffer, np.ndarray)):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    if out.shape != result.shape:
        raise ValueError(
            f"out has shape {describe(out.shape)}, but the result has shape {describe(result.shape)}"
        )
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(
            f"Cannot cast the result from {result.dtype!r} to {out.dtype!r} with casting rule {casting!r}"
        )
    write(out, result._view)
    return out
