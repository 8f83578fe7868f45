"""Runs an FFT: joins its passes through memory, and keeps the plans that were used last."""

import math
import weakref
from collections import OrderedDict
from typing import Any

import numpy as np

from gputensor.backends.base import TABLE_CACHES
from gputensor.backends.opencl.launchers import fft_lanes, fft_tiles
from gputensor.backends.opencl.launchers.fft_kernel import Job
from gputensor.backends.opencl.launchers.fft_passes import schedule
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.fft import Transform, fft
from gputensor.core.dtypes import DType, real_dtype
from gputensor.engine.formula import LOAD, NARROW_LIMIT, Formula, Structure
from gputensor.engine.layout import Layout, contiguous, layout_of
from gputensor.engine.storage import View

# The cache keeps this many plans, while their tables take no more than this share of a device's memory.
MAX_PLANS = 256
MAX_TABLE_SHARE = 1 / 32


def _pairs(layout: Layout, axis: int) -> Layout:
    """A gapless layout of reals, whose `axis` is even and the fastest, as complex values."""
    shape = tuple(n // 2 if i == axis else n for i, n in enumerate(layout.shape))
    return layout_of(shape, tuple(1 if i == axis else step // 2 for i, step in enumerate(layout.strides)))


class _Plan:
    """The launches of one transform. Between passes the values rest in the target where they fit it."""

    def __init__(
        self,
        backend: OpenCLBackend,
        source: Structure,
        target: tuple[DType, Layout],
        transform: Transform,
        scale: float,
        in_place: bool,
    ) -> None:
        axis, layout = transform.axis, target[1]
        dtype = np.result_type(target[0], np.complex64)
        others = tuple(each for each in layout.order or range(len(layout.shape)) if each != axis)
        lines = math.prod(layout.shape[each] for each in others)
        inner = layout.strides[axis] if layout.shape[axis] > 1 else 1
        shape = fft_tiles if backend.traits.gpu_shaped else fft_lanes
        planned = schedule(transform, source.dtype.kind == "f", shape.limits(backend.traits, dtype, inner))
        passes = list(planned.passes)
        if passes[-1].store == "AS_PAIRS" and inner == 1:
            passes[-1], target = passes[-1]._replace(store="AS_COMPLEX"), (dtype, _pairs(layout, axis))
        if transform.kind == "rfft" and transform.n % 2 == 0:
            scale /= 2  # a twist doubles

        order = (*(each for each in others if layout.strides[each] > inner), axis)
        order += tuple(each for each in others if each not in order)
        between = contiguous((*layout.shape[:axis], passes[0].length, *layout.shape[axis + 1 :]), order)
        fits = target[0] == dtype and target[1].canonical is between.canonical and not in_place
        wide = source.wide or max(between.size, layout.size) >= NARROW_LIMIT // 2
        stored = Structure(between.shape, ((LOAD, dtype, 0),), (0,), (between,), 0, 1, wide)
        sign, real = -1 if transform.inverse else 1, real_dtype(dtype).type

        self._backend, self._target, self._between = backend, target, (dtype, between)
        self._needs_memory = len(passes) > 1 and not fits
        self._launches = []
        for number, step in enumerate(passes):
            first, last = number == 0, number == len(passes) - 1
            job = Job(
                backend=backend,
                schedule=planned,
                step=step,
                source=source if first else stored,
                target=target if last else self._between,
                dtype=dtype,
                axis=axis,
                others=others,
                lines=lines,
                inner=inner,
                padded=source.shape[axis] < transform.inputs if first else step.load == "AS_PAIRED",
                sign=real(sign if first else 1),
                scale=dtype.type(complex(scale, scale * sign) if last else 1 + 1j),
                wide=wide,
            )
            self._launches.append(shape.plan(job))
        kept = {table for launch in self._launches for table in launch.tables}
        #: The share of the device's memory that its tables take.
        self.share = sum(table.storage.nbytes for table in kept) / backend.traits.memory_bytes

    def run(self, source: Formula, target: View) -> None:
        *earlier, last = self._launches
        if earlier:
            dtype, layout = self._between
            memory = self._backend.empty((layout.size,), dtype) if self._needs_memory else target
            between = View(memory.storage, dtype, layout)
            for launch in earlier:
                launch.run(source, between)
                source = Formula.of(between)
        last.run(source, View(target.storage, *self._target))


# Every plan that is alive, and those that the cache keeps alive, the least recently used first.
_plans: weakref.WeakValueDictionary[Any, _Plan] = weakref.WeakValueDictionary()
_recent: OrderedDict[_Plan, None] = OrderedDict()
TABLE_CACHES.append(_recent.clear)


def _remember(plan: _Plan) -> None:
    if plan in _recent:
        return _recent.move_to_end(plan)
    while _recent and (
        len(_recent) >= MAX_PLANS or plan.share + sum(each.share for each in _recent) > MAX_TABLE_SHARE
    ):
        _recent.popitem(last=False)
    _recent[plan] = None


@fft.opencl
def _fft(backend: OpenCLBackend, source: Formula, target: View, transform: Transform, scale: float) -> object:
    in_place = bool(source.leaves) and source.leaves[0].storage is target.storage
    key = (backend, source.structure, (target.dtype, target.layout), transform, scale, in_place)
    plan = _plans.get(key)
    if plan is None:
        plan = _plans[key] = _Plan(*key)
    _remember(plan)
    plan.run(source, target)
    return plan
