"""Launches `streams/draw.cl`. All the kernels of one sampler are one program."""

from functools import lru_cache
from typing import Any

import numpy as np

from gputensor.backends.base import TABLE_CACHES
from gputensor.backends.opencl.codegen.source import define_lines, element_type, read
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.streams import TILE, Report, Sampler, Sieve, Stream, Twisted, draw, sift
from gputensor.core.dtypes import DType
from gputensor.core.rounding import ceil_div, power_below
from gputensor.engine.queue import Kernel
from gputensor.engine.storage import View

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
# A GPU's work-group stages 16 KB of values, which leaves room for several groups on a compute unit.
_GROUP_SIZE, _RUN_BYTES = 128, 128
# Rare attempts for each work-item of a CPU.
_CPU_RARE = 1024


def _halves(*numbers: int) -> list[int]:
    return [half for number in numbers for half in (number % 2**64, number >> 64)]


@lru_cache(16)
def _leaps(backend: OpenCLBackend) -> View:
    """For each value of each of the four bytes of n: 1 + a + ... + a**(n - 1), and a**n."""
    rows, step_sum, step_power = [], 1, _MULTIPLIER
    for _ in range(4):
        total, power = 0, 1
        for _ in range(256):
            rows += _halves(total, power)
            total, power = (total + power * step_sum) % 2**128, power * step_power % 2**128
        step_sum, step_power = total, power
    return backend.constant(np.array(rows, np.uint64))


@lru_cache(16)
def _layers(backend: OpenCLBackend, table: bytes, dtype: DType) -> View:
    return backend.constant(np.frombuffer(table, dtype))


TABLE_CACHES.extend((_leaps.cache_clear, _layers.cache_clear))


def _group_size(backend: OpenCLBackend) -> int:
    return power_below(min(_GROUP_SIZE, backend.traits.max_group_size)) if backend.traits.gpu_shaped else 1


def _kernel(backend: OpenCLBackend, name: str, stream: Stream, sampler: Sampler) -> Kernel:
    dtype, units = sampler.dtype, {"TWISTER": isinstance(stream, Twisted), "UNIT_BITS": sampler.unit_bits}
    return backend.kernel(
        "streams/draw.cl",
        name,
        (define_lines(units), read("streams/units.cl")),
        METHOD=int(sampler.method),
        SIFTS=sampler.sifts,
        VALUE=element_type(dtype if dtype.kind == "f" else np.dtype(f"u{dtype.itemsize}")),
        TILE=TILE,
        GROUP=_group_size(backend),
        RUN=_RUN_BYTES // dtype.itemsize,
    )


def _arguments(backend: OpenCLBackend, stream: Stream, sampler: Sampler) -> list[Any]:
    """STREAM_PARAMS, SAMPLER_PARAMS and `first`."""
    if isinstance(stream, Twisted):
        arguments = [stream.words.storage.mem, stream.origin]
    else:
        numbers = stream.head, *_halves(stream.state, stream.increment)
        arguments = [_leaps(backend).storage.mem, *map(np.uint64, numbers)]
    if sampler.dtype.kind != "f":
        arguments += [np.uint64(each) for each in (sampler.offset, sampler.scale, sampler.limit)]
    else:
        table = None if sampler.layers is None else _layers(backend, sampler.layers.tobytes(), sampler.dtype)
        arguments += [*map(sampler.dtype.type, (sampler.offset, sampler.scale)), table and table.storage.mem]
    return [*arguments, stream.start // sampler.unit_bits]


@sift.opencl
def _sift(backend: OpenCLBackend, stream: Stream, sampler: Sampler, keep: View, report: View) -> None:
    kernel, tiles = _kernel(backend, "sift_units", stream, sampler), keep.size * 32 // TILE
    arguments = *_arguments(backend, stream, sampler), keep.storage.mem, report.storage.mem
    backend.upload(report, np.zeros(1, np.uint64))
    backend.launch(kernel, tiles, _group_size(backend), *arguments, Report.capacity(sampler, tiles))


@draw.opencl
def _draw(
    backend: OpenCLBackend, stream: Stream, sampler: Sampler, sieve: Sieve | None, target: View
) -> None:
    group_size, values = _group_size(backend), (target.storage.mem, np.uint64(target.offset))
    kernel, arguments = _kernel(backend, "draw_values", stream, sampler), _arguments(backend, stream, sampler)
    if sieve is None:
        tiles = ceil_div(arguments[-1] + target.size, TILE)
        return backend.launch(kernel, tiles, group_size, *arguments, None, None, *values, target.size)

    def launch_over(count: int, name: str, *operands: Any) -> None:
        groups = ceil_div(count, group_size if backend.traits.gpu_shaped else _CPU_RARE)
        backend.launch(_kernel(backend, name, stream, sampler), groups, group_size, *operands)

    # A large upload waits for the queue, so all come before the launches.
    starts, admitted, tails, tail_values = (
        backend.constant(each) if each.size else None
        for each in (sieve.starts, sieve.admitted, sieve.tails, sieve.tail_values)
    )
    assert starts is not None
    ranks = sieve.keep.storage.mem, starts.storage.mem
    if admitted is not None:
        launch_over(admitted.size, "admit_units", ranks[0], admitted.storage.mem, admitted.size)
    backend.launch(kernel, starts.size - 1, group_size, *arguments, *ranks, *values, target.size)
    if tails is not None and tail_values is not None:
        found = tails.storage.mem, tail_values.storage.mem, tails.size
        launch_over(tails.size, "place_tails", *ranks, *found, *values)
