from gputensor.engine.storage cimport TensorStorage, View


cdef bint brings_to_host(object operands) except -1
cpdef to_host(TensorStorage storage, bint is_lending=*)
cpdef bint try_to_host(TensorStorage storage, bint is_lending=*) except -1
cpdef View copy_to_host(View view)
cdef View span_of(View view)
cdef View with_gaps(View view)
