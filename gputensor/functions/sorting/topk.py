"""Selection without a full sort: `topk`, `top_k`, `partition` and `argpartition`."""

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.autograd.rules import differentiable, is_tracked
from gputensor.backends.primitives import select as primitives
from gputensor.backends.primitives.select import MAX_ORDERED
from gputensor.core.dtypes import INT64
from gputensor.dispatch.operands import NO_VALUE, ArrayLike, as_tensor, own
from gputensor.dispatch.registry import implements
from gputensor.engine import hooks
from gputensor.engine.work import Work
from gputensor.functions.creation.conversion import asarray
from gputensor.functions.manipulation.rows import as_rows, complex_keys, from_rows, permuted, pick, put_back
from gputensor.functions.sorting.ordering import mirrored
from gputensor.tensor.buffer import TensorBuffer

# Each further kth is another selection, and this many cost about as much as one sort.
_MAX_PIVOTS = 3


class TopKResult(NamedTuple):
    """What `topk` returns."""

    #: The `k` values.
    values: TensorBuffer
    #: Their positions along the axis.
    indices: TensorBuffer


@differentiable("topk")
def _select(rows: TensorBuffer, k: int, largest: bool, ordered: bool) -> tuple[TensorBuffer, TensorBuffer]:
    view = rows._view
    shape = (*view.shape[:-1], k)
    with Work(view) as work:
        values, indices = work.empty(shape, view.dtype), work.empty(shape, INT64)
        if values.size:
            primitives.select(work.backend, work.fused(view), values, indices, largest, ordered)
    return own(values), own(indices)


_select.gradient("rows")(lambda g, result, shape: put_back(g, result[1], shape))


def _stand_ins(rows: TensorBuffer, k: int, largest: bool) -> TensorBuffer:
    """Integers that have the same k winners as complex rows, and the same k-th.

    One selection finds the k-th major key. Only the values that share it need their minor keys compared.
    """
    major, minor = complex_keys(rows)
    winners, _ = _select(major, k, largest, ordered=False)
    pivot = (np.min if largest else np.max)(winners, axis=-1, keepdims=True)
    last = major.dtype.type(np.iinfo(major.dtype).max)
    result: Any = np.where(major < pivot, 0, np.where(major > pivot, last, np.minimum(minor, last - 1)))
    return result


def _best_first(
    values: TensorBuffer, indices: TensorBuffer, largest: bool
) -> tuple[TensorBuffer, TensorBuffer]:
    """Winners sorted stably. A stable ascending sort of their mirror image, mirrored, is a descending one."""
    mirror = (..., slice(None, None, -1 if largest else 1))
    values, indices = values[mirror], indices[mirror]
    order: Any = np.argsort(values, kind="stable")
    return permuted(values, order[mirror]), pick(indices, order[mirror])


def topk(x: ArrayLike, k: int, axis: int = -1, largest: bool = True, sorted: bool = True) -> TopKResult:
    """The `k` largest or smallest values along an axis, and their int64 indices.

    The order is that of `np.sort`: NaN ranks above everything, and -0.0 equals 0.0. Among equal values the
    lower index wins. With `sorted`, the best come first; without, their order is unspecified but repeatable.
    """
    if not isinstance(x, TensorBuffer):
        x = asarray(x)
    k, axis = operator.index(k), normalize_axis_index(operator.index(axis), x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"k must be from 0 to {x.shape[axis]}, the length of axis {axis}, but it is {k}")
    rows, largest = as_rows(x, axis), bool(largest)
    if x.dtype.kind == "c" and k and x.size:
        _, indices = _select(_stand_ins(rows, k, largest), k, largest, ordered=False)
        values, ordered = permuted(rows, indices), False
    else:
        ordered = bool(sorted) and k <= MAX_ORDERED
        values, indices = _select(rows, k, largest, ordered)
    if sorted and not ordered and values.size:
        values, indices = _best_first(values, indices, largest)
    return TopKResult(from_rows(values, axis), from_rows(indices, axis))


hooks.topk = topk


@implements(*([np.top_k] if hasattr(np, "top_k") else []))
def top_k(
    a: ArrayLike, k: int, /, *, axis: int | None = -1, mode: str = "largest", sorted: bool = True
) -> tuple[Any, Any]:
    """NumPy 2.6's form of `topk`, in which NaN comes last in either mode."""
    if k < 0:
        raise ValueError(f"k(={k}) provided must be a non-negative integer.")
    if mode not in ("largest", "smallest"):
        raise ValueError(f'mode(="{mode}") must be either "largest" or "smallest".')
    a = as_tensor(a)
    if axis is None:
        a, axis = np.ravel(a), -1
    if not a.size:  # as in NumPy, no k is too large for an empty array
        k = min(operator.index(k), a.shape[normalize_axis_index(axis, a.ndim)])
    # `topk` ranks NaN above everything, so the largest floats are found as the smallest of their negatives.
    is_mirrored = mode == "largest" and a.dtype.kind in "fc"
    values, indices = topk(mirrored(a, is_mirrored), k, axis, mode == "largest" and not is_mirrored, sorted)
    return mirrored(values, is_mirrored), indices


