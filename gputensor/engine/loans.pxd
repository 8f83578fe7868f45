from gputensor.engine.handle cimport Handle


cpdef object lend(Handle array)
