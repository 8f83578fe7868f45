from gputensor.engine.storage cimport TensorStorage


cdef int claim(TensorStorage storage) except -1
cdef list detach_elements(list storages)