def _pivots(kth: ArrayLike, length: int, size: int) -> list[int]:
    """A `kth` argument as distinct, ascending positions. As in NumPy, any are in bounds of an empty array."""
    given = np.asarray(kth)
    if given.dtype.kind == "b":
        raise ValueError("Booleans unacceptable as partition index")
    if given.dtype.kind not in "iu":
        raise TypeError("Partition index must be integer")
    if given.ndim > 1:
        raise ValueError("kth array must have dimension <= 1")
    pivots = [each + length if each < 0 else each for each in given.ravel().tolist()]
    for pivot in pivots if size else ():
        if not 0 <= pivot < length:
            raise ValueError(f"kth(={pivot}) out of bounds ({length})")
    return sorted(set(pivots))


def _partition_at(rows: TensorBuffer, kth: int, indices: bool) -> TensorBuffer:
    if rows.dtype.kind == "c":
        order = _partition_at(_stand_ins(rows, kth + 1, largest=False), kth, indices=True)
        return order if indices else permuted(rows, order)
    if is_tracked(rows):
        order = _partition_at(rows.detach(), kth, indices=True)
        return order if indices else permuted(rows, order)
    view = rows._view
    with Work(view) as work:
        result = work.empty(view.shape, INT64 if indices else view.dtype)
        # Rows are read several times, so a formula is computed first, and columns get a tiled copy.
        across = view.layout.order is not None and view.layout.order[-1] != rows.ndim - 1
        source = work.fused(work.contiguous(view) if across else work.computed(view))
        primitives.partition(work.backend, source, result, kth, indices)
    return own(result)


def _is_descending(kind: Any, order: Any, descending: Any) -> bool:
    """Whether these arguments ask for a descending partition. It raises what NumPy would."""
    has_kind = kind is not NO_VALUE
    np.partition(np.zeros(1), 0, order=order, **({"kind": kind} if has_kind else {}))
    if descending is NO_VALUE or descending is None:
        return False
    if has_kind and kind is not None:
        raise ValueError("`kind` and keyword parameters can't be provided at the same time.")
    return bool(descending)


def _partition(a: ArrayLike, kth: ArrayLike, axis: int | None, indices: bool) -> Any:
    if axis is None or (indices and not a.ndim):
        a, axis = np.reshape(a, -1), -1 if axis is None else axis
    axis = normalize_axis_index(operator.index(axis), a.ndim)
    rows = as_rows(a, axis)
    pivots = _pivots(kth, rows.shape[-1], a.size)
    if not a.size:
        return a.astype(INT64 if indices else a.dtype, "C")
    if len(pivots) > _MAX_PIVOTS:
        return np.argsort(a, axis) if indices else np.sort(a, axis)
    first, *others = pivots or [0]
    result = _partition_at(rows, first, indices)
    for done, pivot in zip(pivots, others, strict=False):
        tail = result[..., done + 1 :]
        moved = _partition_at(pick(rows, tail) if indices else tail, pivot - done - 1, indices)
        tail[...] = pick(tail, moved) if indices else moved
    return from_rows(result, axis, None if indices else a._view.layout.order)


@implements(np.partition)
def partition(
    a: ArrayLike,
    kth: ArrayLike,
    axis: int | None = -1,
    kind: Any = NO_VALUE,
    order: Any = None,
    descending: Any = NO_VALUE,
) -> Any:
    """A copy with each `kth` element in its sorted place, and the rest on the side where they belong."""
    descending = _is_descending(kind, order, descending)
    return mirrored(_partition(mirrored(as_tensor(a), descending), kth, axis, indices=False), descending)


@implements(np.argpartition)
def argpartition(
    a: ArrayLike,
    kth: ArrayLike,
    axis: int | None = -1,
    kind: Any = NO_VALUE,
    order: Any = None,
    descending: Any = NO_VALUE,
) -> Any:
    """The indices that would partition an array."""
    descending = _is_descending(kind, order, descending)
    return _partition(mirrored(as_tensor(a), descending), kth, axis, indices=True)
