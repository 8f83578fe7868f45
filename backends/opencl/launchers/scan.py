"""Launches the kernels of `scan/`: prefixes along any axis, and reductions of stretches."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gputensor.backends.opencl.codegen.functions import loop_function
from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.codegen.source import Parts, read, scoped, type_defines
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.scan import reduce_segments, scan
from gputensor.core.dtypes import FLOAT32, INT64
from gputensor.core.operation import Loop, loop_of
from gputensor.core.rounding import ceil_div
from gputensor.engine.formula import Formula, Structure, is_wide
from gputensor.engine.layout import Layout
from gputensor.engine.queue import Kernel
from gputensor.engine.storage import View

Launch = Callable[[Formula, View], None]

_CACHE_SIZE = 1024
_GROUP_SIZE = 256
# Elements for each work-item of a tile. Rows of 2^k fill 2^k + 1 well, and long rows take the most that fit.
_TILE_ITEMS = (1, 3, 5, 9, 17, 21, 31)
_ROW_ITEMS = 17
# One warp scans several rows of up to this length.
_MAX_SKEWED_LENGTH = 256
# Groups that keep one of a GPU's compute units busy.
_GROUPS_PER_UNIT = 4
# Fewer lines than this, side by side in memory, do not fill a GPU's memory transactions.
_MIN_GPU_COLUMNS = 16
# Loads in flight for each work-item that walks a column on a GPU.
_GPU_AHEAD = 16
# One work-item scans the totals of a line's spans, so they must be few, and each worth a work-item.
_MAX_GPU_SPANS = 2048
_MIN_GPU_SPAN = 64
_CPU_WIDTH = 8
# Lines that a CPU walks side by side: runs that the prefetcher can follow, and states that stay in L1.
_CPU_STRIP = 512
# Elements for each CPU work-item. It also bounds the additions that a long sum makes in a row.
_CPU_RUN = 1 << 14
# A stretch takes up to twice 2^5 steps on each level of its tree.
_FAN_BITS = 5


class _Lines(NamedTuple):
    """An array's axes, in the order of the target's memory: those before the lines', theirs, and the rest."""

    outer: tuple[int, ...]
    along: tuple[int, ...]
    inner: tuple[int, ...]

    @classmethod
    def of(cls, target: Layout, axis: int | None) -> "_Lines":
        order = target.order or tuple(range(len(target.shape)))
        if axis is None:
            return cls((), tuple(sorted(order)), ())
        place = order.index(axis)
        return cls(order[:place], (axis,), order[place + 1 :])

    def sizes(self, shape: tuple[int, ...]) -> list[int]:
        return [math.prod(shape[axis] for axis in axes) for axes in self]


class _State(NamedTuple):
    parts: Parts
    #: At least the size of the kernels' `State`, in 8-byte words.
    words: int


def _is_float_product(loop: Loop) -> bool:
    return loop.op.numpy is np.multiply and loop.dtype.kind in "fc"


def _state(loop: Loop, regrouped: bool) -> _State:
    """The running value. In order, it is just what NumPy keeps; regrouped, it has room to spare."""
    if regrouped and loop.dtype.char == "e":
        loop = loop_of(loop.op, (FLOAT32, FLOAT32), FLOAT32)
    scaled = regrouped and _is_float_product(loop)
    function = loop_function(loop, 1)
    defines = {**type_defines(loop.dtype), "COMBINE": function.name, "SCALED": scaled}
    # A scaled one has two ints as well, and is padded to its value's alignment.
    words = ceil_div(loop.dtype.itemsize + (max(loop.dtype.itemsize, 8) if scaled else 0), 8)
    return _State((*function.parts, scoped(read("scan/state.cl"), defines)), words)


def _group_size(backend: OpenCLBackend) -> int:
    return min(_GROUP_SIZE, backend.traits.max_group_size) if backend.traits.gpu_shaped else 1


