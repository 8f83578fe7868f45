cimport cython

from gputensor.engine.handle cimport Handle
from gputensor.engine.loops cimport Inner
from gputensor.engine.thrift cimport Account


@cython.final
cdef class Ufunc:
    cdef readonly object ufunc
    cdef object operator, in_place_operator
    cdef bytes name
    cdef int count, weight
    cdef Inner *inner
    cdef list loops
    cdef Account account

    cdef object call(self, object a, object b, Handle out, bint as_operator)
    cdef object weighed(self, object a, object b, Handle out, bint as_operator, Py_ssize_t size)
    cdef object on_host(self, object a, object b, Handle out, bint as_operator)
    cdef object on_device(self, object a, object b, Handle out, bint as_operator)


cdef Ufunc ufunc_of(object ufunc)
