"""Launches `correlate.cl`."""

from functools import lru_cache

from gputensor.backends.opencl.codegen.fuser import Reader
from gputensor.backends.opencl.codegen.source import type_defines, type_parts
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.correlate import correlate
from gputensor.core.rounding import ceil_div
from gputensor.engine.formula import Formula, Structure, is_wide
from gputensor.engine.queue import Kernel
from gputensor.engine.storage import View

_GPU_GROUP_SIZE = 128
# Sums for each GPU work-item. Odd, so that neighbours' windows start in different banks of local memory.
_GPU_SUMS = 9
# Eight AVX2 registers of sums hide the latency of a multiply-add.
_CPU_VECTOR_BYTES, _CPU_SUMS = 64, 4
# A tile of the signal and its taps stay within a CPU's first-level cache, at 8 bytes an element.
_CPU_TILE = 2048
# Taps in local memory at a time. With complex128 a GPU's tile then takes 26 KB.
_CHUNK = 252


@lru_cache(256)
def _plan(
    backend: OpenCLBackend, signal: Structure, taps: Structure, wide: bool
) -> tuple[Kernel, Reader, Reader, int, int]:
    dtype = signal.dtype
    if backend.traits.gpu_shaped:
        width, sums, group_size = 1, _GPU_SUMS, min(_GPU_GROUP_SIZE, backend.traits.max_group_size)
        tile = sums * group_size
    else:
        width, sums, group_size, tile = _CPU_VECTOR_BYTES // dtype.itemsize, _CPU_SUMS, 1, _CPU_TILE
    readers = Reader(signal, ((0,),), width, "SIGNAL"), Reader(taps, ((0,),), 1, "TAPS")
    parts = (*type_parts(dtype, width), *readers[0].parts, *readers[1].parts)
    sizes = {"SUMS": sums, "GROUP": group_size, "TILE": tile, "CHUNK": _CHUNK}
    kernel = backend.kernel(
        "correlate.cl", "correlate", parts, wide=wide, **type_defines(dtype, width), **sizes
    )
    return kernel, *readers, group_size, tile


@correlate.opencl
def _correlate(backend: OpenCLBackend, signal: Formula, taps: Formula, first: int, sums: View) -> None:
    (parts, count), (length,), (tap_count,) = sums.shape, signal.shape, taps.shape
    # An index into the signal may overshoot it by all the taps.
    wide = signal.structure.wide or taps.structure.wide or is_wide(sums) or count + tap_count >= 1 << 30
    kernel, signal_reader, tap_reader, group_size, tile = _plan(
        backend, signal.structure, taps.structure, wide
    )
    inputs = *signal_reader.args(signal), *tap_reader.args(taps)
    sizes = sums.offset, first, count, length, tap_count, ceil_div(tap_count, parts)
    backend.launch(kernel, (ceil_div(count, tile), parts), (group_size, 1), *inputs, sums.storage.mem, *sizes)
