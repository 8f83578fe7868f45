"""Launches the kernels of `recurrence/`. `chunks.cl` has the method."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gputensor.backends.base import TABLE_CACHES
from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.codegen.source import (
    define_lines,
    generic_parts,
    read,
    type_defines,
    type_parts,
)
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import GPU_VECTOR_BYTES, Traits
from gputensor.backends.primitives.recurrence import Cascade, recur
from gputensor.backends.primitives.recurrence_powers import carries, reach
from gputensor.core.dtypes import real_dtype
from gputensor.core.rounding import ceil_div
from gputensor.engine.binding import planned
from gputensor.engine.formula import NARROW_LIMIT, Formula
from gputensor.engine.layout import Layout
from gputensor.engine.queue import Kernel
from gputensor.engine.storage import View

# What a run reads at a time, or a CPU's vector across runs: a cache line, or two of a GPU's sectors.
_READ_BYTES = 64
# More runs than this in a CPU's vector would be more streams than its first-level cache has ways.
_CPU_MAX_RUNS = 8
# Across lines, a CPU takes this many rows at a time, of up to this many vectors.
_CPU_ROWS, _CPU_BUNDLE = 4, 64
_GPU_GROUP_SIZE = 64
# Enough runs for each of a GPU's compute units to hide the latency of memory.
_GPU_RUNS = 384
# A GPU unrolls a block of samples. It is cut down to this many updates of states, which compile quickly.
_GPU_MAX_UNROLLED = 128
# With this many vectors of runs for each core, it matters little that some cores get one more.
_CPU_ROUNDS = 6
# The shortest chunk and the shortest line that earn the further launches, and the fewest samples for each
# entry of the transition matrix that earn its powers.
_CPU_LEAST, _GPU_LEAST = (512, 1 << 15, 2048), (32, 1 << 10, 16)


class _Shape(NamedTuple):
    """The defines of `chunks.cl` that say how runs are read."""

    across: bool
    width: int
    span: int
    block: int
    bundle: int


class _Cut(NamedTuple):
    """How each line is divided."""

    chunks: int
    length: int
    skipped_blocks: int = 0
    #: The rounds of `carry.cl`.
    levels: int = 0


def _shape(traits: Traits, cascade: Cascade, inner: int) -> _Shape:
    """For lines of which `inner` lie interleaved."""
    per_read = _READ_BYTES // cascade.dtype.itemsize
    if traits.gpu_shaped:
        span = 1 if inner > 1 else GPU_VECTOR_BYTES // cascade.dtype.itemsize
        block = max(min(per_read, _GPU_MAX_UNROLLED // cascade.states) // span, 1) * span
        return _Shape(inner > 1, 1, span, block, 1)
    if inner >= per_read:
        return _Shape(True, per_read, 1, _CPU_ROWS, _CPU_BUNDLE)
    width = min(per_read, _CPU_MAX_RUNS)
    return _Shape(False, width, width, width, 1)


def _wanted_chunks(traits: Traits, cascade: Cascade, shape: _Shape, lines: int, n: int) -> int:
    chunk, line, per_entry = _GPU_LEAST if traits.gpu_shaped else _CPU_LEAST
    lanes = traits.compute_units * shape.width
    if traits.gpu_shaped:
        chunks = lanes * _GPU_RUNS // lines
    elif shape.across:  # where cores that shared the lines would each read short rows
        chunks = traits.compute_units // ceil_div(lines, shape.width * shape.bundle)
    else:  # as many as fill each core's vector a whole number of times, or else several times
        chunks = min(lanes // math.gcd(lanes, lines), _CPU_ROUNDS * lanes // lines)
    is_short = n < line or lines * n < per_entry * cascade.states**2
    return 1 if is_short else max(min(chunks, n // chunk), 1)


@lru_cache(1024)
def _divide(traits: Traits, cascade: Cascade, layout: Layout, axis: int) -> tuple[_Shape, _Cut]:
    n = layout.shape[axis]
    lines = layout.size // n
    shape = _shape(traits, cascade, layout.strides[axis] if n > 1 else 1)
    chunks = _wanted_chunks(traits, cascade, shape, lines, n)
    if chunks == 1 or (decayed := reach(cascade, n.bit_length())) is None:
        # With a core for each line, a vector would only repeat its runs.
        is_alone = lines <= traits.compute_units and not traits.gpu_shaped
        return _Shape(False, 1, shape.span, shape.block, 1) if is_alone else shape, _Cut(1, n)
    length = n // chunks // shape.block * shape.block
    chunks = n // length
    reached = min(ceil_div(decayed, length), chunks - 1)
    return shape, _Cut(chunks, length, max(length - decayed, 0) // shape.block, (reached - 1).bit_length())


@lru_cache(256)
def _coefficients(backend: OpenCLBackend, cascade: Cascade) -> View:
    return backend.constant(cascade.coefficients)


@lru_cache(256)
def _carries(backend: OpenCLBackend, cascade: Cascade, cut: _Cut) -> View:
    with np.errstate(under="ignore"):
        return backend.constant(carries(cascade, cut.length, cut.levels))


TABLE_CACHES += _coefficients.cache_clear, _carries.cache_clear


class _Job(NamedTuple):
    """All that decides the launches. A cascade's coefficients do not."""

    sections: int
    order: int
    is_sos: bool
    axis: int
    backwards: bool
    shape: _Shape
    cut: _Cut


