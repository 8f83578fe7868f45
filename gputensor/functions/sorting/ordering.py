"""Sorting along an axis, and searching what is sorted."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.autograd.algebra import untracked
from gputensor.autograd.rules import is_tracked
from gputensor.backends.primitives import sort as primitives
from gputensor.core.dtypes import INT64
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import NO_VALUE, ArrayLike, as_tensor, home_of, own, scalar_if_0d
from gputensor.dispatch.registry import implements
from gputensor.engine import graph
from gputensor.engine.work import Work
from gputensor.functions.manipulation.rows import as_rows, complex_keys, from_rows, permuted, pick
from gputensor.tensor.buffer import TensorBuffer


def _real_keys(a: TensorBuffer) -> list[Any]:
    """Real arrays that sort as `a` does, the least significant first."""
    if a.dtype.kind != "c":
        return [a]
    major, minor = complex_keys(a)
    return [minor, major] if major.itemsize == 8 else [as_tensor(major, np.uint64) << 32 | minor]


def _sort_rows(a: TensorBuffer, *, indexed: bool) -> TensorBuffer:
    """The sorted values of real rows, or their stable order."""
    with Work(a._view) as work:
        result = work.empty(a.shape, INT64 if indexed else a.dtype)
        (primitives.argsort if indexed else primitives.sort)(work.backend, work.fused(a._view), result)
    return own(result)


def _reordered(a: TensorBuffer, order: TensorBuffer) -> Any:
    """Whole rows in another order. Columns get a tiled copy first, so that the reads stay close together."""
    return permuted(
        a if a._view.layout.contiguous or a.ndim == 1 else own(graph.copy(a._view, order=None)), order
    )


def order_of_rows(*keys: TensorBuffer) -> Any:
    """The stable order along the last axis, by keys that are listed from the least significant."""
    order = None
    for key in (real for each in keys for real in _real_keys(untracked(each))):
        if order is None:
            order = _sort_rows(key, indexed=True)
        else:
            order = pick(order, _sort_rows(_reordered(key, order), indexed=True))
    return order


def _restore_ties(values: Any, a: Any) -> None:
    """Make a sort of real rows stable. The only ties that show are among zeros, and among NaNs.

    Each row has as many of those after the sort as before, so a mask puts them back in their first order.
    """
    if np.any(np.isnan(a) | (np.signbit(a) & (a == 0))):
        values[values == 0] = a[a == 0]
        values[np.isnan(values)] = a[np.isnan(a)]


def sorted_rows(a: Any, stable: bool = False) -> Any:
    """The values sorted along the last axis."""
    if a.dtype.kind == "c" or is_tracked(a):
        return _reordered(a, order_of_rows(a))
    values = _sort_rows(a, indexed=False)
    if stable and a.dtype.kind == "f":
        _restore_ties(values, a)
    return values


def _axis_last(a: TensorBuffer, axis: int | None) -> tuple[Any, int]:
    """The array with the axis to sort along last, and where that axis came from."""
    if axis is None:
        return a.reshape(-1), 0
    axis = normalize_axis_index(axis, a.ndim)
    return as_rows(a, axis), axis


def _is_stable(a: TensorBuffer, kind: Any, order: Any, options: dict[str, Any]) -> bool:
    """Whether these arguments ask for a stable sort. It raises what NumPy would."""
    np.sort(np.empty(0, a.dtype), kind=kind, order=order, **options)
    if any(value for name, value in options.items() if name not in ("stable", "descending")):
        raise NoKernel
    return bool(options.get("stable")) or (kind is not None and kind[:1].lower() in ("s", "m", b"s", b"m"))


def mirrored(a: Any, descending: Any) -> Any:
    """For a descending sort, values in the opposite order, but with NaN still last. It is its own inverse."""
    if descending is NO_VALUE or not descending:
        return a
    return -a if a.dtype.kind in "fc" else ~a


@implements(np.sort)
def sort(a: ArrayLike, axis: int | None = -1, kind: Any = None, order: Any = None, **options: Any) -> Any:
    """A sorted copy, with NaN last."""
    a = as_tensor(a)
    rows, place = _axis_last(a, axis)
    stable = _is_stable(a, kind, order, options)
    descending = options.get("descending")
    values = mirrored(sorted_rows(mirrored(rows, descending), stable), descending)
    return from_rows(values, place, None if axis is None else a._view.layout.order)


@implements(np.argsort)
def argsort(a: ArrayLike, axis: int | None = -1, kind: Any = None, order: Any = None, **options: Any) -> Any:
    """The indices that would sort an array. Whatever the `kind`, equal values keep their order."""
    a = as_tensor(a)
    _is_stable(a, kind, order, options)
    rows, place = _axis_last(a if a.ndim else a.reshape(1), axis)
    return from_rows(order_of_rows(mirrored(rows, options.get("descending"))), place)


@implements(np.sort_complex)
def sort_complex(a: ArrayLike) -> Any:
    """Sort along the last axis by real and then imaginary part, giving complex values."""
    a = as_tensor(a)
    return as_tensor(sort(a), np.sort_complex(np.empty(0, a.dtype)).dtype)


@implements(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Any:
    """The stable order by several keys, of which the last matters most."""
    columns = [as_tensor(keys[number]) for number in range(len(keys))]
    if not columns:
        raise TypeError("need sequence of keys with len > 0 in lexsort")
    if any(column.shape != columns[0].shape for column in columns):
        raise ValueError("all keys need to be the same shape")
    if not columns[0].ndim:
        normalize_axis_index(axis, 1)
        return scalar_if_0d(own(graph.fill(np.int64(0), (), home_of(*columns))))
    axis = normalize_axis_index(axis, columns[0].ndim)
    return from_rows(order_of_rows(*(_axis_last(column, axis)[0] for column in columns)), axis)


def _apply_sorter(a: TensorBuffer, sorter: ArrayLike) -> Any:
    indices: Any = as_tensor(sorter)
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise TypeError("sorter must be one axis of integers")
    if indices.size != a.size or not np.can_cast(indices.dtype, INT64):
        raise ValueError("sorter must have the size of a, and a dtype that fits int64")
    indices = as_tensor(indices, INT64)
    if a.size and np.any((indices < 0) | (indices >= a.size)):
        raise ValueError("Sorter index out of range.")
    return pick(a, indices)


@implements(np.searchsorted)
def searchsorted(a: ArrayLike, v: ArrayLike, side: Any = "left", sorter: ArrayLike = None) -> Any:
    """Where each of `v` would go in the sorted array `a`."""
    right = bool(np.searchsorted([0], 0, side))
    table, needles = untracked(as_tensor(a)), untracked(as_tensor(v))
    if table.ndim != 1:
        raise ValueError(f"a must have one axis, but it has {table.ndim}")
    if sorter is not None:
        table = _apply_sorter(table, sorter)
    dtype = np.promote_types(table.dtype, needles.dtype)
    entries, values = as_tensor(table, dtype)._view, as_tensor(needles, dtype)._view
    if not entries.size:
        return scalar_if_0d(own(graph.fill(np.int64(0), values.shape, home_of(table, needles))))
    with Work(entries, values) as work:
        result = work.empty(values.shape, INT64)
        primitives.search(work.backend, work.contiguous(entries), work.fused(values), result, right)
    return scalar_if_0d(own(result))


@implements(np.digitize)
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Any:
    """The bin that each value falls in."""
    x, edges = as_tensor(x), as_tensor(bins)
    known = edges.download()
    np.digitize(np.empty(0, x.dtype), known)  # for its errors
    side, others = "left" if right else "right", known[known != known[:1]]
    if not others.size or known[0] < others[0]:
        return searchsorted(edges, x, side)
    return edges.size - searchsorted(edges[::-1], x, side)
