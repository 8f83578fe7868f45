"""Working on a sparse matrix's index arrays: checking, expanding, compressing and regrouping them.

What is found out about an index array goes in its notes, which any write to it drops. So a matrix is checked
and transposed once, however it is reached, and never with stale results.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gputensor.autograd.rules import is_tracked
from gputensor.core.dtypes import INT64, DType
from gputensor.dispatch.notes import notes_on
from gputensor.dispatch.operands import as_tensor, gather, home_of, own, positions
from gputensor.engine import graph, recording
from gputensor.engine.route import least_large_size
from gputensor.engine.work import Work
from gputensor.functions.indexing.bounds import ranges_of
from gputensor.functions.statistics.histograms import counted
from gputensor.scipy.sparse._bridge import is_scipy_nearer
from gputensor.tensor.buffer import TensorBuffer

INT32 = np.dtype(np.int32)
# Up to this many values, a GPU's time goes in launches. A search takes fewer of those than counting does.
_MOST_SEARCHED = 1 << 22


class Rows(NamedTuple):
    """A matrix in compressed rows. Row `i` has `values[p]` in column `indices[p]`, from `pointers[i]` on."""

    pointers: Any
    indices: Any
    values: Any
    width: int

    @property
    def height(self) -> int:
        return int(self.pointers.size - 1)


def index_dtype(largest: int, *dtypes: DType) -> DType:
    """The dtype that SciPy gives indices of up to this size, which are made from ones of these dtypes."""
    return INT32 if largest < 1 << 31 and all(np.can_cast(each, INT32) for each in dtypes) else INT64


def zeros(shape: tuple[int, ...], dtype: DType, beside: TensorBuffer) -> Any:
    return own(graph.fill(dtype.type(0), shape, home_of(beside)))


def picked(vector: Any, places: Any) -> Any:
    """`vector[places]`, for places that are known to be in range."""
    stride = vector._view.layout.strides[0]
    return gather(vector, as_tensor(places, INT64) * stride) if places.size else vector[:0].copy()


def at_places(matrix: Any, rows: Any, columns: Any) -> Any:
    """`matrix[rows, columns]`, likewise. It fuses into what reads it."""
    down, across = matrix._view.layout.strides
    return gather(matrix, as_tensor(rows, INT64) * down + as_tensor(columns, INT64) * across)


def notes_of(index: TensorBuffer) -> dict[str, Any]:
    return notes_on(index._view)


def _lasting_notes(index: TensorBuffer) -> dict[str, Any]:
    """Notes on an array that kernels are about to read. Only one on its device keeps any."""
    if index._view.storage.backend is None:
        with Work(index._view, size=least_large_size()) as work:
            work.computed(index._view)
    return notes_of(index)


def identity_of(index: TensorBuffer) -> object:
    """An object that stands for an index array's present values, in the notes on another."""
    return notes_of(index).setdefault("identity", object())


def copied(index: Any) -> Any:
    """A copy of an index array, of which as much is known."""
    copy = index.copy()
    identity_of(index)  # which the copy is to share
    notes_of(copy).update(notes_of(index))
    return copy


def _is_known_below(index: TensorBuffer, length: int) -> bool:
    low, high = notes_of(index).get("range", (-1, -1))
    return bool(low >= 0 and high < length)


def check_rows(pointers: Any, indices: Any, width: int, *, moves: bool = True) -> int:
    """Raise ValueError unless these describe compressed rows. Returns how many of the indices those use.

    If it `moves` them to their device, it need not look again.
    """
    count = indices.size
    if notes_of(pointers).get("count") == count and (not count or _is_known_below(indices, width)):
        return int(count)
    if recording.current():  # no value can be read, but a product stays in bounds whatever they are
        return int(count)
    wide: Any = as_tensor(pointers, INT64)
    lengths = wide[1:] - wide[:-1] if wide.size > 1 else wide
    views = [each._view for each in (wide[:1], wide[-1:], lengths, indices if count else wide)]
    (first, _), (last, _), (shortest, longest), (low, high) = ranges_of(views, INT64)
    if first != 0:
        raise ValueError("index pointer should start with 0")
    if shortest < 0:
        raise ValueError("indptr must be a non-decreasing sequence")
    if last > count:
        raise ValueError("Last value of index pointer should be less than the size of index and data arrays")
    if last < count:
        return check_rows(pointers, indices[: int(last)], width, moves=moves)
    if count and (low < 0 or high >= width):
        raise ValueError("indices must be >= 0" if low < 0 else f"indices must be < {width}")
    notes = _lasting_notes if moves else notes_of
    notes(pointers).update(count=count, longest=int(longest))
    if count:
        notes(indices)["range"] = int(low), int(high)
    return int(count)


