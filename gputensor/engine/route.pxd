from gputensor.engine.settings cimport host_below, settings
from gputensor.engine.storage cimport Backend, TensorStorage, View, host_device, recordings


cdef Backend choose(object operands, Py_ssize_t work, object home, object precision, View target)
cpdef View localize(View view, Backend backend)
cdef bint is_in_doubles(View view) noexcept
cdef Backend host_backend()
cdef bint writes_in_place(TensorStorage target) except -1
cdef bint leaves_to_blas(View a, View b) except -1


cdef inline bint stays_on_host(Py_ssize_t work, object home) except -1:
    # The router's first rule, for the short ways that have found every operand in host memory.
    return (work < settings.host_below or home is host_device or work < host_below()) and not recordings
