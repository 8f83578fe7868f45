from gputensor.engine.handle cimport Handle
from gputensor.engine.loops cimport Operand


cdef object take_rows(Handle array, object key)
cdef bint put_values(Handle array, object key, Operand *value) except -1
