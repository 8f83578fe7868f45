cimport cython


@cython.final
cdef class Passage:
    cdef dict lent
    cdef list changes
    cdef Py_ssize_t budget
    cdef bint has_changed

    cdef object lower(self, object value, int depth)
    cdef object lower_array(self, object array)
    cdef object lower_objects(self, object array, int depth)
    cdef bint looks_changeable(self, object items) except -1
    cdef object lower_container(self, object container, int depth)
    cdef int restore(self) except -1
    cdef object lift(self, object result)


cdef bint needs_no_lowering(object value) noexcept


cdef inline bint is_inert(object value) noexcept:
    if value is None or value is True or value is False:
        return True
    return type(value) is int or type(value) is float or type(value) is str
