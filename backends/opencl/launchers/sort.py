"""Launches the sorts of `sort/`: merging for short rows, radix for long ones, and NumPy's own on a CPU."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.opencl.codegen.source import (
    Parts,
    element_type,
    generic_parts,
    read,
    scoped,
    type_defines,
)
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import Traits
from gputensor.backends.primitives.scan import scan
from gputensor.backends.primitives.sort import argsort, sort
from gputensor.core.dtypes import DType
from gputensor.core.operation import loop_of
from gputensor.core.ops import ADD
from gputensor.core.rounding import ceil_div
from gputensor.core.threads import run_together
from gputensor.engine.formula import Formula, is_wide
from gputensor.engine.plan import run_formula
from gputensor.engine.queue import Kernel
from gputensor.engine.storage import View

_RADIX = 256
# The longest row, the work-items and the elements for each, in the order that a GPU's merge tries them.
# Rows of 2^k fill 2^k + 1 well. The last is for little local memory.
_MERGE_SHAPES = ((5, 256, 5), (9, 256, 9), (4352, 256, 17), (8704, 512, 17), (2304, 256, 9))
# The most elements for each work-item of a radix tile. Longer tiles write longer runs, which matters most
# with places to move as well, until registers run out. Other vendors have fewer, and a barrier for each.
_RADIX_ITEMS = 24
_INDEXED_RADIX_ITEMS = 40
_PORTABLE_RADIX_ITEMS = 16
# The local memory that a radix tile needs for each digit, beside its codes.
_RADIX_TABLE_BYTES = 17
# The counts in one sector of a GPU's memory.
_COUNT_BATCH = 8
# Groups that keep a run_formula unit busy to the end.
_GROUPS_PER_UNIT = 8
# On a CPU, merging beats one radix pass for each byte up to about this many elements for each byte.
_CPU_MERGE_LENGTH = 512
# Elements that repay the dispatch of a CPU work-item, and the start of a thread.
_CPU_RUN = 1 << 14
_THREAD_RUN = 1 << 17
# NumPy's sort costs some tens of nanoseconds for each row, so shorter rows are merged.
_MIN_NUMPY_LENGTH = 17


@cache
def _code_parts(dtype: DType, indexed: bool) -> Parts:
    codes = scoped(read("sort/codes.cl"), {**type_defines(dtype), "INDEXED": indexed})
    return (*generic_parts("sort/key.cl", dtype), codes)


def _unsigned(itemsize: int) -> DType:
    return np.dtype(f"u{itemsize}")


class _Job(NamedTuple):
    """One call of either primitive."""

    backend: OpenCLBackend
    source: Formula
    target: View
    indexed: bool

    @property
    def length(self) -> int:
        return self.target.shape[-1]

    @property
    def rows(self) -> int:
        return self.target.size // self.length

    @property
    def stored(self) -> View | None:
        """The source, if it lies in memory as the kernels read it."""
        view = self.source.view
        return view if view is not None and view.layout.contiguous else None

    def scratch(self, itemsize: int) -> View:
        return self.backend.empty(self.target.shape, _unsigned(itemsize))

    def load(self, room: View) -> View:
        """The source in C order. If it is not so already, it is computed into `room`."""
        view = self.stored
        if view is None:
            view = View(room.storage, self.source.dtype, room.layout, room.offset)
            run_formula(self.backend, self.source, [view])
        return view

    def load_to_overwrite(self) -> View:
        """`load`, for a kernel that has read each element before it writes that one of the target."""
        itemsize = self.source.dtype.itemsize
        in_place = self.stored or itemsize == self.target.dtype.itemsize
        return self.load(self.target if in_place else self.scratch(itemsize))

    def kernel(self, file: str, name: str, *views: View, **defines: object) -> Kernel:
        parts, wide = _code_parts(self.source.dtype, self.indexed), any(map(is_wide, (self.target, *views)))
        return self.backend.kernel(file, name, parts, wide=wide, INDEXED=self.indexed, **defines)


def _merge_shape(traits: Traits, length: int, itemsize: int, indexed: bool) -> tuple[int, int] | None:
    """The GROUP and ITEMS that merge rows of this length, or None if they are too long."""
    if not traits.gpu_shaped:
        longest = _CPU_MERGE_LENGTH * max(itemsize, 2)
        return (1, longest) if length <= longest else None
    for longest, group_size, items in _MERGE_SHAPES:
        fits = (group_size + 2) * items * (itemsize + 2 * indexed) <= traits.local_bytes
        if length <= longest and fits and group_size <= traits.max_group_size:
            return group_size, items
    return None


def _merge(job: _Job, group_size: int, items: int) -> None:
    itemsize = job.source.dtype.itemsize
    source = job.load_to_overwrite()
    codes = f"{element_type(_unsigned(itemsize))}16"
    shape = {"GROUP": group_size, "ITEMS": items, "CODES": codes, "MASKS": codes.removeprefix("u")}
    kernel = job.kernel("sort/merge.cl", "merge_sort", source, **shape)
    each = (
        group_size // ceil_div(job.length, items) if job.backend.traits.gpu_shaped else _CPU_RUN // job.length
    )
    args = (source.storage.mem, source.offset, job.target.storage.mem, job.rows, job.length, each)
    job.backend.launch(kernel, ceil_div(job.rows, each), group_size, *args)


def _radix_shape(job: _Job, place: DType) -> tuple[int, int, int, int]:
    """The GROUP, the ITEMS, the BATCH and the span."""
    traits = job.backend.traits
    wanted = traits.compute_units * _GROUPS_PER_UNIT
    if not traits.gpu_shaped:
        return 1, 1, 1, max(ceil_div(job.length, ceil_div(wanted, job.rows)), _CPU_RUN)
    itemsize = max(job.source.dtype.itemsize, place.itemsize if job.indexed else 0)
    most = (_INDEXED_RADIX_ITEMS if job.indexed else _RADIX_ITEMS) if traits.nvidia else _PORTABLE_RADIX_ITEMS
    items = min((traits.local_bytes // _RADIX - _RADIX_TABLE_BYTES) // itemsize // 4 * 4, most)
    tile = _RADIX * items
    return _RADIX, items, _COUNT_BATCH if job.target.size >= wanted * tile * _COUNT_BATCH else 1, tile


def _radix_sides(job: _Job, place: DType) -> tuple[tuple[View, View], tuple[View, View]]:
    """The two sides' codes, and their places. The target lends side 0 as much memory as it can."""
    target, itemsize = job.target, job.source.dtype.itemsize
    codes1 = job.scratch(itemsize)
    if not job.indexed:
        return (target, codes1), (target, target)
    places1 = job.scratch(place.itemsize) if itemsize > 1 else target
    if itemsize + place.itemsize <= target.dtype.itemsize:
        after_places = target.size * place.itemsize // itemsize
        return (View(target.storage, codes1.dtype, target.layout, after_places), codes1), (target, places1)
    if itemsize == target.dtype.itemsize:
        return (target, codes1), (job.scratch(place.itemsize), places1)
    return (job.scratch(itemsize), codes1), (target, places1)


