"""Running a formula: maps, reductions, and the two fused."""

from collections.abc import Sequence

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.core.formula import Formula
from gputensor.core.storage import View


@Primitive
def compute(backend: Backend, formula: Formula, targets: Sequence[View]) -> None:
    """Write each result of a formula to the target of the same dtype.

    A target has the formula's shape, or, for a result that is a REDUCE step, that shape without the row
    axes. It may coincide with a leaf, but must not overlap one in any other way.
    """
    (target,) = targets
    target.array()[...] = evaluate(formula)
