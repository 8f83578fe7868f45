"""Copying between host memory and a device."""

import contextlib
import threading
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from gputensor.backends.opencl.runtime.commands import Commands
from gputensor.backends.opencl.runtime.traits import PAGE, Traits
from gputensor.core.rounding import ceil_div
from gputensor.core.threads import run_together

Bytes = NDArray[np.uint8]

# Up to this size an upload takes a snapshot and does not wait for the queue.
_SNAPSHOT_BYTES = 1 << 20
# Past this size, a GPU's snapshot is in pinned memory. From any other, NVIDIA's driver waits for the queue.
_PAGEABLE_BYTES = 1 << 16
_RING_BYTES = 1 << 23
# From this size on, pinned staging repays its set-up.
_STAGED_BYTES = 1 << 23
# One core copies at 5 to 10 GB/s and the bus takes 50, so several lanes each fill their own chunk.
_CHUNK_BYTES = 1 << 22
_LANES = 8


def _pinned(queue: Any, size: int) -> Bytes:
    """Host memory that a GPU can reach by itself."""
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, size)
    flags = cl.map_flags.READ | cl.map_flags.WRITE
    memory: Bytes = cl.enqueue_map_buffer(queue, buffer, flags, 0, (size,), np.uint8)[0]
    return memory


class _Ring:
    """Pinned memory for snapshots, in two halves. One is filled while the uploads from the other finish."""

    def __init__(self, queue: Any, commands: Commands) -> None:
        self._queue, self._commands = queue, commands
        self._half, self._other = np.split(_pinned(queue, _RING_BYTES), 2)
        self._used = 0
        #: A marker behind the last upload from the other half.
        self._other_is_free: Any = None

    def write(self, mem: Any, start: int, data: Bytes) -> None:
        if self._used + data.size > self._half.size:
            self._commands.wait_for(self._other_is_free)
            marker = cl.enqueue_marker(self._queue)
            self._half, self._other, self._other_is_free, self._used = self._other, self._half, marker, 0
        snapshot = self._half[self._used : self._used + data.size]
        self._used += ceil_div(data.size, PAGE) * PAGE
        snapshot[:] = data
        self._commands.write(mem, start, snapshot, is_snapshot=True)


class Transfers:
    def __init__(self, queue: Any, traits: Traits, commands: Commands) -> None:
        self._queue, self._traits, self._commands = queue, traits, commands
        self._lock, self._ring_lock = threading.Lock(), threading.Lock()

    def upload(self, mem: Any, start: int, data: Bytes) -> None:
        """Write all of the data, or if it is interrupted, all or none."""
        if _PAGEABLE_BYTES < data.size <= _SNAPSHOT_BYTES and self._ring is not None:
            with self._ring_lock:
                return self._ring.write(mem, start, data)
        if data.size <= _SNAPSHOT_BYTES:
            return self._commands.write(mem, start, data)
        self._commands.wait()
        if self._traits.shares_host_memory or data.size < _STAGED_BYTES:
            cl.enqueue_copy(self._queue, mem, data, dst_offset=start)
            return
        try:
            self._staged(self._upload_lane, mem, start, data)
        except BaseException as error:  # Ctrl-C, or no pinned memory to be had
            cl.enqueue_copy(self._queue, mem, data, dst_offset=start)
            if not isinstance(error, Exception):
                raise

    def download(self, mem: Any, start: int, data: Bytes) -> None:
        self._commands.wait()
        if not self._traits.shares_host_memory and data.size >= _STAGED_BYTES:
            with contextlib.suppress(cl.Error):  # without pinned memory, the plain way is only slower
                return self._staged(self._download_lane, mem, start, data)
        self._commands.read(mem, start, data)

    @cached_property
    def _lanes(self) -> list[Bytes]:
        """A chunk of pinned memory for each lane."""
        return [_pinned(self._queue, _CHUNK_BYTES) for _ in range(_LANES)]

    @cached_property
    def _ring(self) -> _Ring | None:
        if not self._traits.shares_host_memory:
            with contextlib.suppress(cl.Error):  # without pinned memory, the plain way is only slower
                return _Ring(self._queue, self._commands)
        return None

    def _staged(self, lane_job: Any, mem: Any, start: int, data: Bytes) -> None:
        # Each lane takes one long run, so that no two fault on the same huge page.
        share = -(-data.size // (_LANES * _CHUNK_BYTES)) * _CHUNK_BYTES
        lanes = zip(self._lanes, range(0, data.size, share), strict=False)
        jobs = [partial(lane_job, chunk, mem, start + at, data[at : at + share]) for chunk, at in lanes]
        with self._lock:  # with no loop in it: see `engine/lock.pyx`
            run_together(jobs)

    def _upload_lane(self, chunk: Bytes, mem: Any, start: int, data: Bytes) -> None:
        for at in range(0, data.size, _CHUNK_BYTES):
            piece = data[at : at + _CHUNK_BYTES]
            chunk[: piece.size] = piece
            cl.enqueue_copy(
                self._queue, mem, chunk[: piece.size], dst_offset=start + at, is_blocking=False
            ).wait()

    def _download_lane(self, chunk: Bytes, mem: Any, start: int, data: Bytes) -> None:
        for at in range(0, data.size, _CHUNK_BYTES):
            piece = data[at : at + _CHUNK_BYTES]
            cl.enqueue_copy(
                self._queue, chunk[: piece.size], mem, src_offset=start + at, is_blocking=False
            ).wait()
            piece[:] = chunk[: piece.size]
