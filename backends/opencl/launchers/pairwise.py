"""Launches `pairwise.cl`."""

import numpy as np

from gputensor.backends.opencl.codegen.fuser import Reader
from gputensor.backends.opencl.codegen.source import type_defines, type_parts
from gputensor.backends.opencl.launchers.walks import CPU_RUN
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.pairwise import METRICS, pairwise
from gputensor.core.dtypes import FLOAT64
from gputensor.core.rounding import ceil_div, power_above, power_below
from gputensor.engine.binding import planned
from gputensor.engine.formula import Formula, is_wide
from gputensor.engine.storage import View

# A block's rows, vectors and their width. On a CPU its sums fill eight AVX2 registers.
_GPU_BLOCK, _CPU_BLOCK = (8, 4, 1), (4, 1, 8)
# A warp lies along the columns, so that it reads one value of A, and a run of B.
_GPU_GROUP, _GPU_ACROSS = 128, 32
# Smaller blocks are used until a GPU has about this many work-items for each compute unit.
_ENOUGH_ITEMS = 512
# Up to this power, multiplying is quicker than `pow`.
_MOST_MULTIPLIED = 8
# These have a division or a call in each term, or two sums, so a large block would only be slow to compile.
_HEAVY = ("minkowski", "canberra", "braycurtis", "jaccard")


@pairwise.opencl
@planned
def _pairwise(
    backend: OpenCLBackend,
    metric: str,
    a: Formula,
    b: Formula,
    weights: Formula | None,
    power: float,
    target: View,
) -> None:
    traits, (height, depth), (_, width) = backend.traits, a.shape, b.shape
    rows, vectors, lanes = _GPU_BLOCK if traits.gpu_shaped else _CPU_BLOCK
    rows, lanes = (
        min(rows // (2 if metric in _HEAVY else 1), power_above(height)),
        min(lanes, power_below(width)),
    )
    if traits.gpu_shaped:
        group, run = min(_GPU_GROUP, power_below(traits.max_group_size)), 1
        if height * width < rows * vectors * _ENOUGH_ITEMS * traits.compute_units:
            rows, vectors = min(rows, 2), 1
        across = group if height <= rows else min(_GPU_ACROSS, group)
    else:
        group, across, run = 1, 1, ceil_div(CPU_RUN, rows * lanes * depth)
    readers = [Reader(a.structure, ((0,), (1,)), 1, "A"), Reader(b.structure, ((0,), (1,)), lanes, "B")]
    formulas = [a, b]
    if weights is not None:
        readers.append(Reader(weights.structure, ((0,),), 1, "WEIGHTS"))
        formulas.append(weights)
    is_condensed = len(target.shape) == 1
    kernel = backend.kernel(
        "pairwise.cl",
        "pairwise",
        (*type_parts(FLOAT64, lanes), *(part for each in readers for part in each.parts)),
        wide=is_wide(target) or any(each.structure.wide for each in formulas),
        **type_defines(FLOAT64, lanes),
        METRIC=METRICS.index(metric),
        POWER=int(power) if metric == "minkowski" and power in range(_MOST_MULTIPLIED + 1) else 0,
        WEIGHTED=weights is not None,
        CONDENSED=is_condensed,
        ROWS=rows,
        VECTORS=vectors,
        ACROSS=across,
    )
    groups = ceil_div(width, across * vectors * lanes) * ceil_div(height, group // across * run * rows)
    inputs = [arg for reader, each in zip(readers, formulas, strict=True) for arg in reader.args(each)]
    out = target.storage.mem, target.offset, *((0, 1) if is_condensed else target.layout.strides)
    backend.launch(kernel, groups, group, *inputs, *out, height, width, depth, np.float64(power), run)
