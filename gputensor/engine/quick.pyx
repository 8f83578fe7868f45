"""Quick ways for the commonest calls of the cheapest functions, where NumPy's own takes 50 to 300 ns.

Each takes the positional arguments of a call with no keywords. It returns the result, or None to decline, and
then the usual way runs and raises whatever is due. Those that make views work wherever the values are.
"""

cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.string cimport memset

from gputensor.engine.batched cimport batched_copy
from gputensor.engine.dtypes cimport (
    COMPLEX64,
    DTYPES,
    FLOAT32,
    FLOAT64,
    INT64,
    UNSUPPORTED,
    code_of,
    scalar_code,
)
from gputensor.engine.handle cimport (
    CHANNELS_LAST,
    SCALAR,
    Handle,
    address_of,
    deriving,
    home_of,
    in_host_memory,
    is_ours,
    owning,
    view_of,
)
from gputensor.engine.graph cimport copy as copy_view
from gputensor.engine.hosted cimport Survey, adopted, survey
from gputensor.engine.layout cimport (
    MAX_AXES,
    Axes,
    Layout,
    gapless,
    intern,
    line,
    packed,
    permuted,
    regrouped,
)
from gputensor.engine.loops cimport Operand, assign, copied, read_operand
from gputensor.engine.quick_math cimport joined
from gputensor.engine.route cimport stays_on_host
from gputensor.engine.settings cimport default_home, host_below, settings
from gputensor.engine.storage cimport host_device, new_view, recordings


import numpy as np

cnp.import_array()

cdef enum:
    # NumPy's own limit on axes.
    MAX_DIMS = 64
    # A list of no more numbers than this is converted sooner than NumPy can be called.
    MOST_NUMBERS = 64

cdef object numpy_array = np.array, float64 = np.float64
cdef dict DTYPE_CODES = {
    float: FLOAT64, int: INT64, bool: 0, **{each.type: code for code, each in enumerate(DTYPES)}
}


cdef inline Handle plain_array(tuple args):
    """The first argument, if it is an array of ours that is no scalar and has no tag, and nothing records."""
    if not args or not is_ours(args[0]) or (<Handle>args[0]).marks & (SCALAR | CHANNELS_LAST) or recordings:
        return None
    return <Handle>args[0]


cdef int read_shape(object shape, Py_ssize_t *lengths) except -2:
    """Copy a shape that is plainly one. Returns its number of axes, or -1."""
    cdef tuple items = shape if type(shape) is tuple else (shape,)
    cdef int axis
    if len(items) > MAX_DIMS:
        return -1
    for axis in range(len(items)):
        if type(items[axis]) is not int or not -1 <= items[axis] < 2**40:
            return -1
        lengths[axis] = items[axis]
    return len(items)


cdef int dtype_code(object dtype, int default) except -2:
    """The code for a `dtype` argument that is None, a dtype or a scalar type. Else UNSUPPORTED."""
    if dtype is None:
        return default
    if type(dtype) is type:
        return DTYPE_CODES.get(dtype, UNSUPPORTED)
    cdef int code = code_of(dtype)
    return code if code != UNSUPPORTED and dtype is DTYPES[code] else UNSUPPORTED


def reshape(*args):
    cdef Handle array = plain_array(args)
    cdef Py_ssize_t lengths[MAX_AXES]
    cdef double known = 1
    cdef int axis, unknown = -1
    cdef int ndim = read_shape(args[1], lengths) if array is not None and len(args) == 2 else -1
    if ndim < 0 or not array.arrangement.size:
        return None
    for axis in range(ndim):
        if lengths[axis] < 0 and unknown < 0:
            unknown = axis
        else:
            known *= max(lengths[axis], 0)
    if unknown >= 0 and 0 < known <= array.arrangement.size:
        lengths[unknown] = array.arrangement.size // <Py_ssize_t>known
        known *= lengths[unknown]
    if known != array.arrangement.size or known > 2.0**52 or (unknown >= 0 and lengths[unknown] < 0):
        return None
    cdef Layout layout = regrouped(array.arrangement, ndim, lengths)
    return None if layout is None else deriving(array, layout, array.start)


