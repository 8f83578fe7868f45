"""The range of an array's values on the host, and the check that indices fit their axes."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from gputensor.backends.primitives.extremes import extremes
from gputensor.core.dtypes import INT64, UINT64, DType
from gputensor.dispatch.notes import notes_on
from gputensor.engine import evaluate, graph, recording, trace
from gputensor.engine.recording import recordings
from gputensor.engine.storage import View
from gputensor.engine.work import Work
from gputensor.replay.deferred_bounds import clamped, outside, raise_later

#: Indices, the length of their axis, and its number for an error message.
Unchecked = tuple[View, int, int]


def ranges_of(views: Sequence[View], dtype: DType) -> list[tuple[Any, Any]]:
    """The least and greatest of each real, non-empty view, in a dtype that holds them. It reads back once."""
    with Work(*views) as work:
        found = extremes(work.backend, [work.fused(view) for view in views], dtype)
    return [(row.min(), row.max()) for row in evaluate.read(found)]


def note_range(index: View, length: int) -> None:
    """Remember that some indices lie in `range(length)`, so that using them needs no check."""
    notes_on(index)["range"] = 0, length - 1


def index_ranges(views: Sequence[View]) -> list[tuple[int, int]]:
    """The least and greatest of each non-empty view of integers, once they are cast to intp."""
    notes = [notes_on(view) for view in views]
    signed = [graph.copy(view, INT64) if view.dtype == UINT64 else view for view in views]
    ranges = [(int(low), int(high)) for low, high in ranges_of(signed, INT64)]
    for each, found in zip(notes, ranges, strict=True):
        each["range"] = found
    return ranges


def all_below(index: View, length: int) -> bool:
    """Whether every index lies in `range(length)`."""
    low, high = notes_on(index).get("range", (-1, -1)) if index.size else (0, -1)
    if not (low >= 0 and high < length):
        low, high = index_ranges([index])[0]
    return low >= 0 and high < length


@cache
def _dtype_range(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _fits(limits: tuple[int, int] | None, length: int) -> bool:
    return limits is not None and -length <= limits[0] and limits[1] < length


def _report(index: View, length: int, axis: int) -> IndexError:
    values = evaluate.read(index).astype(INT64, copy=False)
    bad = values[(values < -length) | (values >= length)]
    return IndexError(f"index {bad[0]} is out of bounds for axis {axis} with size {length}")


def needs_read_back(index: View, length: int, is_hint: bool = False) -> bool:
    """Whether only the device can tell if these indices fit an axis."""
    return (
        index.storage.backend is not None
        and index.layout.size > 0
        and not _fits(_dtype_range(index.dtype), length)
        and not _fits(notes_on(index, is_hint).get("range"), length)
    )


@trace.step
def check_bounds(indices: Sequence[Unchecked]) -> None:
    """Raise IndexError unless every index is in range. It reads back once at most."""
    unknown = []
    for each in indices:
        index, length, _ = each
        if needs_read_back(index, length):
            unknown.append(each)
        elif index.storage.backend is None and index.layout.size:
            values = index.array().astype(INT64, copy=False)
            if not _fits((values.min(), values.max()), length):
                raise _report(*each)
    if unknown:
        for each, limits in zip(unknown, index_ranges([each[0] for each in unknown]), strict=True):
            if not _fits(limits, each[1]):
                raise _report(*each)


def is_deferred(index: View, length: int) -> bool:
    """Whether checking these indices has to wait for the next read, since this thread is recording."""
    return bool(recordings) and recording.current() is not None and needs_read_back(index, length)


def _check_later(index: View, low: int, length: int, error: Exception) -> View:
    if not length:
        raise error
    failed = outside(index, low, length)
    raise_later(failed, type(error), str(error))
    return failed


def check_bounds_or_defer(indices: Sequence[Unchecked]) -> list[View]:
    """`check_bounds`, for a caller that clamps its indices while recording.

    For each check that it leaves to the next read, it returns where the indices are out of range.
    """
    if not recordings:
        check_bounds(indices)
        return []
    failures, immediate = [], []
    for index, length, axis in indices:
        if is_deferred(index, length):
            error = IndexError(f"an index is out of bounds for axis {axis} with size {length}")
            failures.append(_check_later(index, -length, length, error))
        else:
            immediate.append((index, length, axis))
    check_bounds(immediate)
    return failures


def confirmed(index: View, length: int, error: Exception) -> View:
    """Indices that are safe to use, or the error unless all lie in `range(length)`.

    While recording, the error comes at the next read instead, and the result is the indices clamped.
    """
    if index.size and index.storage.backend is not None and recordings and recording.current():
        _check_later(index, 0, length, error)
        index = clamped(index, 0, length)
        note_range(index, length)
    elif not all_below(index, length):
        raise error
    return index


def checked(index: View, length: int, what: str = "indices") -> View:
    """`confirmed`, with an IndexError that says what they are."""
    return confirmed(index, length, IndexError(f"{what} must be from 0 to {length - 1}"))
