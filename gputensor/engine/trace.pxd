from cpython.pythread cimport PyThread_get_thread_ident


cdef struct Tracer:
    # The thread that is making a trace, or 0.
    unsigned long thread
    # Whether that is inside a step, whose parts are not noted.
    bint paused
    bint spoiled


cdef Tracer tracer

cdef object traced(object function, tuple arguments)


cdef inline bint is_tracing() noexcept:
    return tracer.thread and not tracer.paused and tracer.thread == <unsigned long>PyThread_get_thread_ident()


cdef inline void spoil_trace() noexcept:
    if is_tracing():
        tracer.spoiled = True