def ravel(*args):
    cdef Handle array = plain_array(args)
    if array is None or len(args) > 1 or not array.arrangement.contiguous:
        return None
    return deriving(array, line(array.arrangement.size), array.start)


def flip(*args):
    cdef Handle array = plain_array(args)
    if array is None or len(args) > 1 or array.arrangement.ndim != 1 or array.arrangement.size < 2:
        return None
    cdef Layout layout = array.arrangement
    cdef Py_ssize_t step = -layout.steps[0]
    return deriving(array, intern(1, layout.lengths, &step), array.start + layout.low + layout.high)


def transpose(*args):
    cdef Handle array = plain_array(args)
    cdef int order[MAX_AXES]
    cdef Py_ssize_t given[MAX_AXES]
    cdef unsigned long long seen = 0
    cdef int axis, ndim
    if array is None or len(args) > 2:
        return None
    ndim = array.arrangement.ndim
    if len(args) == 1 or args[1] is None:
        for axis in range(ndim):
            order[axis] = ndim - 1 - axis
    else:
        if read_shape(args[1], given) != ndim:
            return None
        for axis in range(ndim):
            if not 0 <= given[axis] < ndim or seen >> given[axis] & 1:
                return None
            order[axis], seen = given[axis], seen | 1ULL << given[axis]
    return deriving(array, permuted(array.arrangement, order), array.start)


def shape(*args):
    return args[0].shape if plain_array(args) is not None and len(args) == 1 else None


def ndim(*args):
    return args[0].ndim if plain_array(args) is not None and len(args) == 1 else None


def size(*args):
    return args[0].size if plain_array(args) is not None and len(args) == 1 else None


cdef object part(tuple args, int which):
    """The view of the real parts, or with 1 the imaginary parts, of a complex array."""
    cdef Handle array = plain_array(args)
    cdef Py_ssize_t steps[MAX_AXES]
    cdef int axis
    if array is None or len(args) > 1 or array.code < COMPLEX64 or array.stored.tape is not None:
        return None
    cdef Layout layout = array.arrangement
    cdef int code = FLOAT32 if array.code == COMPLEX64 else FLOAT64
    for axis in range(layout.ndim):
        steps[axis] = 2 * layout.steps[axis]
    layout = intern(layout.ndim, layout.lengths, steps)
    return array._derive(new_view(array.stored, DTYPES[code], code, layout, 2 * array.start + which))


def real(*args):
    cdef Handle array = plain_array(args)
    return array if array is not None and len(args) == 1 and array.code < COMPLEX64 else part(args, 0)


def imag(*args):
    return part(args, 1)


def at_least(int rank, *args):
    cdef Handle array = plain_array(args)
    return array if array is not None and len(args) == 1 and array.arrangement.ndim >= rank else None


def squeeze(*args):
    cdef Handle array = plain_array(args)
    cdef Axes axes
    cdef int axis
    if array is None or len(args) > 1:
        return None
    axes.count = 0
    for axis in range(array.arrangement.ndim):
        axes.lengths[axes.count] = array.arrangement.lengths[axis]
        axes.steps[axes.count] = array.arrangement.steps[axis]
        axes.count += axes.lengths[axes.count] != 1
    if axes.count == array.arrangement.ndim:
        return array
    return deriving(array, intern(axes.count, axes.lengths, axes.steps), array.start)


def expand_dims(a=None, axis=None, *others, **keywords):
    cdef Handle array = plain_array((a,))
    if array is None or others or keywords or type(axis) is not int or array.arrangement.ndim >= MAX_DIMS:
        return None
    if not -array.arrangement.ndim - 1 <= axis <= array.arrangement.ndim:
        return None
    lengths, axis = array.arrangement.shape, axis + (array.arrangement.ndim + 1) * (axis < 0)
    return reshape(array, (*lengths[:axis], 1, *lengths[axis:]))


def swapaxes(*args):
    cdef Handle array = plain_array(args)
    if array is None or len(args) != 3 or type(args[1]) is not int or type(args[2]) is not int:
        return None
    cdef list order = list(range(array.arrangement.ndim))
    if not (-len(order) <= args[1] < len(order) and -len(order) <= args[2] < len(order)):
        return None
    order[args[1]], order[args[2]] = order[args[2]], order[args[1]]
    return transpose(array, tuple(order))


