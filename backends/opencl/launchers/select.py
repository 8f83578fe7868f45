"""Launches the kernels of `kernels_cl/select/`: top-k and partition.

A long row is first reduced to the minima of its segments, which leaves two much smaller selections. Those
are radix selections, by a group for each row, or by many groups for a few long rows. Nothing is read back.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gputensor.backends.opencl.codegen.fuser import Reader
from gputensor.backends.opencl.codegen.source import (
    Parts,
    define_lines,
    generic_parts,
    memory_type,
    read,
    type_parts,
)
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import Traits
from gputensor.backends.primitives.select import KEY, MAX_ORDERED, key_dtype, partition, select
from gputensor.core.dtypes import INT64
from gputensor.core.operation import loop_of
from gputensor.core.ops import UFUNCS
from gputensor.core.reduction import reduction_of
from gputensor.core.rounding import ceil_div, power_below
from gputensor.core.sizes import CACHE_SIZE
from gputensor.engine.formula import APPLY, LOAD, NARROW_LIMIT, REDUCE, Formula, Structure
from gputensor.engine.plan import run_formula
from gputensor.engine.queue import Kernel
from gputensor.engine.storage import View

_COUNTER = np.dtype(np.uint32)

# Up to this length, sorting a row within one group is cheaper than passes over digits.
_GPU_RANKED_ROW, _CPU_RANKED_ROW = 48, 16
# A group that ranks, and its candidates: several each, so that their searches overlap.
_GPU_RANKS = ((256, 1024), (512, 2048), (1024, MAX_ORDERED))
# Elements for each GPU group and each CPU work-item: enough to repay its dispatch.
_GPU_RUN, _CPU_RUN = 512, 1 << 14

# Longer segments leave fewer minima, and more candidates. The shortest bounds the minima's memory.
_GPU_SEGMENTS, _CPU_SEGMENTS = (8, 16, 32), (16, 32, 64)
# Segments pay where minima and candidates together are at most this share of a row this long.
_SEGMENTED_SHARE, _GPU_SEGMENTED_ROW, _CPU_SEGMENTED_ROW = 0.4, 1024, 512
_MEMORY_SHARE = 0.25
# Group and tile, with sixteen loads in flight for each thread. The larger is faster, if a row fills it often.
_GPU_MINIMA, _GPU_LONG_MINIMA, _GPU_LONG_ROW = (64, 1024), (128, 2048), 1 << 14
# Fewer neighbouring rows than this are too few to share a vector or a memory sector.
_MIN_INTERLEAVED = 8

# Group and tile for ever longer rows. A group has at most eight bins for each work-item to scan.
_GPU_TILES = ((32, 128), (32, 256), (64, 512), (128, 1024), (256, 2048), (256, 4096), (512, 8192))
# Rows too long for any of those are read again in each pass, by small groups, so that several share a unit.
_GPU_STREAMING_TILE = (256, 4096)
_BINS_PER_ITEM, _MAX_DIGIT_BITS = 8, 11
# The keys that a CPU's work-item holds stay in the second cache, and fit any thread's stack.
_CPU_TILE_BYTES = 1 << 17
# A row is shared among groups if it is longer than this, and rows alone would leave the device idle.
_CHUNKED_ROW = 1 << 15
_GROUPS_PER_UNIT = 8
# A group counts in 32 bits.
_MAX_CHUNK = 1 << 30


class _Rows(NamedTuple):
    """A formula's rows, as the key of the plans that read them."""

    backend: OpenCLBackend
    structure: Structure

    @property
    def height(self) -> int:
        """How many rows there are."""
        return math.prod(self.structure.shape[:-1])

    @property
    def length(self) -> int:
        return self.structure.shape[-1]

    @property
    def width(self) -> int:
        """How many keys a vector holds."""
        return 1 if self.backend.traits.gpu_shaped else 16 if self.structure.dtype.itemsize < 8 else 8

    @property
    def interleaved(self) -> int:
        """How many rows lie between one element and the next, in the leaf that covers most memory."""
        loaded = [self.structure.layouts[step[2]] for step in self.structure.steps if step[0] == LOAD]
        if not loaded:
            return 1
        leaf = max(loaded, key=lambda layout: layout.high - layout.low)
        along = abs(leaf.strides[-1])
        return math.prod(n for n, step in zip(leaf.shape, leaf.strides, strict=True) if 0 < abs(step) < along)

    def reader(self, width: int, across: bool = False) -> Reader:
        """Reads at (row, index), or `across` rows at (index, row)."""
        *leading, last = range(len(self.structure.shape))
        groups = (tuple(leading), (last,))
        return Reader(self.structure, groups[::-1] if across else groups, width)

    def kernel(self, reader: Reader, file: str, name: str, *headers: str, **defines: object) -> Kernel:
        dtype, width = self.structure.dtype, self.width
        defines |= {"KEY_BITS": 8 * dtype.itemsize, "WIDTH": width, "RESULT_MEMORY": memory_type(dtype)}
        parts: Parts = (*reader.parts, *type_parts(INT64, width))
        parts += (*generic_parts("sort/key.cl", dtype), *generic_parts("sort/key.cl", dtype, width))
        parts += (define_lines(defines), *(read(f"select/{each}.cl") for each in ("keys", *headers)))
        wide = self.structure.wide or self.height * self.length >= NARROW_LIMIT
        return self.backend.kernel(f"select/{file}.cl", f"select_{name}", parts, wide=wide)


