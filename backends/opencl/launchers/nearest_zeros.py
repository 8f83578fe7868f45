"""Launches `nearest_zeros.cl`, for each axis after the first."""

import math

import numpy as np

from gputensor.backends.opencl.codegen.source import element_type
from gputensor.backends.opencl.launchers.walks import CPU_RUN, GROUP_SIZE
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.nearest_zeros import nearest_zeros, site_bits
from gputensor.core.dtypes import FLOAT64, INT32
from gputensor.core.rounding import ceil_div
from gputensor.engine.binding import planned
from gputensor.engine.formula import Formula, is_wide
from gputensor.engine.plan import run_formula
from gputensor.engine.storage import View

# Each launch of the search takes this many times as many elements as the one before, so that a warp's
# work-items mostly search one stretch.
_REFINEMENT = 32
# One warp, so that a few thousand lines reach every unit of a GPU.
_GPU_LINE_GROUP = 32
# With this many lines for each of a GPU's units, walking them is faster than the search.
_LINES_TO_FILL = 256
# A CPU's work-item takes at least this many lines, which share their cache lines if they lie side by side.
_LEAST_CPU_LINES = 64


def _steps(length: int) -> list[int]:
    """Every how many elements each launch of the search takes one."""
    steps = [1]
    while steps[0] * _REFINEMENT < length:
        steps.insert(0, steps[0] * _REFINEMENT)
    return steps


@nearest_zeros.opencl
@planned
def _nearest_zeros(
    backend: OpenCLBackend, sites: Formula, spacings: tuple[float, ...], settles_ties: bool, target: View
) -> None:
    shape, traits, is_spaced = target.shape, backend.traits, any(each != 1 for each in spacings)
    has_many_lines = target.size // max(shape[1:]) >= traits.compute_units * _LINES_TO_FILL
    walks = not traits.gpu_shaped or has_many_lines or (settles_ties and is_spaced)
    is_whole = not (walks or is_spaced) and sum(n * n for n in shape) < np.iinfo(INT32).max
    cost, shifts = INT32 if is_whole else FLOAT64, site_bits(shape)[1:]
    # The search goes from one array to the other, and must end in the target.
    source, other = target, backend.empty(shape, target.dtype) if traits.gpu_shaped else target
    if not walks and len(shape) % 2 == 0:
        source, other = other, source
    run_formula(backend, sites, [source])
    for axis in range(1, len(shape)):
        numbers, length, inner = range(axis + 1), shape[axis], math.prod(shape[axis + 1 :])
        kernel = backend.kernel(
            "nearest_zeros.cl",
            "walk_envelopes" if walks else "search_envelopes",
            wide=is_wide(target),
            AXIS=axis,
            SITE=element_type(target.dtype),
            AXIS_PARAMS=", ".join(f"idx_t length{k}, idx_t shift{k}, COST spacing{k}" for k in numbers),
            **{
                f"{name.upper()}S": "{" + ", ".join(f"{name}{k}" for k in numbers) + "}"
                for name in ("length", "shift", "spacing")
            },
            COST=element_type(cost),
            FARTHEST="INT_MAX" if is_whole else "INFINITY",
            IS_SPACED=is_spaced,
            WALKS=walks,
        )
        sizes = [*(each for k in numbers for each in (shape[k], shifts[k], cost.type(spacings[k]))), inner]
        lines = target.size // length
        if not walks:
            group_size, steps = min(GROUP_SIZE, traits.max_group_size), _steps(length)
            for step, coarser in zip(steps, [0, *steps], strict=False):
                count, arrays = lines * ceil_div(length, step), (source.storage.mem, other.storage.mem)
                backend.launch(
                    kernel, ceil_div(count, group_size), group_size, *arrays, *sizes, count, step, coarser
                )
            source, other = other, source
            continue
        if traits.gpu_shaped:
            run, group_size = 1, min(_GPU_LINE_GROUP, traits.max_group_size)
        else:
            run = min(max(CPU_RUN // length, _LEAST_CPU_LINES), ceil_div(lines, traits.compute_units))
            group_size, other = 1, backend.empty((ceil_div(lines, run), length), target.dtype)
        arrays = target.storage.mem, other.storage.mem
        backend.launch(kernel, ceil_div(lines, run * group_size), group_size, *arrays, *sizes, lines, run)