cdef object copy_in_c_order(Handle array, int code):
    if address_of(array) != NULL and stays_on_host(array.arrangement.size, array.stored.home):
        layout = packed(array.arrangement)
        copy = batched_copy(array, code, layout)
        return copied(array, code, layout) if copy is None else copy
    if code == array.code and array.stored.backend is not None and not settings.requires_grad:
        return owning(copy_view(view_of(array), None, None))
    return None


def copy_method(*args):
    cdef Handle array = plain_array(args)
    return None if array is None or len(args) > 1 else copy_in_c_order(array, array.code)


def flatten(*args):
    cdef Handle array = plain_array(args)
    if array is None or len(args) > 1 or address_of(array) == NULL:
        return None
    if (array := copy_in_c_order(array, array.code)) is None:
        return None
    array.arrangement = line(array.arrangement.size)
    return array


def astype(*args):
    cdef Handle array = plain_array(args)
    if array is None or len(args) != 2 or not (array.arrangement.ndim == 1 or array.arrangement.contiguous):
        return None
    cdef int code = dtype_code(args[1], FLOAT64)
    return None if code == UNSUPPORTED else copy_in_c_order(array, code)


cdef object filled(Layout layout, int code, object home, object value):
    """A small array of one value, or with None of undefined contents."""
    cdef Operand operand
    if code == UNSUPPORTED or not stays_on_host(layout.size, home) or layout.size >= settings.min_device_size:
        return None
    cdef Handle array = in_host_memory(layout, DTYPES[code], code, home)
    if value is None:
        return array
    if type(value) is int and value == 0:
        memset(array.stored.block.data, 0, array.stored.nbytes)
        return array
    if not read_operand(True if code == 0 and value == 1 else value, &operand):
        return None
    return array if assign(array, layout, 0, &operand) else None


cdef object uniform(tuple args, object value):
    cdef Py_ssize_t lengths[MAX_AXES]
    cdef int axis, ndim = read_shape(args[0], lengths) if 1 <= len(args) <= 2 else -1
    cdef double size = 1
    for axis in range(ndim):
        size *= lengths[axis] if lengths[axis] > 0 else 2.0**62
    if ndim < 0 or size >= settings.min_device_size:
        return None
    code = dtype_code(args[1] if len(args) == 2 else None, FLOAT64)
    return filled(gapless(ndim, lengths, NULL), code, default_home(), value)


cdef object alike(tuple args, object value):
    cdef Handle array = plain_array(args)
    if array is None or len(args) > 2 or not (array.arrangement.ndim == 1 or array.arrangement.contiguous):
        return None
    code = dtype_code(args[1] if len(args) == 2 else None, array.code)
    return filled(packed(array.arrangement), code, array.stored.home, value)


def empty(*args):
    return uniform(args, None)


def zeros(*args):
    return uniform(args, 0)


def ones(*args):
    return uniform(args, 1)


def empty_like(*args):
    return alike(args, None)


def zeros_like(*args):
    return alike(args, 0)


def ones_like(*args):
    return alike(args, 1)


def full(*args):
    if len(args) == 2 and (type(args[1]) is float or type(args[1]) is int):
        return uniform((args[0], type(args[1])), args[1])
    if len(args) == 3 and args[2] is not None and type(args[1]) in (int, float):
        return uniform((args[0], args[2]), args[1])
    return None


def arange(*args):
    cdef Handle array
    cdef long long place
    if len(args) != 1 or type(args[0]) is not int:
        return short_range(args)
    if (array := uniform((args[0], int), None)) is None:
        return None
    cdef long long *values = <long long *>array.stored.block.data
    for place in range(array.stored.size):
        values[place] = place
    return array


cdef object short_range(tuple args):
    if not 2 <= len(args) <= 3 or not all([type(x) in (int, float) and abs(x) < 2**53 for x in args]):
        return None
    step = args[2] if len(args) == 3 else 1
    if not (step and 0 < (args[1] - args[0]) / step < settings.min_device_size) or recordings:
        return None
    home = default_home()
    return adopted(np.arange(*args), home) if stays_on_host(settings.min_device_size - 1, home) else None


