cimport cython
from cpython.pythread cimport PyThread_type_lock


@cython.final
cdef class Lock:
    cdef unsigned long _owner
    cdef Py_ssize_t _depth, _waiting
    cdef bint _handed_on
    cdef PyThread_type_lock _gate

    cdef int take(self) except -1
    cdef void give(self) noexcept
    cdef int _wait(self, bint interruptible) except -1


cdef Lock engine_lock
