cdef object joined(object parts, int rank, bint adds_axis)
