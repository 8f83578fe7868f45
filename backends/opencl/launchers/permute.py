"""Tiled kernels for a formula whose leaves run along another axis than its target.

The array is seen as a batch of matrices. The target runs along their columns, and the crossing leaves
down their rows. Only those leaves are transposed, in local memory or in registers; the formula runs in
the target's order.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gputensor.backends.opencl.codegen.addressing import Groups
from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.codegen.source import generic_parts, type_name
from gputensor.backends.opencl.launchers.elementwise import Targets
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import Traits
from gputensor.core.dtypes import DType
from gputensor.core.rounding import ceil_div, power_above, power_below
from gputensor.engine.aliases import Shape
from gputensor.engine.formula import LOAD, SCALAR, Structure
from gputensor.engine.layout import Layout, layout_of
from gputensor.engine.plan import Launch, Plan

Axes = tuple[int, ...]

# A smaller array stays in the nearest cache however it is walked.
_MIN_SIZE = 1 << 12
# A smaller matrix would leave most of a tile or block idle, and the plain map finds it in the cache.
_MIN_GPU_MATRIX, _MIN_CPU_MATRIX = 1 << 10, 1 << 7
# Each crossing leaf takes a tile or a block of registers. Any more are read in the target's order.
_MAX_CROSSING = 8
# A shared last axis that is shorter than a GPU's memory sector wastes the rest of it.
_SECTOR_BYTES, _MAX_INNER = 32, 4

_GPU_GROUP_SIZE = 256
# Bytes of leaves that a GPU thread has in flight: enough to cover the memory's latency, and few registers.
_GPU_THREAD_BYTES = 64
_REGISTER_BYTES = 4

# A CPU's block spans whole cache lines, so that no line has to survive until a later block.
_CPU_VECTOR_BYTES, _MAX_WIDTH = 64, 16
# A tile of this many elements repays its work-item's dispatch, and stays in the second cache and the TLB.
_CPU_TILE, _CPU_TILE_ROWS = 1 << 16, 256
# Up to this many rows or columns have shuffles of their own. More fill a square block well enough.
_MAX_FEW = 7


class _Axes(NamedTuple):
    """Each is listed slowest first."""

    batch: Axes
    rows: Axes
    columns: Axes
    #: A short last axis that both sides share.
    inner: Axes


class _Tiling(NamedTuple):
    kernel: str
    width: int
    #: The tile of one work-item ("blocks") or of one group ("tiles").
    rows: int
    columns: int
    group_size: int
    defines: dict[str, int]


def _fastest_first(layout: Layout) -> list[int]:
    moving = [axis for axis, stride in enumerate(layout.canonical.strides) if stride]
    return sorted(moving, key=lambda axis: abs(layout.strides[axis]))


def _length(shape: Shape, axes: Sequence[int]) -> int:
    return math.prod(shape[axis] for axis in axes)


def _split_axes(target: Layout, leaf: Layout, max_inner: int) -> _Axes | None:
    """The axes as matrices that the leaf crosses, if it does."""
    shape, written, read = target.shape, _fastest_first(target), _fastest_first(leaf)
    inner: Axes = ()
    if written and written[:1] == read[:1] and shape[written[0]] <= max_inner:
        inner, written, read = (written[0],), written[1:], read[1:]
    if not written or written[0] not in read[1:] or read[0] not in written:
        return None
    # The shorter side takes its next fastest axis, until each meets one that the other has.
    rows, columns = [read.pop(0)], [written.pop(0)]
    while growing := [
        (side, rest)
        for side, rest in ((columns, written), (rows, read))
        if rest and rest[0] not in rows + columns
    ]:
        side, rest = min(growing, key=lambda pair: _length(shape, pair[0]))
        side.append(rest.pop(0))
    taken = (*rows, *columns, *inner)
    batch = tuple(axis for axis in target.order or range(len(shape)) if axis not in taken)
    return _Axes(batch, tuple(rows[::-1]), tuple(columns[::-1]), inner)


def _crosses(leaf: Layout, axes: _Axes) -> bool:
    return 0 < abs(leaf.strides[axes.rows[-1]]) < abs(leaf.strides[axes.columns[-1]])


def _blocks(rows: int, columns: int, itemsize: int, repeatable: bool) -> _Tiling:
    """A CPU's tiling. `repeatable` says whether an element may be written twice."""
    width = min(_CPU_VECTOR_BYTES // itemsize, _MAX_WIDTH)
    few = min(width - 1, _MAX_FEW)
    few_rows = rows if rows <= few else 0
    few_columns = columns if columns <= few else 0
    while width > min(side for side in (rows, columns) if side > few):
        width //= 2
    down = width if few_rows else _CPU_TILE // width if few_columns else _CPU_TILE_ROWS
    defines = {"FEW_ROWS": few_rows, "FEW_COLUMNS": few_columns, "OVERLAP": repeatable}
    return _Tiling("blocks", width, down, _CPU_TILE // down, 1, defines)


def _tiles(traits: Traits, rows: int, columns: int, inner: int, itemsizes: list[int]) -> _Tiling | None:
    """A GPU's tiling, given the bytes that it holds for each leaf; or None if local memory is too small."""
    group_size = min(_GPU_GROUP_SIZE, power_below(traits.max_group_size))
    each = _GPU_THREAD_BYTES // power_above(sum(itemsizes)) // power_above(inner)
    size = group_size * max(each, 1)
    # As square as can be, unless a side is too short for that.
    down = min(power_above(rows), max(power_above(math.isqrt(size)), size // power_above(columns)))
    # One element of padding to each column puts a row's elements in different banks.
    across, pitch = size // down, (down + 1) * inner
    if across * pitch * sum(itemsizes) > traits.local_bytes:
        return None
    return _Tiling(
        "tiles", 1, down, across, group_size, {"INNER": inner, "PITCH": pitch, "GROUP": group_size}
    )


def _tiling(
    traits: Traits, shape: Shape, axes: _Axes, itemsizes: list[int], only_crossing: bool
) -> _Tiling | None:
    rows, columns, inner = (_length(shape, each) for each in axes[1:])
    if rows * columns < (_MIN_GPU_MATRIX if traits.gpu_shaped else _MIN_CPU_MATRIX):
        return None
    if traits.gpu_shaped:
        return _tiles(traits, rows, columns, inner, [max(each, _REGISTER_BYTES) for each in itemsizes])
    # Any other leaf may be the target itself, which must then be written only once.
    return _blocks(rows, columns, max(itemsizes), repeatable=only_crossing)


def _groups(axes: _Axes, tiling: _Tiling) -> tuple[Groups, Groups]:
    """The coordinates of the crossing leaves, and those of the formula and its targets."""
    batch, rows, columns, inner = axes
    return (
        (batch, columns + rows) if tiling.defines.get("FEW_ROWS") else (batch, columns, rows + inner),
        (batch, rows + columns) if tiling.defines.get("FEW_COLUMNS") else (batch, rows, columns + inner),
    )


def _argument_bytes(structure: Structure, more_views: int, wide: bool) -> int:
    """A bound: a pointer, an offset and strides for each view, and each axis's divisor for three accesses."""
    index, rank = 8 if wide else 4, len(structure.shape)
    scalars = sum(max(step[1].itemsize, 8) for step in structure.steps if step[0] == SCALAR)
    return (len(structure.layouts) + more_views) * (8 + index * (1 + rank)) + 9 * index * (rank + 1) + scalars


def crossing_of(
    traits: Traits, structure: Structure, targets: Targets, wide: bool
) -> tuple[_Axes, list[tuple[int, DType, int]], _Tiling] | None:
    """The axes, each load that crosses them and the tiling, or None where the plain map is as fast."""
    shape, layouts, target = structure.shape, structure.layouts, targets[0][1]
    if target.size < _MIN_SIZE:
        return None
    if target.order is None and all(each.order is None and each.strides[-1] == 1 for each in layouts):
        return None  # as nearly always, and a loop whose shapes change asks in each round
    loads = [(number, step[1], step[2]) for number, step in enumerate(structure.steps) if step[0] == LOAD]
    # The leaf that covers most memory has the first say.
    loads.sort(key=lambda load: (layouts[load[2]].low - layouts[load[2]].high) * load[1].itemsize)
    for _, dtype, leaf in loads:
        max_inner = min((_SECTOR_BYTES - 1) // dtype.itemsize, _MAX_INNER) if traits.gpu_shaped else 0
        if axes := _split_axes(target, layouts[leaf], max_inner):
            break
    else:
        return None
    crossing = sorted([load for load in loads if _crosses(layouts[load[2]], axes)][:_MAX_CROSSING])
    itemsizes = [dtype.itemsize for _, dtype, _ in loads]
    tiling = crossing and _tiling(traits, shape, axes, itemsizes, len(crossing) == len(loads))
    if not tiling or _argument_bytes(structure, len(crossing) + len(targets), wide) > traits.parameter_bytes:
        return None
    return axes, crossing, tiling


def plan(backend: OpenCLBackend, structure: Structure, targets: Targets, wide: bool) -> Plan | None:
    """The tiled launch, if there is one."""
    if (found := crossing_of(backend.traits, structure, targets, wide)) is None:
        return None
    (axes, crossing, tiling), shape, layouts = found, structure.shape, structure.layouts
    leaves = [leaf for _, _, leaf in crossing]
    across = structure.replace(
        steps=tuple((LOAD, dtype, k) for k, (_, dtype, _) in enumerate(crossing)),
        results=(0,),
        layouts=tuple(layouts[leaf] for leaf in leaves),
    )
    # The formula's own reads of the crossing leaves go unused, so they get the cheapest layout.
    still = layout_of(shape, (0,) * len(shape))
    along = structure.replace(layouts=tuple(still if k in leaves else x for k, x in enumerate(layouts)))
    read, written = _groups(axes, tiling)
    width = tiling.width
    cross, reader = Reader(across, read, width, "CROSS"), Reader(along, written, width)
    writer = Writer(targets, written, width)

    parts = cross.parts + reader.parts + writer.parts
    batches, rows, columns = (_length(shape, each) for each in axes[:3])
    count = batches * ceil_div(rows, tiling.rows) * ceil_div(columns, tiling.columns)
    if tiling.kernel == "blocks":
        parts += tuple(
            part for _, dtype, _ in crossing for part in generic_parts("permute/lanes.cl", dtype, width)
        )
    listed = " ".join(
        f"X({k}, {number}, {type_name(dtype, width)})" for k, (number, dtype, _) in enumerate(crossing)
    )
    defines = {
        "CROSSING(X)": listed,
        "WIDTH": width,
        "ROWS": tiling.rows,
        "COLUMNS": tiling.columns,
        **tiling.defines,
    }
    kernel = backend.kernel(
        f"permute/{tiling.kernel}.cl", f"permute_{tiling.kernel}", parts, wide=wide, **defines
    )
    arguments = *cross.slots(0, leaves), *reader.slots(), *writer.slots, rows, columns
    return Plan(backend, [Launch(kernel, count, tiling.group_size, *arguments)])
