"""Sparse products and sums of runs, with their gradients."""

from typing import Any

import numpy as np

from gputensor.autograd.algebra import conj
from gputensor.autograd.rules import differentiable, is_tracked
from gputensor.backends.primitives.sparse_product import sparse_product
from gputensor.dispatch.operands import as_tensor, own, positions
from gputensor.engine.work import Work
from gputensor.scipy.sparse._indices import Rows, at_places, expanded, notes_of, picked, transposed, zeros


def _launch(pointers: Any, values: Any, indices: Any, dense: Any) -> Any:
    shape = (pointers.size - 1, 1 if dense is None else dense.shape[1])
    views = [each._view for each in (pointers, values, indices, dense) if each is not None]
    with Work(*views, size=(shape[0] + values.size) * shape[1]) as work:
        result, starts, factors = work.empty(shape, values.dtype), work.computed(views[0]), None
        # Each row of the dense matrix is read many times, and whole.
        table = None if dense is None else (work.contiguous if shape[1] > 1 else work.computed)(views[3])
        if table is not None:
            factors = work.fused(views[2]), work.fused(table)
        sparse_product(work.backend, starts, work.fused(views[1]), factors, result, notes_of(pointers))
    return own(result)


@differentiable("a sparse product")
def _tracked(pointers: Any, values: Any, indices: Any, dense: Any) -> Any:
    return _launch(pointers, values, indices, dense)


def _rows_of(table: Any, rows: Any) -> Any:
    """`table[rows]`. A recording cannot check its indices, so they are clamped."""
    return at_places(table, np.clip(rows, 0, len(table) - 1)[:, None], positions(table.shape[1:], table))


@_tracked.gradient("values")
def _(g: Any, pointers: Any, indices: Any, dense: Any, shape: tuple[int]) -> Any:
    rows = expanded(pointers, *shape)
    return (
        picked(g[:, 0], rows)
        if dense is None
        else (_rows_of(g, rows) * conj(_rows_of(dense, indices))).sum(1)
    )


@_tracked.gradient("dense")
def _(g: Any, pointers: Any, values: Any, indices: Any, shape: tuple[int, int]) -> Any:
    matrix = transposed(Rows(pointers, indices, values, shape[0]))
    return product(matrix._replace(values=conj(matrix.values)), g)


def product(matrix: Rows, dense: Any) -> Any:
    """`matrix @ dense`, for checked rows, and a vector or a matrix of the right length."""
    pointers, indices, values, _ = matrix
    dtype = np.promote_types(values.dtype, dense.dtype)
    if not (values.size and dense.size):
        return zeros((matrix.height, *dense.shape[1:]), dtype, values)
    run: Any = _tracked if is_tracked(values, dense) else _launch
    columns = as_tensor(dense[:, None] if dense.ndim == 1 else dense, dtype)
    return run(pointers, as_tensor(values, dtype), indices, columns).reshape(-1, *dense.shape[1:])


def run_sums(pointers: Any, values: Any) -> Any:
    """The sum of the values from each pointer to the next, in their own dtype."""
    if not values.size:
        return zeros((pointers.size - 1,), values.dtype, values)
    return _tracked(pointers, values, None, None).reshape(-1)
