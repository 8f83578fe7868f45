"""The one lock, which covers recording, computing, allocating and enqueueing.

It is re-entrant. Python's own lock guards its fields, so taking it costs a few instructions unless another
thread has it. A thread that gives it up while others wait hands it on through a gate, so that none starves.

Ctrl-C arrives only while Python code runs. Python 3.12 and 3.13 can skip a `with` statement's exit if it
comes as a loop turns on a failed `if`. So in Python code directly under `with lock`, no loop ends in an `if`,
and no comprehension has one: a generator may.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport PyThread_allocate_lock, PyThread_get_thread_ident, PyThread_release_lock

import os


cdef extern from "pythread.h":
    int PyThread_acquire_lock_timed(PyThread_type_lock, long long microseconds, int interruptible) nogil
    int PY_LOCK_ACQUIRED

# The longest that a waiting thread leaves Ctrl-C unnoticed.
cdef long long POLL_MICROSECONDS = 50_000


cdef PyThread_type_lock closed_gate() except NULL:
    cdef PyThread_type_lock gate = PyThread_allocate_lock()
    if gate == NULL:
        raise MemoryError()
    PyThread_acquire_lock_timed(gate, 0, 0)
    return gate


@cython.final
cdef class Lock:
    """A re-entrant lock, for use in a `with` statement."""

    def __cinit__(self):
        self._gate = closed_gate()

    cdef int take(self) except -1:
        cdef unsigned long me = PyThread_get_thread_ident()
        if self._owner != me and (self._depth or self._handed_on):
            self._wait(True)
        self._owner = me
        self._depth += 1
        return 0

    cdef int _wait(self, bint interruptible) except -1:
        cdef int outcome
        while self._depth or self._handed_on:
            self._waiting += 1
            with nogil:
                outcome = PyThread_acquire_lock_timed(self._gate, POLL_MICROSECONDS, 0)
            self._waiting -= 1
            if outcome == PY_LOCK_ACQUIRED:
                self._handed_on = False
            elif interruptible:
                PyErr_CheckSignals()  # if this raises, the gate stays open for the next to come
        return 0

    cdef void give(self) noexcept:
        self._depth -= 1
        if not self._depth:
            self._owner = 0
            if self._waiting:
                self._handed_on = True
                PyThread_release_lock(self._gate)

    def __enter__(self):
        self.take()

    def __exit__(self, kind=None, error=None, traceback=None):
        if not self.is_owned():
            raise RuntimeError("this thread does not hold the lock")
        self.give()

    def is_owned(self):
        """Whether this thread holds it."""
        return self._owner == <unsigned long>PyThread_get_thread_ident()

    def _reset_in_child(self):
        """After a fork, which took it, no other thread exists to wait for it."""
        self._gate, self._waiting = closed_gate(), 0
        self.give()


engine_lock = Lock()
lock = engine_lock

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.__enter__, after_in_parent=lock.__exit__, after_in_child=lock._reset_in_child
    )


def without_lock(function):
    """Give up the caller's hold on the lock during a call. An outer caller's hold stays."""
    lock.__exit__()
    try:
        function()
    finally:
        if not engine_lock.is_owned():
            engine_lock._wait(False)  # the caller counts on having it again, even after Ctrl-C
        engine_lock.take()
