cimport cython
cimport numpy as cnp

from gputensor.engine.dtypes cimport DTYPE_COUNT, Value
from gputensor.engine.handle cimport Handle
from gputensor.engine.layout cimport Layout


ctypedef void (*InnerLoop)(char **, const cnp.npy_intp *, const cnp.npy_intp *, void *) noexcept nogil
ctypedef void (*RowsLoop)(
    char **, cnp.npy_intp, cnp.npy_intp, const cnp.npy_intp *, const cnp.npy_intp *
) noexcept nogil


cdef extern from *:
    """
    #include <fenv.h>
    #define FLOAT_ERRORS (FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID)
    #if defined(__x86_64__) && defined(__GNUC__)
    // Asking the processor's two units is much quicker than asking the C library.
    static inline int has_float_errors(void) {
        unsigned short x87;
        unsigned sse;
        __asm__ volatile("fnstsw %0; stmxcsr %1" : "=a"(x87), "=m"(sse) : : "memory");
        return (sse | x87) & FLOAT_ERRORS;
    }
    #else
    #define has_float_errors() fetestexcept(FLOAT_ERRORS)
    #endif
    #define clear_float_errors() (void)(has_float_errors() && feclearexcept(FLOAT_ERRORS))
    """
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
    # What takes its place, if it is one of the four operations of arithmetic on floats. Else NULL.
    RowsLoop rows


cdef bint read_operand(object value, Operand *operand) except -1
cdef bint convert_number(Operand *operand, int code) noexcept
cdef int resolve_inner(object ufunc, Operand *operands, int count, Inner *inner) except -1
cdef object run_inner(Inner *inner, const char *name, Operand *operands, int count, Layout shape, Handle out,
                      object home)
cdef bint assign(Handle array, Layout layout, Py_ssize_t offset, Operand *value) except -1
cdef Handle copied(Handle array, int code, Layout layout)
cdef Handle replace_by_copy(Operand *operand, int code)