def _radix(job: _Job) -> None:
    backend, rows, length, itemsize = job.backend, job.rows, job.length, job.source.dtype.itemsize
    place = _unsigned(8 if length >> 32 or backend.traits.always_wide else 4)
    group_size, items, batch, span = _radix_shape(job, place)
    spans = ceil_div(length, span)
    codes, places = _radix_sides(job, place)
    source = job.load(codes[itemsize % 2])
    counts, cursors = (backend.empty((rows, _RADIX * spans), place) for _ in range(2))
    varying = backend.empty((1,), _unsigned(4))

    shape = {"PLACE": element_type(place), "GROUP": group_size, "ITEMS": items, "BATCH": batch}
    reset, count, scatter = (
        job.kernel("sort/radix.cl", name, source, *codes, counts, **shape)
        for name in ("radix_reset", "radix_count", "radix_scatter")
    )
    buffers = [source.storage.mem, source.offset, codes[0].storage.mem, codes[0].offset]
    buffers += [view.storage.mem for view in (codes[1], *places, job.target, varying)]
    add, tallies = loop_of(ADD, (place, place), place), Formula.of(counts)
    backend.launch(reset, 1, 1, varying.storage.mem)
    for byte in range(itemsize):
        sizes = (length, span, spans, int(job.stored is None), byte)
        backend.launch(count, rows * ceil_div(spans, batch), group_size, *buffers, counts.storage.mem, *sizes)
        scan(backend, add, True, tallies, 1, cursors)
        backend.launch(scatter, rows * spans, group_size, *buffers, cursors.storage.mem, *sizes)


def _sort_in_threads(rows: NDArray[Any], threads: int) -> None:
    """Sort each row in place. NumPy releases the GIL, and a row is shared out by partitioning it."""
    if threads < 2 or rows.size < 2 * _THREAD_RUN:
        rows.sort()
        return
    share = threads // 2
    if len(rows) > 1:
        cut = max(len(rows) * share // threads, 1)
        first, second = rows[:cut], rows[cut:]
    else:
        cut = rows.size * share // threads
        rows.partition(cut)
        first, second = rows[:, :cut], rows[:, cut:]
    run_together([lambda: _sort_in_threads(second, threads - share), lambda: _sort_in_threads(first, share)])


def _numpy_sort(job: _Job) -> None:
    """NumPy's SIMD quicksort, on integers: it would rewrite NaNs, and its argsort is much slower."""
    backend, target = job.backend, job.target
    coded = job.indexed or target.dtype.kind == "f"

    def recode(name: str, source: View) -> None:
        args = (source.storage.mem, source.offset, target.storage.mem, job.length, target.size, _CPU_RUN)
        backend.launch(job.kernel("sort/recode.cl", name, source), ceil_div(target.size, _CPU_RUN), 1, *args)

    def sort_rows(values: NDArray[Any]) -> None:
        codes = values.view(_unsigned(values.itemsize)) if coded else values
        _sort_in_threads(codes.reshape(-1, job.length), backend.traits.compute_units)

    if coded:
        recode("sort_encode", job.load_to_overwrite())
    else:
        run_formula(backend, job.source, [target])
    backend.run_in_place("numpy_sort", [target], sort_rows)
    if coded:
        recode("sort_decode", target)


def _suits_numpy(job: _Job) -> bool:
    """Whether what is sorted makes an integer of 32 or 64 bits, for which NumPy has a SIMD sort."""
    itemsize = job.source.dtype.itemsize
    fits = itemsize == 4 and not job.length >> 32 if job.indexed else itemsize >= 4
    return fits and job.backend.traits.shares_host_memory and job.length >= _MIN_NUMPY_LENGTH


def _run(job: _Job) -> None:
    if not job.target.size:
        return
    if _suits_numpy(job):
        _numpy_sort(job)
    elif shape := _merge_shape(job.backend.traits, job.length, job.source.dtype.itemsize, job.indexed):
        _merge(job, *shape)
    else:
        _radix(job)


@sort.opencl
def _sort(backend: OpenCLBackend, source: Formula, target: View) -> None:
    _run(_Job(backend, source, target, indexed=False))


@argsort.opencl
def _argsort(backend: OpenCLBackend, source: Formula, target: View) -> None:
    _run(_Job(backend, source, target, indexed=True))