def _spread(backend: OpenCLBackend, kernel: Kernel, tasks: int, cost: int, *args: object) -> None:
    """Launch a kernel whose last arguments count its tasks, of `cost` elements, and each work-item's."""
    each, group_size = 1 if backend.traits.gpu_shaped else max(_CPU_RUN // cost, 1), _group_size(backend)
    backend.launch(kernel, ceil_div(tasks, each * group_size), group_size, *args, tasks, each)


def _carry(backend: OpenCLBackend, kernel: Kernel, totals: View, lines: int, spans: int, inner: int) -> None:
    group_size = _group_size(backend)
    backend.launch(kernel, ceil_div(lines, group_size), group_size, totals.storage.mem, lines, spans, inner)


def _walk_span(backend: OpenCLBackend, loop: Loop, lines: int, length: int) -> int:
    """How much of a line one work-item walks, where the operation can be regrouped."""
    if not backend.traits.gpu_shaped:
        # Keeping a product's exponent apart costs more than a few cores gain. Sums split for accuracy too.
        rounds = loop.op.numpy is np.add and loop.dtype.kind in "fc"
        busy = lines >= backend.traits.compute_units * _GROUPS_PER_UNIT
        return length if _is_float_product(loop) or (busy and not rounds) else _CPU_RUN
    spans = backend.traits.compute_units * _GROUPS_PER_UNIT * _GROUP_SIZE // lines
    # Splitting reads everything twice, which only a good deal more parallelism repays.
    return length if spans < 8 else max(ceil_div(length, min(spans, _MAX_GPU_SPANS)), _MIN_GPU_SPAN)


def _plan_walk(
    backend: OpenCLBackend,
    loop: Loop,
    associative: bool,
    source: Structure,
    lines: _Lines,
    target: Layout,
    wide: bool,
) -> Launch:
    outer, length, inner = lines.sizes(source.shape)
    gpu = backend.traits.gpu_shaped
    across = gpu or inner > 1
    width = _CPU_WIDTH if not gpu and (inner if across else length) >= 2 * _CPU_WIDTH else 1
    strip = _CPU_STRIP if across and not gpu else 1
    strips = ceil_div(inner, strip)
    span = min(_walk_span(backend, loop, outer * strips, length), length) if associative else length
    spans = ceil_div(length, span)
    groups = tuple(lines) if across else (lines.outer + lines.inner, lines.along)
    reader, writer = Reader(source, groups, width), Writer([(loop.dtype, target)], groups, width)
    state = _state(loop, spans > 1)

    def kernel(name: str) -> Kernel:
        parts = reader.parts + writer.parts + state.parts
        shape = {"ACROSS": across, "WIDTH": width, "STRIP": strip, "AHEAD": _GPU_AHEAD if gpu else 1}
        return backend.kernel("scan/walk.cl", name, parts, wide=wide, SPLIT=spans > 1, **shape)

    walk, first = (
        kernel("scan_walk"),
        (kernel("scan_walk_totals"), kernel("scan_carries")) if spans > 1 else None,
    )
    tasks, cost = outer * spans * strips, span * min(strip, inner)

    def launch(formula: Formula, view: View) -> None:
        totals = backend.empty((outer * spans * inner * state.words,), INT64) if first else view
        args = (*reader.args(formula), *writer.args(view), totals.storage.mem, length, inner, span, spans)
        if first:
            _spread(backend, first[0], tasks, cost, *args)
            _carry(backend, first[1], totals, outer * inner, spans, inner)
        _spread(backend, walk, tasks, cost, *args)

    return launch


def _plan_tiles(
    backend: OpenCLBackend, loop: Loop, source: Structure, lines: _Lines, target: Layout, wide: bool
) -> Launch:
    outer, length, inner = lines.sizes(source.shape)
    rows, traits, group_size, state = outer * inner, backend.traits, _group_size(backend), _state(loop, True)
    skewed = length <= _MAX_SKEWED_LENGTH
    room = (traits.local_bytes // group_size - 2 * 8 * state.words - 1) // max(loop.dtype.itemsize, 4)
    fitting = [items for items in _TILE_ITEMS if items + skewed <= room]
    # The fewest with which a work-item holds a tiny row, or a group a longer one.
    enough = min(length, max(_ROW_ITEMS, ceil_div(length, group_size)))
    items = next((items for items in fitting if items >= enough), fitting[-1])
    tile, teams = group_size * items, max(group_size // ceil_div(length, items), 1)
    wanted = traits.compute_units * _GROUPS_PER_UNIT
    if length <= tile or (rows >= 2 * wanted and inner == 1):
        carry, span = "NONE", length
    elif traits.nvidia:
        carry, span = "LOOK_BACK", tile
    else:
        shares = min(ceil_div(4 * wanted, rows), _MAX_GPU_SPANS)
        carry, span = "TOTALS", tile * ceil_div(length, tile * shares)
    spans, groups = ceil_div(length, span), (lines.outer + lines.inner + lines.along,)
    reader, writer = Reader(source, groups), Writer([(loop.dtype, target)], groups)

    def kernel(name: str) -> Kernel:
        parts = reader.parts + writer.parts + state.parts
        return backend.kernel(
            "scan/tiles.cl", name, parts, wide=wide, GROUP=group_size, ITEMS=items, SKEWED=skewed, CARRY=carry
        )

    tiles = kernel("scan_tiles")
    first = (kernel("scan_tile_totals"), kernel("scan_carries")) if carry == "TOTALS" else None
    reset = kernel("scan_reset") if carry == "LOOK_BACK" else None
    count = ceil_div(rows, teams) * spans
    # A look-back has a sixteenth more nodes than tiles at most, and a flag beside each half word.
    words = rows * (spans + spans // 16) * 2 * state.words

    def launch(formula: Formula, view: View) -> None:
        totals = view if carry == "NONE" else backend.empty((words,), INT64)
        args = (*reader.args(formula), *writer.args(view), totals.storage.mem, rows, length, span, spans)
        if first:
            backend.launch(first[0], count, group_size, *args)
            _carry(backend, first[1], totals, rows, spans, 1)
        elif reset:
            backend.launch(reset, ceil_div(words, group_size), group_size, totals.storage.mem, words)
        backend.launch(tiles, count, group_size, *args)

    return launch


@lru_cache(_CACHE_SIZE)
def _plan(
    backend: OpenCLBackend,
    loop: Loop,
    associative: bool,
    source: Structure,
    axis: int | None,
    target: Layout,
    wide: bool,
) -> Launch:
    lines = _Lines.of(target, axis)
    _, length, inner = lines.sizes(source.shape)
    narrow = inner == 1 or (inner < _MIN_GPU_COLUMNS and length > _MIN_GPU_SPAN)
    if backend.traits.gpu_shaped and associative and narrow:
        return _plan_tiles(backend, loop, source, lines, target, wide)
    return _plan_walk(backend, loop, associative, source, lines, target, wide)


@scan.opencl
def _scan(
    backend: OpenCLBackend, loop: Loop, associative: bool, source: Formula, axis: int | None, target: View
) -> None:
    if target.size:
        wide = source.structure.wide or is_wide(target)
        _plan(backend, loop, associative, source.structure, axis, target.layout, wide)(source, target)


@reduce_segments.opencl
def _reduce_segments(
    backend: OpenCLBackend,
    loop: Loop,
    associative: bool,
    source: Formula,
    axis: int,
    starts: View,
    target: View,
) -> None:
    if not target.size:
        return
    lines = _Lines.of(target.layout, axis)
    (outer, length, inner), count = lines.sizes(source.shape), starts.size
    levels = (
        [length >> bits for bits in range(_FAN_BITS, length.bit_length(), _FAN_BITS)] if associative else []
    )
    reader, writer = Reader(source.structure, lines), Writer([(loop.dtype, target.layout)], lines)
    state, nodes = _state(loop, associative), sum(levels)
    wide = source.structure.wide or is_wide(target) or is_wide(starts)

    def kernel(name: str) -> Kernel:
        parts = reader.parts + writer.parts + state.parts
        return backend.kernel("scan/segments.cl", name, parts, wide=wide, FAN_BITS=_FAN_BITS)

    tree = backend.empty((outer * nodes * inner * state.words,), INT64)
    below = start = 0
    for level in levels:
        args = (*reader.args(source), tree.storage.mem, nodes, below, start, level, inner)
        _spread(backend, kernel("segment_tree"), outer * level * inner, 1 << _FAN_BITS, *args)
        below, start = start, start + level
    operands = (
        *reader.args(source),
        *writer.args(target),
        starts.storage.mem,
        starts.offset,
        tree.storage.mem,
    )
    _spread(
        backend,
        kernel("reduce_segments"),
        target.size,
        1 << _FAN_BITS,
        *operands,
        nodes,
        length,
        count,
        inner,
    )
