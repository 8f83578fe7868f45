from gputensor.engine.storage cimport TensorStorage, View


cdef list prepare_write(TensorStorage storage, View value)
cpdef store(View target, object value)
cdef int write_back(View target, View copy) except -1
