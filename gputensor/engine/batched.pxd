from gputensor.engine.handle cimport Handle
from gputensor.engine.layout cimport Layout
from gputensor.engine.loops cimport Inner, Operand


cdef Handle batched_ufunc(
    Inner *inner, const char *name, int weight, Operand *operands, int count, Layout shape, Handle out,
    object home
)
cdef bint batched_assignment(Handle array, Layout layout, Py_ssize_t offset, Operand *value) except -1
cdef bint batched_masked_fill(Handle array, object key, Operand *value) except -1
cdef Handle batched_copy(Handle array, int code, Layout layout)
