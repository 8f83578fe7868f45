cimport cython

from gputensor.engine.formula cimport Formula
from gputensor.engine.storage cimport Backend


@cython.final
cdef class Plan:
    cdef Backend backend
    cdef readonly tuple launches, scratch

    cdef int execute(self, tuple formulas, list targets) except -1


cpdef run_formula(Backend backend, Formula formula, list targets)
