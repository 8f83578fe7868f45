"""`a[i, j]` and `a[i, j] = value` in host memory, with an index for every axis, as in `p[range(n), labels]`.

An index is an integer, a range, or a gapless array of integers, and all of those that are not integers have
one shape. Each element's distance is worked out, and checked, before any is moved. Anything else is left to
NumPy.
"""

cimport cython
cimport numpy as cnp
from libc.string cimport memset

from gputensor.engine.dtypes cimport BOOL, INT64, ITEM_SIZES, UINT64, code_of, copy_element
from gputensor.engine.handle cimport (
    CHANNELS_LAST,
    SCALAR,
    home_of,
    in_host_memory,
    is_ours,
    readable,
    writable,
)
from gputensor.engine.layout cimport Layout, line, packed, same_shape
from gputensor.engine.loops cimport WEAK_INT, convert_number, loop_between, settle
from gputensor.engine.route cimport stays_on_host
from gputensor.engine.storage cimport Block, host_device, layout_in, new_block

cnp.import_array()

cdef enum:
    # More elements than this are left to NumPy, which lets other threads run.
    MOST_ELEMENTS = 1 << 20
    # Indices are widened to int64 this many at a time.
    CHUNK = 256


cdef inline bint is_index_ndarray(object item) noexcept:
    if not (cnp.PyArray_CheckExact(item) and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>item)):
        return False
    return cnp.PyArray_NDIM(<cnp.ndarray>item) == 1 and BOOL < code_of((<object>item).dtype) < UINT64


@cython.nonecheck(False)
cdef Layout shape_of(Handle array, tuple items):
    """The shape that an index selects, or None unless it is of the kind that is done here."""
    cdef Layout shape = None, own
    if len(items) != array.arrangement.ndim:
        return None
    for item in items:
        if type(item) is int:
            continue
        if type(item) is range:
            if not (abs(item.start) < 1 << 40 and abs(item.stop) < 1 << 40 and abs(item.step) < 1 << 40):
                return None
            own = line(len(item))
        elif is_ours(item) and BOOL < (<Handle>item).code < UINT64:
            own, home = (<Handle>item).arrangement, home_of(<Handle>item)
            if (<Handle>item).marks & (SCALAR | CHANNELS_LAST) or not (own.contiguous and own.in_c_order):
                return None
            if not own.ndim or (home is not array.stored.home and home is not host_device):
                return None
        elif is_index_ndarray(item):
            own = layout_in(<cnp.ndarray>item)
        else:
            return None
        if shape is not None and not same_shape(shape, own):
            return None
        shape = own
    if shape is None or not 0 < shape.size <= MOST_ELEMENTS:
        return None
    return packed(shape) if stays_on_host(shape.size, array.stored.home) else None


cdef inline bint add_indices(
    Py_ssize_t *distances, const long long *indices, Py_ssize_t count, Py_ssize_t length, Py_ssize_t step
) noexcept:
    cdef Py_ssize_t place, index
    for place in range(count):
        index = indices[place] + (length if indices[place] < 0 else 0)
        if <size_t>index >= <size_t>length:
            return False
        distances[place] += index * step
    return True


@cython.nonecheck(False)
cdef bint find_distances(Handle array, tuple items, Py_ssize_t *distances, Py_ssize_t size) except -1:
    """The bytes from an array's first element to each that is selected. Returns False for a bad index."""
    cdef long long indices[CHUNK]
    cdef long long first = 0, stride = 0
    cdef char *data[2]
    cdef cnp.npy_intp steps[2]
    cdef cnp.npy_intp count
    cdef Py_ssize_t start, place, length, step
    cdef char *given
    cdef int axis, code = INT64
    memset(distances, 0, size * sizeof(Py_ssize_t))
    for axis in range(len(items)):
        item, given = items[axis], NULL
        length, step = array.arrangement.lengths[axis], array.arrangement.steps[axis] * ITEM_SIZES[array.code]
        if type(item) is int:
            if not -length <= item < length:
                return False
            first, stride = item, 0
        elif type(item) is range:
            first, stride = item.start, item.step
        elif not is_ours(item):
            given, code = <char *>cnp.PyArray_DATA(<cnp.ndarray>item), code_of((<object>item).dtype)
        elif (given := readable(<Handle>item)) == NULL:
            return False
        else:
            code = (<Handle>item).code
        for start in range(0, size, <Py_ssize_t>CHUNK):
            count, data[1] = min(size - start, <Py_ssize_t>CHUNK), <char *>indices
            if given == NULL:
                for place in range(count):
                    indices[place] = first + (start + place) * stride
            elif code == INT64:
                data[1] = given + 8 * start
            else:
                data[0], steps[0], steps[1] = given + start * ITEM_SIZES[code], ITEM_SIZES[code], 8
                loop_between(code, INT64)(data, &count, steps, NULL)
            if not add_indices(distances + start, <long long *>data[1], count, length, step):
                return False
    return True


@cython.nonecheck(False)
cdef object take_elements(Handle array, object key):
    """`array[key]`, or None if it declines."""
    cdef tuple items = key if type(key) is tuple else (key,)
    cdef Layout shape = shape_of(array, items)
    if shape is None:
        return None
    cdef Block block = new_block(shape.size * sizeof(Py_ssize_t))
    cdef Handle result = in_host_memory(shape, array.kind, array.code, array.stored.home)
    cdef Py_ssize_t *distances = <Py_ssize_t *>block.data
    cdef Py_ssize_t place, itemsize = ITEM_SIZES[array.code]
    cdef char *source = readable(array) if find_distances(array, items, distances, shape.size) else NULL
    cdef char *target = result.stored.block.data
    if source == NULL:
        return None
    for place in range(shape.size):
        copy_element(target + place * itemsize, source + distances[place], itemsize)
    return result


@cython.nonecheck(False)
cdef bint put_elements(Handle array, object key, Operand *value) except -1:
    """`array[key] = value`, for a value at hand that needs no cast. Returns whether it did."""
    cdef tuple items = key if type(key) is tuple else (key,)
    cdef Layout shape = shape_of(array, items), own = <Layout>value.layout
    if shape is None or (own.ndim and not (own.contiguous and same_shape(own, shape))):
        return False
    if (value.kind >= WEAK_INT and not convert_number(value, array.code)) or value.kind != array.code:
        return False
    cdef Block block = new_block(shape.size * sizeof(Py_ssize_t))
    cdef Py_ssize_t *distances = <Py_ssize_t *>block.data
    cdef Py_ssize_t place, itemsize = ITEM_SIZES[array.code], step = itemsize if own.ndim else 0
    cdef char *target = writable(array) if find_distances(array, items, distances, shape.size) else NULL
    if target == NULL:
        return False
    cdef char *low = array.stored.block.data
    if value.data < low + array.stored.block.nbytes and low < value.data + own.size * itemsize:
        return False
    settle(value)
    for place in range(shape.size):
        copy_element(target + distances[place], value.data + place * step, itemsize)
    return True
