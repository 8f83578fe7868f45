"""Launches the kernels of `kernels_cl/windows/`."""

import math
from collections.abc import Callable
from functools import lru_cache

from gputensor.backends.opencl.codegen.addressing import Groups
from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.codegen.source import element_type, read, type_defines
from gputensor.backends.opencl.launchers.elementwise import Targets
from gputensor.backends.opencl.launchers.walks import CPU_RUN, GROUP_SIZE, vector_width
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.windows import Windows, fold_windows, window_extremes
from gputensor.core.rounding import ceil_div, power_below
from gputensor.core.sizes import CACHE_SIZE
from gputensor.engine.binding import planned
from gputensor.engine.formula import NARROW_LIMIT, Formula, Structure
from gputensor.engine.patterns import magic_for
from gputensor.engine.storage import View


def _groups(rank: int, first: int, count: int) -> Groups:
    """The outer axes, `count` single ones, and the inner axes."""
    end = first + count
    return tuple(range(first)), *((axis,) for axis in range(first, end)), tuple(range(end, rank))


@lru_cache(CACHE_SIZE)
def _plan(
    backend: OpenCLBackend, source: Structure, windows: Windows, targets: Targets, largest: bool | None
) -> Callable[..., None]:
    """The search for extremes or, if `largest` is None, the fold."""
    axis, layout = windows.axis, targets[0][1]
    lines, columns = math.prod(layout.shape[: axis + 1]), layout.shape[axis + 1]
    inner = layout.size // (lines * columns)
    width = min(vector_width(backend, source), power_below(inner))
    reader = Reader(source, _groups(len(source.shape), axis, 4 if largest is None else 2), width)
    writers = [
        Writer([target], _groups(len(layout.shape), axis, 2), width, name)
        for target, name in zip(targets, ("OUT", "PLACE"), strict=False)
    ]
    parts = (*reader.parts, *(part for each in writers for part in each.parts), read("windows/walk.cl"))
    reach = max(
        n * step + size for n, step, size in zip(windows.grid, windows.stride, windows.size, strict=True)
    )
    wide = source.wide or max(layout.size, reach) >= NARROW_LIMIT
    if largest is None:
        kernel = backend.kernel("windows/fold.cl", "fold_windows", parts, wide=wide, WIDTH=width)
    else:
        own = {"LARGEST": largest, "PLACE_ELEMENT": element_type(targets[1][0])}
        defines = type_defines(source.dtype, width) | own
        kernel = backend.kernel("windows/extremes.cl", "window_extremes", parts, wide=wide, **defines)
    vectors, run = ceil_div(inner, width), ceil_div(CPU_RUN, columns * inner)
    group_size = min(GROUP_SIZE, backend.traits.max_group_size) if backend.traits.gpu_shaped else 1
    groups = (
        ceil_div(lines * columns * vectors, group_size) if backend.traits.gpu_shaped else ceil_div(lines, run)
    )
    divisors = *windows.stride, layout.shape[axis], columns, vectors
    sizes = [*windows.image, *windows.grid, *windows.size, *windows.before]
    sizes += [*(value for each in divisors for value in (each, *magic_for(each))), lines, run]

    def launch(formula: Formula, *views: View) -> None:
        results = [arg for writer, view in zip(writers, views, strict=True) for arg in writer.args(view)]
        backend.launch(kernel, groups, group_size, *reader.args(formula), *results, *sizes)

    return launch


@fold_windows.opencl
@planned
def _fold_windows(backend: OpenCLBackend, values: Formula, windows: Windows, image: View) -> None:
    _plan(backend, values.structure, windows, ((image.dtype, image.layout),), None)(values, image)


@window_extremes.opencl
@planned
def _window_extremes(
    backend: OpenCLBackend, image: Formula, windows: Windows, largest: bool, values: View, places: View
) -> None:
    targets = (values.dtype, values.layout), (places.dtype, places.layout)
    _plan(backend, image.structure, windows, targets, largest)(image, values, places)
