cimport cython

from gputensor.engine.steps cimport Edge, Saved, Step
from gputensor.engine.storage cimport TensorStorage, View, Watcher


@cython.final
cdef class Watch(Watcher):
    cdef object storage
    cdef list saved
    cdef readonly list spent
    cdef readonly bint began_as_input
    cdef public bint is_argument

    cpdef preserve(self)
    cdef Saved result_of(self, Step step)
    cdef refill(self, View target)


cpdef Watch watch_of(TensorStorage storage)
cpdef Step step_of(TensorStorage storage)
cpdef bint is_tracked(object operand) except -1
cpdef Edge edge_of(View view)
cpdef bint is_whole(View view) except -1
cpdef check_dtype(View view)
cpdef object saving(object value)
cdef object loading(object value)
cpdef Step note(object name, View result, dict values, list rules)