cdef int kind_of_numbers(object items) except -2:
    """FLOAT64 or INT64 for a list or tuple of plain numbers, as NumPy would choose. Else UNSUPPORTED."""
    cdef int overflow, code = INT64
    if (type(items) is not list and type(items) is not tuple) or not 0 < len(items) <= MOST_NUMBERS:
        return UNSUPPORTED
    for item in items:
        if type(item) is float or type(item) is float64:
            code = FLOAT64
        elif type(item) is not int or (PyLong_AsLongLongAndOverflow(item, &overflow) and overflow):
            return UNSUPPORTED
    return code


cdef object of_numbers(object items):
    """`np.array` of a few plain numbers, or None."""
    cdef Py_ssize_t place = 0
    home = default_home()
    if not stays_on_host(MOST_NUMBERS, home):
        return None
    if type(items) is list and len(items) <= MOST_NUMBERS:
        items = tuple(items)  # which no other thread can change
    cdef int code = kind_of_numbers(items)
    if code == UNSUPPORTED:
        return None
    cdef Handle array = in_host_memory(line(len(items)), DTYPES[code], code, home)
    for item in <tuple>items:
        if code == FLOAT64:
            (<double *>array.stored.block.data)[place] = item
        else:
            (<long long *>array.stored.block.data)[place] = item
        place += 1
    return array


def array(*args):
    """Of a small array, or of a list of numbers or of small arrays."""
    cdef Survey found
    cdef Handle source = plain_array(args)
    if source is not None:
        if len(args) > 2:
            return None
        return astype(source, source.kind if len(args) == 1 or args[1] is None else args[1])
    if not 1 <= len(args) <= 2 or (type(args[0]) is not list and type(args[0]) is not tuple) or recordings:
        return None
    if len(args) == 1 and (result := of_numbers(args[0])) is not None:
        return result
    if len(args[0]) >= settings.min_device_size and not (args[0] and is_ours(args[0][0])):
        return None
    if dtype_code(args[-1] if len(args) == 2 else None, 0) == UNSUPPORTED:
        return None
    found = survey(args[:1], None, host_device)
    if not found.at_hand or found.is_tracked or found.is_tagged:
        return None
    if found.largest >= settings.medium_size and found.largest * len(found.arrays) >= host_below():
        return None  # each part is worth a launch
    if len(args) == 1 and (result := joined(args[0], 0, True)) is not None:
        return result
    first = args[0]
    for _ in range(MAX_DIMS):
        if not ((type(first) is list or type(first) is tuple) and first):
            break
        first = first[0]
    if is_ours(first):
        found.home = home_of(first)
    elif type(first) in (int, float, bool, complex) or scalar_code(first) != UNSUPPORTED:
        found.home = default_home()
    else:
        return None
    try:
        result = found.run(numpy_array, args, None)
    except ValueError:  # which the usual way may know how to mend
        return None
    return result if is_ours(result) else None


def asarray(*args):
    cdef Handle source = plain_array(args)
    if source is None:
        return array(*args)
    if len(args) == 1 or (len(args) == 2 and dtype_code(args[1], source.code) == source.code):
        return source
    return None


def ascontiguousarray(*args):
    cdef Handle source = plain_array(args)
    if source is None or len(args) > 1 or not source.arrangement.ndim:
        return None
    return source if source.arrangement.contiguous else copy_in_c_order(source, source.code)


def copy(*args):
    return array(*args) if len(args) == 1 else None


cdef class Creator:
    """A function that makes arrays, which tries its `quick` way first. That may take `dtype` by name too."""

    cdef object function, quick
    cdef Py_ssize_t dtype_place
    cdef dict __dict__

    def __init__(self, function, quick=None, Py_ssize_t dtype_place=1):
        self.function, self.quick, self.dtype_place = function, quick, dtype_place

    def __call__(self, *args, **kwargs):
        if self.quick is not None and not settings.requires_grad:
            if not kwargs:
                result = self.quick(*args)
            elif len(kwargs) == 1 and len(args) == self.dtype_place and "dtype" in kwargs:
                result = self.quick(*args, kwargs["dtype"])
            else:
                result = None
            if result is not None:
                return result
        return self.function(*args, **kwargs)

    def __reduce__(self):
        return self.__qualname__

    def __repr__(self):
        return repr(self.function)
