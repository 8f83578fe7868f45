"""Making the buffers of a device's pool, and handing them back to the driver. `engine/pool.pyx` reuses them.

A buffer is dropped only once the queue is idle, since one over host memory takes that memory with it.
"""

import gc
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from gputensor.backends.base import drop_tables
from gputensor.backends.opencl.runtime import verdicts
from gputensor.backends.opencl.runtime.commands import translated
from gputensor.backends.opencl.runtime.traits import Traits, page_aligned
from gputensor.core.sizes import check_countable
from gputensor.engine import pool
from gputensor.engine.lock import lock

# Idle buffers may add this many bytes, or as much again as the most that was ever in use.
_MIN_IDLE_BYTES = 1 << 28


class Pool(pool.Pool):
    def __init__(self, context: Any, queue: Any, traits: Traits, finish: Callable[[], None]) -> None:
        super().__init__(traits.memory_bytes, traits.max_buffer_bytes)
        self._context, self._queue, self._traits, self._finish = context, queue, traits, finish
        #: The largest buffer that the driver promises, or that has been seen to work.
        self.trusted_bytes: int = queue.device.max_mem_alloc_size

    def check_size(self, nbytes: int) -> None:
        if nbytes > self.max_buffer_bytes:
            check_countable(nbytes)
            raise MemoryError(
                f"cannot allocate {nbytes:,} bytes: the largest buffer on this device is "
                f"{self.max_buffer_bytes:,} bytes. Work in chunks, for example with Dask."
            )
        if nbytes > self.limit:
            raise self._exhausted(nbytes)

    def release(self) -> None:
        """Hand the idle buffers back to the driver."""
        with lock:
            if self.idle:
                self.drop_idle(self._finish)

    def set_limit(self, nbytes: int | None) -> None:
        """None is all of the device's memory."""
        self.limit = min(nbytes or self._traits.memory_bytes, 1 << 62)
        if self.used + self.idle > self.limit:
            self.release()

    def create(self, size: int, nbytes: int, zeroed: bool) -> Any:
        """A new buffer of `size` bytes, for a request of `nbytes`. Only a CPU's can be `zeroed`."""
        if size > self.trusted_bytes:
            self._check_beyond_promise(size, nbytes)
        if self.idle > max(_MIN_IDLE_BYTES, self.most_used):
            self.release()
        if (mem := self._create(size, zeroed)) is not None:
            return mem
        # Collecting garbage takes tens of milliseconds, and idle buffers are most often all that is amiss.
        self.release()
        if (mem := self._create(size, zeroed)) is not None:
            return mem
        drop_tables()
        gc.collect()
        self.release()
        if (mem := self._create(size, zeroed)) is None:
            raise self._exhausted(nbytes)
        return mem

    def _check_beyond_promise(self, size: int, nbytes: int) -> None:
        """Have a child process try a buffer of this size. A fault in one would ruin the queue that met it."""
        if self.used + size > self.limit:
            gc.collect()
            if self.used + size > self.limit:
                raise self._exhausted(nbytes)
        self.release()
        outcome, detail = verdicts.verdict_on(self._queue.device, self._traits, f"{verdicts.BUFFER}{size}")
        if outcome != verdicts.PASSED:
            raise MemoryError(
                f"cannot allocate {nbytes:,} bytes: this device's buffers are known to work up to "
                f"{self.trusted_bytes:,} bytes, and in a trial of a larger one {detail}. Work in chunks, for "
                "example with Dask."
            )
        self.trusted_bytes = size

    def _exhausted(self, nbytes: int) -> MemoryError:
        return MemoryError(
            f"out of device memory: cannot allocate {nbytes:,} bytes, with {self.used:,} in use and a "
            f"limit of {self.limit:,}. Delete or free() arrays, or work in chunks, for example with Dask."
        )

    def _create(self, size: int, zeroed: bool) -> Any:
        if self.used + self.idle + size > self.limit:
            return None
        flags = cl.mem_flags.READ_WRITE
        try:
            if self._traits.shares_host_memory:
                memory = page_aligned(size, zeroed)
                return cl.Buffer(self._context, flags | cl.mem_flags.USE_HOST_PTR, 0, memory)
            mem = cl.Buffer(self._context, flags, size)
            # Drivers put off allocating, and would report a failure at some later launch. Migrating
            # the buffer would do too, but crashes NVIDIA's driver while other threads use the queue.
            cl.enqueue_fill_buffer(self._queue, mem, b"\0", 0, 1)
        except (MemoryError, cl.MemoryError):
            return None
        except cl.Error as error:
            if "OUT_OF_" in str(error):  # OUT_OF_RESOURCES or OUT_OF_HOST_MEMORY
                return None
            raise translated(error, f"allocate {size:,} bytes") from error
        return mem
