"""Drawing from PCG64 or MT19937 in kernels, and finding the state in which NumPy would have left it."""

import math
from typing import Any

import numpy as np

from gputensor.backends.primitives.streams import (
    TILE,
    TWISTER_WORDS,
    Congruence,
    Method,
    Report,
    Sampler,
    Sieve,
    Stream,
    Twisted,
    draw,
    pcg64_at,
    sift,
    twist,
    twisted_at_once,
)
from gputensor.core.device import Device
from gputensor.core.dtypes import FLOAT64
from gputensor.core.rounding import ceil_div
from gputensor.engine.evaluate import fetch
from gputensor.engine.storage import View
from gputensor.engine.work import Work
from gputensor.functions.random.ziggurat import Uncertain, are_accepted, tail_values

#: A bit generator's `state`.
State = dict[str, Any]

# This many values at a time keep the places of their units within 31 bits.
_MAX_PIECE = 1 << 28
# A little under the share of a ziggurat's units that give a value.
_YIELDS = {Method.NORMAL: 0.978, Method.EXPONENTIAL: 0.967}
# Standard deviations of spare units. Too few are sifted for less than one draw in 10**9.
_SPARE = 7
_WORD, _FIELD = np.dtype(np.uint32), np.dtype(np.uint64)


def _units_for(sampler: Sampler, count: int) -> int:
    """Enough units for so many values."""
    if sampler.method is Method.MASKED:
        share = (sampler.limit + 1) / (sampler.scale + 1)
    else:
        share = _YIELDS.get(sampler.method, 1 - sampler.limit / 2**sampler.unit_bits)
    spread = math.sqrt(count * (1 - share) * (2 if sampler.is_ziggurat else 1))
    return math.ceil((count + _SPARE * (spread + sampler.sifts)) / share)


class _Drawing:
    """One call to a sampler, which fills a new array piece by piece."""

    def __init__(self, state: State, sampler: Sampler, count: int, home: Device | None, work: int) -> None:
        self.state, self.sampler, self.home, self.work = state, sampler, home, work
        self.is_twister = state["bit_generator"] == "MT19937"
        #: How much of the state's next 32 bits the last piece has used. A call drops the rest when it ends.
        self.used_bits = 0
        with self._work() as start:
            self.values = start.empty((count,), sampler.dtype)
            self.backend = start.backend
            piece = twisted_at_once(start.backend) if self.is_twister else _MAX_PIECE
        for at in range(0, count, piece):
            self._fill(self.values.strided((min(piece, count - at),), (1,), at), at + piece >= count)

    def _work(self) -> Work:
        return Work(size=self.work, home=self.home, dtype=FLOAT64)

    def _fill(self, target: View, is_last: bool) -> None:
        sampler, bits = self.sampler, self.sampler.unit_bits
        tiles = ceil_div(_units_for(sampler, target.size) + 96, TILE)  # up to 96 bits are used already
        stream, sieve = self._open(tiles), None
        last = stream.start // bits + target.size - 1
        if sampler.sifts:
            sieve, last = self._sieve(stream, tiles, target.size)
        # Reading MT19937's state waits for the device, which is brief until the values are under way.
        if sampler.is_ziggurat:
            self._move_past_attempt(stream, last * bits)
        else:
            self._move(stream, ceil_div((last + 1) * bits, 32) * 32 if is_last else (last + 1) * bits)
        with self._work():
            draw(self.backend, stream, sampler, sieve, target)

    def _open(self, tiles: int) -> Stream:
        inner, bits = self.state["state"], self.sampler.unit_bits
        if not self.is_twister:
            start = 32 if self.state["has_uint32"] and bits < 64 else 64
            return Congruence(
                self.state["uinteger"] << 32, inner["state"], inner["inc"], start + self.used_bits
            )
        with self._work():
            # The tiles may start at the end of the state, and the next state may start at their end.
            words = self.backend.empty((2 * TWISTER_WORDS + tiles * TILE * bits // 32,), _WORD)
            twist(self.backend, inner["key"], words)
        return Twisted(words, inner["pos"], self.used_bits)

    def _sieve(self, stream: Stream, tiles: int, count: int) -> tuple[Sieve, int]:
        """Which units give the values, and the place of the last."""
        sampler, tile_words = self.sampler, TILE // 32
        with self._work():
            keep = self.backend.empty((tiles * tile_words,), _WORD)
            fields = self.backend.empty((Report.length(sampler, tiles),), _FIELD)
            sift(self.backend, stream, sampler, keep, fields)
        if (report := Report.parse(fetch(fields), tiles)) is None:
            raise Uncertain
        places, attempts = report.rare[:, 0].astype(np.int32), report.rare[:, 1:]
        is_tail = sampler.layer_of(attempts[:, 0]) == 0
        admitted = places[~is_tail]
        if admitted.size:
            admitted = admitted[are_accepted(sampler, attempts[np.flatnonzero(~is_tail)])]
        starts = np.zeros(tiles + 1, np.int32)
        starts[1:] = np.cumsum(report.counts + np.bincount(admitted // TILE, minlength=tiles))
        if starts[-1] < count:
            raise Uncertain

        tile = int(np.searchsorted(starts, count)) - 1
        words = fetch(keep.strided((tile_words,), (1,), tile * tile_words))
        kept = np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little").view(bool)
        kept[admitted[admitted // TILE == tile] % TILE] = True
        last = tile * TILE + int(np.flatnonzero(kept)[count - starts[tile] - 1])

        tails = np.flatnonzero(is_tail & (places <= last))
        values = np.empty(0, sampler.dtype)
        if tails.size:
            values = tail_values(sampler, report.rare.take(tails, 0)[:, 1:])
        return Sieve(keep, admitted, starts[: tile + 2], places[tails], values), last

    def _move(self, stream: Stream, end: int) -> None:
        """Take the state that has given out the stream's first `end` bits."""
        halves, self.used_bits = divmod(end, 32)
        if isinstance(stream, Twisted):
            # NumPy makes the next 624 words only when it needs the first of them.
            start = max(stream.origin + halves - 1, 0) // TWISTER_WORDS * TWISTER_WORDS
            key = fetch(stream.words.strided((TWISTER_WORDS,), (1,), start))
            self.state = self.state | {"state": {"key": key, "pos": stream.origin + halves - start}}
            return
        bits, word = pcg64_at(stream.state, stream.increment), stream.head
        if halves > 2:
            word = bits.advance((halves - 3) // 2).random_raw()
        self.state = self.state | {"state": bits.state["state"]}
        if self.sampler.unit_bits < 64:  # a draw of whole words leaves the half that was kept back
            self.state |= {"has_uint32": halves % 2, "uinteger": word >> 32}

    def _move_past_attempt(self, stream: Stream, start: int) -> None:
        """Let NumPy repeat a ziggurat's last attempt, to read as many units as that takes."""
        self._move(stream, start)
        bits: Any = np.random.PCG64(0)
        bits.state = self.state
        name = "standard_normal" if self.sampler.method is Method.NORMAL else "standard_exponential"
        getattr(np.random.Generator(bits), name)(dtype=self.sampler.dtype)
        self.state = bits.state


def drawn(state: State, sampler: Sampler, count: int, home: Device | None, work: int) -> tuple[View, State]:
    """A sampler's next `count` values from a state, and the state after them. It may raise `Uncertain`.

    They are made wherever the router sends `work`. A ziggurat needs PCG64.
    """
    drawing = _Drawing(state, sampler, count, home, work)
    return drawing.values, drawing.state
