from gputensor.engine.handle cimport DROP_IN, Handle, is_ours
from gputensor.engine.settings cimport settings

cdef enum:
    # What some operands have among them: a set of these.
    MARKED = 1
    UNMARKED = 2
    # We make no draw of fewer values than this sooner than NumPy does.
    LEAST_OWN_DRAW = 2048


cdef int marks_in(object value, int depth) except -1
cpdef object as_drop_in(object result)
cdef object lifted(object result, Py_ssize_t least)


cdef inline int mark_of(object value) noexcept:
    if not is_ours(value):
        return 0
    return MARKED if (<Handle>value).marks & DROP_IN else UNMARKED


cdef inline object inherited(object result, object a, object b):
    # The result of an operation on two operands, with their mark if they have it.
    return as_drop_in(result) if settings.has_marks and mark_of(a) | mark_of(b) == MARKED else result


cdef inline object inherited_from(object result, tuple args, dict kwargs):
    # The same, for any arguments.
    if settings.has_marks and marks_in(args, 0) | (marks_in(kwargs, 0) if kwargs else 0) == MARKED:
        return as_drop_in(result)
    return result
