"""Launches `extremes.cl`."""

from collections.abc import Sequence
from functools import lru_cache

from gputensor.backends.opencl.codegen.fuser import Reader
from gputensor.backends.opencl.codegen.source import memory_type, type_name, type_parts
from gputensor.backends.opencl.launchers.walks import (
    CPU_RUN,
    RESIDENT_ITEMS,
    large_group,
    unordered_reader,
    vector_width,
)
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.extremes import extremes
from gputensor.core.dtypes import DType
from gputensor.core.rounding import ceil_div
from gputensor.core.sizes import CACHE_SIZE
from gputensor.engine.formula import Formula, Structure
from gputensor.engine.queue import Kernel
from gputensor.engine.storage import View


@lru_cache(CACHE_SIZE)
def _plan(backend: OpenCLBackend, structure: Structure, dtype: DType) -> tuple[Reader, Kernel, int, int]:
    traits, width = backend.traits, vector_width(backend, structure)
    reader = unordered_reader(structure, width)
    # Large groups leave the host little to read.
    group_size = large_group(backend) if traits.gpu_shaped else 1
    share, most = (group_size * width, RESIDENT_ITEMS // group_size) if traits.gpu_shaped else (CPU_RUN, 4)
    kernel = backend.kernel(
        "extremes.cl",
        "extremes",
        (*type_parts(dtype), *reader.parts),
        wide=structure.wide,
        WIDTH=width,
        GROUP_SIZE=group_size,
        RESULT=type_name(dtype),
        STORED_RESULT=memory_type(dtype),
    )
    return reader, kernel, min(ceil_div(reader.lengths[0], share), most * traits.compute_units), group_size


@extremes.opencl
def _extremes(backend: OpenCLBackend, sources: Sequence[Formula], dtype: DType) -> View:
    plans = [_plan(backend, source.structure, dtype) for source in sources]
    groups = max([plan[2] for plan in plans])
    found = backend.empty((len(sources), 2 * groups), dtype)
    for number, (source, (reader, kernel, _, group_size)) in enumerate(zip(sources, plans, strict=True)):
        arguments = *reader.args(source), found.storage.mem, number * groups, reader.lengths[0]
        backend.launch(kernel, groups, group_size, *arguments)
    return found
