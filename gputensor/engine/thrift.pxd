from gputensor.engine.settings cimport is_main_thread, settings


cdef class Account:
    cdef double rate, cpu_rate, along_axes, compiles, earned
    cdef bint has_kernels, is_by_shape, is_product, is_used
    cdef dict by_shape


cdef Account account_for(object name)
cdef Account account_of_ufunc(bint is_costly)
cdef int begin_operation(Account account, double saving, list views) except -1
cdef bint is_for_cpu() noexcept
cdef void end_operation() noexcept
cdef void note_dtype(int code) noexcept
cdef void note_small_work() noexcept
cdef void note_wait() noexcept
cdef void note_write(double share) noexcept
cdef double saving_of(Account account, double work, bint has_axis) noexcept
cdef double saving_of_product(double terms) except -1


cdef inline bint is_weighing() noexcept:
    # Whether a large operation must go between `begin_operation` and `end_operation`.
    return settings.weighs and is_main_thread()
