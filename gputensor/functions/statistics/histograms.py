"""Counting values into bins. NumPy itself checks the arguments and makes the edges, from the extremes."""

import builtins
import math
import operator
import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.base import TABLE_CACHES
from gputensor.backends.primitives.scatter import count
from gputensor.core.device import Device
from gputensor.core.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from gputensor.core.errors import NoKernel
from gputensor.core.operation import Op, loop_of
from gputensor.core.ops import ADD
from gputensor.dispatch.operands import (
    ArrayLike,
    apply,
    as_tensor,
    check_cast,
    gather,
    home_of,
    lacks_float64,
    own,
)
from gputensor.dispatch.registry import implements
from gputensor.engine import graph
from gputensor.engine.trace import warn
from gputensor.engine.work import Work
from gputensor.functions.indexing.bounds import index_ranges, ranges_of
from gputensor.functions.indexing.selection import flat_pick
from gputensor.functions.indexing.taking import settled
from gputensor.tensor.buffer import TensorBuffer

# NumPy's estimators differ between its versions. They are plain NumPy code, so they run on the device.
_numpy_bin_edges = getattr(getattr(np.lib, "_histograms_impl", None), "_get_bin_edges", None)

# The nearest of the edges 0 to `d`, for value `a`, if they start at `b` and there are `c` to a unit.
_NEAREST_EDGE = Op(
    "nearest_edge",
    lambda a, b, c, d: np.fmin(np.fmax((a - b) * c, 0), d) + a.dtype.type(0.5),
    {"f": "CONVERT(int, fmin(fmax((a - b) * c, (S)0), d) + (S)0.5f)"},
)
# The slot for value `a`, whose nearest edge is number `b`, at `c`. The last is number `e`, at `d`.
_SLOT = Op(
    "slot",
    lambda a, b, c, d, e: np.minimum(b + 1 - (a < c), e) * (a <= d),
    {"iuf": "min(b + 1 - CONVERT(int, BOOL(a < c)), e) * CONVERT(int, BOOL(a <= d))"},
)
# Edges count as even if each lies within this share of a bin of its place. The guess rises with the value,
# so under a half, the nearest edge is always one of the two around it.
_EVEN = 0.25
# Beyond this many bins, a float32 cannot tell the halves of one apart.
_MAX_EVEN_BINS = 1 << 22
# A loop uses the same few sets of edges again and again, and preparing one takes as long as a large count.
_CACHED_EDGES = 16
_CACHED_BYTES = 1 << 16


def counted(slots: TensorBuffer, size: int, weights: TensorBuffer | None = None) -> TensorBuffer:
    """How often each of `range(size)` occurs, or the sum of its weights, in their dtype."""
    if weights is not None or not slots.size:
        dtype = INT64 if weights is None else weights.dtype
        sums = own(graph.fill(dtype.type(0), (size,), home_of(slots, slots if weights is None else weights)))
        if weights is not None:
            flat_pick(sums._view, slots._view).write(weights._view, loop_of(ADD, (dtype, dtype), dtype))
        return sums
    with Work(slots._view, size=size) as work:
        counts = work.empty((size,), INT64)
        count(work.backend, work.fused(slots._view), counts)
    return own(counts)


def _census(a: TensorBuffer) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """The distinct values and their counts, on the host, if the dtype has fewer values than the array."""
    size = 1 << 8 * a.itemsize
    if a.dtype.kind not in "iu" or a.itemsize > 2 or a.size < size:
        return None
    unsigned = np.dtype(f"u{a.itemsize}")
    counts = counted(as_tensor(a, unsigned), size).download()
    present = np.flatnonzero(counts)
    return present.astype(unsigned).view(a.dtype), counts[present]


def _as_double(weights: ArrayLike) -> TensorBuffer:
    tensor = as_tensor(weights)
    check_cast(tensor.dtype, FLOAT64)
    return as_tensor(tensor, FLOAT64)


@implements(np.bincount)
def bincount(x: ArrayLike, /, weights: ArrayLike = None, minlength: int = 0) -> TensorBuffer:
    """How often each non-negative integer occurs, or the sum of its weights."""
    x, minlength = as_tensor(x), operator.index(minlength)
    weights = None if weights is None else _as_double(weights)
    if x.ndim != 1:
        raise ValueError(f"object {'too deep' if x.ndim else 'of too small depth'} for desired array")
    if x.dtype.kind not in "biu":
        raise TypeError(f"Cannot cast array data from {x.dtype!r} to {INT64!r} according to the rule 'safe'")
    if minlength < 0:
        raise ValueError("'minlength' must not be negative")
    if not x.size:
        return counted(x, minlength)
    if weights is not None and weights.shape != x.shape:
        raise ValueError("The weights and list don't have the same length.")
    if weights is None and (census := _census(x)):
        return settled(np.bincount(*census, minlength).astype(INT64), x)
    ((least, largest),) = index_ranges([x._view])
    if least < 0:
        raise ValueError("'list' argument must have no negative elements")
    return counted(x, max(largest + 1, minlength), weights)