def check_coordinates(coordinates: tuple[Any, ...], shape: tuple[int, ...], *, moves: bool = True) -> None:
    """`check_rows`, for an index array along each axis."""
    if not coordinates[0].size or all(map(_is_known_below, coordinates, shape)):
        return
    for axis, (low, high) in enumerate(ranges_of([each._view for each in coordinates], INT64)):
        if high >= shape[axis]:
            raise ValueError(f"axis {axis} index {high} exceeds matrix dimension {shape[axis]}")
        if low < 0:
            raise ValueError(f"negative axis {axis} index: {low}")
        (_lasting_notes if moves else notes_of)(coordinates[axis])["range"] = int(low), int(high)


def _rows_at(pointers: Any, places: Any) -> Any:
    """The row of the value at each place: how many rows start after the first, and not after that place."""
    return as_tensor(
        np.searchsorted(pointers[1:-1], as_tensor(places, pointers.dtype), "right"), pointers.dtype
    )


def _are_searched(index: Any, count: int) -> bool:
    """Whether to search, and not to count. Counting needs checked indices, which a recording lacks."""
    return bool(recording.current()) or (count <= _MOST_SEARCHED and not is_scipy_nearer([index], count))


def expanded(pointers: Any, count: int) -> Any:
    """The row of each of `count` values, for checked pointers. It is kept, so do not write to it."""
    if (rows := notes_of(pointers).get(f"rows of {count}")) is None:
        if _are_searched(pointers, count):
            rows = _rows_at(pointers, positions((count,), pointers))
        else:
            rows = np.cumsum(counted(pointers[1:-1], count + 1)[:count], dtype=pointers.dtype)
        _lasting_notes(pointers)[f"rows of {count}"] = _computed(rows)
    return rows


def totals_before(counts: Any, dtype: DType) -> Any:
    """For each place in a vector of counts or a mask, and for its end, the total before it."""
    return np.concatenate([zeros((1,), dtype, counts), np.cumsum(counts, dtype=dtype)])


def compressed(rows: Any, height: int, dtype: DType) -> Any:
    """The pointers for sorted row numbers."""
    numbers = as_tensor(positions((height + 1,), rows), index_dtype(height, rows.dtype))
    return as_tensor(np.searchsorted(rows, numbers), dtype)


def diagonal_runs(matrix: Rows, k: int) -> tuple[Any, Any]:
    """Where each element of a diagonal starts among its values, and their places. Both are kept."""
    source, pointers, places = notes_of(matrix.indices).get("diagonal", (None, None, None))
    if source != (identity_of(matrix.pointers), matrix.width, k):
        rows = expanded(matrix.pointers, matrix.indices.size)
        places = _computed(np.flatnonzero(matrix.indices - rows == k))
        length = min(matrix.height, matrix.width - k) - max(-k, 0)
        pointers = _computed(compressed(picked(rows, places) - max(-k, 0), length, INT64))
        notes_of(matrix.indices)["diagonal"] = (
            (identity_of(matrix.pointers), matrix.width, k),
            pointers,
            places,
        )
    return pointers, places


def flat_keys(rows: Any, columns: Any, shape: tuple[int, int]) -> Any:
    """Numbers that sort as the coordinates do, row by row. A matrix must have under 2 ** 63 places."""
    dtype = index_dtype(shape[0] * shape[1])
    return as_tensor(rows, dtype) * dtype.type(shape[1]) + as_tensor(columns, dtype)


class _Regrouping(NamedTuple):
    """How a matrix's values are put in rows: the rows' pointers and indices, and the order of the values."""

    pointers: Any
    indices: Any
    order: Any
    #: What it was made from, besides the array in whose notes it is.
    source: tuple[object, tuple[int, int]]


