"""Launches `filters/stencil.cl` and `filters/running_mean.cl`."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.base import TABLE_CACHES
from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.codegen.source import define_lines, read, type_defines, type_parts
from gputensor.backends.opencl.launchers.filter_tiles import (
    CPU_SHARES,
    MAX_PLANS,
    Target,
    Tiling,
    converting,
    simple,
)
from gputensor.backends.opencl.launchers.walks import CPU_WIDTH
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.stencil import MEAN, SUM, Window, cast, stencil, weights_from
from gputensor.core.dtypes import FLOAT64, DType
from gputensor.core.rounding import ceil_div
from gputensor.engine.formula import NARROW_LIMIT, Formula, Structure
from gputensor.engine.storage import View

# Results for each work-item of a GPU, which share the loads of a weight and an offset.
_GPU_SLOTS = 4
# Eight AVX2 registers of sums hide the latency of an addition. More vectors would only lengthen the compile.
_CPU_FOLD_BYTES, _MAX_CPU_SLOTS = 256, 4
# A pass of doubling costs about as much as this many places of a window.
_DOUBLING_COST = 4
# A window of up to this many elements is added up anew for each mean, on a CPU and on a GPU, whose running
# sums read memory poorly.
_DIRECT_MEAN = {False: 12, True: 128}
_RUNNING_GROUP_SIZE = 64
# Vectors of running sums for a CPU: a page of float32 from each row, for the prefetcher.
_CPU_STRIP = 64


def _doubled(window: Window, tiling: Tiling) -> tuple[NDArray[Any], NDArray[Any]]:
    """The offsets that cover a box once its elements have been doubled, and the distance of each doubling."""
    spans, doublings = [1] * len(window.shape), []

    def saving(axis: int) -> int:
        counts = [ceil_div(size, span) for size, span in zip(window.shape, spans, strict=True)]
        fewer = ceil_div(window.shape[axis], 2 * spans[axis])
        fits = 2 * spans[axis] <= window.shape[axis]
        return fits * math.prod(counts) // counts[axis] * (counts[axis] - fewer)

    while saving(axis := max(range(len(spans)), key=saving)) >= _DOUBLING_COST:
        doublings.append(spans[axis] * tiling.strides[axis])
        spans[axis] *= 2
    starts = [
        np.minimum(np.arange(0, n, span), n - span) for n, span in zip(window.shape, spans, strict=True)
    ]
    places = [each.ravel() for each in np.meshgrid(*starts, indexing="ij")]
    return tiling.offsets(places), np.array(doublings, np.int32)


@lru_cache(MAX_PLANS)
def _tiled(
    backend: OpenCLBackend,
    image: Structure,
    target: Target,
    window: Window,
    fold: int,
    dtype: DType,
    has_heights: bool,
) -> Callable[..., None]:
    width, slots = 1, _GPU_SLOTS
    if not backend.traits.gpu_shaped:
        width, slots = CPU_WIDTH, min(_CPU_FOLD_BYTES // (CPU_WIDTH * dtype.itemsize), _MAX_CPU_SLOTS)
    tiling = Tiling(backend, image, target, window, dtype, width, slots)
    parts = (
        *converting("FROM_IN", image.dtype, dtype, width),
        *converting("FROM_ONE", image.dtype, dtype, 1),
        *converting("TO_OUT", FLOAT64 if has_heights else dtype, target[0], width),
        define_lines({"CVAL_TYPE": "T1", "CONSTANT(v)": "v"}),
    )
    own = {"FOLD": SUM if fold < MEAN else fold, "HAS_HEIGHTS": has_heights, "SLOTS": tiling.slots}
    kernel = tiling.kernel("filters/stencil.cl", "stencil", parts, **own)
    if fold > MEAN and window.footprint is None and not has_heights:
        offsets, doublings = _doubled(window, tiling)
    else:
        offsets, doublings = tiling.offsets(window.places()), np.empty(0, np.int32)
    table = backend.constant(np.concatenate([offsets, doublings]))
    counts = [np.int32(each) for each in (offsets.size, doublings.size, fold)]

    def launch(
        formula: Formula, cval: np.generic, result: View, weights: View | None, height: np.generic
    ) -> None:
        weights = weights or table
        tiling.launch(
            kernel, formula, result, table, cval, *counts, weights.storage.mem, weights.offset, height
        )

    return launch


@lru_cache(MAX_PLANS)
def _running(
    backend: OpenCLBackend, image: Structure, target: Target, window: Window, dtype: DType, is_whole: bool
) -> Callable[..., None]:
    """Running sums along each whole line, or else along segments of a window's length."""
    traits, shape, axis = backend.traits, image.shape, window.shape.index(max(window.shape))
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    taps, count = window.shape[axis], target[1].shape[axis]
    width, strip = (1, 1) if traits.gpu_shaped or inner < CPU_WIDTH else (CPU_WIDTH, _CPU_STRIP)
    if strip > 1 and outer * ceil_div(inner, strip * width) < traits.compute_units:
        strip = 4
    segment, strips = count if is_whole else min(taps, count), ceil_div(inner, strip * width)
    segments = ceil_div(count, segment)
    items = outer * segments * strips
    if traits.gpu_shaped:
        group_size, run = min(_RUNNING_GROUP_SIZE, traits.max_group_size), 1
    else:
        group_size, run = 1, ceil_div(items, CPU_SHARES * traits.compute_units)
    groups = tuple(range(axis)), (axis,), tuple(range(axis + 1, len(shape)))
    reader, writer = Reader(image, groups, width), Writer([target], groups, width)
    casts = *converting("FROM_IN", image.dtype, dtype, width), *converting("TO_OUT", dtype, target[0], width)
    parts = *reader.parts, *writer.parts, *type_parts(dtype, width), *casts, read("boundary.cl")
    wide = image.wide or 2 * (target[1].size + taps) >= NARROW_LIMIT
    defines = type_defines(dtype, width) | {"STRIP": strip}
    kernel = backend.kernel("filters/running_mean.cl", "running_mean", parts, wide=wide, **defines)
    line = shape[axis], count, window.before[axis], taps, inner
    sizes = *line, segment, segments, strips, items, run, np.int32(window.mode)

    def launch(formula: Formula, cval: np.generic, result: View) -> None:
        ends = *reader.args(formula), *writer.args(result)
        backend.launch(kernel, ceil_div(items, run * group_size), group_size, *ends, *sizes, cval)

    return launch


