"""Factorising each of a stack of small square matrices."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.base import Backend, Primitive
from gputensor.engine.storage import View

Job = Literal["solve", "cholesky", "det", "slogdet"]

#: The most rows that a matrix may have. One group works on each, so larger ones are better left to LAPACK.
MAX_SIDE = 64


def by_lapack(job: Job, operands: Sequence[NDArray[Any]], results: Sequence[NDArray[Any]]) -> None:
    """`factorise` on ndarrays."""
    try:
        answer = getattr(np.linalg, job)(*operands)
    except np.linalg.LinAlgError:
        results[-1][...] = 1
    else:
        for result, values in zip(results, answer if job == "slogdet" else (answer,), strict=False):
            result[...] = values


@Primitive
def factorise(backend: Backend, job: Job, operands: Sequence[View], results: Sequence[View]) -> None:
    """Write what the function `job` of `np.linalg` gives for these operands, none of which is empty.

    They have one float or complex dtype and the same batch axes, and the right-hand side is a matrix too. For
    "solve" and "cholesky" a last result holds an int32 zero, which becomes 1 where NumPy would raise.
    """
    by_lapack(job, [each.array() for each in operands], [each.array() for each in results])
