"""How a transform divides into passes over memory. Nothing here depends on the shape of the kernels.

A line that fits a kernel takes one pass. A longer one takes one for each factor of its length, in place and
with the twiddles fused (Bailey, "FFTs in external or hierarchical memory", 1990). A length with a large prime
factor becomes a convolution of a smooth length (Bluestein, 1970). An even number of real values is
transformed as half as many complex ones. `kernels_cl/fft/ends.cl` says what the fields of a pass mean.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gputensor.backends.primitives.fft import Transform

#: The primes that have butterflies. One takes p squared operations, so a convolution wins beyond them.
PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31)
# A convolution's length is one of these times a power of two: few, to share kernels, and 25% apart at most.
_CONVOLUTION_STEPS = (4, 5, 6, 7)


class Pass(NamedTuple):
    n: int
    length: int
    span: int = 1
    load: str = "AS_COMPLEX"
    store: str = "AS_COMPLEX"
    twiddle: str = "NEVER"
    chirp_in: bool = False
    chirp_out: bool = False
    convolve: bool = False
    digits: tuple[int, ...] = ()


class Limits(NamedTuple):
    """The longest transform in one kernel: of neighbouring values, and of values that lie far apart."""

    near: int
    far: int


class Schedule(NamedTuple):
    passes: tuple[Pass, ...]
    #: The length of the complex transform that they add up to.
    size: int
    #: The factors of the length that they work on, from the one whose values are neighbours.
    factors: tuple[int, ...]


def _without_small_primes(n: int) -> int:
    for prime in PRIMES:
        while n % prime == 0:
            n //= prime
    return n


def factorisations(n: int, count: int, largest: int) -> Iterator[tuple[int, ...]]:
    """Each way to write n as `count` factors from 2 to `largest`, in descending order."""
    if count == 1:
        if n <= largest:
            yield (n,)
        return
    for factor in range(min(largest, n // 2), 1, -1):
        if factor**count < n:
            return
        if n % factor == 0:
            yield from ((factor, *rest) for rest in factorisations(n // factor, count - 1, factor))


def _split(length: int, first: int, others: int) -> tuple[int, ...]:
    """The fewest factors within these limits, each as far within its limit as can be."""
    count, found = 1, list(factorisations(length, 1, first))
    while not found:
        count += 1
        found = [each for each in factorisations(length, count, max(first, others)) if each[1] <= others]
    return min(found, key=lambda each: (max([each[0] / first, *(n / others for n in each[1:])]), each))


def _in_place(length: int, factors: tuple[int, ...], twiddle: str) -> list[Pass]:
    """A pass for each factor but the first."""
    return [Pass(n, length, math.prod(factors[:i]), twiddle=twiddle) for i, n in enumerate(factors) if i]


def _direct(size: int, limits: Limits) -> tuple[list[Pass], tuple[int, ...]]:
    if size <= limits.near:
        return [Pass(size, size)], (size,)
    factors = _split(size, limits.far, limits.far)
    sorting = Pass(factors[0], size, size // factors[0], digits=factors[:0:-1])
    return [sorting, *_in_place(size, factors, "BEFORE")], factors


def _convolution(size: int, limits: Limits) -> tuple[list[Pass], tuple[int, ...]]:
    """Decimation in frequency and then in time, so that the spectrum between them needs no sorting."""
    length = min(step << ((2 * size - 1) // step).bit_length() for step in _CONVOLUTION_STEPS)
    factors = _split(length, *limits)
    middle = Pass(factors[0], length, convolve=True)
    passes = [*_in_place(length, factors, "AFTER")[::-1], middle, *_in_place(length, factors, "BEFORE")]
    passes[0] = passes[0]._replace(chirp_in=True)
    passes[-1] = passes[-1]._replace(chirp_out=True)
    return passes, factors


@lru_cache(1024)
def schedule(transform: Transform, real_input: bool, limits: Limits) -> Schedule:
    kind, size, _ = transform
    load, store = "AS_REAL" if real_input else "AS_COMPLEX", "AS_COMPLEX"
    if kind in ("rfft", "irfft"):
        signal, spectrum = ("AS_REAL", "AS_HALF") if size % 2 else ("AS_PAIRS", "AS_TWISTED")
        load, store = (signal, spectrum) if kind == "rfft" else (spectrum, signal)
        size = size if size % 2 else size // 2
    passes, factors = (_direct if _without_small_primes(size) == 1 else _convolution)(size, limits)
    passes[0] = passes[0]._replace(load=load)
    if store == "AS_TWISTED" and len(passes) > 1:  # the bins that it combines come from different work-groups
        passes.append(Pass(1, size + 1, size + 1, load="AS_PAIRED"))
    else:
        passes[-1] = passes[-1]._replace(store=store)
    return Schedule(tuple(passes), size, factors)
