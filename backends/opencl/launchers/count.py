"""Launches `scatter/count.cl`: how often each bin occurs."""

import numpy as np

from gputensor.backends.opencl.launchers.walks import (
    CPU_RUN,
    CPU_WIDTH,
    atomic_parts,
    fill,
    plan_tally,
    unordered_reader,
    vector_width,
)
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.scatter import count
from gputensor.core.rounding import ceil_div
from gputensor.engine.formula import Formula, is_wide
from gputensor.engine.storage import View

# Four copies hide the latency of a store that is loaded again, and up to this many bins they fit in L1.
_CPU_COPIES = 4
_CPU_COPIED_BINS = 1 << 11
# A CPU work-item's counts have 32 bits.
_MAX_CPU_RUN = 1 << 30
# Entries in a cache line: no two work-items' tables share one.
_LINE = 16


def _count_on_gpu(backend: OpenCLBackend, index: Formula, counts: View, wide: bool) -> None:
    width = vector_width(backend, index.structure)
    reader = unordered_reader(index.structure, width)
    (size,) = reader.lengths
    tally = plan_tally(backend, ceil_div(size, width), counts.size, 4)
    parts = (*atomic_parts(), *reader.parts)
    kernel = backend.kernel("scatter/count.cl", "count_bins", parts, wide=wide, WIDTH=width, **tally.defines)
    fill(backend, counts, np.int64(0))
    arguments = *reader.args(index), counts.storage.mem, size, counts.size, tally.spread
    backend.launch(kernel, tally.groups, tally.group_size, *arguments)


def _count_on_cpu(backend: OpenCLBackend, index: Formula, counts: View, wide: bool) -> None:
    reader, bins = unordered_reader(index.structure, CPU_WIDTH), counts.size
    (size,) = reader.lengths
    copies = _CPU_COPIES if bins <= _CPU_COPIED_BINS else 1
    pitch = ceil_div(bins * copies, _LINE) * _LINE
    run = min(max(ceil_div(size, backend.traits.compute_units), CPU_RUN, pitch), _MAX_CPU_RUN)
    run = ceil_div(run, CPU_WIDTH) * CPU_WIDTH
    items = ceil_div(size, run)
    tables = backend.empty((items * pitch,), np.dtype(np.uint32))
    options = {"WIDTH": CPU_WIDTH, "COPIES": copies}
    kernel = backend.kernel("scatter/count.cl", "count_bins", reader.parts, wide=wide, **options)
    backend.launch(kernel, items, 1, *reader.args(index), tables.storage.mem, size, pitch, run)
    kernel = backend.kernel("scatter/count.cl", "add_tables", reader.parts, wide=wide, **options)
    arguments = tables.storage.mem, counts.storage.mem, bins, pitch, CPU_RUN, items
    backend.launch(kernel, ceil_div(bins, CPU_RUN), 1, *arguments)


@count.opencl
def _count(backend: OpenCLBackend, index: Formula, counts: View) -> None:
    launch = _count_on_gpu if backend.traits.gpu_shaped else _count_on_cpu
    launch(backend, index, counts, index.structure.wide or is_wide(counts))
