from gputensor.engine.storage cimport TensorStorage


cdef list waiting

cdef bint waits_for_siblings(TensorStorage storage) except -1
cdef list with_siblings(TensorStorage storage)
cdef int stop_waiting_if_orphaned() except -1
