"""Launches `mask/*.cl`: packing a mask, and moving what it selects."""

import math
from functools import lru_cache

import numpy as np

from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.launchers.walks import flat_groups, large_group, vector_width
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.mask import Packed, compress, expand, pack
from gputensor.core.dtypes import INT64
from gputensor.core.rounding import ceil_div
from gputensor.core.sizes import CACHE_SIZE
from gputensor.engine.formula import Formula, Structure, is_wide
from gputensor.engine.layout import Layout, contiguous
from gputensor.engine.queue import Kernel
from gputensor.engine.storage import View

# A tile of 8,192 elements is a full work-group on a GPU, and repays its dispatch on a CPU.
_TILE_WORDS = 256
# A GPU work-item moves single elements, so it takes this many bytes of them to keep the memory busy.
_BATCH_BYTES = 32
_MAX_BATCH = 8
# With fewer than one element in this many selected, a GPU work-item takes a whole word of the mask.
_SPARSE = 16
_WORD = np.dtype(np.uint64)


def _tile_words(backend: OpenCLBackend) -> int:
    return min(_TILE_WORDS, backend.traits.max_group_size) if backend.traits.gpu_shaped else _TILE_WORDS


@lru_cache(CACHE_SIZE)
def _pack_plan(backend: OpenCLBackend, structure: Structure) -> tuple[Reader, Kernel]:
    width = vector_width(backend, structure)
    reader = Reader(structure, flat_groups(structure.shape), width)
    defines = {"WIDTH": width, "TILE_WORDS": _tile_words(backend)}
    return reader, backend.kernel("mask/pack.cl", "pack", reader.parts, wide=structure.wide, **defines)


@pack.opencl
def _pack(backend: OpenCLBackend, mask: Formula) -> Packed:
    reader, kernel = _pack_plan(backend, mask.structure)
    traits, tile_words, size = backend.traits, _tile_words(backend), reader.lengths[0]
    tiles = ceil_div(size, 32 * tile_words)
    words, starts = backend.empty((tiles * tile_words,), _WORD), backend.empty((tiles // 4 * 4 + 4,), INT64)
    group_size, rankers = (tile_words, large_group(backend)) if traits.gpu_shaped else (1, 1)
    backend.launch(kernel, tiles, group_size, *reader.args(mask), words.storage.mem, starts.storage.mem, size)
    kernel = backend.kernel("mask/pack.cl", "rank_tiles", RANKERS=rankers)
    backend.launch(kernel, 1, rankers, starts.storage.mem, tiles)
    return Packed(starts.strided((), (), tiles), (words, starts))


@lru_cache(CACHE_SIZE)
def _move_plan(
    backend: OpenCLBackend, structure: Structure, layout: Layout, wide: bool, expands: bool, by_word: bool
) -> tuple[Reader, Writer, Kernel, int]:
    reader = Reader(structure, flat_groups(structure.shape))
    writer = Writer([(structure.dtype, layout)], flat_groups(layout.shape))
    batch = 32 if by_word else min(_BATCH_BYTES // structure.dtype.itemsize, _MAX_BATCH)
    defines = {"EXPAND": expands, "TILE_WORDS": _tile_words(backend), "BATCH": batch}
    kernel = backend.kernel(
        "mask/move.cl", "move_selected", reader.parts + writer.parts, wide=wide, **defines
    )
    return reader, writer, kernel, batch


def _move(backend: OpenCLBackend, mask: Packed, source: Formula, target: View, expands: bool) -> None:
    # The length of a dense run depends on the data, so it is kept out of the plan where it can be.
    layout = contiguous((2,)) if not expands and target.layout.contiguous else target.layout
    wide = source.structure.wide or is_wide(target)
    sizes, tile_words = (math.prod(source.shape), target.size), _tile_words(backend)
    size = max(sizes)
    by_word = not backend.traits.gpu_shaped or min(sizes) * _SPARSE < size
    reader, writer, kernel, batch = _move_plan(backend, source.structure, layout, wide, expands, by_word)
    backend.launch(
        kernel,
        ceil_div(size, tile_words * batch),
        tile_words if backend.traits.gpu_shaped else 1,
        *reader.args(source),
        *writer.args(target),
        *[part.storage.mem for part in mask.parts],
        size,
    )


@compress.opencl
def _compress(backend: OpenCLBackend, mask: Packed, source: Formula, target: View) -> None:
    _move(backend, mask, source, target, expands=False)


@expand.opencl
def _expand(backend: OpenCLBackend, mask: Packed, source: Formula, target: View) -> None:
    _move(backend, mask, source, target, expands=True)
