"""Launches the kernels of `kernels_cl/components/`."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.base import TABLE_CACHES
from gputensor.backends.opencl.codegen.source import read
from gputensor.backends.opencl.launchers.walks import GROUP_SIZE
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.components import components
from gputensor.backends.primitives.mask import pack
from gputensor.backends.primitives.scan import scan
from gputensor.core.dtypes import INT32
from gputensor.core.operation import loop_of
from gputensor.core.ops import ADD
from gputensor.core.rounding import ceil_div, power_below
from gputensor.engine.aliases import Shape
from gputensor.engine.formula import Formula
from gputensor.engine.layout import contiguous
from gputensor.engine.storage import View

# A CPU's band has at least this many words, to repay its dispatch, and this many times those of its seam,
# since one work-item takes all the seams.
_LEAST_BAND, _SEAMS_IN_A_BAND = 512, 4
# Bands for each core, so that an image with its objects on one side still keeps all of them busy.
_BANDS_EACH = 4


class _Neighbours(NamedTuple):
    """A structure for one shape, as `runs.cl` takes it."""

    table: View
    #: The last of the kernels' IMAGE_PARAMS.
    sizes: tuple[int, ...]
    #: How many words earlier a neighbour can be.
    reach: int


@lru_cache(64)
def _neighbours(backend: OpenCLBackend, shape: Shape, flags: bytes) -> _Neighbours:
    # An axis of length 1 has no neighbours along it, and would make short rows if it were the last.
    kept = tuple(slice(None) if n > 1 else 1 for n in shape)
    structure, lengths = (
        np.frombuffer(flags, bool).reshape((3,) * len(shape))[kept],
        [n for n in shape if n > 1],
    )
    if not lengths:
        structure, lengths = np.zeros(3, bool), [1]
    layout, lines = contiguous(tuple(lengths)), structure.reshape(-1, 3)
    table: list[Any] = lengths[-2::-1]
    middle = len(lines) // 2
    earlier = np.flatnonzero(lines[:middle].any(1))
    for number in earlier:
        steps = np.subtract(np.unravel_index(number, structure.shape[:-1]), 1)
        bits = 1 << np.arange(len(steps))[::-1]
        table += [
            -steps @ layout.strides[:-1],
            lines[number] @ (1, 2, 4),
            (steps < 0) @ bits,
            (steps > 0) @ bits,
        ]
    reach = ceil_div(int(max(table[len(lengths) - 1 :: 4], default=0)) + 1, 32)
    sizes = layout.size, lengths[-1], len(lengths) - 1, len(earlier), int(lines[middle, 0])
    return _Neighbours(backend.constant(np.array(table or [0], INT32)), sizes, reach)


TABLE_CACHES.append(_neighbours.cache_clear)


def _on_cpu(backend: OpenCLBackend, image: list[Any], roots: View, reach: int, total: View) -> None:
    join, seams, paint = (
        backend.kernel("components/bands.cl", name, (read("components/runs.cl"),))
        for name in ("join_bands", "join_seams", "paint_bands")
    )
    share = ceil_div(roots.size, backend.traits.compute_units * _BANDS_EACH)
    band = min(max(share, _LEAST_BAND, reach * _SEAMS_IN_A_BAND), roots.size)
    backend.launch(join, ceil_div(roots.size, band), 1, *image, band, roots.storage.mem)
    backend.launch(seams, 1, 1, *image, band, roots.storage.mem, reach, total.storage.mem)
    backend.launch(paint, ceil_div(roots.size, band), 1, *image, band)


def _on_gpu(backend: OpenCLBackend, image: list[Any], roots: View, total: View) -> None:
    start, join, settle, paint = (
        backend.kernel("components/words.cl", name, (read("scatter/atomics.cl"), read("components/runs.cl")))
        for name in ("start_words", "join_words", "settle_words", "paint_words")
    )
    group_size = power_below(min(GROUP_SIZE, backend.traits.max_group_size))
    groups = ceil_div(roots.size, group_size)
    counts, sums = backend.empty(roots.shape, INT32), backend.empty(roots.shape, INT32)
    backend.launch(start, groups, group_size, *image)
    backend.launch(join, groups, group_size, *image)
    backend.launch(settle, groups, group_size, *image, roots.storage.mem, counts.storage.mem)
    scan(backend, loop_of(ADD, (INT32, INT32), INT32), True, Formula.of(counts), 0, sums)
    tables = roots.storage.mem, sums.storage.mem, total.storage.mem
    backend.launch(paint, ceil_div(roots.size * 8, group_size), group_size, *image, *tables)


@components.opencl
def _components(
    backend: OpenCLBackend, mask: Formula, structure: NDArray[Any], labels: View, total: View
) -> None:
    neighbours = _neighbours(backend, labels.shape, structure.tobytes())
    # These kernels read the launcher's own format, which NumPy would not give if it stood in for `pack`.
    words = pack.launcher(backend, mask).parts[0]
    roots = backend.empty((ceil_div(labels.size, 32),), INT32)
    image = [words.storage.mem, labels.storage.mem, neighbours.table.storage.mem, *neighbours.sizes]
    if backend.traits.gpu_shaped:
        _on_gpu(backend, image, roots, total)
    else:
        _on_cpu(backend, image, roots, neighbours.reach, total)
