"""Launches `sort/search.cl`."""

from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.codegen.source import generic_parts, memory_type
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.sort import search
from gputensor.core.rounding import ceil_div
from gputensor.engine.formula import Formula, is_wide
from gputensor.engine.storage import View

# Searches in flight, elements for each work-item, and work-items in a group.
_GPU_SHAPE = (2, 2, 256)
_CPU_SHAPE = (16, 1 << 12, 1)


@search.opencl
def _search(backend: OpenCLBackend, table: View, needles: Formula, target: View, right: bool) -> None:
    if not target.size:
        return
    width, run, group_size = _GPU_SHAPE if backend.traits.gpu_shaped else _CPU_SHAPE
    group_size = min(group_size, backend.traits.max_group_size)
    groups, dtype = (tuple(range(len(target.shape))),), table.dtype
    reader = Reader(needles.structure, groups, width)
    writer = Writer([(target.dtype, target.layout)], groups, width)
    kernel = backend.kernel(
        "sort/search.cl",
        "search",
        reader.parts + writer.parts + generic_parts("sort/key.cl", dtype, width),
        wide=needles.structure.wide or is_wide(table) or is_wide(target),
        STORED=memory_type(dtype),
        PAIRED=dtype.kind == "c",
        BEFORE="<=" if right else "<",
        WIDTH=width,
        RUN=run,
    )
    args = (*reader.args(needles), *writer.args(target), table.storage.mem, table.offset, table.size)
    backend.launch(kernel, ceil_div(target.size, run * group_size), group_size, *args, target.size)
