"""Telling, in a few nanoseconds, whether some object is a library's. `runner.crossings` has the rules.

Code is the user's if the runner has rewritten it, and then its last constant is a `Tag`. Anything else is put
to `hooks.classify` once for each type, code object or builtin function, and the answer is kept in a table. An
answer is a *way*:

- DIRECT: it knows our arrays, or only holds them. As an argument, it needs nothing done.
- CROSSING: it gets ndarrays, and a large ndarray that it returns may become ours.
- MIRRORED: one of SciPy's that `gputensor.scipy` may have. A call that is not taken there is CROSSING.
- LIFTING: it gets our arrays, and its results are treated as for CROSSING. A UFUNC is so too, and so is
  one of NumPy's DISPATCHING functions.
- FOLDING: Python's `sum`, `max` or `min`, which `folding` may stand in for.
- CALLS_FIRST, CALLS_SECOND: one of Python's own that calls that argument, such as `map`. That call may cross.
- WRAPPING: it only passes a call on, as `functools.cache` does, so what it wraps decides.
- FIELDS: as an argument, a dataclass or the like, whose attributes cross as the values of a dict do.
- ASK: it depends on the object itself, which is put to `hooks.classify` each time.
"""

cimport cython
from cpython.ref cimport Py_XDECREF, Py_XINCREF, PyObject

from types import CodeType

from gputensor.engine import hooks

cdef extern from *:
    """
    #define CONSTANTS_OF(code) (((PyCodeObject *)(code))->co_consts)
    """
    PyObject *CONSTANTS_OF(object code)

cdef enum:
    TABLE_SIZE = 4096


cdef struct Answer:
    # The table owns a reference to the subject, so that no other object can take its address.
    PyObject *subject
    Role role
    int way


cdef Answer answers[TABLE_SIZE]


@cython.final
cdef class Tag:
    """Marks rewritten code. `key` finds its other versions in `unit`, which is the source that it came from.

    Code `has_returns` if it checks whether what it returns or yields goes to a library.
    """

    def __init__(self, unit, key, bint has_returns):
        self.unit, self.key, self.has_returns = unit, key, has_returns

    def __reduce__(self):
        return tuple, ()  # a function that is pickled by value opens as ordinary code


@cython.boundscheck(False)
@cython.nonecheck(False)
@cython.wraparound(False)
cdef Tag tag_of(object code):
    cdef Py_ssize_t count = len(<tuple>CONSTANTS_OF(code))
    if count and type((<tuple>CONSTANTS_OF(code))[count - 1]) is Tag:
        return <Tag>(<tuple>CONSTANTS_OF(code))[count - 1]
    return None


def find_tag(code):
    """The tag of a code object, or None unless it has been rewritten."""
    return tag_of(code) if type(code) is CodeType else None


cdef int way_of(object subject, Role role, object example) except -1:
    """The way for a subject in a role. `example` is the object that it has been met through."""
    cdef size_t address = <size_t><void *>subject
    cdef Answer *answer = &answers[((address >> 4) ^ (address >> 16)) * 5 + <int>role & (TABLE_SIZE - 1)]
    cdef PyObject *old
    cdef int way
    if answer.subject == <PyObject *>subject and answer.role == role:
        way = answer.way
    else:
        way = hooks.classify(<int>role, subject, example)
        old = answer.subject
        Py_XINCREF(<PyObject *>subject)
        answer.subject, answer.role, answer.way = <PyObject *>subject, role, way
        Py_XDECREF(old)
    return way
