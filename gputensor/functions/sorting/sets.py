"""Distinct values and set operations: by sorting, or for integers of a small range by counting."""

import operator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.core.dtypes import INT64
from gputensor.dispatch.operands import ArrayLike, as_tensor, home_of, own
from gputensor.dispatch.registry import implements
from gputensor.engine import graph, hosted
from gputensor.functions.manipulation.rows import pick
from gputensor.functions.sorting.ordering import order_of_rows, searchsorted, sorted_rows

# Integers are counted in a table if it has at most this many entries for each of them. A larger one costs
# more to clear and search than a sort.
_TABLE_RATIO = 4
# Up to this many values are compared one by one, which fuses into a single formula.
_FEW_VALUES = 8

# NumPy's named tuples, which it does not export.
_UniqueAll, _UniqueCounts, _UniqueInverse = (
    type(function(np.empty(0))) for function in (np.unique_all, np.unique_counts, np.unique_inverse)
)


def _flat(a: ArrayLike) -> Any:
    return as_tensor(a).reshape(-1)


class _Tally(NamedTuple):
    """How often each integer occurs, from `low` on."""

    low: Any
    counts: Any

    def slots(self, values: Any) -> Any:
        """Each value's place in the table. In 64 bits, where even a difference that wraps comes out right."""
        return as_tensor(values, INT64) - self.low.astype(INT64)


def _tally(values: Any, size: int) -> _Tally | None:
    """The tally of flat integers, if its table is small beside work on `size` elements."""
    if values.dtype.kind not in "biu":
        return None
    low, high = np.asarray(np.stack([np.min(values), np.max(values)]))
    length = int(high) - int(low) + 1
    if length > _TABLE_RATIO * size:
        return None
    return _Tally(low, np.bincount(_Tally(low, None).slots(values), minlength=length))


def _unique_by_counting(values: Any, tally: _Tally, inverse: bool, counts: bool) -> list[Any]:
    present = np.flatnonzero(tally.counts)
    results = [as_tensor(present + tally.low.astype(INT64), values.dtype)]
    if inverse:
        results.append(pick(np.cumsum(tally.counts > 0), tally.slots(values)) - 1)
    return [*results, pick(tally.counts, present)] if counts else results


def _describe_runs(changes: Any, order: Any, index: bool, inverse: bool, counts: bool) -> list[Any]:
    """From where sorted neighbours differ: where each run of equals starts, then `unique`'s other results."""
    starts_here = np.concatenate([[True], changes])
    starts = np.flatnonzero(starts_here)
    results = [starts, pick(order, starts)] if index else [starts]
    if inverse:
        numbers = np.empty_like(order)
        numbers[order] = np.cumsum(starts_here) - 1
        results.append(numbers)
    return [*results, np.diff(starts, append=starts_here.size)] if counts else results


def _unique_values(values: Any, index: bool, inverse: bool, counts: bool, equal_nan: bool) -> list[Any]:
    if not index and (tally := _tally(values, values.size)):
        return _unique_by_counting(values, tally, inverse, counts)
    order = order_of_rows(values) if index or inverse else None
    ordered = sorted_rows(values) if order is None else pick(values, order)
    changes = ordered[1:] != ordered[:-1]
    if equal_nan and values.dtype.kind in "fc":
        changes = changes & ~np.isnan(ordered[:-1])
    starts, *others = _describe_runs(changes, order, index, inverse, counts)
    return [pick(ordered, starts), *others]


def _unique_slices(a: Any, axis: int, index: bool, inverse: bool, counts: bool) -> list[Any]:
    rows = np.moveaxis(a, axis, 0).reshape(a.shape[axis], -1)
    order = order_of_rows(*(rows[:, column] for column in reversed(range(rows.shape[1]))))
    ordered = rows[order]
    changes = np.any(ordered[1:] != ordered[:-1], axis=1)
    starts, *others = _describe_runs(changes, order, index, inverse, counts)
    return [np.take(a, pick(order, starts), axis), *others]


