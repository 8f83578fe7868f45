from gputensor.engine.storage cimport TensorStorage


cdef int claim(TensorStorage storage) except -1
cdef list detach_elements(list storages)
cdef Py_ssize_t bytes_read(TensorStorage storage, bint only_orphans) except -1
