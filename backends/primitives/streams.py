"""NumPy's bit streams and samplers, cut into steps that can run in parallel. `streams/draw.cl` has the plan.

A stream is a row of 64-bit words. A sampler reads it in *units* of 1 to 64 bits, the lowest bits first, and
makes each value from one unit. A *tile* is `TILE` units. A stream has fewer than 2**31 of them.
"""

import math
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.base import Backend, Primitive
from gputensor.core.dtypes import DType
from gputensor.engine.storage import View

#: Enough to repay a work-group's jump into the stream, and few enough that 2**21 draws fill a large GPU.
TILE = 1 << 14
#: The number of 32-bit words in MT19937's state.
TWISTER_WORDS = 624
_HEADER, _FIELDS = 2, 4
# The exponential's tail has one unit in 2,200, the normal's one in 3,900, and near ties far fewer.
_RARE_IN_TILE, _SPARE_RARE = 9, 256
_NORMAL_TAIL = 3.6541528853610088


class Method(IntEnum):
    UNIFORM = 0
    NORMAL = 1
    EXPONENTIAL = 2
    #: Lemire's integers: the high half of `unit * scale`, unless the low half is under `limit`.
    SCALED = 3
    #: `unit & scale`, unless that is over `limit`.
    MASKED = 4


class Sampler(NamedTuple):
    """How units become values. `offset` is added to each, after a float has been multiplied by `scale`."""

    method: Method
    unit_bits: int
    dtype: DType
    offset: float
    scale: float
    limit: int = 0
    #: A ziggurat's three rows: the magnitude under which a layer accepts at once, the width of one step of
    #: magnitude, and the density at the layer's edge.
    layers: NDArray[Any] | None = None

    @property
    def is_ziggurat(self) -> bool:
        return self.method in (Method.NORMAL, Method.EXPONENTIAL)

    @property
    def sifts(self) -> bool:
        """Whether some units give no value."""
        if self.method is Method.MASKED:
            return self.limit < self.scale
        return self.is_ziggurat or self.limit > 0

    def layer_of(self, units: Any) -> Any:
        return units >> (0 if self.method is Method.NORMAL else 3 if self.unit_bits == 64 else 1) & 255

    def magnitude_of(self, units: Any) -> Any:
        if self.unit_bits == 64 and self.method is Method.EXPONENTIAL:
            return units >> 11
        return units >> 9 & (1 << 52) - 1


class Congruence(NamedTuple):
    """PCG64's stream: `head`, then the words that follow from a state. The bits before `start` are used."""

    head: int
    state: int
    increment: int
    start: int


class Twisted(NamedTuple):
    """MT19937's stream: what `twist` has made, from the 32-bit word `origin`. `start` is as above."""

    words: View
    origin: int
    start: int


Stream = Congruence | Twisted


class Report(NamedTuple):
    """What `sift` has found."""

    #: For each tile, how many units give a value. Near ties are not counted.
    counts: NDArray[np.int64]
    #: A row for each attempt in a tail or at a near tie, in any order: the place of its first unit, that
    #: unit, and the last one or two that it read after it.
    rare: NDArray[np.uint64]

    @staticmethod
    def capacity(sampler: Sampler, tiles: int) -> int:
        return sampler.is_ziggurat * (tiles * _RARE_IN_TILE + _SPARE_RARE)

    @staticmethod
    def length(sampler: Sampler, tiles: int) -> int:
        """How many uint64 it takes.

        After the number of rare attempts come four for each tile: its count, how many units of it and of the
        next tile belong to an attempt from before them, and whether anything was left undecided.
        """
        return _HEADER + _FIELDS * (tiles + Report.capacity(sampler, tiles))

    @staticmethod
    def parse(fields: NDArray[np.uint64], tiles: int) -> "Report | None":
        """None if the units could not be sifted with certainty."""
        rows, found = fields[_HEADER:].reshape(-1, _FIELDS), int(fields[:1].view(np.uint32)[0])
        counts, before, after, undecided = rows[:tiles].T
        if undecided.any() or (before[1:] != after[:-1]).any() or tiles + found > len(rows):
            return None
        return Report(counts.astype(np.int64), rows[tiles : tiles + found])


class Sieve(NamedTuple):
    """Which units give the values. Places are int32."""

    #: The bits from `sift`, to which those of the units `admitted` are still to be added.
    keep: View
    admitted: NDArray[np.int32]
    #: How many values come before each tile, and after the last.
    starts: NDArray[np.int32]
    #: The units that lead into a ziggurat's tail, and the finished values that stand for them.
    tails: NDArray[np.int32]
    tail_values: NDArray[Any]


def pcg64_at(state: int, increment: int) -> "np.random.PCG64":
    bits = np.random.PCG64(0)
    fields: Any = {"state": {"state": state, "inc": increment}, "has_uint32": 0, "uinteger": 0}
    bits.state = bits.state | fields
    return bits


def _units(stream: Stream, bits: int, tiles: int) -> NDArray[Any]:
    count = tiles * TILE * bits // 64
    words: NDArray[Any]
    if isinstance(stream, Congruence):
        words = np.append(np.uint64(stream.head), pcg64_at(stream.state, stream.increment).random_raw(count))
    else:
        y = stream.words.array()[stream.origin :][: 2 * count].astype(np.uint64)
        y ^= y >> 11
        y ^= y << 7 & 0x9D2C5680
        y ^= y << 15 & 0xEFC60000
        y ^= y >> 18
        words = y[::2] << 32 | y[1::2] if bits == 64 else y[1::2] << 32 | y[::2]
    return (words[:count, None] >> np.arange(0, 64, bits, dtype=np.uint64) & (1 << bits) - 1).ravel()


