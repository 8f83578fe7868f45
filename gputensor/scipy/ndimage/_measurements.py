"""Statistics of an image's labelled objects. Each is a scatter into a table with a slot for each label."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.ndimage

from gputensor.autograd.algebra import untracked
from gputensor.autograd.rules import is_tracked
from gputensor.core.dtypes import FLOAT64, INT32, INT64, UINT64, DType
from gputensor.core.errors import NoKernel
from gputensor.core.operation import loop_of
from gputensor.core.ops import UFUNCS
from gputensor.dispatch.operands import ArrayLike, as_tensor, gather, home_of, own
from gputensor.engine import graph
from gputensor.functions.indexing.bounds import index_ranges
from gputensor.functions.indexing.selection import flat_pick
from gputensor.functions.manipulation.positional import coordinate
from gputensor.functions.statistics.histograms import counted
from gputensor.scipy._composed import Size, composed
from gputensor.scipy.ndimage._arguments import as_image, as_integer
from gputensor.tensor.buffer import TensorBuffer

# SciPy's nanoseconds for an element, to sum by label and to sort.
_SUM_COST, _SORT_COST = 8, 40
# On a CPU, SciPy is faster below these bytes: to sum by label, to find boxes, and to take all as one group.
_LEAST_TO_SUM, _LEAST_FOR_BOXES, _LEAST_FOR_ALL = 1 << 20, 4 << 20, 16 << 20
# For one label it reads only that label's values, which a CPU's kernels never beat.
_LEAST_FOR_ONE_LABEL = sys.maxsize


def _folded(
    ufunc: np.ufunc, start: np.generic, size: int, slots: TensorBuffer, values: TensorBuffer
) -> TensorBuffer:
    """`ufunc.at` on a new table, for slots that are known to be in range."""
    table = own(graph.fill(start, (size,), home_of(slots, values)))
    flat_pick(table._view, slots._view).write(
        values._view, loop_of(UFUNCS[ufunc][0], (start.dtype,) * 2, start.dtype)
    )
    return table


def _last(dtype: DType, largest: bool) -> Any:
    """The real value that comes last, where the largest or the least comes first."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if largest else np.iinfo(dtype).max
    return not largest if dtype.kind == "b" else -np.inf if largest else np.inf


class _Whole:
    """One group of elements: those of a mask, or all of them."""

    def __init__(self, mask: Any) -> None:
        self._mask = mask

    def _members(self, values: Any, other: Any = 0) -> Any:
        """The values, with `other` for those outside the group. That fuses, as picking them out would not."""
        return values if self._mask is None else np.where(self._mask, values, values.dtype.type(other))

    def _count(self, values: Any) -> Any:
        return np.float64(values.size) if self._mask is None else np.sum(self._mask, dtype=FLOAT64)

    def sums(self, values: Any) -> Any:
        return np.sum(self._members(values))

    def means(self, values: Any) -> Any:
        return self.sums(values) / self._count(values)

    def variances(self, values: Any) -> Any:
        values = values if self._mask is None else values[self._mask]
        deviations = values - values.mean()
        return np.sum(deviations * np.conj(deviations)) / np.float64(values.size)

    def extremes(self, values: Any, largest: bool) -> Any:
        if self._mask is not None and (values.dtype.kind == "c" or not np.any(self._mask)):
            raise NoKernel
        if self._mask is not None:
            values = self._members(values, _last(values.dtype, largest))
        return (np.max if largest else np.min)(values)


