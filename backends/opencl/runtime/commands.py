"""Enqueueing kernels and waiting for them, so that the queue stays short and Ctrl-C ends a long wait.

A driver ignores signals, so the main thread lets another do its waiting. That adds 40 µs or more, so it waits
for itself when it has timed the same launches before, and knows them to be brief.
"""

import _thread
import contextlib
import math
import signal
import sys
import threading
from collections import deque
from functools import cache
from itertools import starmap
from queue import SimpleQueue
from typing import Any

import numpy as np
import pyopencl as cl

from gputensor.backends.opencl.runtime.traits import device_kind
from gputensor.core.errors import DriverError

# The host runs at most twice this many launches ahead. Each takes a kilobyte or more of a driver's memory.
MAX_AHEAD = 512
# This many work-groups count as another launch, on a CPU and elsewhere, so that large kernels are never
# more than about a second's work ahead. All of it has to run, even after Ctrl-C.
_GROUPS_PER_LAUNCH = {True: 32, False: 1 << 14}
# The longest that Ctrl-C may go unnoticed.
_BRIEF_SECONDS = 0.1
# Beside more unfinished launches than this, another thread's help costs nothing.
_MAX_RECENT = 64
_MAX_TIMINGS = 1024
_INTEGERS = frozenset({int, np.int32, np.uint32, np.int64, np.uint64})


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


class Commands:
    """The launches of one in-order queue."""

    def __init__(self, queue: Any) -> None:
        self._queue = queue
        #: The event of the latest launch.
        self.latest: deque[Any] = deque([None], maxlen=1)
        #: The event, kernel, groups and arguments of each of the last launches.
        self._recent: deque[tuple[Any, ...]] = deque(maxlen=_MAX_RECENT)
        #: Seconds, by kernel and sizes.
        self._timings: dict[tuple[Any, ...], float] = {}
        self._checkpoint: Any = None
        self._countdown = MAX_AHEAD
        self._groups_per_launch = _GROUPS_PER_LAUNCH[device_kind(queue.device) == "cpu"]

    def enqueue(
        self, kernel: Any, groups: tuple[int, ...], group_size: tuple[int, ...], args: tuple[Any, ...] = ()
    ) -> Any:
        """Start a pyopencl kernel whose arguments, `args`, are set. Returns its event. Needs the lock."""
        self._countdown -= 1 + groups[0] // self._groups_per_launch
        if self._countdown < 0:
            self.wait_for(self._checkpoint)
            self._checkpoint, self._countdown = self.latest[0], MAX_AHEAD
        # C enqueues it and notes the event, so Ctrl-C cannot come between and hide that it has started.
        call = (self._queue, kernel, groups, group_size, None, None, True)
        self.latest.extend(starmap(cl.enqueue_nd_range_kernel, (call,)))
        self._recent.append((event := self.latest[0], kernel, groups, args))
        return event

    def count_eventless(self, launches: int) -> None:
        """Note launches that were enqueued with no event. One through `enqueue` must follow them."""
        self._countdown -= launches

    def wait(self) -> None:
        """Leave so little to wait for that a blocking call to the driver, which must follow, is brief."""
        if threading.get_ident() != threading.main_thread().ident:
            return
        unfinished, seconds = {}, 0.0
        for event, kernel, groups, args in reversed(tuple(self._recent)):
            if event.command_execution_status == 0:
                break
            key = (kernel, groups, *[each for each in args if type(each) in _INTEGERS])
            unfinished[key] = event, bool(args)
            seconds += self._timings.get(key, _BRIEF_SECONDS)
        else:
            seconds += _BRIEF_SECONDS * (len(self._recent) == _MAX_RECENT)
        if seconds >= _BRIEF_SECONDS:
            self.wait_for(self.latest[0])
            if len(self._timings) > _MAX_TIMINGS:
                self._timings.clear()
            with contextlib.suppress(cl.Error):  # a queue of the user's may keep no times
                for key, (event, is_alone) in unfinished.items():
                    # A replayed launch, which has no arguments, stands for the eventless ones before it too.
                    began = event.profile.start if is_alone else event.profile.queued
                    self._timings[key] = (event.profile.end - began) * 1e-9

    def wait_for(self, event: Any) -> None:
        """Wait for an event of this queue, if there is one."""
        if event is None or event.command_execution_status == 0:
            return
        if threading.get_ident() == threading.main_thread().ident and not sys.is_finalizing():
            _await(event)
        try:
            event.wait()
        except cl.Error:
            self._checkpoint = None  # a failure is reported once
            self._recent.clear()
            raise

    def finish(self) -> None:
        """Wait for everything in the queue."""
        self.wait()
        self._recent.clear()  # which holds buffers
        self._queue.finish()

    def close(self) -> None:
        """`finish` for a process that is exiting. Python cannot go on without it, so Ctrl-C now kills."""
        is_main = threading.get_ident() == threading.main_thread().ident
        if raises := is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        with contextlib.suppress(cl.Error):
            self._queue.finish()
            if self.latest[0] is not None and _waiter.cache_info().currsize:
                _await(self.latest[0])  # the waiting thread must be out of the driver too
        if raises:
            signal.signal(signal.SIGINT, signal.default_int_handler)
