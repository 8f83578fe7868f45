"""Launches `streams/twister.cl`, and works out the polynomials with which it jumps.

A polynomial over GF(2) is an int here, with a bit for each coefficient.
"""

from functools import cache, lru_cache, reduce
from operator import xor

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.base import TABLE_CACHES
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.streams import TWISTER_WORDS, twist, twisted_at_once
from gputensor.core.rounding import ceil_div
from gputensor.engine.storage import View

_DEGREE = 19937
# The most words that the recurrence can give at once, in whole warps.
_STEP = 224
_JUMP_WORDS = ceil_div(_DEGREE, _STEP) * _STEP // 32
# A segment has 2**21 words, which take a work-group about as long as one jump does.
_SEGMENT_BITS = 21
# A CPU keeps the words in its cache. A GPU repeats its jumps for each call, so it takes up to 1 GiB of them.
_CPU_VALUES, _GPU_VALUES = 1 << 20, 1 << 26


@cache
def _exponents() -> list[int]:
    """The 135 terms of the characteristic polynomial, from the form in Matsumoto and Nishimura's appendix."""
    polynomial = 1
    for bit in range(32):
        is_last = bit == 31
        polynomial = polynomial << 623 + is_last ^ polynomial << 396 + is_last ^ 0x9908B0DF >> bit & 1
    return [power for power, digit in enumerate(f"{polynomial:b}"[::-1]) if digit == "1"]


@cache
def _leap(bits: int) -> int:
    """t**2**bits, modulo the characteristic polynomial."""
    if 1 << bits < _DEGREE:
        return 1 << (1 << bits)
    square = int(f"{_leap(bits - 1):b}", 4)
    # To divide by 1 + g, where g has only negative powers, multiply by (1 + g)(1 + g**2)(1 + g**4)...
    quotient, gaps = square >> _DEGREE, [_DEGREE - power for power in _exponents()]
    while len(gaps) > 1:
        quotient = reduce(xor, (quotient >> gap for gap in gaps))
        gaps = [2 * gap for gap in gaps if 2 * gap < _DEGREE]
    return reduce(xor, (quotient << power for power in _exponents()), square)


@lru_cache(16)
def _jumps(backend: OpenCLBackend, segment_bits: int, count: int) -> View:
    rows = [_leap(segment_bits + k).to_bytes(4 * _JUMP_WORDS, "little") for k in range(count)]
    return backend.constant(np.frombuffer(b"".join(rows), "<u4").astype(np.uint32))


TABLE_CACHES.append(_jumps.cache_clear)


@twisted_at_once.opencl
def _twisted_at_once(backend: OpenCLBackend) -> int:
    traits = backend.traits
    return min(_GPU_VALUES, traits.memory_bytes >> 8) if traits.gpu_shaped else _CPU_VALUES


@twist.opencl
def _twist(backend: OpenCLBackend, key: NDArray[np.uint32], words: View) -> None:
    count, segment, groups, group_size = words.size - TWISTER_WORDS, 1 << _SEGMENT_BITS, 1, 1
    if backend.traits.gpu_shaped:
        groups, group_size = ceil_div(count, segment), min(_STEP, backend.traits.max_group_size)
    jumps = _jumps(backend, _SEGMENT_BITS, (groups - 1).bit_length()) if groups > 1 else None
    kernel = backend.kernel(
        "streams/twister.cl", "twist", GROUP=group_size, STEP=_STEP, JUMP_WORDS=_JUMP_WORDS
    )
    backend.upload(words, key)
    backend.launch(kernel, groups, group_size, words.storage.mem, jumps and jumps.storage.mem, segment, count)