class _Objects:
    """A group of elements for each label in `index`."""

    def __init__(self, labels: TensorBuffer, index: TensorBuffer) -> None:
        is_whole = labels.dtype.kind in "iu" and labels.dtype != UINT64
        least, largest = index_ranges([labels._view])[0] if is_whole else (-1, -1)
        #: Each element's slot, and each wanted label's. The last slot is for labels that do not occur.
        self._slots: Any
        self._wanted: Any
        if least >= 0 and largest <= labels.size:
            self._size, self._slots, index = largest + 2, labels, as_tensor(index, INT64)
            self._wanted = np.where((index >= 0) & (index <= largest), index, largest + 1)
        else:
            names = np.sort(index, None)
            place = np.minimum(np.searchsorted(names, labels), names.size - 1)
            self._size, self._wanted = (
                names.size + 2,
                np.minimum(np.searchsorted(names, index), names.size - 1) + 1,
            )
            self._slots = as_tensor(np.where(names[place] == labels, place + 1, 0))

    def _picked(self, table: TensorBuffer) -> TensorBuffer:
        return gather(table, as_tensor(self._wanted))

    def _totals(self, values: TensorBuffer) -> TensorBuffer:
        if values.dtype.kind == "c":
            raise NoKernel
        return _folded(np.add, np.float64(0), self._size, self._slots, as_tensor(values, FLOAT64))

    def sums(self, values: Any) -> Any:
        return self._picked(self._totals(values))

    def means(self, values: Any) -> Any:
        return self.sums(values) / self._picked(counted(self._slots, self._size))

    def variances(self, values: Any) -> Any:
        counts = counted(self._slots, self._size)
        means = self._totals(values) / np.maximum(counts, 1)
        deviations = values - gather(means, as_tensor(self._slots, INT64))
        return self.sums(deviations * deviations) / self._picked(counts)

    def extremes(self, values: Any, largest: bool) -> Any:
        """SciPy sorts, so a NaN counts as the largest value. A label that does not occur gets 0."""
        if values.dtype.kind == "c" or is_tracked(values):
            raise NoKernel
        ufunc: np.ufunc = np.maximum if largest else np.minimum
        start = _last(values.dtype, largest)
        if values.dtype.kind == "f" and not largest:
            ufunc, start = np.fmin, np.nan
        table = _folded(ufunc, values.dtype.type(start), self._size, self._slots, values)
        occurs = self._picked(counted(self._slots, self._size)) > 0
        return np.where(occurs, self._picked(table), values.dtype.type(0))


def _is_one_group(index: Any) -> bool:
    return index is None or np.isscalar(index) or (isinstance(index, TensorBuffer) and index._scalar)


def _grouped(input: ArrayLike, labels: ArrayLike, index: Any) -> tuple[TensorBuffer, _Whole | _Objects]:
    """The values, in the labels' shape, and their groups."""
    values = as_tensor(input)
    if labels is None:
        return values, _Whole(None)
    labels = untracked(as_image(labels))
    values, labels = map(as_tensor, np.broadcast_arrays(values, labels))
    if _is_one_group(index):
        return values, _Whole(labels > 0 if index is None else labels == index)
    if not (values.size and values.ndim and (index := as_image(index)).ndim and index.size):
        raise NoKernel
    return values, _Objects(labels, index)


def _size(rate: float, least_on_cpu: int = 0, rate_for_one: float = 1) -> Callable[..., Size]:
    """From SciPy's nanoseconds for an element, where there are several groups and where there is one."""

    def size(input: Any, labels: Any = None, index: Any = None) -> Size:
        if labels is None or _is_one_group(index):
            least = _LEAST_FOR_ALL if labels is None or index is None else _LEAST_FOR_ONE_LABEL
            return Size(np.size(input), rate_for_one, least_on_cpu=least)
        return Size(np.size(input), rate, least_on_cpu=least_on_cpu)

    return size


@composed(scipy.ndimage.sum_labels, scipy.ndimage.sum, size=_size(_SUM_COST, _LEAST_TO_SUM), compiles=4)
def sum_labels(input: ArrayLike, labels: ArrayLike = None, index: Any = None) -> Any:
    """The sum of each object's values."""
    values, groups = _grouped(input, labels, index)
    return groups.sums(values)


