cimport cython
cimport numpy as cnp

from gputensor.engine.dtypes cimport DTYPE_COUNT, Value
from gputensor.engine.handle cimport INLINE, Handle
from gputensor.engine.layout cimport Layout
from gputensor.engine.storage cimport leave_batch


ctypedef void (*InnerLoop)(char **, const cnp.npy_intp *, const cnp.npy_intp *, void *) noexcept nogil
ctypedef void (*RowsLoop)(
    char **, cnp.npy_intp, cnp.npy_intp, const cnp.npy_intp *, const cnp.npy_intp *
) noexcept nogil


cdef extern from "float_errors.h":
    bint has_float_errors() nogil
    void clear_float_errors() nogil


cdef enum:
    # From this many elements on, other threads may run meanwhile.
    RELEASES_GIL = 8192
    # Python's own numbers take the dtype of the array beside them (NEP 50).
    WEAK_INT = 14
    WEAK_FLOAT = 15
    WEAK_COMPLEX = 16
    KINDS = 17


cdef struct Operand:
    # A dtype's code, or one of the weak kinds.
    int kind
    bint is_scalar
    # The address of its first element, or NULL if the values are not at hand in host memory.
    char *data
    void *layout
    # Its handle, or NULL for a number, which is then in `value`.
    void *array
    Value value


cdef struct Inner:
    bint is_resolved
    int codes[3]
    InnerLoop function
    void *extra
    # What takes its place, if it is exact arithmetic on floats. Else NULL.
    RowsLoop rows
    # Whether it can run in any thread, and gives the same bits however its elements are cut into runs.
    bint is_batchable, is_power
    # Whether its rounding depends on the steps, which for a single element only NumPy can choose as it would.
    bint rounds_by_steps


cdef bint peek_operand(object value, Operand *operand) except -1
cdef InnerLoop loop_between(int source, int target) noexcept
cdef bint convert_number(Operand *operand, int code) noexcept
cdef int resolve_inner(object ufunc, Operand *operands, int count, Inner *inner) except -1
cdef object run_inner(Inner *inner, const char *name, Operand *operands, int count, Layout shape, Handle out,
                      object home)
cdef bint is_assignable(Operand *value, int code) noexcept
cdef bint assign(Handle array, Layout layout, Py_ssize_t offset, Operand *value) except -1
cdef Handle copied(Handle array, int code, Layout layout)
cdef Handle replace_by_copy(Operand *operand, int code)


@cython.nonecheck(False)
cdef inline void settle(Operand *operand) noexcept:
    # Have an operand's values put in its memory, if they are waiting in the batch.
    if operand.array != NULL and not (<Handle>operand.array).marks & INLINE:
        leave_batch((<Handle>operand.array).stored)


cdef inline bint read_operand(object value, Operand *operand) except -1:
    if not peek_operand(value, operand):
        return False
    settle(operand)
    return True