def _on_host(value: Any) -> Any:
    """`bins` or `range` with NumPy's own arrays and scalars in it."""
    if isinstance(value, TensorBuffer):
        return value.download()[()]
    if isinstance(value, (list, tuple)):
        return [_on_host(item) for item in value]
    if isinstance(value, str):
        raise NoKernel
    return value


def _stand_ins(columns: Sequence[TensorBuffer], needed: Sequence[bool]) -> list[NDArray[Any]]:
    """For each column, an ndarray of their one dtype: its extremes if they are needed, else empty."""
    wanted = [column._view for column, need in zip(columns, needed, strict=True) if need and column.size]
    found = iter(ranges_of(wanted, columns[0].dtype) if wanted else ())
    return [
        np.array(next(found) if need and column.size else [], column.dtype)
        for column, need in zip(columns, needed, strict=True)
    ]


def _even_guess(edges: NDArray[Any]) -> tuple[DType, Any, Any] | None:
    """The dtype, origin and scale that find the nearest edge without a search, if the edges are even."""
    dtype = FLOAT32 if edges.dtype.char in "ef" else FLOAT64
    bins, places = edges.size - 1, edges.astype(dtype)
    with np.errstate(all="ignore"):
        scale = dtype.type(bins) / (places[-1] - places[0])
        errors = np.abs((places - places[0]) * scale - np.arange(bins + 1))
    return (dtype, places[0], scale) if bins <= _MAX_EVEN_BINS and errors.max() <= _EVEN else None


@lru_cache(_CACHED_EDGES)
def _prepared(raw: bytes, dtype: DType, home: Device | None) -> tuple[TensorBuffer, Any]:
    """Edges as a table on a device, which nobody writes to, and their `_even_guess`."""
    edges = np.frombuffer(raw, dtype)
    return own(graph.settle(edges, home, copy=True)), _even_guess(edges)


TABLE_CACHES.append(_prepared.cache_clear)
if hasattr(os, "register_at_fork"):  # a child cannot use its parent's tables
    os.register_at_fork(after_in_child=_prepared.cache_clear)


def _slots(a: TensorBuffer, edges: NDArray[Any]) -> Any:
    """For each value, one more than the number of its bin, or 0 if it has none."""
    common, bins = np.result_type(a.dtype, edges.dtype), edges.size - 1
    if common.kind not in "iuf" or bins < 1:
        raise NoKernel
    edges, values, backend = edges.astype(common), as_tensor(a, common), a._view.storage.backend
    prepare = _prepared if backend and edges.nbytes <= _CACHED_BYTES else _prepared.__wrapped__
    table, guess = prepare(edges.tobytes(), common, backend.device if backend else home_of(a))
    if guess and not (guess[0] == FLOAT64 and lacks_float64(values)):
        dtype, origin, scale = guess
        nearest = apply(_NEAREST_EDGE, (dtype,) * 4, INT32, values, origin, scale, bins)
        operands = values, nearest, gather(table, nearest), edges[-1], bins
        return apply(_SLOT, (common, INT32, common, common, INT32), INT32, *operands)
    return np.minimum(np.searchsorted(table, values, "right"), bins) * (values <= edges[-1])


def _sample(a: ArrayLike, weights: ArrayLike) -> tuple[TensorBuffer, TensorBuffer | None]:
    values = as_tensor(a)
    if values.dtype.kind == "c":
        raise NoKernel
    if values.dtype == bool:
        message = f"Converting input from {values.dtype} to {np.uint8} for compatibility."
        warn(message, RuntimeWarning, stacklevel=2)
        values = as_tensor(values, np.uint8)
    if weights is not None and (weights := as_tensor(weights)).shape != values.shape:
        raise ValueError("weights should have the same shape as a.")
    return values, weights


def _estimated(bins: Any, a: TensorBuffer, range: Any, weights: ArrayLike) -> Any:
    """`bins` on the host. The name of an estimator becomes the number of bins that it chooses."""
    if not isinstance(bins, str):
        return _on_host(bins)
    if _numpy_bin_edges is None:
        raise NoKernel
    return len(_numpy_bin_edges(a.reshape(-1), bins, range, weights)[0]) - 1


