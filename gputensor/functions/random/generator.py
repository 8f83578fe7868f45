"""`DeviceGenerator`: its seeding, integers, and the methods that pick and reorder."""

import math
import operator
from collections.abc import MutableSequence
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.core.device import Device, DeviceLike
from gputensor.core.dtypes import FLOAT64, INT64, DType, is_supported
from gputensor.core.rounding import ceil_div
from gputensor.dispatch.operands import ArrayLike, Out, as_tensor
from gputensor.dispatch.results import check_writeable
from gputensor.engine.aliases import Shape
from gputensor.functions.manipulation.positional import reshaped
from gputensor.functions.random.distributions import Distributions, judge, numbers
from gputensor.functions.random.stream import Draw, Parameter, Stream, computed, shape_of
from gputensor.tensor.buffer import TensorBuffer

# A sample of at most one in this many is drawn with replacement and topped up, not cut from a permutation.
_SPARSE_SAMPLE = 8


def _bounds(low: ArrayLike, high: ArrayLike, dtype: DType, endpoint: bool) -> tuple[Parameter, Parameter]:
    """The lowest value, and how many there are, both modulo the words that they are drawn from."""
    word = np.dtype(f"u{max(dtype.itemsize, 4)}")
    if np.ndim(low) == np.ndim(high) == 0:
        low, high, modulus = int(low), int(high), 1 << 8 * word.itemsize
        judge().integers(low, high, None, dtype, endpoint)
        return word.type(low % modulus), word.type((high - low + endpoint) % modulus)
    if not endpoint and not isinstance(high, TensorBuffer) and np.asarray(high).dtype == object:
        high, endpoint = (np.asarray(high, object) - 1).astype(np.uint64), True  # it reaches 2^64
    low, high = (as_tensor(numbers(each, None)) for each in (low, high))
    low, high = (as_tensor(each, INT64 if each.dtype.kind in "bf" else None) for each in (low, high))
    if low.size and high.size:
        judge().integers(int(low.min()), int(high.max()), None, dtype, endpoint)
        if np.any(low > high if endpoint else low >= high):
            raise ValueError("low > high" if endpoint else "low >= high")
    return low.astype(word), high.astype(word) - low.astype(word) + word.type(endpoint)


def _population(a: ArrayLike) -> Any:
    """An array to pick from. One that is not numeric stays NumPy's."""
    if isinstance(a, TensorBuffer):
        return a
    array = np.asanyarray(a)
    return as_tensor(array) if type(array) is np.ndarray and is_supported(array.dtype) else array


def _take(population: Any, indices: Any, axis: int) -> Any:
    return np.take(population, indices if isinstance(population, TensorBuffer) else np.asarray(indices), axis)


def _probabilities(p: ArrayLike, count: int) -> TensorBuffer:
    given = as_tensor(numbers(p, None))
    if given.shape != (count,):
        raise ValueError(f"p must have a probability for each of {count} items, not shape {given.shape}")
    precision = np.finfo(given.dtype if given.dtype.kind == "f" else FLOAT64).eps
    weights = as_tensor(given, FLOAT64)
    if np.any(weights < 0) or not abs(weights.sum().item() - 1) <= math.sqrt(precision):
        raise ValueError("probabilities must not be negative or NaN, and must sum to 1")
    return weights


