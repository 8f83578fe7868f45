cimport cython
cimport numpy as cnp

from gputensor.engine.handle cimport Handle
from gputensor.engine.layout cimport Layout


@cython.final
@cython.no_gc
cdef class Survey:
    cdef list arrays, given
    cdef object home
    cdef Py_ssize_t largest
    cdef double product
    cdef bint at_hand, is_tracked, is_tagged
    # Whether its arrays of several elements may differ in shape; and the shape of one of them.
    cdef bint differ
    cdef Layout shape
    cdef list copies

    cdef int visit(self, object value, int depth) except -1
    cdef list views(self)
    cdef object lower(self, object value, int depth)
    cdef object lower_array(self, object array)
    cdef object lift(self, object value)
    cdef object lift_array(self, object array)
    cdef object run(self, object function, tuple args, dict kwargs)


cdef Survey survey(tuple args, dict kwargs, object home)
cdef object pinned_ndarray(Handle array)
cdef Handle adopted(object array, object home)
cdef Handle located(cnp.ndarray array, Handle parent, cnp.ndarray given)
