"""Sparse products and sums of runs, with their gradients."""

import math
from typing import Any

import numpy as np

from gputensor.autograd.algebra import conj
from gputensor.autograd.rules import differentiable, is_tracked
from gputensor.backends.primitives.sparse_product import sparse_product
from gputensor.dispatch.operands import as_tensor, own, positions
from gputensor.engine.work import Work
from gputensor.scipy.sparse._indices import Rows, at_places, expanded, notes_of, picked, transposed, zeros


def _launch(pointers: Any, values: Any, indices: Any, dense: Any) -> Any:
    """The product with a vector or a matrix, or with neither `indices` nor `dense` the sums of the rows."""
    starts, terms = pointers._view, values._view
    others = () if dense is None else (indices._view, dense._view)
    shape = (starts.size - 1, *(others[1].shape[1:] if others else ()))
    columns = math.prod(shape[1:])
    with Work(starts, terms, *others, size=(shape[0] + terms.size) * columns) as work:
        result, starts, factors = work.empty(shape, terms.dtype), work.computed(starts), None
        if others:  # each row of the dense operand is read many times, and whole
            table = work.contiguous(others[1]) if columns > 1 else work.computed(others[1])
            factors = work.fused(others[0]), work.fused(table)
        sparse_product(work.backend, starts, work.fused(terms), factors, result, notes_of(pointers))
    return own(result)


@differentiable("a sparse product")
def _tracked(pointers: Any, values: Any, indices: Any, dense: Any) -> Any:
    return _launch(pointers, values, indices, dense)


def _rows_of(table: Any, rows: Any) -> Any:
    """`table[rows]`, as a matrix. A recording cannot check its indices, so they are clamped."""
    table = table[:, None] if table.ndim == 1 else table
    return at_places(table, np.clip(rows, 0, len(table) - 1)[:, None], positions(table.shape[1:], table))


@_tracked.gradient("values")
def _(g: Any, pointers: Any, indices: Any, dense: Any, shape: tuple[int]) -> Any:
    rows = expanded(pointers, *shape)
    if dense is None:
        return picked(g, rows)
    return (_rows_of(g, rows) * conj(_rows_of(dense, indices))).sum(1)


@_tracked.gradient("dense")
def _(g: Any, pointers: Any, values: Any, indices: Any, shape: tuple[int, ...]) -> Any:
    matrix = transposed(Rows(pointers, indices, values, shape[0]))
    return product(matrix._replace(values=conj(matrix.values)), g)


def product(matrix: Rows, dense: Any) -> Any:
    """`matrix @ dense`, for checked rows, and a vector or a matrix of the right length."""
    pointers, indices, values, _ = matrix
    dtype = np.promote_types(values.dtype, dense.dtype)
    if not (values.size and dense.size):
        return zeros((matrix.height, *dense.shape[1:]), dtype, values)
    run: Any = _tracked if is_tracked(values, dense) else _launch
    return run(pointers, as_tensor(values, dtype), indices, as_tensor(dense, dtype))


def run_sums(pointers: Any, values: Any) -> Any:
    """The sum of the values from each pointer to the next, in their own dtype."""
    if not values.size:
        return zeros((pointers.size - 1,), values.dtype, values)
    return _tracked(pointers, values, None, None)
