"""Launches `take_rows.cl`."""

from collections.abc import Callable
from functools import lru_cache

from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.launchers.walks import CPU_RUN, GROUP_SIZE, flat_groups, vector_width
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.take_rows import take_rows
from gputensor.core.rounding import ceil_div
from gputensor.core.sizes import CACHE_SIZE
from gputensor.engine.binding import planned
from gputensor.engine.formula import Formula, Structure, is_wide
from gputensor.engine.layout import contiguous
from gputensor.engine.storage import View

# Four vectors of 16 bytes for each work-item cover the latency of two loads in a row.
_GPU_BATCH = 4


@lru_cache(CACHE_SIZE)
def _plan(
    backend: OpenCLBackend, table: Structure, index: Structure, wide: bool
) -> Callable[[Formula, Formula, View], None]:
    width, axes = vector_width(backend, table), ((0,), tuple(range(1, len(table.shape))))
    numbers, rows = Reader(index, flat_groups(index.shape), name="INDEX"), Reader(table, axes, width, "TABLE")
    (count,), (length, columns) = numbers.lengths, rows.lengths
    writer = Writer([(table.dtype, contiguous((count, columns)))], ((0,), (1,)), width)
    parts, vectors = numbers.parts + rows.parts + writer.parts, ceil_div(columns, width)
    kernel = backend.kernel("take_rows.cl", "take_rows", parts, wide=wide, WIDTH=width, BATCH=_GPU_BATCH)
    if backend.traits.gpu_shaped:
        run = group_size = min(GROUP_SIZE, backend.traits.max_group_size)
        groups = ceil_div(count * vectors, run * _GPU_BATCH)
    else:
        run, group_size = ceil_div(CPU_RUN, columns), 1
        groups = ceil_div(count, run)

    def launch(source: Formula, chosen: Formula, target: View) -> None:
        arguments = *numbers.args(chosen), *rows.args(source), *writer.args(target)
        backend.launch(kernel, groups, group_size, *arguments, length, count, vectors, run)

    return launch


@take_rows.opencl
@planned
def _take_rows(backend: OpenCLBackend, rows: View, index: Formula, target: View) -> None:
    table = Formula.of(rows)
    wide = table.structure.wide or index.structure.wide or is_wide(target)
    _plan(backend, table.structure, index.structure, wide)(table, index, target)
