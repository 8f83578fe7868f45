"""A pool of device buffers. A raw allocation costs about 190 µs on NVIDIA, and page faults on a CPU.

One in-order queue makes reuse safe: whatever still uses a returned buffer was enqueued earlier than
anything that its next user enqueues. A buffer is dropped only once the queue is idle, since one over host
memory takes that memory with it.
"""

import gc
import weakref
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import pyopencl as cl

from gputensor.backends.base import drop_tables
from gputensor.backends.opencl.runtime.commands import translated
from gputensor.backends.opencl.runtime.traits import Traits, page_aligned
from gputensor.core.layout import CACHE_SIZE
from gputensor.core.lock import lock
from gputensor.core.sizes import check_countable

# Sizes round up to one of 16 steps in each power of two, which wastes at most 6%.
_STEP_BITS = 4
_SMALLEST = 512
# Idle buffers may add this many bytes, or as much again as the most that was ever in use.
_MIN_IDLE_BYTES = 1 << 28


@lru_cache(CACHE_SIZE)
def _rounded(nbytes: int) -> int:
    step = 1 << max(nbytes.bit_length() - 1 - _STEP_BITS, 0)
    return max(-(-nbytes // step) * step, _SMALLEST)


class _Ticket(weakref.ref):
    """What the pool keeps of a lease. Its callback is C's, so no Ctrl-C can lose a buffer, or be lost."""

    __slots__ = ("mem", "nbytes", "reusable")
    __hash__ = object.__hash__  # which outlasts the lease

    mem: Any
    nbytes: int
    reusable: bool


class Lease:
    """Keeps a buffer out of the pool for as long as it lives."""

    __slots__ = ("__weakref__", "mem", "nbytes", "ticket")

    def __init__(self, mem: Any, nbytes: int, on_return: Callable[[Any], None]) -> None:
        self.mem, self.nbytes = mem, nbytes
        self.ticket = ticket = _Ticket(self, on_return)
        ticket.mem, ticket.nbytes, ticket.reusable = mem, nbytes, True

    @property
    def reusable(self) -> bool:
        """False for a buffer that another library has seen, which is dropped when it returns."""
        return self.ticket.reusable

    @reusable.setter
    def reusable(self, value: bool) -> None:
        self.ticket.reusable = value


class Pool:
    def __init__(self, context: Any, queue: Any, traits: Traits, finish: Callable[[], None]) -> None:
        self._context, self._queue, self._traits, self._finish = context, queue, traits, finish
        self._idle: dict[int, list[Any]] = {}
        #: The bytes of each buffer in use. Its ticket keeps the buffer after the lease has died.
        self._out: dict[_Ticket, int] = {}
        self._returns: deque[_Ticket] = deque()
        self._used = self._held = self._most_used = 0
        #: The most that has been in use since it was last set to 0.
        self.peak_bytes = 0
        #: The most that may be in use and idle together.
        self.limit = traits.memory_bytes

    def usage(self) -> tuple[int, int]:
        """The bytes in use, and the bytes idle."""
        with lock:
            self._take_returns()
            return self._used, self._held

    def is_crowded(self, lately: int) -> bool:
        """Whether it is half full, and a few more spells like the last, of `lately` bytes, would fill it."""
        return 2 * self._used > self.limit and self._used + 4 * lately > self.limit

    def check_size(self, nbytes: int) -> None:
        if nbytes > self._traits.max_buffer_bytes:
            check_countable(nbytes)
            raise MemoryError(
                f"cannot allocate {nbytes:,} bytes: the largest buffer on this device is "
                f"{self._traits.max_buffer_bytes:,} bytes. Work in chunks, for example with Dask."
            )
        if nbytes > self.limit:
            raise self._exhausted(nbytes)

    def lease(self, nbytes: int) -> Lease:
        size = _rounded(nbytes)
        if size > self._traits.max_buffer_bytes or size > self.limit:
            self.check_size(nbytes)
            size = max(nbytes, 1)
        with lock:
            self._take_returns()
            idle = self._idle.get(size)
            if idle and self._used + self._held <= self.limit:
                lease = Lease(idle[-1], size, self._returns.append)
                used, held = self._used + size, self._held - size
                self._out[lease.ticket], self._used, self._held, idle[-1:] = size, used, held, ()
            else:
                lease = Lease(self._create_or_recover(size, nbytes), size, self._returns.append)
                self._out[lease.ticket], self._used = size, self._used + size
            if self._used > self.peak_bytes:
                self.peak_bytes = self._used
                self._most_used = max(self._most_used, self._used)
            return lease

    def lease_of(self, mem: Any) -> Lease | None:
        """The lease that a buffer is out on, if it is this pool's."""
        with lock:
            return next((ticket() for ticket in self._out if ticket.mem is mem), None)

    def release(self) -> None:
        """Hand the idle buffers back to the driver."""
        with lock:
            self._take_returns()
            if self._held:
                self._finish()
                self._idle, self._held = {}, 0

    def set_limit(self, nbytes: int | None) -> None:
        """None is all of the device's memory."""
        self.limit = nbytes or self._traits.memory_bytes
        if sum(self.usage()) > self.limit:
            self.release()

    def _take_returns(self) -> None:
        # Each ticket stays first in line until it is dealt with, so this can be interrupted anywhere.
        returns, out = self._returns, self._out
        while returns:
            ticket = returns[0]
            if ticket in out:
                if size := out[ticket]:
                    # One that cannot be used again waits for the next release under a size that none has.
                    idle = self._idle.setdefault(size if ticket.reusable else 0, [])
                    used, held = self._used - size, self._held + size
                    idle[len(idle) :], out[ticket], self._used, self._held = [ticket.mem], 0, used, held
                del out[ticket]
            returns.popleft()

    def _create_or_recover(self, size: int, nbytes: int) -> Any:
        if self._held > max(_MIN_IDLE_BYTES, self._most_used):
            self.release()
        if (mem := self._create(size)) is not None:
            return mem
        # Collecting garbage takes tens of milliseconds, and idle buffers are most often all that is amiss.
        self.release()
        if (mem := self._create(size)) is not None:
            return mem
        drop_tables()
        gc.collect()
        self.release()
        if (mem := self._create(size)) is None:
            raise self._exhausted(nbytes)
        return mem

    def _exhausted(self, nbytes: int) -> MemoryError:
        return MemoryError(
            f"out of device memory: cannot allocate {nbytes:,} bytes, with {self.usage()[0]:,} in use and a "
            f"limit of {self.limit:,}. Delete or free() arrays, or work in chunks, for example with Dask."
        )

    def _create(self, size: int) -> Any:
        if self._used + self._held + size > self.limit:
            return None
        flags = cl.mem_flags.READ_WRITE
        try:
            if self._traits.shares_host_memory:
                return cl.Buffer(self._context, flags | cl.mem_flags.USE_HOST_PTR, 0, page_aligned(size))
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