class DeviceGenerator(Distributions):
    """Random numbers made on a device, with the methods of `numpy.random.Generator`.

    `seed` is an integer, a sequence of them, a `SeedSequence` or None. Results go to the device of any
    array parameter, else to `device`, else to the default. The numbers are not NumPy's. One seed and one
    sequence of calls give the same bits, integers and uniform floats everywhere, and other variates that
    agree to within rounding.
    """

    def __init__(self, seed: Any = None, *, device: DeviceLike = None) -> None:
        self._stream = seed if isinstance(seed, Stream) else Stream(seed, device)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._stream.state['bit_generator']})"

    @property
    def bit_generator(self) -> Stream:
        """The stream of bits, with `state`, `random_raw`, `spawn` and `seed_seq`."""
        return self._stream

    def spawn(self, n_children: int) -> list[Self]:
        """Independent generators."""
        return [type(self)(child) for child in self._stream.spawn(n_children)]

    def bytes(self, length: int) -> bytes:
        """Random bytes."""
        words = self._stream.random_raw(ceil_div(operator.index(length), 8))
        return np.asarray(words, "<u8").tobytes()[:length]

    def integers(
        self,
        low: ArrayLike,
        high: ArrayLike = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Any:
        """Integers from `low` up to `high`, which `endpoint` includes. One bound alone is `high`."""
        dtype = np.dtype(dtype)
        if dtype.kind not in "biu":
            raise TypeError(f"Unsupported dtype {dtype!r} for integers")
        low, high = (0, low) if high is None else (low, high)
        if size is not None and 0 in shape_of(size):
            low, high, endpoint = 0, 0, True  # as in NumPy, no bounds are wrong for no values
        first, span = _bounds(low, high, dtype, bool(endpoint))
        draw = self._stream._draw(size, first, span)
        return draw.finish(draw.below(span) + first, dtype)

    def _order(self, shape: Shape, axis: int, home: Device | None) -> Any:
        """Indices that shuffle each line along an axis: the order of 64-bit keys, which all but never tie."""
        keys = computed(Draw(self._stream, shape, home).below(np.uint64(0)))
        return np.argsort(keys, axis, kind="stable")

    def _distinct(self, count: int, wanted: int, home: Device | None) -> TensorBuffer:
        """Different integers below `count`, in random order."""
        if wanted * _SPARSE_SAMPLE > count:
            return self._order((count,), 0, home)[:wanted]
        found: list[ArrayLike] = []
        while True:
            # Twice the expected repeats, and a few more, so that one round is nearly always enough.
            more = Draw(self._stream, (wanted + wanted * wanted // max(count, 1) + 16,), home)
            drawn = np.concatenate([*found, more.below(np.uint64(count)).astype(INT64)])
            found = [drawn[np.sort(np.unique(drawn, return_index=True)[1])]]
            if found[0].size >= wanted:
                return found[0][:wanted]

    def _picks(self, count: int, wanted: int, replace: bool, p: Any, home: Device | None) -> Any:
        if not replace and wanted > count:
            raise ValueError("Cannot take a larger sample than population when replace is False")
        draw = Draw(self._stream, (wanted if replace else count,), home)
        if p is None:
            return (
                draw.below(np.uint64(count)).astype(INT64) if replace else self._distinct(count, wanted, home)
            )
        if replace:
            # A scan need not round in order, so the running maximum keeps impossible items out.
            bounds = np.maximum.accumulate(np.where(p > 0, np.cumsum(p), 0))
            return np.searchsorted(bounds / bounds[-1], draw.uniform(), "right")
        if np.count_nonzero(p) < wanted:
            raise ValueError("Fewer non-zero entries in p than size")
        # The first to finish an exponential race: Efraimidis and Spirakis (2006).
        with np.errstate(divide="ignore"):
            return np.argsort(computed(np.log(draw.exponential()) - np.log(p)), kind="stable")[:wanted]

    def choice(
        self,
        a: ArrayLike,
        size: Any = None,
        replace: bool = True,
        p: ArrayLike = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        """A sample from an array along an axis, or from `range(a)`. It is always in random order."""
        population, shape = _population(a), shape_of(size)
        if not population.ndim and population.dtype.kind not in "iu":
            raise ValueError(f"a must be a sequence or an integer, not {type(a)}")
        count = population.shape[axis] if population.ndim else int(population)
        if count <= 0 and math.prod(shape):
            raise ValueError("a must be a positive integer, or not empty, unless no samples are taken")
        p = None if p is None else _probabilities(p, count)
        picks = self._picks(max(count, 0), math.prod(shape), replace, p, self._stream._home(population, p))
        indices = computed(reshaped(picks._view, shape))
        if population.ndim:
            return _take(population, indices, axis)
        return indices[()] if size is None else indices

    def permutation(self, x: ArrayLike, axis: int = 0) -> Any:
        """A copy of an array shuffled along an axis, or `range(x)` shuffled."""
        population = _population(x)
        home = self._stream._home(population)
        if not population.ndim and population.dtype.kind in "iu":
            return self._order((max(int(population), 0),), 0, home)
        axis = normalize_axis_index(axis, population.ndim)
        return _take(population, self._order((population.shape[axis],), 0, home), axis)

    def permuted(self, x: ArrayLike, *, axis: int | None = None, out: Out = None) -> Any:
        """A copy with each line along an axis shuffled on its own, or with all its elements shuffled."""
        population = _population(x)
        if out is not None:
            if not isinstance(out, (TensorBuffer, np.ndarray)) or not np.can_cast(
                population.dtype, out.dtype
            ):
                raise TypeError(f"out must be an array that can hold {population.dtype}")
            if out.shape != population.shape:
                raise ValueError("out must have the same shape as x")
            check_writeable(out, "out")
        if axis is None:
            result = self.permutation(population.reshape(-1)).reshape(population.shape)
        else:
            axis = normalize_axis_index(axis, population.ndim)
            order: Any = self._order(population.shape, axis, self._stream._home(population))
            result = np.take_along_axis(
                population, order if isinstance(population, TensorBuffer) else order.download(), axis
            )
        if out is None:
            return result
        out[...] = result
        return out

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Shuffle an array along an axis, or a list, in place."""
        length = len(x)
        if isinstance(x, (TensorBuffer, np.ndarray)):
            check_writeable(x, "array")
            x[...] = self.permutation(x, axis)
        elif axis != 0:
            raise NotImplementedError("Axis argument is only supported on arrays")
        elif not isinstance(x, MutableSequence):
            raise TypeError(f"shuffle needs an array or a mutable sequence, not {type(x).__name__}")
        else:
            for place, item in enumerate([x[index] for index in self.permutation(length).tolist()]):
                x[place] = item
