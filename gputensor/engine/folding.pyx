"""Python's own `sum`, `max` and `min` of a vector, without making a scalar of each element.

The elements are met in the same order, with the same arithmetic, so the answer is Python's to the bit.
"""

cimport cython
from libc.math cimport isfinite
from libc.stdint cimport int64_t, uint8_t, uint64_t

from gputensor.engine.dtypes cimport BOOL, FLOAT32, FLOAT64, INT64, make_scalar
from gputensor.engine.evaluate cimport fetch
from gputensor.engine.handle cimport DROP_IN, Handle, is_ours, readable, view_of
from gputensor.engine.hosted cimport adopted
from gputensor.engine.settings cimport settings
from gputensor.engine.storage cimport host_device, recordings

import builtins

cdef object SUM = builtins.sum, MAX = builtins.max

ctypedef fused number:
    float
    double
    int64_t


cdef object total(const number *values, Py_ssize_t count, Py_ssize_t step, int code):
    """None if the sum has overflowed, since NumPy's scalars then warn, each time."""
    cdef number before, result = 0
    cdef Py_ssize_t place
    for place in range(count):
        if number is int64_t:
            before, result = result, <int64_t>(<uint64_t>result + <uint64_t>values[place * step])
            if (before ^ result) & (values[place * step] ^ result) < 0:
                return None
        else:
            result += values[place * step]
    if number is not int64_t:
        if not isfinite(result):
            return None
    return make_scalar(&result, code)


cdef object extreme(const number *values, Py_ssize_t count, Py_ssize_t step, int code, bint is_largest):
    """The first of the best. As no comparison with NaN holds, that counts only if it comes first."""
    cdef number best = values[0]
    cdef Py_ssize_t place
    for place in range(1, count):
        if values[place * step] > best if is_largest else values[place * step] < best:
            best = values[place * step]
    return make_scalar(&best, code)


cdef inline object fold(object function, const number *values, Py_ssize_t count, Py_ssize_t step, int code):
    if function is SUM:
        return total(values, count, step, code)
    return extreme(values, count, step, code, function is MAX)


@cython.nonecheck(False)
cdef object folded(object function, object values):
    """`function(values)`, for one of those three and a vector of the drop-in's. None if it declines."""
    if not (is_ours(values) and (<Handle>values).marks & DROP_IN and settings.marked_numpy_scalars):
        return None
    cdef Handle array = <Handle>values
    cdef Py_ssize_t place, count = array.arrangement.size
    cdef int code = array.code
    cdef int64_t true = 0
    if array.arrangement.ndim != 1 or not count or recordings or array.stored.tape is not None:
        return None
    if not (code in (FLOAT32, FLOAT64, INT64) or (code == BOOL and function is SUM)):
        return None
    if readable(array) == NULL:
        array = adopted(fetch(view_of(array)), host_device)
    cdef char *data = readable(array)
    cdef Py_ssize_t step = array.arrangement.steps[0]
    if code == FLOAT64:
        return fold(function, <double *>data, count, step, code)
    if code == FLOAT32:
        return fold(function, <float *>data, count, step, code)
    if code == INT64:
        return fold(function, <int64_t *>data, count, step, code)
    for place in range(count):
        true += (<uint8_t *>data)[place * step] != 0
    return make_scalar(&true, INT64)