def _fraction(units: Any, bits: int) -> Any:
    return (units >> 11) * 2.0**-53 if bits == 64 else (units >> 8) * 2.0**-24


def _finish(sampler: Sampler, unit: int, later: Iterator[int]) -> tuple[list[int], float]:
    """The further units of a ziggurat's attempt, and by what share it passes its last test."""
    assert sampler.layers is not None
    bits, layer, is_normal = sampler.unit_bits, sampler.layer_of(unit), sampler.method is Method.NORMAL
    read = [next(later)]
    if layer:
        x = sampler.magnitude_of(unit) * float(sampler.layers[1, layer])
        above, below = sampler.layers[2, layer - 1 : layer + 1].tolist()
        height = (above - below) * _fraction(read[0], bits) + below
        return read, 1 - height / math.exp(-0.5 * x * x if is_normal else -x)
    while is_normal:
        read.append(next(later))
        x, y = (-math.log1p(-_fraction(each, bits)) for each in read[-2:])
        if (gap := 2 * y / max(x / _NORMAL_TAIL, 1e-99) ** 2 - 1) >= -_near(bits):
            return read, gap
        read.append(next(later))
    return read, 1


def _near(bits: int) -> float:
    return 2.0**-40 if bits == 64 else 2.0**-19


@Primitive
def twisted_at_once(backend: Backend) -> int:
    """How many values to draw from one call to `twist`, whose words need memory of their own."""
    return 1 << 20


@Primitive
def twist(backend: Backend, key: NDArray[np.uint32], words: View) -> None:
    """Fill a new storage with MT19937's state and a multiple of 16 words that follow it, all untempered."""
    x = words.array()
    x[:TWISTER_WORDS] = key
    for at in range(0, x.size - TWISTER_WORDS, 227):
        made = x[at + TWISTER_WORDS :][:227]
        first, second, middle = (x[at + shift :][: made.size] for shift in (0, 1, 397))
        made[:] = middle ^ (first & 0x80000000 | second & 0x7FFFFFFF) >> 1 ^ (second & 1) * 0x9908B0DF


@Primitive
def sift(backend: Backend, stream: Stream, sampler: Sampler, keep: View, report: View) -> None:
    """Set a bit in the uint32 of `keep` for each unit that surely gives a value, and fill in a `Report`.

    Both are new storages, and `keep` covers whole tiles.
    """
    bits, tiles, fields = sampler.unit_bits, keep.size * 32 // TILE, report.array()
    units, free = _units(stream, bits, tiles + sampler.is_ziggurat), stream.start // bits
    rows = fields[_HEADER:].reshape(-1, _FIELDS)
    fields[:] = 0
    if sampler.layers is not None:
        kept = sampler.magnitude_of(units) < sampler.layers[0, sampler.layer_of(units)]
    elif sampler.method is Method.MASKED:
        kept = units & int(sampler.scale) <= sampler.limit
    else:
        kept = units * int(sampler.scale) & (1 << bits) - 1 >= sampler.limit
    kept[:free] = False
    rare = []
    for place in np.flatnonzero(~kept[: tiles * TILE]).tolist() if sampler.is_ziggurat else ():
        if place >= free:
            read, gap = _finish(sampler, unit := int(units[place]), map(int, units[place + 1 :]))
            free, is_tail = place + 1 + len(read), not sampler.layer_of(unit)
            kept[place], kept[place + 1 : free] = gap > _near(bits), False
            if is_tail or abs(gap) <= _near(bits):
                rare.append([place, unit, *read[-2:], 0][:_FIELDS])
            rows[0, 3] |= is_tail and not kept[place]
    kept = kept[: tiles * TILE]
    keep.array()[:] = np.packbits(kept, bitorder="little").view("<u4")
    rows[:tiles, 0], fields[:1].view(np.uint32)[0] = kept.reshape(tiles, TILE).sum(1), len(rare)
    for row, attempt in zip(rows[tiles:], rare, strict=False):
        row[:] = np.array(attempt, np.uint64)


@Primitive
def draw(backend: Backend, stream: Stream, sampler: Sampler, sieve: Sieve | None, target: View) -> None:
    """Fill a flat, contiguous target with the first values. A sampler that `sifts` needs a sieve."""
    bits, first, values = sampler.unit_bits, stream.start // sampler.unit_bits, target.array()
    places = np.arange(first, first + target.size)
    if sieve is not None:
        kept = np.unpackbits(sieve.keep.array().astype("<u4").view(np.uint8), bitorder="little")
        kept[sieve.admitted] = True
        places = np.flatnonzero(kept)[: target.size]
    units = _units(stream, bits, int(places[-1]) // TILE + 1)[places]
    if sampler.method is Method.MASKED:
        values[:] = (units & int(sampler.scale)) + int(sampler.offset)
    elif sampler.method is Method.SCALED:
        values[:] = (units.astype(object) * sampler.scale >> bits).astype(np.uint64) + int(sampler.offset)
    else:
        if sampler.layers is None:
            is_split = isinstance(stream, Twisted)  # it takes 27 bits of one word and 26 of the next
            x = _fraction(units >> 37 << 37 | (units & 0xFFFFFFFF) << 5 if is_split else units, bits)
        else:
            x = sampler.magnitude_of(units).astype(target.dtype) * sampler.layers[1, sampler.layer_of(units)]
            x = np.where(units >> 8 & 1, -x, x) if sampler.method is Method.NORMAL else x
        with np.errstate(all="ignore"):
            values[:] = sampler.offset + sampler.scale * x
    if sieve is not None:
        values[np.searchsorted(places, sieve.tails)] = sieve.tail_values
