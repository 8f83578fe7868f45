cdef object folded(object function, object values)
