from gputensor.engine.handle cimport Handle
from gputensor.engine.loops cimport Operand


cdef object take_elements(Handle array, object key)
cdef bint put_elements(Handle array, object key, Operand *value) except -1
