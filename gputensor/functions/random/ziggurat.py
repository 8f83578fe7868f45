"""Asking the installed NumPy what its ziggurats make of given units.

That is how their tables are found, and how an attempt that needs libm is finished. So NumPy's own compiled
code has the last word, with whatever libm and rounding it was built with.
"""

import ctypes
import threading
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.primitives.streams import TWISTER_WORDS, Method, Sampler
from gputensor.core.dtypes import DType

# A layer's bound lies within a few steps of what the widths predict.
_BOUND_REACH = 8


class Uncertain(Exception):
    """Kernels cannot be sure of NumPy's numbers this time, so NumPy must draw them."""


def _state_for(rows: NDArray[Any], bits: int) -> NDArray[np.uint32]:
    """For each row of PCG64's units, the words of state from which MT19937 gives a ziggurat the same."""
    words: NDArray[Any] = np.empty((len(rows), rows.shape[1] * bits // 32), np.uint32)
    for place, units in enumerate(rows.T):
        if bits == 32:
            words[:, place] = units
        else:  # the high half is first, and a fraction takes the top 27 bits of that and 26 of the next
            words[:, 2 * place], words[:, 2 * place + 1] = units >> 32, units >> 5 if place else units
    # Undo the tempering, step by step.
    words ^= words >> 18
    words ^= words << 15 & 0xEFC60000
    for shift, mask in (7, 0x9D2C5680), (14, 0x94284000), (28, 0x10000000):
        words ^= words << shift & mask
    words ^= words >> 11
    words ^= words >> 22
    return words


class _Playback:
    """A generator that reads words of our choice: an MT19937 gives out its state before it makes more."""

    def __init__(self) -> None:
        bits = np.random.MT19937(0)
        self.generator = np.random.Generator(bits)
        # The state's words and then its position. Setting `bits.state` would take ten times as long.
        memory = (ctypes.c_uint32 * (TWISTER_WORDS + 1)).from_address(bits.ctypes.state_address)
        self.state, shown = np.asarray(memory), bits.state["state"]
        if not np.array_equal(self.state, np.append(shown["key"], shown["pos"])):
            raise Uncertain


_threads = threading.local()


def _play(sampler: Sampler, rows: NDArray[np.uint64], together: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each row of units, the value that NumPy draws from there, and how many units it reads for that.

    `together` is quicker, for rows that it must read to their ends.
    """
    if not hasattr(_threads, "playback"):
        _threads.playback = _Playback()
    state, generator = _threads.playback.state, _threads.playback.generator
    method = generator.standard_normal if sampler.method is Method.NORMAL else generator.standard_exponential
    words = _state_for(rows, sampler.unit_bits)
    (count, length), flat, values = words.shape, words.ravel(), np.empty(len(rows), sampler.dtype)
    batch, read = TWISTER_WORDS // length if together else 1, np.full(count, length)
    for at in range(0, count, batch):
        some = flat[at * length : (at + batch) * length]
        state[: some.size], state[-1] = some, 0
        values[at : at + batch] = method(some.size // length, sampler.dtype)
        if not together:
            read[at] = state[-1]
        elif state[-1] != some.size:
            raise Uncertain
    return values, read * 32 // sampler.unit_bits


def tail_values(sampler: Sampler, attempts: NDArray[np.uint64]) -> NDArray[Any]:
    """The values of attempts in the tail, given as the three units that a `Report` has for each."""
    values, _ = _play(sampler, attempts[:, : 3 if sampler.method is Method.NORMAL else 2], together=True)
    with np.errstate(all="ignore"):
        return sampler.offset + sampler.scale * values


def are_accepted(sampler: Sampler, attempts: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Whether attempts in a wedge succeed. The third unit of each is 0, which ends a second attempt."""
    return np.equal(_play(sampler, attempts, together=False)[1], 2)


@cache
def layers_of(method: Method, dtype: DType) -> NDArray[Any]:
    """The table that `Sampler.layers` describes."""
    sampler = Sampler(method, 8 * dtype.itemsize, dtype, 0, 1)
    every_bit, layers = (1 << sampler.unit_bits) - 1, np.arange(256, dtype=np.uint64)
    steps = sampler.magnitude_of(every_bit) + 1
    layer_step = next(1 << bit for bit in range(8) if sampler.layer_of(1 << bit))
    magnitude_step = next(1 << bit for bit in range(16) if sampler.magnitude_of(1 << bit))

    def attempt(chosen: Any, magnitudes: Any) -> tuple[NDArray[Any], NDArray[Any]]:
        rows = np.zeros((len(chosen), 3), np.uint64)
        rows[:, 0] = chosen * layer_step + magnitudes * magnitude_step
        rows[:, 2] = every_bit * (method is Method.NORMAL) * (chosen == 0).astype(np.uint64)  # ends a tail
        return _play(sampler, rows, together=False)

    widths = attempt(layers, 1)[0].astype(np.float64)
    edges = widths * steps
    # A point is accepted at once if it is under the layer above. Layer 1 is the top, and 0 the bottom.
    guesses = (np.roll(widths, 1) / widths * steps * (layers != 1)).astype(np.int64)
    low, high = np.maximum(guesses - _BOUND_REACH, 0), guesses + _BOUND_REACH
    while (unsettled := np.flatnonzero(low < high)).size:
        middle = (low + high)[unsettled] // 2
        is_quick = attempt(layers[unsettled], middle.astype(np.uint64))[1] == 1
        low[unsettled[is_quick]], high[unsettled[~is_quick]] = middle[is_quick] + 1, middle[~is_quick]
    if (abs(low - guesses) == _BOUND_REACH).any():
        raise Uncertain
    densities = np.exp(-0.5 * edges**2 if method is Method.NORMAL else -edges)
    densities[0] = 1
    return np.array([low, widths, densities], dtype)