def _program(
    backend: OpenCLBackend, job: _Job, shape: _Shape, source: Formula, target: View, file: str, *names: str
) -> tuple[list[Kernel], list[object], list[object]]:
    """Some kernels of a file, and their arguments for `IN_PARAMS` and for `OUT_PARAMS`."""
    dtype, states = target.dtype, job.sections * job.order
    others = tuple(each for each in range(len(target.shape)) if each != job.axis)
    groups = ((job.axis,), others) if shape.across else (others, (job.axis,))
    width = shape.width if shape.across else shape.span
    reader, writer = Reader(source.structure, groups, width), Writer([(dtype, target.layout)], groups, width)
    defines = type_defines(dtype, shape.width) | {key.upper(): each for key, each in shape._asdict().items()}
    defines |= {"SECTIONS": job.sections, "ORDER": job.order, "STATES": states, "IS_SOS": job.is_sos}
    is_transposed = shape.width > 1 and not shape.across
    transposes = generic_parts("permute/lanes.cl", dtype, width) if is_transposed else ()
    steps = define_lines(defines) + read("recurrence/step.cl")
    parts = (*type_parts(dtype, shape.width), *reader.parts, *writer.parts, *transposes, steps)
    all_states = target.size // target.shape[job.axis] * job.cut.chunks * states
    wide = source.structure.wide or max(target.size, all_states) >= NARROW_LIMIT // 2
    kernels = [backend.kernel(f"recurrence/{file}.cl", name, parts, wide=wide, **defines) for name in names]
    return kernels, reader.args(source), writer.args(target)


@planned
def _launch(
    backend: OpenCLBackend,
    job: _Job,
    source: Formula,
    coefficients: View,
    matrices: View | None,
    initial: View | None,
    target: View,
    final: View,
) -> None:
    shape, cut, dtype, n = job.shape, job.cut, target.dtype, target.shape[job.axis]
    lines, backwards = target.layout.size // n, int(job.backwards)
    # A CPU's work-items each have a long run, except in `carry.cl`.
    busy_group = min(_GPU_GROUP_SIZE, backend.traits.max_group_size)
    run_group = busy_group if backend.traits.gpu_shaped else 1

    def launch(kernel: Kernel, items: int, *args: object, group: int = run_group) -> None:
        backend.launch(kernel, ceil_div(items, group), group, *args)

    (kernel,), reads, writes = _program(backend, job, shape, source, target, "chunks", "recur_chunks")
    first_states = (None, 0) if initial is None else (initial.storage.mem, initial.offset)
    given, sizes = (coefficients.storage.mem, *first_states), (lines, n, cut.chunks, cut.length)
    # The vectors of a row are shared evenly, and among no fewer work-items than there are cores.
    vectors = ceil_div(lines, shape.width)
    bundles = max(ceil_div(vectors, shape.bundle), ceil_div(backend.traits.compute_units, cut.chunks))
    bundle = ceil_div(vectors, bundles)
    in_rows, in_runs = ceil_div(vectors, bundle) * cut.chunks, ceil_div(lines * cut.chunks, shape.width)

    def filter_chunks(starts: object, ends: object, first_bad: object, skipped: int) -> None:
        own = starts, ends, first_bad, *sizes, skipped, bundle, backwards
        launch(kernel, in_rows if shape.across else in_runs, *reads, *writes, *given, *own)

    if cut.chunks == 1:
        return filter_chunks(None, final.storage.mem, None, 0)

    scratch = [backend.empty((cut.chunks * final.layout.size,), dtype) for _ in range(2)]
    scratch.append(backend.empty((lines,), np.dtype(np.int32)))
    starts, ends, first_bad = (each.storage.mem for each in scratch)
    filter_chunks(None, starts, first_bad, cut.skipped_blocks)
    if matrices is not None:
        states = matrices.shape[1]
        count, element = lines * cut.chunks * states, type_defines(real_dtype(dtype))["S"]
        carry = backend.kernel("recurrence/carry.cl", "recur_carry", wide=count >= NARROW_LIMIT, S=element)
        for level in range(cut.levels):
            own = matrices.storage.mem, level, states, cut.chunks, count
            launch(carry, count, starts, ends, *own, group=busy_group)
            starts, ends = ends, starts
    filter_chunks(starts, ends, first_bad, 0)
    single, names = _Shape(False, 1, 1, 1, 1), ("recur_finish", "recur_fill")
    (finish, fill), reads, writes = _program(backend, job, single, source, target, "finish", *names)
    launch(finish, lines, *reads, *writes, *given, ends, final.storage.mem, first_bad, *sizes, backwards)
    launch(fill, lines * (cut.chunks + 1), *writes, first_bad, *sizes, backwards)


@recur.opencl
def _recur(
    backend: OpenCLBackend,
    source: Formula,
    cascade: Cascade,
    axis: int,
    backwards: bool,
    initial: View | None,
    target: View,
    final: View,
) -> None:
    shape, cut = _divide(backend.traits, cascade, target.layout, axis)
    job = _Job(cascade.sections, cascade.order, cascade.is_sos, axis, backwards, shape, cut)
    matrices = _carries(backend, cascade, cut) if cut.levels else None
    _launch(backend, job, source, _coefficients(backend, cascade), matrices, initial, target, final)