def _regroup_in_scipy(rows: Any, columns: Any, is_compressed: bool, shape: tuple[int, int]) -> list[Any]:
    """A counting sort, which on a CPU is several times faster than a general one."""
    dtype = index_dtype(max(rows.size, *shape), rows.dtype, columns.dtype)
    numbers = np.arange(rows.size + 1, dtype=dtype)
    # Coordinates make a matrix with a column for each value, so that SciPy adds no duplicates.
    pointers = columns.download() if is_compressed else numbers
    found = scipy.sparse.csc_array(
        (numbers[:-1], rows.download(), pointers), (shape[0], len(pointers) - 1)
    ).tocsr()
    arrays = [
        own(graph.settle(each, home_of(rows), copy=False))
        for each in (found.indptr, found.indices, found.data)
    ]
    return arrays if is_compressed else [arrays[0], picked(columns, arrays[2]), arrays[2]]


def _regroup(rows: Any, columns: Any, is_compressed: bool, shape: tuple[int, int]) -> list[Any]:
    if is_scipy_nearer((rows, columns)):
        return _regroup_in_scipy(rows, columns, is_compressed, shape)
    dtype = index_dtype(max(rows.size, *shape), rows.dtype, columns.dtype)
    # A sort takes a pass for each byte of its keys.
    order = np.argsort(as_tensor(rows, np.uint16) if shape[0] <= 1 << 16 else rows, kind="stable")
    if _are_searched(rows, rows.size):
        pointers = compressed(picked(rows, order), shape[0], dtype)
        indices = _rows_at(columns, order) if is_compressed else picked(columns, order)
    else:
        pointers = totals_before(counted(rows, shape[0]), dtype)
        indices = picked(expanded(columns, rows.size) if is_compressed else columns, order)
    return [pointers, as_tensor(indices, dtype), order]


def _known_regrouping(rows: Any, columns: Any, shape: tuple[int, int]) -> _Regrouping | None:
    known: _Regrouping | None = notes_of(rows).get("regrouping")
    return known if known and known.source == (identity_of(columns), shape) else None


def is_regrouped(rows: Any, columns: Any, shape: tuple[int, int]) -> bool:
    """Whether `regrouped` has nothing to sort."""
    return _known_regrouping(rows, columns, shape) is not None


def _computed(array: Any) -> Any:
    """An array for notes to keep. If it were pending, it could keep alive the storage that has them."""
    with Work(array._view) as work:
        work.computed(array._view)
    return array


def regrouped(
    rows: Any, columns: Any, values: Any, shape: tuple[int, int], *, is_compressed: bool, keeps: bool = True
) -> Rows:
    """Values in compressed rows, each of which has them in their present order.

    `rows` has each value's row. `columns` has its column, or if `is_compressed` where each column starts.
    If it `keeps` the result, a later call takes no time, and nothing may write to it. Otherwise it is new.
    """
    if (known := _known_regrouping(rows, columns, shape)) is None:
        pointers, indices, order = _regroup(rows, columns, is_compressed, shape)
        if not keeps:
            return Rows(pointers, indices, picked(values, order), shape[1])
        check_rows(_computed(pointers), _computed(indices), shape[1])  # which finds the longest row
        identity = _lasting_notes(columns).setdefault("identity", object())
        known = _Regrouping(pointers, indices, _computed(as_tensor(order, pointers.dtype)), (identity, shape))
        _lasting_notes(rows)["regrouping"] = known
    if not keeps:
        return Rows(copied(known.pointers), copied(known.indices), picked(values, known.order), shape[1])
    order, ordered = notes_of(values).get("regrouped", (None, None))
    if order is not known.order or is_tracked(values):
        ordered = picked(values, known.order)
        if not is_tracked(values):
            _lasting_notes(values)["regrouped"] = known.order, _computed(ordered)
    return Rows(known.pointers, known.indices, ordered, shape[1])


def transposed(matrix: Rows, keeps: bool = True) -> Rows:
    shape = matrix.width, matrix.height
    return regrouped(matrix.indices, matrix.pointers, matrix.values, shape, is_compressed=True, keeps=keeps)
