"""A small number for each dtype that a storage can hold, for compiled code to compare and index by."""

cimport numpy as cnp
from cpython.object cimport Py_TYPE, PyTypeObject

import numpy as np

from gputensor.core import dtypes

cnp.import_array()


cdef extern from "Python.h":
    object PyType_GenericAlloc(PyTypeObject *kind, Py_ssize_t items)


cdef enum:
    # NumPy numbers its built-in types below this. `long` and `long long` may be one dtype under two numbers.
    TYPE_NUMBERS = 24

DTYPES = dtypes.DTYPES
cdef int codes[TYPE_NUMBERS]
cdef PyTypeObject *scalar_types[DTYPE_COUNT]
cdef tuple truth_values = (np.False_, np.True_)

for number in range(TYPE_NUMBERS):
    codes[number] = UNSUPPORTED
for letter in "?bhilqBHILQefdFD":
    codes[np.dtype(letter).num] = DTYPES.index(np.dtype(letter))
for number, each in enumerate(DTYPES):
    ITEM_SIZES[number] = each.itemsize
    kind = each.type
    scalar_types[number] = <PyTypeObject *>kind


cdef int code_of(object dtype) noexcept:
    """The code of a dtype in native byte order. Anything else is UNSUPPORTED."""
    if not cnp.PyArray_DescrCheck(dtype):
        return UNSUPPORTED
    cdef int number = (<cnp.dtype>dtype).type_num
    is_native = cnp.PyArray_IsNativeByteOrder((<cnp.dtype>dtype).byteorder)
    return codes[number] if 0 <= number < TYPE_NUMBERS and is_native else UNSUPPORTED


cdef int scalar_code(object value) noexcept:
    """The code of one of NumPy's scalars. Anything else, a subclass too, is UNSUPPORTED."""
    cdef PyTypeObject *kind = Py_TYPE(value)
    cdef int code
    if kind == scalar_types[FLOAT64]:
        return FLOAT64
    if kind == scalar_types[INT64]:
        return INT64
    for code in range(DTYPE_COUNT):
        if kind == scalar_types[code]:
            return code
    if cnp.PyArray_CheckAnyScalar(value) and cnp.PyArray_CheckScalar(value) and not cnp.PyArray_Check(value):
        dtype = cnp.PyArray_DescrFromScalar(value)
        if (<cnp.dtype>dtype).typeobj == kind:
            return code_of(dtype)
    return UNSUPPORTED


cdef object make_scalar(const void *data, int code):
    """NumPy's scalar for an element."""
    if code == BOOL:
        return truth_values[(<const char *>data)[0] != 0]
    scalar = PyType_GenericAlloc(scalar_types[code], 0)
    copy_element(scalar_data(scalar), <const char *>data, ITEM_SIZES[code])
    return scalar