@composed(scipy.ndimage.mean, size=_size(_SUM_COST, _LEAST_TO_SUM), compiles=5)
def mean(input: ArrayLike, labels: ArrayLike = None, index: Any = None) -> Any:
    """The mean of each object's values."""
    values, groups = _grouped(input, labels, index)
    return groups.means(values)


@composed(scipy.ndimage.variance, size=_size(2 * _SUM_COST, _LEAST_TO_SUM), compiles=7)
def variance(input: ArrayLike, labels: ArrayLike = None, index: Any = None) -> Any:
    """The variance of each object's values."""
    values, groups = _grouped(input, labels, index)
    return groups.variances(values)


@composed(scipy.ndimage.standard_deviation, size=_size(2 * _SUM_COST, _LEAST_TO_SUM), compiles=7)
def standard_deviation(input: ArrayLike, labels: ArrayLike = None, index: Any = None) -> Any:
    """The standard deviation of each object's values."""
    return np.sqrt(variance(input, labels, index))


@composed(scipy.ndimage.minimum, size=_size(_SORT_COST), compiles=5)
def minimum(input: ArrayLike, labels: ArrayLike = None, index: Any = None) -> Any:
    """The least of each object's values."""
    values, groups = _grouped(input, labels, index)
    return groups.extremes(values, False)


@composed(scipy.ndimage.maximum, size=_size(_SORT_COST), compiles=5)
def maximum(input: ArrayLike, labels: ArrayLike = None, index: Any = None) -> Any:
    """The greatest of each object's values."""
    values, groups = _grouped(input, labels, index)
    return groups.extremes(values, True)


@composed(scipy.ndimage.center_of_mass, size=_size(4 * _SUM_COST, rate_for_one=12), compiles=7)
def center_of_mass(input: ArrayLike, labels: ArrayLike = None, index: Any = None) -> Any:
    """Each object's centre, as a tuple of numbers. Only those are downloaded."""
    values, groups = _grouped(input, labels, index)
    if values.shape != np.shape(input) or not values.ndim:
        raise NoKernel
    mass = groups.sums(values)
    moments = [values * coordinate(values.shape, axis, values).astype(FLOAT64) for axis in range(values.ndim)]
    centres: Any = np.stack([groups.sums(each) / mass for each in moments])
    centres = centres if is_tracked(centres) else as_tensor(centres).download()
    return tuple(centres) if centres.ndim == 1 else [tuple(each) for each in centres.T]


@composed(
    scipy.ndimage.find_objects,
    size=lambda input, *_, **__: Size(np.size(input), 3, least_on_cpu=_LEAST_FOR_BOXES),
    compiles=7,
)
def find_objects(input: ArrayLike, max_label: int = 0) -> list[tuple[slice, ...] | None]:
    """For each label from 1 on, the slices of the least box around it, or None."""
    labels = as_image(input, "iu")
    if not (labels.ndim and labels.size) or labels.dtype == UINT64 or max(labels.shape) > np.iinfo(INT32).max:
        raise NoKernel
    if (count := as_integer(max_label)) < 1:
        count = max(index_ranges([labels._view])[0][1], 0)
    # Only the ends of a row's runs of one label can touch a box.
    is_end, middle = (labels > 0) & (labels <= count), labels[..., 1:-1]
    is_end[..., 1:-1] &= (middle != labels[..., :-2]) | (middle != labels[..., 2:])
    indices = np.nonzero(is_end)
    # A box's row has minus its starts and then its stops, so that one maximum finds them all.
    sides = np.stack([*(-each for each in indices), *(each + 1 for each in indices)], 1, dtype=INT32)
    table: Any = np.full_like(sides, -max(labels.shape), shape=(count + 1, 2 * labels.ndim))
    np.maximum.at(table, labels[is_end], sides)
    starts, stops = np.split(table[1:].download().T, 2)
    pairs = zip((-starts).tolist(), stops.tolist(), strict=True)
    boxes = zip(*(map(slice, low, high) for low, high in pairs), strict=True)
    return [box if box[0].stop > 0 else None for box in boxes]
