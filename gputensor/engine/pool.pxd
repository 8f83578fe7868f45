cimport cython


@cython.final
@cython.no_gc
cdef class Buffer:
    cdef object mem
    cdef void *handle
    cdef Py_ssize_t nbytes
    cdef list shelf
    cdef void *lease


cdef class Pool


@cython.final
@cython.no_gc
cdef class Lease:
    cdef Buffer buffer
    cdef Pool pool
    cdef public bint reusable


cdef class Pool:
    cdef dict _shelves, _buffers
    cdef list _spent
    cdef readonly Py_ssize_t used, idle, most_used, max_buffer_bytes
    cdef public Py_ssize_t peak_bytes, limit
    cdef public object observer

    cdef Lease take(self, Py_ssize_t nbytes, bint zeroed)
    cdef bint has_idle(self, Py_ssize_t nbytes) except -1