@implements(np.unique)
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct values, or slices along an axis. They are always sorted."""
    a, wanted = as_tensor(ar), (bool(return_index), bool(return_inverse), bool(return_counts))
    if not a.size:
        return hosted.run(np.unique, (a, *wanted, axis), {})
    axis = None if axis is None else normalize_axis_index(axis, a.ndim)
    if axis is None or a.ndim == 1:
        results = _unique_values(_flat(a), *wanted, equal_nan)
        if return_inverse:
            results[1 + wanted[0]] = results[1 + wanted[0]].reshape(a.shape)
    else:
        results = _unique_slices(a, axis, *wanted)
    return tuple(results) if any(wanted) else results[0]


@implements(np.unique_all)
def unique_all(x: ArrayLike) -> Any:
    """The distinct values, where each first occurs, which of them each element is, and their counts."""
    return _UniqueAll(*unique(x, True, True, True, equal_nan=False))


@implements(np.unique_counts)
def unique_counts(x: ArrayLike) -> Any:
    """The distinct values and their counts."""
    return _UniqueCounts(*unique(x, return_counts=True, equal_nan=False))


@implements(np.unique_inverse)
def unique_inverse(x: ArrayLike) -> Any:
    """The distinct values, and which of them each element is."""
    return _UniqueInverse(*unique(x, return_inverse=True, equal_nan=False))


@implements(np.unique_values)
def unique_values(x: ArrayLike) -> Any:
    """The distinct values, with every NaN distinct."""
    return unique(x, equal_nan=False)


def _contains(members: Any, elements: Any) -> Any:
    """Whether each element equals one of the flat `members`."""
    if not (members.size and elements.size):
        return own(graph.fill(np.False_, elements.shape, home_of(members, elements)))
    if members.size <= _FEW_VALUES:
        return reduce(operator.or_, (elements == members[k, ...] for k in range(members.size)))
    if members.dtype.kind in "biu" and elements.dtype.kind in "biu":
        if np.promote_types(members.dtype, elements.dtype).kind == "f":
            # No dtype holds both. Only members that fit either can match, and casting keeps those.
            shared = members[(members >= 0) & (members <= np.iinfo(INT64).max)]
            return _contains(as_tensor(shared, np.uint64 if elements.dtype.kind == "u" else INT64), elements)
        if tally := _tally(members, members.size + elements.size):
            slots = tally.slots(elements)
            nearest = np.clip(slots, 0, tally.counts.size - 1)
            return pick(tally.counts > 0, nearest) & (nearest == slots)
    ordered = sorted_rows(members)
    return pick(ordered, np.minimum(searchsorted(ordered, elements), members.size - 1)) == elements


@implements(np.isin)
def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    """Whether each element is among `test_elements`."""
    elements, members = as_tensor(element), _flat(test_elements)
    if kind is not None:
        np.isin(np.empty(0, elements.dtype), np.empty(0, members.dtype), kind=kind)  # for its errors
    found = _contains(members, elements if elements.ndim else elements.reshape(1))
    return (~found if invert else found).reshape(elements.shape)


def _distinct(a: ArrayLike, assume_unique: bool) -> Any:
    return _flat(a) if assume_unique else unique(a)


@implements(np.intersect1d)
def intersect1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    """The sorted values that are in both arrays, and perhaps where each first occurs in them."""
    if return_indices and not assume_unique:
        (first, in_first), (second, in_second) = unique(ar1, True), unique(ar2, True)
        common, i, j = intersect1d(first, second, True, True)
        return common, pick(in_first, i), pick(in_second, j)
    first, second = _distinct(ar1, assume_unique), _distinct(ar2, assume_unique)
    both = as_tensor(np.concatenate([first, second]))
    order = order_of_rows(both) if return_indices else None
    ordered = sorted_rows(both) if order is None else pick(both, order)
    twice = np.flatnonzero(ordered[1:] == ordered[:-1])
    common = pick(ordered, twice)
    return common if order is None else (common, pick(order, twice), pick(order, twice + 1) - first.size)


@implements(np.union1d)
def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Any:
    """The sorted values that are in either array."""
    return unique(np.concatenate([_flat(ar1), _flat(ar2)]))


@implements(np.setdiff1d)
def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Any:
    """The values of the first array that are not in the second."""
    values = _distinct(ar1, assume_unique)
    return values[isin(values, ar2, invert=True)]


@implements(np.setxor1d)
def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Any:
    """The sorted values that are in just one of the arrays."""
    both = np.concatenate([_distinct(ar1, assume_unique), _distinct(ar2, assume_unique)])
    values, counts = unique(both, return_counts=True, equal_nan=False)
    return values[counts == 1]
