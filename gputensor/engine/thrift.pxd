from gputensor.engine.settings cimport settings


cdef extern from "Python.h":
    unsigned long PyThread_get_thread_ident()


cdef class Account:
    cdef double rate, along_axes, earned
    cdef bint has_kernels, is_by_shape, is_product
    cdef dict by_shape


cdef unsigned long main_thread

cdef Account account_for(object name)
cdef Account account_of_ufunc(bint is_costly)
cdef int begin_operation(Account account, double saving, list views) except -1
cdef void end_operation() noexcept
cdef void note_wait() noexcept
cdef void note_write(double share) noexcept
cdef double saving_of(Account account, double work, bint has_axis) noexcept
cdef double saving_of_product(double terms) except -1


cdef inline bint is_weighing() noexcept:
    # Whether a large operation must go between `begin_operation` and `end_operation`.
    return settings.weighs and PyThread_get_thread_ident() == main_thread
