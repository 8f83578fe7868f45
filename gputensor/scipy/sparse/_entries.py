"""Changing which entries a sparse matrix stores: adding up duplicates, dropping zeros, and adding two."""

from typing import Any

import numpy as np

from gputensor.autograd.algebra import untracked
from gputensor.core.dtypes import BOOL
from gputensor.dispatch.operands import as_tensor, positions
from gputensor.scipy.sparse._indices import (
    Rows,
    compressed,
    expanded,
    flat_keys,
    identity_of,
    index_dtype,
    notes_of,
    picked,
    totals_before,
    zeros,
)
from gputensor.scipy.sparse._products import run_sums


def keys_of(matrix: Rows) -> Any:
    rows = expanded(matrix.pointers, matrix.indices.size)
    return flat_keys(rows, matrix.indices, (matrix.height, matrix.width))


def summed(rows: Any, columns: Any, values: Any, shape: tuple[int, int]) -> tuple[Any, Any, Any]:
    """New coordinates and values, sorted row by row, with one for each place that has any."""
    if not values.size:
        return rows.copy(), columns.copy(), values.copy()
    keys = flat_keys(rows, columns, shape)
    order = np.argsort(keys, kind="stable")
    keys, values = picked(keys, order), picked(values, order)
    edge = ~zeros((1,), BOOL, keys)
    starts = np.flatnonzero(np.concatenate([edge, keys[1:] != keys[:-1], edge]))
    if starts.size <= keys.size:
        keys, values = picked(keys, starts[:-1]), run_sums(starts, values)
    quotients = keys // shape[1]
    return as_tensor(quotients, rows.dtype), as_tensor(keys - quotients * shape[1], columns.dtype), values


def summed_rows(rows: Any, columns: Any, values: Any, shape: tuple[int, int]) -> Rows:
    """`summed`, in compressed rows."""
    dtype = index_dtype(max(values.size, *shape), rows.dtype, columns.dtype)
    rows, columns, values = summed(rows, columns, values, shape)
    return Rows(compressed(rows, shape[0], dtype), as_tensor(columns, dtype), values, shape[1])


def is_in_order(matrix: Rows, strictly: bool) -> bool:
    """Whether each row's indices are sorted, and if `strictly` distinct too."""
    name, identity = f"in order, {strictly=}", identity_of(matrix.pointers)
    source, answer = notes_of(matrix.indices).get(name, (None, False))
    if source is not identity:
        keys = keys_of(matrix)
        answer = bool(np.all(keys[:-1] < keys[1:] if strictly else keys[:-1] <= keys[1:]))
        notes_of(matrix.indices)[name] = identity, answer
    return bool(answer)


def note_canonical(matrix: Rows) -> None:
    """Remember that it is strictly in order."""
    for strictly in (False, True):
        notes_of(matrix.indices)[f"in order, {strictly=}"] = identity_of(matrix.pointers), True


def canonical(matrix: Rows) -> Rows:
    """The matrix itself if it is strictly in order, or else a new one that is."""
    if is_in_order(matrix, strictly=True):
        return matrix
    rows = expanded(matrix.pointers, matrix.indices.size)
    return summed_rows(rows, matrix.indices, matrix.values, (matrix.height, matrix.width))


def without_zeros(matrix: Rows) -> Rows:
    """The matrix itself if it stores no zero, or else a new one."""
    kept = untracked(matrix.values) != 0
    if kept.all():
        return matrix
    pointers = picked(totals_before(kept, matrix.pointers.dtype), matrix.pointers)
    return Rows(pointers, matrix.indices[kept], matrix.values[kept], matrix.width)


def added(a: Rows, b: Rows) -> Rows:
    """The sum of two matrices of one dtype, whose rows are sorted and have no duplicates. Neither is empty.

    A value of `b` goes after those of `a` that sort before it, and its own that `a` has no place for. Each
    entry of the sum then looks up its one or two terms, so nothing is scattered.
    """
    dtype = index_dtype(a.values.size + b.values.size, a.indices.dtype, b.indices.dtype)
    a_keys, b_keys = keys_of(a), keys_of(b)
    found = np.searchsorted(a_keys, b_keys)
    is_new = picked(a_keys, np.minimum(found, a_keys.size - 1)) != b_keys
    new_before = totals_before(is_new, dtype)
    places, count = found + new_before[:-1], a.values.size + int(new_before[-1])
    entries = positions((count,), a.values)
    b_so_far = np.searchsorted(places, entries, "right")
    in_a, in_b = np.maximum(entries - picked(new_before, b_so_far), 0), np.maximum(b_so_far - 1, 0)
    has_b = picked(places, in_b) == entries
    has_a, zero = ~(has_b & picked(is_new, in_b)), a.values.dtype.type(0)
    indices = as_tensor(np.where(has_b, picked(b.indices, in_b), picked(a.indices, in_a)), dtype)
    values = np.where(has_a, picked(a.values, in_a), zero) + np.where(has_b, picked(b.values, in_b), zero)
    pointers = as_tensor(a.pointers, dtype) + picked(new_before, b.pointers)
    return without_zeros(Rows(pointers, indices, values, a.width))
