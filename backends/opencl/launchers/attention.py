"""Launches the passes of `kernels_cl/attention/`."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from gputensor.backends.opencl.codegen.fuser import Reader
from gputensor.backends.opencl.codegen.source import (
    Parts,
    define_lines,
    read,
    type_defines,
    type_name,
    type_parts,
)
from gputensor.backends.opencl.launchers import matmul_plan
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import GPU_VECTOR_BYTES, Traits
from gputensor.backends.primitives.attention import Attention, attend, attend_backward
from gputensor.core.dtypes import INT64, DType
from gputensor.core.rounding import ceil_div, power_above, power_below
from gputensor.core.sizes import CACHE_SIZE
from gputensor.engine.binding import planned
from gputensor.engine.formula import POSITION, Formula, Structure, is_wide
from gputensor.engine.layout import Layout, layout_of
from gputensor.engine.storage import View

_FORWARD, _QUERIES, _KEYS = range(3)
_NAMES = ("attention", "attention_queries", "attention_keys")
# Six vectors of sums are twelve AVX2 registers. A tile of more than four strips is no faster, and wastes
# more on a short sequence. The sums and the packed rows of most heads stay in the L1 cache.
_CPU_DEFINES = {"MINE": 1, "THEIRS": 24, "STRIP": 6, "SPAN": 256, "SCRATCH": 1}
# Several small groups fit a GPU's compute unit, and each works while the others wait for their slabs.
_THREADS = 128
# The sums for the gradients of k and v then take half of a work-item's registers.
_WIDEST_SPAN = 128
# Sequences up to this long would leave most of a full tile empty.
_SHORT = 32

Launch = Callable[[Attention, Sequence[View], Sequence[View]], None]


class _Tile(NamedTuple):
    """The shape of `tiles.cl`."""

    down: int
    across: int
    mine: int
    theirs: int
    span: int
    depth: int
    step: int
    run: int

    @property
    def own(self) -> int:
        return self.down * self.mine

    @property
    def for_dots(self) -> int:
        return (self.own + self.across * self.theirs) * (self.depth + self.run)

    @property
    def for_sums(self) -> int:
        return self.across * self.theirs * (self.own + self.run) + self.step * (self.span + self.run)


def _tile(traits: Traits, dtype: DType, width: int, short: bool) -> _Tile:
    """The largest tile whose scores and sums fit the registers, with the largest slabs that then fit."""
    span = min(max(power_above(width), 32), _WIDEST_SPAN)
    single, across = dtype.itemsize == 4, 16 if span == _WIDEST_SPAN else 8
    down = min(_THREADS // 2 if short else _THREADS, power_below(traits.max_group_size)) // across
    mine, other = across // 2 if single else 4, 64 if single and not short else 32
    run = GPU_VECTOR_BYTES // dtype.itemsize
    tile = _Tile(down, across, mine, other // across, span, min(span, 64), other, run)
    room = traits.local_bytes // dtype.itemsize - run
    while tile.for_dots > room:
        tile = tile._replace(depth=tile.depth // 2)
    while tile.for_sums > room:
        tile = tile._replace(step=tile.step // 2)
    return tile


class _Shape(NamedTuple):
    """What a launch needs of either shape of kernel."""

    file: str
    defines: dict[str, Any]
    types: Parts
    lanes: int
    own: int
    threads: int


def _shape(traits: Traits, dtype: DType, width: int, short: bool) -> _Shape:
    if not traits.gpu_shaped:
        lanes = matmul_plan.cpu_width(dtype)
        return _Shape("attention/lanes.cl", _CPU_DEFINES, type_parts(dtype, lanes), lanes, lanes, 1)
    tile = _tile(traits, dtype, width, short)
    defines = {name.upper(): value for name, value in tile._asdict().items()}
    defines |= {"WORD": type_name(dtype, tile.run), "SCRATCH": max(tile.for_dots, tile.for_sums)}
    return _Shape(
        "attention/tiles.cl", defines, type_parts(dtype, tile.run), 1, tile.own, tile.down * tile.across
    )


@lru_cache(CACHE_SIZE)
def _plan(
    backend: OpenCLBackend,
    kind: int,
    dtype: DType,
    stacks: tuple[Layout, ...],
    mask: Structure | None,
    wide: bool,
) -> Launch:
    """`stacks` are q, k, v and the pass's other matrices, in the order of its parameters."""
    *batch, queries, width = stacks[0].shape
    keys, value_width = stacks[2].shape[-2:]
    summed = (value_width, width, max(width, value_width))[kind]
    shape = _shape(backend.traits, dtype, summed, max(queries, keys) <= _SHORT)

    axes, count = tuple(range(len(batch))), len(stacks)
    corners = tuple(layout_of(tuple(batch), stack.strides[:-2]) for stack in stacks)
    steps = tuple((POSITION, INT64, number) for number in range(count))
    located = Structure(tuple(batch), steps, tuple(range(count)), corners, 0, 1, wide)
    starts = Reader(located, (axes, ()), name="STARTS")  # only a last group is specialised on its strides
    own, other = (len(batch) + 1, len(batch)) if kind == _KEYS else (len(batch), len(batch) + 1)
    hide = Reader(mask, (axes, (other,), (own,)), shape.lanes, "HIDE") if mask else None

    masked = 0 if mask is None else 1 if mask.dtype.kind == "b" else 2
    defines = {**type_defines(dtype, shape.lanes), **shape.defines}
    products = define_lines(defines) + read("attention/matrix.cl") + read(shape.file)
    parts = (*shape.types, *starts.parts, *(hide.parts if hide else ()), products)
    kernel = backend.kernel("attention/passes.cl", _NAMES[kind], parts, wide=wide, KIND=kind, MASKED=masked)
    sizes = (math.prod(batch), ceil_div(summed, shape.defines["SPAN"]), queries, keys, width, value_width)
    groups = sizes[0] * sizes[1] * ceil_div(keys if kind == _KEYS else queries, shape.own)

    def launch(given: Attention, matrices: Sequence[View], rows: Sequence[View]) -> None:
        arguments = hide.args(given.mask) if hide and given.mask else []
        arguments += starts.args(Formula(located, list(matrices), []))
        arguments += (*sizes, int(given.causal), dtype.type(given.scale))
        for view in matrices:
            arguments += (view.storage.mem, *view.layout.strides[-2:])
        backend.launch(kernel, groups, shape.threads, *arguments, *(view.storage.mem for view in rows))

    return launch


def _run(
    backend: OpenCLBackend, kind: int, given: Attention, more: Sequence[View], rows: Sequence[View]
) -> None:
    matrices = (given.q, given.k, given.v, *more)
    mask = given.mask.structure if given.mask else None
    wide = any(map(is_wide, matrices)) or bool(mask and mask.wide)
    stacks = tuple(view.layout for view in matrices)
    _plan(backend, kind, given.q.dtype, stacks, mask, wide)(given, matrices, rows)


@attend.opencl
@planned
def _attend(backend: OpenCLBackend, given: Attention, out: View, peaks: View, shares: View) -> None:
    _run(backend, _FORWARD, given, (out,), (peaks, shares))


@attend_backward.opencl
@planned
def _attend_backward(
    backend: OpenCLBackend,
    given: Attention,
    g: View,
    rows: Sequence[View],
    targets: Sequence[View],
) -> None:
    _run(backend, _QUERIES, given, (g, targets[0]), rows)
    _run(backend, _KEYS, given, (g, *targets[1:]), rows)
