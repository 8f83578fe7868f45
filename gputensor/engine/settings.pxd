cdef extern from "Python.h":
    unsigned long PyThread_get_thread_ident()


cdef struct Settings:
    # The least work that counts as large, and the least that leaves the host for now. See `thrift`.
    Py_ssize_t min_device_size, host_below
    # The latter, for every thread but the main one.
    Py_ssize_t others_host_below
    # Work of this size is worth a kernel if its operands are on the device already, or if it is one of many.
    Py_ssize_t medium_size
    bint is_thrifty, weighs
    bint numpy_scalars, requires_grad
    # Whether any array has the drop-in's mark, and whether those give NumPy's scalars.
    bint has_marks, marked_numpy_scalars
    # The floating-point errors that would give a warning, as NumPy's flags, or -1 if the program wants each
    # warning, every time. `wants_float_errors` updates it.
    int warned_errors
    unsigned long main_thread


cdef Settings settings
# A threshold that no work reaches.
cdef Py_ssize_t EVERYTHING

cdef bint is_recording() except -1
cdef Py_ssize_t threshold() except -1
cpdef bint gives_numpy_scalars() except -1
cdef object default_home()
cdef bint wants_float_errors() except -1
cdef object warning_filters()


cdef inline bint is_main_thread() noexcept:
    return PyThread_get_thread_ident() == settings.main_thread


cdef inline Py_ssize_t host_below() noexcept:
    # The decisions of `thrift` follow the main thread's work, so they do not hold for other threads.
    if settings.host_below == settings.others_host_below or is_main_thread():
        return settings.host_below
    return settings.others_host_below
