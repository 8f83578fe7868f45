"""The range of some values, for the host to act on: to check indices, or to lay out bins."""

from collections.abc import Sequence

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.core.dtypes import DType
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View


@Primitive
def extremes(backend: Backend, sources: Sequence[Formula], dtype: DType) -> View:
    """A few values from each real, non-empty source, as a row of `dtype`, with the source's `min` and `max`.

    Leaving the last step to the host makes this one pass and one launch, where reductions take two of each.
    """
    result = backend.empty((len(sources), 2), dtype)
    result.array()[...] = [(values.min(), values.max()) for values in map(evaluate, sources)]
    return result
