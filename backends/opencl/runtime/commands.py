"""The Python half of a device's queue: waiting for it, and the launches that something else must hear of.

The host never runs far ahead of the device, and Ctrl-C ends a long wait. A driver ignores signals, so the
main thread lets another do its waiting. That adds 40 µs or more, so it waits for itself when it has met the
same batch of launches before, and found that brief.
"""

import _thread
import contextlib
import ctypes
import math
import signal
import sys
import threading
import time
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, NoReturn

import pyopencl as cl

from gputensor.backends.opencl.runtime.traits import device_kind
from gputensor.core import profiling
from gputensor.core.errors import DriverError
from gputensor.engine import recording
from gputensor.engine.queue import ENTRY_POINTS, Call, Kernel, Queue
from gputensor.engine.recording import recordings

# The host runs at most twice this many launches ahead. Each takes a kilobyte or more of a driver's memory.
MAX_AHEAD = 512
# This many work-groups count as another launch, on a CPU and elsewhere, so that large kernels are never
# more than about a second's work ahead. All of it has to run, even after Ctrl-C.
_GROUPS_PER_LAUNCH = {True: 32, False: 1 << 14}
# The longest that Ctrl-C may go unnoticed.
_BRIEF_SECONDS = 0.1
# A GPU is polled for this long before another thread takes over. On a CPU that would take a core from it.
_POLLING_SECONDS = 0.002
_MAX_BRIEF_BATCHES = 4096
# CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY.
_OUT_OF_MEMORY = (-4, -6)


def translated(error: Exception, action: str) -> Exception:
    """The exception that users get for one of pyopencl's, raised while the device was to do `action`."""
    if isinstance(error, cl.MemoryError) or "OUT_OF_HOST_MEMORY" in str(error):
        return MemoryError(
            f"out of device memory: the driver could not {action} ({error}). Delete or free() arrays, or "
            "set a lower gt.memory_pool().limit."
        )
    return DriverError(
        f"the OpenCL driver could not {action}. If that persists, choose another device with "
        f"GPUTENSOR_DEVICE. The driver says: {error}"
    )


def seconds_of(event: Any) -> float:
    """Wait for a launch, and return its time on the device."""
    try:
        event.wait()
        if not event.command_queue.properties & cl.command_queue_properties.PROFILING_ENABLE:
            return math.nan  # a queue of the user's may keep no times
        return float(event.profile.end - event.profile.start) * 1e-9
    except cl.Error as error:
        raise translated(error, "time a kernel") from error


def _serve(requests: SimpleQueue[tuple[Any, Any]]) -> None:
    while True:
        event, done = requests.get()
        with contextlib.suppress(cl.Error):  # whoever asked will get it too
            event.wait()
        del event
        done.release()


@cache
def _waiter() -> SimpleQueue[tuple[Any, Any]]:
    """The requests of the thread that waits in place of the main one."""
    requests: SimpleQueue[tuple[Any, Any]] = SimpleQueue()
    _thread.start_new_thread(_serve, (requests,))
    return requests


def _await(event: Any) -> None:
    with contextlib.suppress(RuntimeError):  # no thread can start, as when Python is exiting
        requests, done = _waiter(), threading.Lock()
        done.acquire()
        requests.put((event, done))
        while not done.acquire(timeout=_BRIEF_SECONDS):  # on Windows, signals are seen only between waits
            pass


@cache
def _entry_points() -> list[int]:
    """The addresses of some functions in the OpenCL library that pyopencl is linked to."""
    name = {"win32": "OpenCL.dll"}.get(sys.platform, cl._cl.__file__)
    library = ctypes.CDLL(name)
    return [ctypes.cast(getattr(library, each), ctypes.c_void_p).value or 0 for each in ENTRY_POINTS]


def _is_done(event: Any) -> bool:
    return bool(event.command_execution_status == cl.command_execution_status.COMPLETE)


