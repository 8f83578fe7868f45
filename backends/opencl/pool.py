"""A pool of device buffers. A raw allocation costs about 190 µs on NVIDIA, and page faults on a CPU.

One in-order queue makes reuse safe: whatever still uses a returned buffer was enqueued earlier than
anything that its next user enqueues. A buffer is dropped only once the queue is idle, since one over host
memory takes that memory with it.
"""

import gc
import threading
from collections import deque
from typing import Any

import pyopencl as cl

from gputensor.backends.opencl.traits import Traits, page_aligned

# Sizes round up to one of 16 steps in each power of two, which wastes at most 6%.
_STEP_BITS = 4
_SMALLEST = 512
# Idle buffers may add this many bytes, or as much again as the most that was ever in use.
_MIN_IDLE_BYTES = 1 << 28


class Lease:
    """Keeps a buffer out of the pool for as long as it lives."""

    __slots__ = ("mem", "nbytes", "returns", "reusable")

    def __init__(self, mem: Any, nbytes: int, returns: deque[tuple[Any, int, bool]]) -> None:
        self.mem = mem
        self.nbytes = nbytes
        self.returns = returns
        self.reusable = True

    def __del__(self) -> None:
        # This can run in any thread at any moment, so it takes no lock and makes one atomic call.
        self.returns.append((self.mem, self.nbytes, self.reusable))


class Pool:
    def __init__(self, context: Any, queue: Any, traits: Traits) -> None:
        self._context, self._queue, self._traits = context, queue, traits
        self._lock = threading.RLock()
        self._idle: dict[int, list[Any]] = {}
        self._returns: deque[tuple[Any, int, bool]] = deque()
        self._used = self._held = self._most_used = 0
        #: The most that has been in use since it was last set to 0.
        self.peak_bytes = 0
        #: The most that may be in use and idle together.
        self.limit = traits.memory_bytes

    def usage(self) -> tuple[int, int]:
        """The bytes in use, and the bytes idle."""
        with self._lock:
            self._take_returns()
            return self._used, self._held

    def check_size(self, nbytes: int) -> None:
        if nbytes > self._traits.max_buffer_bytes:
            raise MemoryError(
                f"cannot allocate {nbytes:,} bytes: the largest buffer on this device is "
                f"{self._traits.max_buffer_bytes:,} bytes. Work in chunks, for example with Dask."
            )

    def lease(self, nbytes: int) -> Lease:
        step = 1 << max(nbytes.bit_length() - 1 - _STEP_BITS, 0)
        size = max(-(-nbytes // step) * step, _SMALLEST)
        if size > self._traits.max_buffer_bytes:
            self.check_size(nbytes)
            size = nbytes
        with self._lock:
            self._take_returns()
            idle = self._idle.get(size)
            if idle:
                mem = idle.pop()
                self._held -= size
            else:
                mem = self._create_or_recover(size)
            self._used += size
            if self._used > self.peak_bytes:
                self.peak_bytes = self._used
                self._most_used = max(self._most_used, self._used)
            return Lease(mem, size, self._returns)

    def release(self) -> None:
        """Hand the idle buffers back to the driver."""
        with self._lock:
            self._take_returns()
            self._queue.finish()
            self._idle.clear()
            self._held = 0

    def _take_returns(self) -> None:
        while self._returns:
            mem, size, reusable = self._returns.popleft()
            self._used -= size
            if reusable:
                self._idle.setdefault(size, []).append(mem)
                self._held += size
            else:
                self._queue.finish()

    def _create_or_recover(self, size: int) -> Any:
        if self._held > max(_MIN_IDLE_BYTES, self._most_used):
            self.release()
        mem = self._create(size)
        if mem is None:
            gc.collect()
            self.release()
            mem = self._create(size)
        if mem is None:
            raise MemoryError(
                f"out of device memory: cannot allocate {size:,} bytes, with {self._used:,} in use and a "
                f"limit of {self.limit:,}. Delete or free() arrays, or work in smaller chunks."
            )
        return mem

    def _create(self, size: int) -> Any:
        if self._used + self._held + size > self.limit:
            return None
        flags = cl.mem_flags.READ_WRITE
        try:
            if self._traits.shares_host_memory:
                return cl.Buffer(self._context, flags | cl.mem_flags.USE_HOST_PTR, 0, page_aligned(size))
            mem = cl.Buffer(self._context, flags, size)
            # Drivers put off allocating, and would report a failure at some later launch.
            cl.enqueue_migrate_mem_objects(self._queue, [mem], cl.mem_migration_flags.CONTENT_UNDEFINED)
        except (MemoryError, cl.MemoryError):
            return None
        return mem
