"""Launches the kernels of `kernels_cl/splines/`."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from gputensor.backends.opencl.codegen.addressing import Groups
from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.codegen.source import (
    element_type,
    memory_type,
    read,
    type_defines,
    type_name,
    type_parts,
)
from gputensor.backends.opencl.launchers.walks import GROUP_SIZE
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import Traits
from gputensor.backends.primitives.boundary import CONSTANT, MIRROR
from gputensor.backends.primitives.splines import POLES, Prefilter, Spline, interpolate, prefilter
from gputensor.core.dtypes import FLOAT64, INT32, DType
from gputensor.core.rounding import ceil_div, power_above, power_below
from gputensor.core.sizes import CACHE_SIZE
from gputensor.engine.aliases import Shape
from gputensor.engine.binding import planned
from gputensor.engine.formula import Formula, Structure, is_wide
from gputensor.engine.layout import contiguous
from gputensor.engine.plan import run_formula
from gputensor.engine.storage import View

# A tile's points and its usual width, on a GPU and on a CPU. Its taps stay in the first-level cache.
_GPU_TILE, _CPU_TILE = (2048, 32), (4096, 128)
# Two AVX2 registers of points.
_CPU_LANES = 8
# A shorter last axis, such as one of colours, makes a row together with those before it.
_LEAST_ROW = 16
# The most bytes that an argument of a reader or a writer takes.
_ARGUMENT_BYTES = 8
# The prefilter's WIDTH, RUN and BATCH. A GPU has few lines for its size, so each keeps many loads under way.
_GPU_LINES = 1, 1, 16
# A CPU takes a page of lines that lie side by side. Where they lie apart it takes four, since more streams
# than that, a power of two apart, would evict each other from the cache.
_CPU_NEAR_LINES, _CPU_APART_LINES = (8, 64, 2), (4, 1, 4)
# Whole lines get groups of one warp, so that a few thousand of them reach every unit of a GPU.
_GPU_LINE_GROUP, _GPU_STRETCH_GROUP = 32, 128
# A stretch's least length, and how many of them keep a compute unit busy.
_GPU_STRETCH, _CPU_STRETCH = (64, 512), (4096, 16)
# Fewer stretches to a line would not repay the sums at their ends.
_LEAST_STRETCHES = 4
# A term that is this much smaller than the samples changes no bit of a sum of them.
_NEGLIGIBLE = 2.0**-80


def _stored(backend: OpenCLBackend, formula: Formula) -> Formula:
    view = backend.empty(formula.shape, formula.dtype)
    run_formula(backend, formula, [view])
    return Formula.of(view)


def _is_plain(structure: Structure) -> bool:
    return len(structure.steps) == 1 and all(each.contiguous for each in structure.layouts)


def _rows_and_columns(shape: Shape) -> Groups:
    split = len(shape) - 1
    while split and math.prod(shape[split:]) < _LEAST_ROW:
        split -= 1
    return tuple(range(split)), tuple(range(split, len(shape)))


def _listed(items: Sequence[str]) -> str:
    return "{" + ", ".join(items) + "}"


def _tiles(traits: Traits, rows: int, columns: int) -> tuple[int, int, tuple[int, ...]]:
    """The number of work-groups, their size, and the kernel's last arguments."""
    size, width = _GPU_TILE if traits.gpu_shaped else _CPU_TILE
    group_size = power_below(min(GROUP_SIZE, traits.max_group_size)) if traits.gpu_shaped else 1
    width = min(max(width, size // power_above(rows)), power_above(columns))
    width = min(width, group_size) if traits.gpu_shaped else width
    height, across = size // width, ceil_div(columns, width)
    return (
        ceil_div(rows, height) * across,
        group_size,
        (rows, columns, height, width.bit_length() - 1, across),
    )


@lru_cache(CACHE_SIZE)
def _plan(
    backend: OpenCLBackend,
    stored: DType,
    points: tuple[Structure, ...],
    order: int,
    rank: int,
    masks: bool,
    dtype: DType,
    wide: bool,
) -> Callable[..., None] | None:
    """The launch, unless the coordinates' formulas need more arguments than a kernel can have."""
    numbers, lanes = range(len(points)), 1 if backend.traits.gpu_shaped else _CPU_LANES
    axes = _rows_and_columns(points[0].shape)
    readers = [Reader(each, axes, lanes, f"X{k}") for k, each in enumerate(points)]
    needed = sum(len(each.slots()) + 2 for each in readers) * _ARGUMENT_BYTES
    if needed > backend.argument_bytes and not all(map(_is_plain, points)):
        return None
    writer = Writer([(dtype, contiguous(points[0].shape))], axes, lanes)
    parts = [*(part for each in readers for part in each.parts), *writer.parts]
    defines = {
        "ORDER": order,
        "RANK": rank,
        "FIXED": len(points) - rank,
        "ROWS": (order + 1) ** (rank - 1),
        "MASKS": masks,
        "POINT_PARAMS": ", ".join(f"X{k}_PARAMS" for k in numbers),
        "POINT(r, c)": _listed([f"CONVERT(double, X{k}_READ(r, c))" for k in numbers]),
        "AXIS_PARAMS": ", ".join(f"idx_t length{k}, idx_t stride{k}" for k in numbers),
        "LENGTHS": _listed([f"length{k}" for k in numbers]),
        "STRIDES": _listed([f"stride{k}" for k in numbers]),
        "STORED": memory_type(stored),
        "GATHER": f"{type_name(stored, lanes)}_gather",
        "RESULT": element_type(dtype),
        "RESULT_BITS": 8 * dtype.itemsize,
        "RESULT_KIND": f"'{dtype.kind}'",
        **type_defines(FLOAT64, lanes),
    }
    parts += [*type_parts(stored, lanes), *type_parts(FLOAT64, lanes), read("boundary.cl")]
    kernel = backend.kernel("splines/interpolate.cl", "interpolate", tuple(parts), wide=wide, **defines)
    groups, group_size, tiles = _tiles(backend.traits, *readers[0].lengths)

    def launch(formulas: Sequence[Formula], target: View, *others: Any) -> None:
        inputs = [arg for reader, each in zip(readers, formulas, strict=True) for arg in reader.args(each)]
        backend.launch(kernel, groups, group_size, *inputs, *writer.args(target), *others, *tiles)

    return launch


@interpolate.opencl
@planned
def _interpolate(
    backend: OpenCLBackend, table: View, coordinates: Sequence[Formula], spline: Spline, target: View
) -> None:
    axes = [*(axis for axis in range(len(table.shape)) if axis not in spline.axes), *spline.axes]
    points = [coordinates[axis] for axis in axes]
    wide = is_wide(table) or is_wide(target) or any(each.structure.wide for each in points)
    kind = spline.order, len(spline.axes), spline.beyond == CONSTANT, target.dtype, wide
    if (launch := _plan(backend, table.dtype, tuple(each.structure for each in points), *kind)) is None:
        return _interpolate(backend, table, [_stored(backend, each) for each in coordinates], spline, target)
    sizes = [number for axis in axes for number in (table.shape[axis], table.layout.strides[axis])]
    modes = spline.fold, spline.beyond, np.float64(spline.outside)
    launch(points, target, table.storage.mem, table.offset, *sizes, *modes)


def _stretch(traits: Traits, length: int, lines: int) -> int:
    """The length of the stretches that lines are best cut into, or 0."""
    least, items_each = _GPU_STRETCH if traits.gpu_shaped else _CPU_STRETCH
    items = traits.compute_units * items_each
    # An odd length keeps the stretches out of each other's places in the cache.
    stretch = max(length * lines // items - 1, least) | 1
    return stretch if stretch * _LEAST_STRETCHES <= length else 0


def _filter_axis(backend: OpenCLBackend, source: Formula, axis: int, how: Prefilter, target: View) -> None:
    own, shape, traits = Formula.of(target), target.shape, backend.traits
    length, lines, inner = shape[axis], target.size // shape[axis], math.prod(shape[axis + 1 :])
    stretch, group_size = 0 if how.is_exact else _stretch(traits, length, lines), 1
    if traits.gpu_shaped:
        width, run, batch = _GPU_LINES
        group_size = min(_GPU_STRETCH_GROUP if stretch else _GPU_LINE_GROUP, traits.max_group_size)
    elif stretch:
        width, run, batch = 1, 1, 1
    else:
        width, run, batch = _CPU_NEAR_LINES if inner >= _CPU_NEAR_LINES[0] else _CPU_APART_LINES
    axes = (axis,), tuple(other for other in range(len(shape)) if other != axis)
    back, writer = (
        Reader(own.structure, axes, width, "OWN"),
        Writer([(own.dtype, target.layout)], axes, width),
    )
    count = ceil_div(length, stretch or length)

    def launch(name: str, reader: Reader, *arguments: Any) -> None:
        parts = (*reader.parts, *back.parts, *writer.parts, read("boundary.cl"))
        defines = {"WIDTH": width, "SUFFIX": width if width > 1 else "", "RUN": run, "BATCH": batch}
        wide = source.structure.wide or is_wide(target)
        kernel = backend.kernel("splines/prefilter.cl", name, parts, wide=wide, CUTS=bool(stretch), **defines)
        backend.launch(kernel, ceil_div(lines * count, width * run * group_size), group_size, *arguments)

    gain = math.prod((1 - pole) * (1 - 1 / pole) for pole in POLES[how.order])
    for pole in POLES[how.order]:
        reader, horizon = Reader(source.structure, axes, width), math.ceil(math.log(_NEGLIGIBLE, -pole))
        arrays, factors = (
            (*reader.args(source), *back.args(own), *writer.args(target)),
            np.array([pole, gain]),
        )
        if stretch:
            sides, flags = backend.empty((lines * count, 2), FLOAT64), backend.empty((lines,), INT32)
            sizes = sides.storage.mem, flags.storage.mem, length, lines, stretch, count, int(inner == 1)
            launch("open_stretches", reader, *reader.args(source), *sizes, how.mode, horizon, *factors)
            launch("filter_stretches", reader, *arrays, *sizes, *factors)
            launch("spoil_stretches", reader, *writer.args(target), *sizes)
        else:
            far = np.float64(pole ** (length - (how.mode == MIRROR)))
            launch(
                "prefilter",
                reader,
                *arrays,
                length,
                lines,
                how.mode,
                horizon,
                int(how.overwrites),
                *factors,
                far,
            )
        source, gain = own, 1.0


@prefilter.opencl
@planned
def _prefilter(
    backend: OpenCLBackend, source: Formula, axes: tuple[int, ...], how: Prefilter, target: View
) -> None:
    for axis in axes:
        _filter_axis(backend, source, axis, how, target)
        source = Formula.of(target)
