cimport cython

from gputensor.engine.thrift cimport Account


@cython.final
cdef class Entry:
    cdef public object function, work, on_host, quick, along_axes
    cdef readonly object key, name
    cdef readonly bint creates, may_grow, broadcasts, never_on_host
    cdef object method, small_work
    cdef Account account
    cdef bint forwards, is_unbound_method


cdef dict functions

cdef Entry entry_for(object func)
cdef Entry known_entry(object func)
cdef object call_entry(Entry entry, tuple args, dict kwargs, bint as_method)
cdef object call_ufunc(object ufunc, object method, tuple inputs, dict kwargs)
