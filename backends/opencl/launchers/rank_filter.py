"""Launches `filters/rank.cl` and `filters/sliding_rank.cl`."""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from gputensor.backends.base import TABLE_CACHES
from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.codegen.source import (
    Parts,
    define_lines,
    element_type,
    generic_parts,
    read,
    type_defines,
)
from gputensor.backends.opencl.launchers.filter_tiles import CPU_SHARES, MAX_PLANS, Target, Tiling, simple
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.rank_filter import rank_filter
from gputensor.backends.primitives.stencil import Window
from gputensor.core.dtypes import DType
from gputensor.core.rounding import ceil_div, power_above
from gputensor.engine.formula import NARROW_LIMIT, Formula, Structure
from gputensor.engine.storage import View

# A network is several times faster than bisection, but is a kernel of its own for each size and rank. Past
# this many keys it no longer fits in registers, and is slow to compile.
_MAX_NETWORK = 64
# An AVX2 register. Bisection goes on until its slowest lane is done, so it gains little from more.
_CPU_VECTOR_BYTES = 32
# Along one axis, a CPU's tournament trees win once a window has more than this many bytes of keys.
_SLIDING_BYTES = 256
# A segment of a line is at least this many windows long, since it starts by filling one.
_SEGMENT_WINDOWS = 8


def _exchanges(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge exchange for any count (Knuth, The Art of Computer Programming, 5.2.2, Algorithm M)."""
    top = bit = power_above(count) // 2
    while bit:
        span, side, distance = top, 0, bit
        while distance:
            yield from ((i, i + distance) for i in range(count - distance) if i & bit == side)
            span, side, distance = span // 2, bit, span - bit
        bit //= 2


def _network(count: int, rank: int) -> str:
    """The exchanges that have a part in putting the right key at `rank`."""
    needed, kept = {rank}, []
    for pair in reversed(list(_exchanges(count))):
        if not needed.isdisjoint(pair):
            needed.update(pair)
            kept.append(f"EXCHANGE{pair}")
    return " ".join(reversed(kept))


def _key_parts(values: DType, keys: DType, *widths: int) -> Parts:
    kinds = {
        "VALUE": element_type(values),
        "FLOAT_VALUES": values.kind == "f",
        "UNSIGNED_VALUES": values.kind == "u" and values.itemsize == keys.itemsize,
    }
    return define_lines(kinds), *(
        part for each in widths for part in generic_parts("filters/keys.cl", keys, each)
    )


@lru_cache(MAX_PLANS)
def _tiled(
    backend: OpenCLBackend, image: Structure, target: Target, window: Window, rank: int
) -> Callable[..., None]:
    taps, is_gpu = window.taps(), backend.traits.gpu_shaped
    # Bisection counts in keys.
    keys = np.dtype(f"i{max(image.dtype.itemsize, 4 if is_gpu or taps >= 1 << 15 else 2)}")
    width = 1 if is_gpu else _CPU_VECTOR_BYTES // keys.itemsize
    tiling = Tiling(backend, image, target, window, keys, width, 1)
    conversions = define_lines(
        {"FROM_IN": "F(key)", "FROM_ONE": "F1(key)", "CVAL_TYPE": "VALUE", "CONSTANT": "F1(key)"}
    )
    parts = *_key_parts(image.dtype, keys, 1, width), conversions
    small = {"NETWORK": taps, "RANK": rank, "EXCHANGES": _network(taps, rank)} if taps <= _MAX_NETWORK else {}
    kernel = tiling.kernel("filters/rank.cl", "rank_filter", parts, **small or {"NETWORK": 0})
    table, counts = backend.constant(tiling.offsets(window.places())), (np.int32(taps), np.int32(rank))
    return lambda formula, cval, result: tiling.launch(kernel, formula, result, table, cval, *counts)


@lru_cache(MAX_PLANS)
def _sliding(
    backend: OpenCLBackend, image: Structure, target: Target, window: Window, rank: int, axis: int
) -> Callable[..., None]:
    keys, shares = np.dtype(f"i{max(image.dtype.itemsize, 4)}"), CPU_SHARES * backend.traits.compute_units
    taps, count = window.shape[axis], target[1].shape[axis]
    lines = target[1].size // count
    segment = max(ceil_div(count, ceil_div(shares, lines)), _SEGMENT_WINDOWS * taps)
    segments = ceil_div(count, segment)
    run = ceil_div(lines * segments, shares)
    workers = ceil_div(lines * segments, run)
    groups = tuple(each for each in range(len(image.shape)) if each != axis), (axis,)
    reader, writer = Reader(image, groups), Writer([target], groups)
    parts = *reader.parts, *writer.parts, *_key_parts(image.dtype, keys, 1), read("boundary.cl")
    wide = image.wide or 2 * (target[1].size + segment) >= NARROW_LIMIT
    kernel = backend.kernel("filters/sliding_rank.cl", "sliding_rank", parts, wide=wide, **type_defines(keys))
    sizes = image.shape[axis], count, window.before[axis], segment, segments, lines * segments, run
    counts = [np.int32(each) for each in (taps, rank, window.mode)]

    def launch(formula: Formula, cval: np.generic, result: View) -> None:
        scratch = backend.empty((workers, 5 * taps, 2), keys)
        ends = *reader.args(formula), *writer.args(result)
        backend.launch(kernel, workers, 1, *ends, *sizes, *counts, scratch.storage.mem, cval)

    return launch


TABLE_CACHES.append(_tiled.cache_clear)


@rank_filter.opencl
def _rank_filter(
    backend: OpenCLBackend, image: Formula, window: Window, rank: int, cval: np.generic, result: View
) -> None:
    image, taps = simple(backend, image), window.taps()
    call = backend, image.structure, (result.dtype, result.layout), window, rank
    is_long = taps * max(image.dtype.itemsize, 2) > _SLIDING_BYTES and not backend.traits.gpu_shaped
    if (
        is_long
        and window.footprint is None
        and len(moved := window.moves_along(image.shape, result.shape)) == 1
    ):
        _sliding(*call, *moved)(image, cval, result)
    else:
        _tiled(*call)(image, cval, result)
