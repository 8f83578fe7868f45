cimport cython

cdef enum Role:
    # What `hooks.classify` is asked about: a callable, an object's type, or a function's code.
    AS_CALLEE, INSTANCES_AS_CALLEES, CODE_AS_CALLEE, AS_RECEIVER, AS_ARGUMENT


cdef enum Way:
    DIRECT, CROSSING, LIFTING, UFUNC, CALLS_FIRST, CALLS_SECOND, WRAPPING, FIELDS, ASK, DISPATCHING, FOLDING,
    MIRRORED


@cython.final
cdef class Tag:
    cdef readonly object unit, key
    cdef readonly bint has_returns


cdef Tag tag_of(object code)
cdef int way_of(object subject, Role role, object example) except -1