class Commands(Queue):
    """The launches of one back end's in-order queue."""

    def __init__(self, backend: Any) -> None:
        self._backend, self._queue = backend, backend.queue
        self._is_cpu = device_kind(self._queue.device) == "cpu"
        super().__init__(
            self._queue, _entry_points(), backend.sharing.links, _GROUPS_PER_LAUNCH[self._is_cpu]
        )
        self.countdown = MAX_AHEAD
        #: A marker of where the queue stood when `countdown` last began.
        self._checkpoint: Any = None
        #: The snapshots of the uploads that came before it.
        self._uploaded: list[bytearray] = []
        #: The batches that have been seen to take under `_BRIEF_SECONDS`, and when the present one began.
        self._brief = {0}
        self._began = time.perf_counter()

    def failure(self, function: str, status: int, action: str) -> NoReturn:
        """Raise the error for the status that one of the driver's functions has returned."""
        kind = cl.MemoryError if status in _OUT_OF_MEMORY else cl.RuntimeError
        error = kind(f"{function} failed: {cl.status_code.to_string(status, '%d')}")
        raise translated(error, f"{action} on {self._backend.device}") from error

    def attend(self, kernel: Kernel, groups: Any, group_size: Any, args: list[Any]) -> None:
        """Launch a kernel in order with other libraries, and tell any observer, profile and recording."""
        try:
            if self.observer is not None:
                self.observer(kernel, groups, group_size, args)
            with self._backend.sharing.ordered(args):
                self.start(self.prepare(kernel, groups, group_size, args))
            if recordings and (active := recording.current()):
                self._backend.record_launch(active, kernel, groups, group_size, args)
        except cl.Error as error:
            raise translated(error, f"launch the kernel {kernel.label} on {self._backend.device}") from error

    def start(self, call: Call) -> None:
        """Enqueue a prepared launch, and tell any profile."""
        if address := self.enqueue(call, timed=bool(profiling.active_profiles())):
            event = cl.Event.from_int_ptr(address, retain=False)
            profiling.count_launch(call.kernel.label, partial(seconds_of, event))

    def catch_up(self) -> None:
        """Wait for the launches from before the last time that this was called."""
        earlier, self._checkpoint = self._checkpoint, None  # so that a failure is reported once
        try:
            self.wait_for(earlier)
            if earlier is not None:
                self.forget(self._uploaded)
            uploaded = self.snapshots[:]
            self._checkpoint, self._uploaded = cl.enqueue_marker(self._queue), uploaded
            self.countdown = MAX_AHEAD
        except cl.Error as error:
            raise translated(error, f"finish the work on {self._backend.device}") from error
        except BaseException:
            self._checkpoint = earlier
            raise

    def wait(self) -> None:
        """Leave so little to wait for that a blocking call to the driver, which must follow, is brief."""
        if threading.get_ident() != threading.main_thread().ident:
            return
        if (batch := self.batch) not in self._brief:
            self.wait_for(cl.enqueue_marker(self._queue))
            if len(self._brief) > _MAX_BRIEF_BATCHES:
                self._brief = {0}
            if time.perf_counter() - self._began < _BRIEF_SECONDS:
                self._brief.add(batch)
        if self.batch == batch:  # else another thread has added to it
            self.batch, self._began = 0, time.perf_counter()

    def wait_for(self, event: Any) -> None:
        """Wait for an event of this queue, if there is one."""
        if event is None or _is_done(event):
            return
        if threading.get_ident() == threading.main_thread().ident and not sys.is_finalizing():
            self._queue.flush()
            deadline = time.perf_counter() + (0 if self._is_cpu else _POLLING_SECONDS)
            while time.perf_counter() < deadline:
                if _is_done(event):
                    return
            _await(event)
        event.wait()

    def finish(self) -> None:
        """Wait for everything in the queue."""
        self.wait()
        self.drain()

    def close(self) -> None:
        """`finish` for a process that is exiting. Python cannot go on without it, so Ctrl-C now kills."""
        is_main = threading.get_ident() == threading.main_thread().ident
        if raises := is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        with contextlib.suppress(cl.Error):
            self._queue.finish()
            if _waiter.cache_info().currsize:
                _await(cl.enqueue_marker(self._queue))  # the waiting thread must be out of the driver too
        if raises:
            signal.signal(signal.SIGINT, signal.default_int_handler)