def _segment(rows: _Rows, k: int) -> int:
    """The length of the segments whose minima stand in for these rows, or 0 where that does not pay."""
    gpu, length = rows.backend.traits.gpu_shaped, rows.length
    work, segment = min(
        (length // each + k * each, each) for each in (_GPU_SEGMENTS if gpu else _CPU_SEGMENTS)
    )
    pays = length >= (_GPU_SEGMENTED_ROW if gpu else _CPU_SEGMENTED_ROW) and work <= _SEGMENTED_SHARE * length
    # The minima of this level and the next, and the listed segments, must stay a small share of the input.
    itemsize = rows.structure.dtype.itemsize
    extra = (length // segment * itemsize + k * INT64.itemsize) * 5 // 4
    return segment if pays and extra <= _MEMORY_SHARE * length * itemsize else 0


def _plan_minima(rows: _Rows, segment: int) -> Callable[[Formula, bool], View]:
    backend, traits, count, length = rows.backend, rows.backend.traits, rows.height, rows.length
    dtype, segments = key_dtype(rows.structure.dtype), ceil_div(length, segment)
    across = rows.interleaved >= _MIN_INTERLEAVED
    on_gpu = _GPU_LONG_MINIMA if length >= _GPU_LONG_ROW else _GPU_MINIMA
    group_size, tile = on_gpu if traits.gpu_shaped else (1, _CPU_RUN)
    group_size = min(group_size, power_below(traits.max_group_size))
    reader = rows.reader(rows.width, across)
    defines = {"SEGMENT": segment, "STORED": memory_type(dtype), "INTERLEAVED": across}
    kernel = rows.kernel(reader, "minima", "minima", GROUP=group_size, TILE=tile, **defines)
    if across:
        each = group_size if traits.gpu_shaped else tile // (segment * rows.width)
        groups, strides = ceil_div(segments * ceil_div(count, rows.width), each), (1, count)
    else:
        groups, strides = count * ceil_div(length, tile), (segments, 1)

    def launch(source: Formula, largest: bool) -> View:
        minima = backend.empty((count, segments), dtype)
        backend.launch(
            kernel, groups, group_size, *reader.args(source), minima.storage.mem, largest, count, length
        )
        return minima.strided(minima.shape, strides) if across else minima

    return launch


def _tile(traits: Traits, candidates: int, key_bits: int) -> tuple[int, int, int]:
    """The group, the tile and the bits of a digit."""
    if not traits.gpu_shaped:
        return 1, 8 * _CPU_TILE_BYTES // max(key_bits, 32), min(_MAX_DIGIT_BITS, key_bits)
    usable = [each for each in _GPU_TILES if each[0] <= traits.max_group_size]
    streaming = _GPU_STREAMING_TILE if _GPU_STREAMING_TILE in usable else usable[-1]
    group_size, tile = next((each for each in usable if candidates <= each[1]), streaming)
    return group_size, tile, min((group_size * _BINS_PER_ITEM).bit_length() - 1, _MAX_DIGIT_BITS)


def _plan_radix(
    rows: _Rows, k: int, segment: int = 0, *, partitions: bool = False, values: bool = False
) -> Callable[[Formula, View, bool, View], None]:
    """A radix selection among whole rows, or among `k` listed segments of each. See `cut.cl`."""
    backend, traits, count = rows.backend, rows.backend.traits, rows.height
    candidates, key_bits = k * segment or rows.length, 8 * rows.structure.dtype.itemsize
    group_size, tile, digit_bits = _tile(traits, candidates, key_bits)
    wanted = traits.compute_units * _GROUPS_PER_UNIT
    chunked = candidates > _MAX_CHUNK or (candidates > _CHUNKED_ROW and 2 * count < wanted)
    reader = rows.reader(rows.width)
    headers = ("cut", "gpu_tile" if traits.gpu_shaped else "cpu_tile")
    defines = {"LISTED": segment > 0, "PARTITION": partitions, "VALUES": values, "CHUNKED": chunked}
    sizes = (rows.length, candidates, k, max(segment.bit_length() - 1, 0))

    def kernel(name: str) -> Kernel:
        return rows.kernel(
            reader, "radix", name, *headers, GROUP=group_size, TILE=tile, DIGIT_BITS=digit_bits, **defines
        )

    def job(source: Formula, segments: View, largest: bool, results: View) -> tuple[Any, ...]:
        return (*reader.args(source), segments.storage.mem, results.storage.mem, largest, *sizes)

    if not chunked:
        whole = kernel("rows")
        run = max(min((_GPU_RUN if traits.gpu_shaped else _CPU_RUN) // candidates, count // wanted), 1)
        groups = ceil_div(count, run)
        return lambda *given: backend.launch(whole, groups, group_size, *job(*given), count, run)

    clear, counting, tally, emit = map(kernel, ("clear", "count", "tally", "emit"))
    chunk_size = min(ceil_div(ceil_div(candidates, tile), ceil_div(wanted, count)) * tile, _MAX_CHUNK)
    chunks, passes = count * ceil_div(candidates, chunk_size), ceil_div(key_bits, digit_bits)
    sheets = count * passes * ceil_div(candidates, 1 << 31)

    def launch(*given: Any) -> None:
        histograms, tallies = (
            backend.empty((sheets << digit_bits,), _COUNTER),
            backend.empty((chunks, 2), INT64),
        )
        arguments = (*job(*given), histograms.storage.mem, tallies.storage.mem, chunk_size)
        backend.launch(clear, sheets, group_size, histograms.storage.mem)
        for number in range(passes):
            backend.launch(counting, chunks, group_size, *arguments, number)
        backend.launch(tally, chunks, group_size, *arguments)
        backend.launch(emit, chunks, group_size, *arguments)

    return launch


@lru_cache(CACHE_SIZE)
def _plan_winners(rows: _Rows, k: int) -> Callable[[Formula, bool, View], None]:
    """Finds the indices of each row's winners, in order of index."""
    backend, segment = rows.backend, _segment(rows, k)
    radix = _plan_radix(rows, k, segment)
    if not segment:
        return lambda source, largest, indices: radix(source, indices, largest, indices)
    minima = _plan_minima(rows, segment)

    def launch(source: Formula, largest: bool, indices: View) -> None:
        delegates, segments = Formula.of(minima(source, largest)), backend.empty(indices.shape, INT64)
        _plan_winners(_Rows(backend, delegates.structure), k)(delegates, False, segments)
        radix(source, segments, largest, indices)

    return launch


def _plan_best(rows: _Rows, largest: bool) -> Callable[[Formula, bool, View], None]:
    """The same for a single winner, which is a reduction."""
    structure = rows.structure
    steps, operand, dtype = structure.steps, structure.results[0], structure.dtype
    if dtype.kind == "f" and not largest:  # argmin would pick a NaN
        steps += ((APPLY, loop_of(KEY, (dtype,), key_dtype(dtype)), operand),)
        operand, dtype = len(steps) - 1, key_dtype(dtype)
    reduction = reduction_of(
        "argmax" if largest else "argmin", UFUNCS[np.maximum if largest else np.minimum][0], dtype
    )
    reduced = structure.replace(
        steps=(*steps, (REDUCE, reduction, operand)),
        results=(len(steps),),
        row_rank=1,
        interleaved=rows.interleaved,
    )

    def launch(source: Formula, largest: bool, indices: View) -> None:
        target = indices.strided(indices.shape[:-1], indices.layout.strides[:-1])
        run_formula(rows.backend, Formula(reduced, source.leaves, source.scalars), [target])

    return launch


def _plan_rank(
    rows: _Rows, k: int, *, listed: bool, ordered: bool = True, values: bool = True, indices: bool = True
) -> Callable[[Formula, bool, View, View], None]:
    """Ranks whole rows or the listed winners; or, if not `ordered`, only fetches the winners' values."""
    backend, traits, count, reader = rows.backend, rows.backend.traits, rows.height, rows.reader(1)
    candidates = k if listed else rows.length
    fitting = (each for each in _GPU_RANKS if candidates <= each[1] or not ordered)
    group_size, capacity = next(fitting) if traits.gpu_shaped else (1, MAX_ORDERED)
    group_size = min(group_size, power_below(traits.max_group_size))
    defines = {
        "LISTED": listed,
        "VALUES": values,
        "INDICES": indices,
        "GROUP": group_size,
        "CAPACITY": capacity,
    }
    kernel = rows.kernel(reader, "rank", "rank" if ordered else "values", **defines)
    if ordered:
        run = min(capacity // candidates, ceil_div(count, traits.compute_units))
        groups, sizes = ceil_div(count, run), (count, candidates, k, run)
    else:
        run = 1 if traits.gpu_shaped else _CPU_RUN
        groups, sizes = ceil_div(count * k, run * group_size), (count, k, k, run)

    def launch(source: Formula, largest: bool, first: View, second: View) -> None:
        backend.launch(
            kernel,
            groups,
            group_size,
            *reader.args(source),
            first.storage.mem,
            second.storage.mem,
            largest,
            *sizes,
        )

    return launch


def _is_short(rows: _Rows) -> bool:
    return rows.length <= (_GPU_RANKED_ROW if rows.backend.traits.gpu_shaped else _CPU_RANKED_ROW)


@lru_cache(CACHE_SIZE)
def _plan_select(rows: _Rows, k: int, largest: bool, ordered: bool) -> Callable[[Formula, View, View], None]:
    if k > 1 and _is_short(rows):
        rank = _plan_rank(rows, k, listed=False)
        return lambda source, values, indices: rank(source, largest, values, indices)
    winners = _plan_winners(rows, k) if k > 1 else _plan_best(rows, largest)
    finish = _plan_rank(rows, k, listed=True, ordered=ordered and k > 1)

    def launch(source: Formula, values: View, indices: View) -> None:
        winners(source, largest, indices)
        finish(source, largest, values, indices)

    return launch


@select.opencl
def _select(
    backend: OpenCLBackend, source: Formula, values: View, indices: View, largest: bool, ordered: bool
) -> None:
    _plan_select(_Rows(backend, source.structure), values.shape[-1], largest, ordered)(
        source, values, indices
    )


@lru_cache(CACHE_SIZE)
def _plan_partition(rows: _Rows, kth: int, indices: bool) -> Callable[[Formula, View], None]:
    if _is_short(rows):
        rank = _plan_rank(rows, rows.length, listed=False, values=not indices, indices=indices)
        return lambda source, target: rank(source, False, target, target)
    radix = _plan_radix(rows, kth + 1, partitions=True, values=not indices)
    return lambda source, target: radix(source, target, False, target)


@partition.opencl
def _partition(backend: OpenCLBackend, source: Formula, target: View, kth: int, indices: bool) -> None:
    _plan_partition(_Rows(backend, source.structure), kth, indices)(source, target)