def _edges(a: TensorBuffer, bins: Any, range: Any) -> NDArray[Any]:
    (extremes,) = _stand_ins([a], [range is None and np.ndim(bins) == 0])
    edges: NDArray[Any] = np.histogram_bin_edges(extremes, bins, range)
    return edges


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike = None) -> Any:
    """The edges that `histogram` would use."""
    values, _ = _sample(a, weights)
    range = _on_host(range)
    return settled(_edges(values, _estimated(bins, values, range, weights), range), a, bins, weights)


@implements(np.histogram)
def histogram(
    a: ArrayLike, bins: Any = 10, range: Any = None, density: Any = None, weights: ArrayLike = None
) -> tuple[Any, Any]:
    """How many values lie in each bin, and the bins' edges. Only the last bin includes its right edge."""
    given = a, bins, weights
    values, weights = _sample(a, weights)
    range = _on_host(range)
    bins = _estimated(bins, values, range, weights)
    if weights is None and (census := _census(values)):
        counts, edges = np.histogram(census[0], bins, range, density, census[1])
        return settled(counts, *given), settled(edges, *given)
    if weights is not None and weights.dtype == bool:
        raise NoKernel
    edges = _edges(values, bins, range)
    slots = _slots(values, edges)
    if values.dtype.kind in "iu" and values.itemsize == 8 and range is not None and np.ndim(bins) == 0:
        first, last = range
        if first != last:  # such integers are held to the range before they are rounded
            slots = slots * ((values >= first) & (values <= last))
    if weights is None:
        sums: Any = counted(slots, edges.size)[1:]
    else:
        wide = {"f": FLOAT64, "c": np.complex128}.get(weights.dtype.kind, INT64)
        sums = counted(slots, edges.size, as_tensor(weights, wide))[1:].astype(weights.dtype)
    if density:
        sums = sums / np.diff(edges).astype(FLOAT64) / np.sum(sums)
    return sums, settled(edges, *given)


def _columns(sample: Any) -> list[TensorBuffer]:
    """A sample of shape (N, D), or a sequence of D coordinates, as D arrays of one dtype."""
    if isinstance(sample, (TensorBuffer, np.ndarray)):
        table = as_tensor(sample)
        columns = (
            [table.reshape(-1)] if table.ndim < 2 else [table[:, k] for k in builtins.range(table.shape[1])]
        )
    else:
        columns = [as_tensor(column) for column in sample]
    if not columns or any(column.ndim != 1 or column.shape != columns[0].shape for column in columns):
        raise NoKernel
    common = np.result_type(*(column.dtype for column in columns))
    return [as_tensor(column, common) for column in columns]


@implements(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: ArrayLike = None
) -> tuple[Any, list[TensorBuffer]]:
    """How many points lie in each cell of a grid, and the grid's edges along each axis."""
    columns, given = _columns(sample), (sample, bins, weights)
    ranges: Any = [None] * len(columns) if range is None else _on_host(range)
    bins = _on_host(bins)
    bins = bins if np.iterable(bins) else [bins] * len(columns)
    if len(bins) != len(columns):
        raise ValueError("The dimension of bins must be equal to the dimension of the sample x.")
    if len(ranges) != len(columns):
        raise ValueError("range argument must have one entry per dimension")
    if weights is not None and (weights := _as_double(weights)).shape != columns[0].shape:
        raise ValueError("The weights and list don't have the same length.")
    needed = [limits is None and np.ndim(each) == 0 for each, limits in zip(bins, ranges, strict=True)]
    edges = [
        np.histogramdd([extremes], [each], [limits])[1][0]
        for extremes, each, limits in zip(_stand_ins(columns, needed), bins, ranges, strict=True)
    ]
    shape = tuple(each.size for each in edges)
    slots = as_tensor(_slots(columns[0], edges[0]), INT64)
    for column, each in zip(columns[1:], edges[1:], strict=True):
        slots = slots * each.size + _slots(column, each)
    padded = counted(slots, math.prod(shape), weights).reshape(shape)
    sums = padded[(slice(1, None),) * len(shape)].astype(FLOAT64)
    if density:
        total = np.sum(sums)
        for widths in np.ix_(*map(np.diff, edges)):
            sums = sums / widths
        sums = sums / total
    return sums, [settled(each, *given) for each in edges]


@implements(np.histogram2d)
def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: ArrayLike = None,
) -> tuple[Any, ...]:
    """`histogramdd` for points given by their two coordinates."""
    if len(x) != len(y):
        raise ValueError("x and y must have the same length.")
    if not np.isscalar(on_host := _on_host(bins)) and len(on_host) not in (1, 2):
        bins = [bins, bins]
    sums, edges = histogramdd([x, y], bins, range, density, weights)
    return sums, *edges
