"""Launches `map.cl`: an elementwise formula, walked in the order of its target."""

from gputensor.backends.opencl.codegen.functions import UserCall
from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import GPU_VECTOR_BYTES
from gputensor.core.dtypes import DType
from gputensor.engine.formula import APPLY, GATHER, LOAD, Structure
from gputensor.engine.layout import Layout
from gputensor.engine.plan import Launch, Plan

Targets = tuple[tuple[DType, Layout], ...]

_GPU_GROUP_SIZE = 256
# Two AVX2 registers of floats: enough independent work to hide the latency of a long formula.
_CPU_WIDTH = 16
# Elements for each CPU work-item: long enough to repay its dispatch, short enough to share out.
_CPU_RUN = 1 << 14


def _has_users_code(structure: Structure) -> bool:
    """Whether it has scalar code, which in our own vectors would run a lane at a time."""
    codes = (code for step in structure.steps if step[0] == APPLY for code in step[1].op.code.values())
    return any(isinstance(code, UserCall) for code in codes)


def plan(backend: OpenCLBackend, structure: Structure, targets: Targets, wide: bool) -> Plan:
    layout = targets[0][1]
    stored = [step[1] for step in structure.steps if step[0] in (LOAD, GATHER)] + [
        dtype for dtype, _ in targets
    ]
    itemsize = max(dtype.itemsize for dtype in stored)
    if backend.traits.gpu_shaped:
        width, group_size = GPU_VECTOR_BYTES // itemsize, min(_GPU_GROUP_SIZE, backend.traits.max_group_size)
        run = width
    elif backend.traits.vectorises_work_items and _has_users_code(structure):
        width, group_size, run = 1, backend.traits.max_group_size, 1
    else:
        width, group_size, run = _CPU_WIDTH if itemsize <= 4 else _CPU_WIDTH // 2, 1, _CPU_RUN
    groups = (layout.order or tuple(range(len(layout.shape))),)
    reader, writer = Reader(structure, groups, width), Writer(targets, groups, width)
    kernel = backend.kernel("map.cl", "map", reader.parts + writer.parts, wide=wide, WIDTH=width, RUN=run)
    count = -(-layout.size // (run * group_size))
    return Plan(backend, [Launch(kernel, count, group_size, *reader.slots(), *writer.slots, layout.size)])
