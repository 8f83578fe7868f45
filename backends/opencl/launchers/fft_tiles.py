"""Launches `fft/tiles.cl`, the GPU's shape of a pass: chooses its radices, threads and local memory."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gputensor.backends.opencl.launchers import fft_tables as tables
from gputensor.backends.opencl.launchers.fft_kernel import Ends, Job, Launch
from gputensor.backends.opencl.launchers.fft_passes import PRIMES, Limits, Pass, factorisations
from gputensor.backends.opencl.runtime.traits import Traits
from gputensor.core.dtypes import DType
from gputensor.core.rounding import ceil_div
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View

# By itemsize: the largest composite radix, and the values that a thread holds without limiting occupancy.
_MAX_RADIX = {8: 32, 16: 16}
_EASY_VALUES = {8: 16, 16: 12}
# A tile is bounded by this many values for each thread that a group can have, and by local memory.
_MAX_VALUES = 20
_MAX_GROUP = 512
# Small sets share a group of about this many threads.
_GROUP = 128
# Memory moves in sectors, and fastest in whole cache lines. Local memory's banks span a line too.
_SECTOR_BYTES = 32
_LINE_BYTES = 128
# A tile narrower than a line widens up to this size, which still lets several groups share a multiprocessor.
_EASY_TILE_BYTES = 32 << 10
# Local memory: the share that is kept for padding, and the smallest piece of a value that is exchanged.
_PADDING_SHARE = 0.125
_WORD_BYTES = 4
# The cost of a stage's exchange and twiddles, in units of one level of butterflies.
_STAGE_COST = 4
# Measured penalties: for each multiple of the easy values that a thread holds beyond them; for holding
# few; and for a group so large that it may have a multiprocessor to itself, and so cannot hide its waits.
_HEAVY_COST = 0.4
_LIGHT_COST = 0.2
_CROWDED_COST = 0.45


class _Stages(NamedTuple):
    radices: tuple[int, ...]
    threads: int

    @property
    def held(self) -> list[int]:
        """How many values a thread holds in each stage."""
        n = math.prod(self.radices)
        return [ceil_div(n, radix * self.threads) * radix for radix in self.radices]


def _capacity(traits: Traits) -> int:
    """The most values in a tile."""
    fitting = int(traits.local_bytes * (1 - _PADDING_SHARE)) // _WORD_BYTES
    return min(fitting, min(traits.max_group_size, _MAX_GROUP) * _MAX_VALUES)


def limits(traits: Traits, dtype: DType, inner: int) -> Limits:
    capacity, sector = _capacity(traits), _SECTOR_BYTES // dtype.itemsize
    return Limits(near=capacity // min(inner, sector), far=capacity // sector)


def _candidates(n: int, itemsize: int, max_threads: int) -> Iterator[_Stages]:
    for count in range(1, max(n.bit_length(), 2)):
        for radices in factorisations(n, count, max(PRIMES[-1], _MAX_RADIX[itemsize])):
            if all(radix <= _MAX_RADIX[itemsize] or radix in PRIMES for radix in radices):
                counts = {ceil_div(n, radix * each) for radix in radices for each in (1, 2, 3, 4)}
                yield from (_Stages(radices, min(threads, max_threads)) for threads in sorted(counts))


@lru_cache(1024)
def _stages(n: int, itemsize: int, max_threads: int, across: bool) -> _Stages:
    """The radices and threads that waste least on exchanges, idle threads, registers and short accesses."""

    def cost(stages: _Stages) -> float:
        held, easy = stages.held, _EASY_VALUES[itemsize]
        work = sum(
            (_STAGE_COST + math.log2(radix)) * (1 + values * stages.threads / n)
            for radix, values in zip(stages.radices, held, strict=True)
        )
        fullness = max(held) / easy
        registers = 1 + _HEAVY_COST * max(fullness - 1, 0) + _LIGHT_COST * max(1 - fullness * 4 / 3, 0)
        crowding = 1 + _CROWDED_COST * (2 * stages.threads > max_threads)
        run = _LINE_BYTES if across else min(stages.threads, n // stages.radices[0]) * itemsize
        return work * registers * crowding * max(0.5 + _SECTOR_BYTES / run, 1)

    return min(_candidates(n, itemsize, max_threads), key=cost)


def _columns(n: int, itemsize: int, capacity: int, interleaved: int) -> int:
    """How many sets a tile needs side by side, when this many are neighbours in memory."""
    columns = min(_LINE_BYTES // itemsize, interleaved)
    while columns > 1 and (
        columns * n > capacity
        or (columns * n * itemsize > _EASY_TILE_BYTES and columns * itemsize > 2 * _SECTOR_BYTES)
    ):
        columns = ceil_div(columns, 2)
    return columns


class _Exchanges(NamedTuple):
    parts: int
    pitch: int
    #: The words of padding after each finished transform, by its length and its last radix.
    padding: dict[tuple[int, int], int]


def _exchanges(
    step: Pass, itemsize: int, orders: list[tuple[int, ...]], lanes: tuple[int, int], across: int, room: int
) -> _Exchanges:
    """The widest words that fit `room` bytes, padded so that the threads of an access reach different banks.

    `lanes` is the columns and the threads of each, and `across` how many of the two ends run across columns.
    """
    columns, threads = lanes
    for word in (itemsize, itemsize // 2, _WORD_BYTES):
        banks = _LINE_BYTES // word
        period = max(banks // columns, 1) if across == 2 else banks
        padding = {
            (span, radix): (1 - radix % 2 if span == 1 else span * (1 - radix) % period) * (span < period)
            for radices in orders
            for radix, span in zip(radices[:-1], tables.spans(radices), strict=False)
        }
        pitch = step.n + max(
            [step.n // (span * radix) * pad for (span, radix), pad in padding.items()] or [0]
        )
        if across == 1:
            pitch += (max(banks // columns, 1) - pitch) % banks
        elif not across and columns > 1 and threads % banks:
            pitch += (threads - pitch) % banks
        if columns * pitch * word <= room:
            return _Exchanges(itemsize // word, pitch, padding)
    return _Exchanges(itemsize // _WORD_BYTES, step.n, {})


def plan(job: Job) -> Launch:
    backend, step, itemsize = job.backend, job.step, job.dtype.itemsize
    n, traits, sets = step.n, backend.traits, job.lines * (step.length // step.n)
    max_group = min(traits.max_group_size, _MAX_GROUP)
    load_across = job.inner * step.span > 1
    store_across = job.inner * itemsize >= _SECTOR_BYTES if step.digits else load_across
    columns = _columns(n, itemsize, _capacity(traits), job.inner * step.span)
    stages = _stages(n, itemsize, max_group // columns, load_across and store_across)
    radices, threads = stages
    if len(radices) == 1:  # with no exchange, a thread stores the set that it loaded
        store_across = load_across
    fitting = min(_GROUP, max_group) // threads
    columns *= max(min(fitting, _capacity(traits) // n) // columns, 1)
    orders = [radices, radices[::-1]] if step.convolve else [radices]
    room = traits.local_bytes - _LINE_BYTES  # a driver may keep a few bytes for itself
    exchanges = _exchanges(step, itemsize, orders, (columns, threads), load_across + store_across, room)
    sequence = [
        (radix, span, number * (n - 1) + span - 1)
        for number, order in enumerate(orders)
        for radix, span in zip(order, tables.spans(order), strict=True)
    ]
    following = [radix for radix, _, _ in sequence[1:]] + [0]

    ends = Ends(job, 1, running=True)
    kernel = ends.kernel(
        "tiles",
        radices,
        STAGES=" ".join(
            f"STAGE({radix}, {span}, {table}, {after}, {exchanges.padding.get((span, radix), 0)})"
            for (radix, span, table), after in zip(sequence, following, strict=True)
        ),
        FIRST_RADIX=radices[0],
        LAST_RADIX=orders[-1][-1],
        COLUMNS=columns,
        THREADS=threads,
        VALUES=max(*stages.held, 2 * (n // 2 // threads + 1)),
        PARTS=exchanges.parts,
        PITCH=exchanges.pitch,
        LOAD_ACROSS=load_across,
        STORE_ACROSS=store_across,
    )
    own = ends.table(tables.stage_roots, *orders), ends.filter(1), sets, job.inner

    def run(source: Formula, target: View) -> None:
        backend.launch(kernel, ceil_div(sets, columns), columns * threads, *ends.args(source, target), *own)

    return Launch(run, ends.tables)