@lru_cache(MAX_PLANS)
def _constants(backend: OpenCLBackend, packed: bytes, fold: int, dtype: DType) -> View:
    return backend.constant(cast(weights_from(packed, fold, dtype), dtype))


TABLE_CACHES.extend((_tiled.cache_clear, _constants.cache_clear))


@stencil.opencl
def _stencil(
    backend: OpenCLBackend,
    image: Formula,
    window: Window,
    fold: int,
    weights: View | bytes | None,
    cval: np.generic,
    result: View,
) -> None:
    image, dtype, target = simple(backend, image), cval.dtype, (result.dtype, result.layout)
    if fold == MEAN and (taps := max(window.shape)) > 1:
        # Sums of small integers are exact in any order. Other sums may truncate to another integer.
        is_exact = image.dtype.kind != "f" and image.dtype.itemsize < 8 and float(cval).is_integer()
        is_whole = not backend.traits.gpu_shaped or not (is_exact or result.dtype.kind == "f")
        if (is_whole and not is_exact) or taps > _DIRECT_MEAN[backend.traits.gpu_shaped]:
            _running(backend, image.structure, target, window, dtype, is_whole)(image, cval, result)
            return
    has_heights = fold > MEAN and weights is not None
    height: np.generic = np.int32(0)
    if isinstance(weights, bytes):
        height = weights_from(weights, fold, dtype)[0] if has_heights else height
        weights = _constants(backend, weights, fold, dtype)
    _tiled(backend, image.structure, target, window, fold, dtype, has_heights)(
        image, cval, result, weights, height
    )
