from gputensor.engine.storage cimport TensorStorage


cpdef list live()
cdef list reach(object operands)
cdef list live_readers(TensorStorage target)


cdef inline bint is_among(object item, list items) except -1:
    for each in items:
        if each is item:
            return True
    return False
