"""The product of a matrix in compressed rows with a dense one."""

from typing import Any

import numpy as np

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View


@Primitive
def sparse_product(
    backend: Backend,
    pointers: View,
    values: Formula,
    factors: tuple[Formula, Formula] | None,
    target: View,
    notes: dict[str, Any],
) -> None:
    """`target[i]` is the sum of `values[p] * dense[indices[p]]` over `p` in `pointers[i] : pointers[i + 1]`.

    `factors` are `indices` and `dense`, which is a vector or a matrix. Without them it is the sum of the
    values alone. `target` is C-contiguous, all have the values' dtype, and nothing is empty. Integers wrap,
    and bool sums by "or".

    The pointers rise from 0 to the number of values, and the indices name rows of `dense`. If they do not,
    the result means nothing, but no access is out of bounds.

    `notes` lasts as long as the pointers are unchanged, and a back end may keep what it likes there. If it
    has "longest", no row is longer than that.
    """
    terms, result = evaluate(values), target.array()
    bounds = np.clip(pointers.array(), 0, len(terms))
    filled = np.flatnonzero(bounds[:-1] < bounds[1:])
    with np.errstate(all="ignore"):
        if factors is not None:
            indices, dense = map(evaluate, factors)
            terms = (terms * dense.take(indices, axis=0, mode="clip").T).T
        result[...] = 0
        result[filled] = np.add.reduceat(terms, bounds[filled], dtype=result.dtype)
