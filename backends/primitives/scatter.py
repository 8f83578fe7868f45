"""Writing to the rows that an index array names.

In each of these, `index` is an integer formula that is not empty, and whose values all lie in
`range(len(rows))`. `values` has the index's axes and then a row's. Neither overlaps `rows`, and the
rows that are named overlap neither each other nor themselves.
"""

from typing import Any

import numpy as np

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.core.operation import Loop
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View


@Primitive
def scatter(backend: Backend, rows: View, index: Formula, values: Formula, any_order: bool) -> None:
    """`rows[index] = values`, of one dtype. For a row named twice, the last value in C order stays.

    `any_order` promises that no row is given two different values.
    """
    rows.array()[evaluate(index).ravel()] = evaluate(values).reshape(-1, *rows.shape[1:])


@Primitive
def scatter_fold(backend: Backend, rows: View, index: Formula, values: Formula, loop: Loop) -> None:
    """`ufunc.at(rows, index, values)`. The values have the loop's last dtype, and a unary loop ignores them.

    The index is int64. Every run gives the same bits. Sums of floats may be more accurate than NumPy's.
    """
    ufunc: Any = loop.op.numpy
    ufunc.at(rows.array(), evaluate(index), *[evaluate(values)][: len(loop.inputs) - 1])


@Primitive
def count(backend: Backend, index: Formula, counts: View) -> None:
    """Fill contiguous int64 `counts` with how often each of its positions occurs in `index`."""
    counts.array()[...] = np.bincount(evaluate(index).ravel().astype(np.intp), minlength=counts.size)
