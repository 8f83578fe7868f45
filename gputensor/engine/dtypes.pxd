cimport numpy as cnp
from libc.string cimport memcpy


cdef enum:
    # The codes of the dtypes that a storage can hold, in the order of `core.dtypes.DTYPES`.
    BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64
    FLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128
    DTYPE_COUNT
    UNSUPPORTED = -1


cdef union Value:
    # Room for one element of any of them.
    unsigned char boolean
    long long integer
    float single
    double real
    double parts[2]


cdef tuple DTYPES
cdef Py_ssize_t ITEM_SIZES[DTYPE_COUNT]

cdef int code_of(object dtype) noexcept
cdef int scalar_code(object value) noexcept
cdef object make_scalar(const void *data, int code)


cdef extern from *:
    """
    #include <numpy/arrayscalars.h>
    #define SCALAR_DATA(scalar) ((char *)&((PyCDoubleScalarObject *)(scalar))->obval)
    """
    # Every numeric scalar keeps its value at the same place, right after the object's header.
    char *scalar_data "SCALAR_DATA"(object scalar) noexcept


cdef inline bint is_double(int code) noexcept:
    return code == FLOAT64 or code == COMPLEX128


cdef inline bint is_inexact(int code) noexcept:
    return code >= FLOAT16


cdef inline bint is_integer(int code) noexcept:
    return INT8 <= code <= UINT64


cdef inline void copy_element(char *target, const char *source, Py_ssize_t itemsize) noexcept nogil:
    # A copy of a constant size is one instruction, and needs no alignment.
    if itemsize == 8:
        memcpy(target, source, 8)
    elif itemsize == 4:
        memcpy(target, source, 4)
    elif itemsize == 1:
        memcpy(target, source, 1)
    elif itemsize == 2:
        memcpy(target, source, 2)
    else:
        memcpy(target, source, 16)
