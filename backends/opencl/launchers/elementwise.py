"""Launches `map.cl`: an elementwise formula, walked in the order of its target."""

import math

from gputensor.backends.opencl.codegen.addressing import Groups
from gputensor.backends.opencl.codegen.functions import UserCall
from gputensor.backends.opencl.codegen.fuser import STORED, Reader, Writer
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import GPU_VECTOR_BYTES
from gputensor.core.dtypes import DType
from gputensor.core.rounding import ceil_div
from gputensor.engine.formula import APPLY, Structure
from gputensor.engine.layout import Layout
from gputensor.engine.plan import Launch, Plan

Targets = tuple[tuple[DType, Layout], ...]

_GPU_GROUP_SIZE = 256
# Two AVX2 registers of floats: enough independent work to hide the latency of a long formula.
_CPU_WIDTH = 16
# Elements for each CPU work-item: long enough to repay its dispatch, short enough to share out.
_CPU_RUN = 1 << 14
# A row's last vector is seldom full, so rows are walked one by one only if they have this many. Where the
# target has no gaps, a flat walk has fewer such vectors, and a row must have twice as many.
_LEAST_ROW = 4


def _has_users_code(structure: Structure) -> bool:
    """Whether it has scalar code, which in our own vectors would run a lane at a time."""
    codes = (code for step in structure.steps if step[0] == APPLY for code in step[1].op.code.values())
    return any(isinstance(code, UserCall) for code in codes)


def _rows_and_columns(structure: Structure, targets: Targets, axes: tuple[int, ...], width: int) -> Groups:
    """The axes in two groups, if every operand runs evenly along the last few, and those make a long row."""
    shape, layouts = structure.shape, [*structure.layouts, *(layout for _, layout in targets)]
    axes = tuple(axis for axis in axes if shape[axis] != 1)
    for split in range(len(axes) - 1, 0, -1):
        outer, inner = axes[split - 1], axes[split]
        if any(each.strides[outer] != each.strides[inner] * shape[inner] for each in layouts):
            least = _LEAST_ROW * width * (2 if targets[0][1].dense else 1)
            is_long = math.prod(shape[axis] for axis in axes[split:]) >= least
            return (axes[:split], axes[split:]) if is_long else (axes,)
    return (axes,)


def plan(backend: OpenCLBackend, structure: Structure, targets: Targets, wide: bool) -> Plan:
    layout = targets[0][1]
    stored = [step[1] for step in structure.steps if step[0] in STORED] + [dtype for dtype, _ in targets]
    itemsize = max(dtype.itemsize for dtype in stored)
    if backend.traits.gpu_shaped:
        width, group_size = GPU_VECTOR_BYTES // itemsize, min(_GPU_GROUP_SIZE, backend.traits.max_group_size)
        run = width
    elif backend.traits.vectorises_work_items and _has_users_code(structure):
        width, group_size, run = 1, backend.traits.max_group_size, 1
    else:
        width, group_size, run = _CPU_WIDTH if itemsize <= 4 else _CPU_WIDTH // 2, 1, _CPU_RUN
    axes = layout.order or tuple(range(len(layout.shape)))
    groups = _rows_and_columns(structure, targets, axes, width) if run == _CPU_RUN else (axes,)
    reader, writer = Reader(structure, groups, width), Writer(targets, groups, width)
    defines = {"WIDTH": width, "RUN": run, "BY_ROWS": len(groups) == 2}
    kernel = backend.kernel("map.cl", "map", reader.parts + writer.parts, wide=wide, **defines)
    if len(groups) == 1:
        count, sizes = ceil_div(layout.size, run * group_size), [layout.size]
    else:
        rows, length = reader.lengths
        rows_each, shares = max(run // length, 1), ceil_div(length, run)
        count, sizes = ceil_div(rows, rows_each) * shares, [rows, length, rows_each, shares]
    return Plan(backend, [Launch(kernel, count, group_size, *reader.slots(), *writer.slots, *sizes)])
