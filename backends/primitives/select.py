"""Selecting from rows without sorting them. The order is NumPy's: NaN is last, and -0.0 equals 0.0."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.core.dtypes import DType, real_dtype
from gputensor.core.operation import Op
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View

#: The most winners that `select` can put in order. Their keys must fit in one group's local memory.
MAX_ORDERED = 4096


def key_dtype(dtype: DType) -> DType:
    """The dtype of `KEY` and `MINOR_KEY`."""
    return np.dtype(f"u{real_dtype(dtype).itemsize}")


def _key(values: NDArray[Any]) -> NDArray[Any]:
    unsigned = key_dtype(values.dtype)
    last = unsigned.type(np.iinfo(unsigned).max)
    if values.dtype.kind == "c":
        return np.where(np.isnan(values.imag) & ~np.isnan(values.real), last - 1, _key(values.real))
    middle, size = last // 2 + 1, np.abs(values).view(unsigned)
    return np.where(np.isnan(values), last, np.where(values < 0, middle - size, middle + size))


def _minor_key(values: NDArray[Any]) -> NDArray[Any]:
    return _key(np.where(np.isnan(values.imag), values.real, values.imag))


#: Floats as unsigned integers in the same order. Complex numbers are ordered by `KEY`, then by `MINOR_KEY`.
KEY = Op("select_key", _key, {"fc": "F(key)(a)"}, {"fc": "sort/key.cl"})
MINOR_KEY = Op("select_minor_key", _minor_key, {"c": "F(minor_key)(a)"}, {"c": "sort/key.cl"})


@Primitive
def select(
    backend: Backend, source: Formula, values: View, indices: View, largest: bool, ordered: bool
) -> None:
    """The k largest or smallest real values along the last axis, and their int64 indices.

    The targets are new, C-contiguous and not empty, and k is their last length. Among equal values the lower
    index wins, and comes first. If `ordered`, k is at most `MAX_ORDERED` and the best come first.
    """
    array, k = evaluate(source), values.shape[-1]
    keys = _key(array) if array.dtype.kind == "f" else array
    keys = ~keys if largest else keys
    pivot = np.partition(keys, k - 1)[..., k - 1 : k]
    below, tied = keys < pivot, keys == pivot
    room = k - below.sum(axis=-1, keepdims=True)
    winners = np.nonzero(below | (tied & (tied.cumsum(axis=-1) <= room)))[-1].reshape(values.shape)
    if ordered:
        order = np.argsort(np.take_along_axis(keys, winners, -1), kind="stable")
        winners = np.take_along_axis(winners, order, -1)
    indices.array()[...] = winners
    values.array()[...] = np.take_along_axis(array, winners, -1)


@Primitive
def partition(backend: Backend, source: Formula, target: View, kth: int, indices: bool) -> None:
    """Partition real values along the last axis, into a new C-contiguous target that is not empty.

    The target gets the values, or their int64 `indices`. The order on either side of `kth` is unspecified.
    """
    target.array()[...] = (np.argpartition if indices else np.partition)(evaluate(source), kth)
