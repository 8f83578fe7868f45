"""`a[i, j]` and `a[i, j] = value` in host memory, for arrays of indices, as in `p[range(n), labels]`.

An index is an integer, a range, or a gapless array of integers, and all that are not integers have one shape.
Any axes that are left must be gapless. A piece of the work finds its elements' distances, and then moves
them. The crew shares out a read. A write first checks every index. Anything else is left to NumPy.
"""

cimport cython
cimport numpy as cnp
from libc.string cimport memcpy

from gputensor.engine.batch cimport share
from gputensor.engine.dtypes cimport BOOL, INT64, ITEM_SIZES, UINT64, code_of
from gputensor.engine.handle cimport (
    CHANNELS_LAST,
    SCALAR,
    home_of,
    in_host_memory,
    is_ours,
    readable,
    writable,
)
from gputensor.engine.layout cimport MAX_AXES, Layout, gapless, line, packed, same_shape
from gputensor.engine.loops cimport WEAK_INT, InnerLoop, convert_number, loop_between, settle
from gputensor.engine.route cimport stays_on_host
from gputensor.engine.storage cimport Block, host_device, layout_in, new_block

cnp.import_array()

cdef enum:
    # More elements than this are left to NumPy, which lets other threads run.
    MOST_ELEMENTS = 1 << 24
    MOST_INDICES = 6
    # The places in one piece of the work.
    PIECE = 512
    # What one index costs, in additions. A small table is better left in one core's cache.
    WEIGHT = 4
    LEAST_SHARED = 1 << 15


cdef struct Index:
    # Gapless integers and the loop that widens them to int64, if they need that. With no `data`, even steps.
    char *data
    InnerLoop widen
    Py_ssize_t itemsize
    long long first, stride
    # The axis that it chooses along, and the bytes between that's items.
    Py_ssize_t length, step


cdef struct Selection:
    int count
    Index indices[MOST_INDICES]
    # How many places it selects, and the bytes at each.
    Py_ssize_t size, nbytes
    char *table
    char *run
    bint has_bad_index

# The GIL is held for as long as this is in use.
cdef Selection selection


cdef inline bint is_index_ndarray(object item) noexcept:
    if not (cnp.PyArray_CheckExact(item) and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>item)):
        return False
    return cnp.PyArray_NDIM(<cnp.ndarray>item) == 1 and BOOL < code_of((<object>item).dtype) < UINT64


@cython.nonecheck(False)
cdef Layout shape_of(Handle array, tuple items):
    """The shape that an index selects, or None unless it is of the kind that is done here."""
    cdef Layout shape = None, own
    if len(items) > min(array.arrangement.ndim, MOST_INDICES):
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
    return None if shape is None or not shape.size else packed(shape)


@cython.nonecheck(False)
cdef bint read_indices(Handle array, tuple items, Py_ssize_t size) except -1:
    """Fill in `selection` for an index that `shape_of` has passed. Returns False if it declines."""
    cdef Layout layout = array.arrangement
    cdef Index *index
    cdef int axis, code
    selection.count, selection.size, selection.has_bad_index = len(items), size, False
    for axis in range(len(items)):
        index, item, code = &selection.indices[axis], items[axis], INT64
        index.data, index.length = NULL, layout.lengths[axis]
        index.step = layout.steps[axis] * ITEM_SIZES[array.code]
        if type(item) is int:
            if not -index.length <= item < index.length:
                return False
            index.first, index.stride = item, 0
        elif type(item) is range:
            index.first, index.stride = item.start, item.step
        elif not is_ours(item):
            index.data, code = <char *>cnp.PyArray_DATA(<cnp.ndarray>item), code_of((<object>item).dtype)
        else:
            index.data, code = readable(<Handle>item), (<Handle>item).code
            if index.data == NULL:
                return False
        index.itemsize, index.widen = ITEM_SIZES[code], NULL if code == INT64 else loop_between(code, INT64)
    return True


cdef bint find_distances(Py_ssize_t start, cnp.npy_intp count, Py_ssize_t *distances) noexcept nogil:
    """The bytes from the table's first element to some of the places. Returns False for a bad index."""
    cdef long long widened[PIECE]
    cdef long long *values
    cdef char *data[2]
    cdef cnp.npy_intp steps[2]
    cdef Py_ssize_t place, value
    cdef Index index
    cdef int axis
    for axis in range(selection.count):
        index, values = selection.indices[axis], widened
        if index.data == NULL:
            for place in range(count):
                widened[place] = index.first + (start + place) * index.stride
        elif index.widen == NULL:
            values = <long long *>index.data + start
        else:
            data[0], data[1] = index.data + start * index.itemsize, <char *>widened
            steps[0], steps[1] = index.itemsize, sizeof(long long)
            index.widen(data, &count, steps, NULL)
        for place in range(count):
            if <size_t>(value := values[place]) >= <size_t>index.length:
                if value >= 0 or (value := value + index.length) < 0:
                    return False
            distances[place] = value * index.step + (distances[place] if axis else 0)
    return True


cdef inline void move_all(
    Py_ssize_t *distances, Py_ssize_t count, char *run, Py_ssize_t step, Py_ssize_t nbytes, bint reads
) noexcept nogil:
    cdef Py_ssize_t place
    cdef char *table = selection.table
    for place in range(count):
        if reads:
            memcpy(run + place * step, table + distances[place], nbytes)
        else:
            memcpy(table + distances[place], run + place * step, nbytes)


cdef inline void move(
    Py_ssize_t *distances, Py_ssize_t count, char *run, Py_ssize_t step, bint reads
) noexcept nogil:
    # A copy of a constant size is one instruction.
    if selection.nbytes == 8:
        move_all(distances, count, run, step, 8, reads)
    elif selection.nbytes == 4:
        move_all(distances, count, run, step, 4, reads)
    elif selection.nbytes == 1:
        move_all(distances, count, run, step, 1, reads)
    elif selection.nbytes == 16:
        move_all(distances, count, run, step, 16, reads)
    else:
        move_all(distances, count, run, step, selection.nbytes, reads)


cdef void take_piece(int member, cnp.npy_intp piece) noexcept nogil:
    cdef Py_ssize_t distances[PIECE]
    cdef Py_ssize_t start = piece * PIECE, count = min(selection.size - start, <Py_ssize_t>PIECE)
    if find_distances(start, count, distances):
        move(distances, count, selection.run + start * selection.nbytes, selection.nbytes, True)
    else:
        selection.has_bad_index = True


@cython.nonecheck(False)
cdef object take_elements(Handle array, object key):
    """`array[key]`, or None if it declines."""
    cdef tuple items = key if type(key) is tuple else (key,)
    cdef Layout layout = array.arrangement, shape = shape_of(array, items)
    cdef Py_ssize_t lengths[MAX_AXES]
    cdef Py_ssize_t row = 1
    cdef int axis, rest = layout.ndim - len(items)
    if shape is None or not layout.size or shape.ndim + rest > 32:
        return None
    for axis in range(layout.ndim - 1, len(items) - 1, -1):
        if layout.steps[axis] != row and layout.lengths[axis] != 1:
            return None
        row *= layout.lengths[axis]
    if <double>row * shape.size > MOST_ELEMENTS or not stays_on_host(row * shape.size, array.stored.home):
        return None
    memcpy(lengths, shape.lengths, shape.ndim * sizeof(Py_ssize_t))
    memcpy(lengths + shape.ndim, layout.lengths + len(items), rest * sizeof(Py_ssize_t))
    cdef Layout made = gapless(shape.ndim + rest, lengths, NULL)
    cdef Handle result = in_host_memory(made, array.kind, array.code, array.stored.home)
    if array.arrangement is not layout or readable(array) == NULL:
        return None
    if not read_indices(array, items, shape.size):
        return None
    selection.table, selection.run = readable(array), result.stored.block.data
    selection.nbytes = row * ITEM_SIZES[array.code]
    cdef Py_ssize_t work = shape.size * (WEIGHT * len(items) + row) if made.size >= LEAST_SHARED else 0
    share(take_piece, (shape.size + PIECE - 1) // PIECE, work)
    return None if selection.has_bad_index else result


@cython.nonecheck(False)
cdef bint put_elements(Handle array, object key, Operand *value) except -1:
    """`array[key] = value`, for single elements and a value at hand that needs no cast.

    Returns whether it did.
    """
    cdef tuple items = key if type(key) is tuple else (key,)
    cdef Layout shape = shape_of(array, items), own = <Layout>value.layout
    if shape is None or (own.ndim and not (own.contiguous and same_shape(own, shape))):
        return False
    if len(items) != array.arrangement.ndim or shape.size > MOST_ELEMENTS:
        return False
    # NumPy has a tight loop of its own for one array of its own type of index.
    if len(items) == 1 and shape.size > PIECE and type(items[0]) is not range and items[0].itemsize == 8:
        return False
    if (value.kind >= WEAK_INT and not convert_number(value, array.code)) or value.kind != array.code:
        return False
    cdef Block block = new_block(shape.size * sizeof(Py_ssize_t))
    cdef Py_ssize_t *distances = <Py_ssize_t *>block.data
    cdef Py_ssize_t start, itemsize = ITEM_SIZES[array.code]
    if not stays_on_host(shape.size, array.stored.home) or writable(array) == NULL:
        return False
    cdef char *low = array.stored.block.data
    if value.data < low + array.stored.block.nbytes and low < value.data + own.size * itemsize:
        return False
    settle(value)
    if not read_indices(array, items, shape.size):
        return False
    for start in range(0, shape.size, <Py_ssize_t>PIECE):
        if not find_distances(start, min(shape.size - start, <Py_ssize_t>PIECE), distances + start):
            return False
    selection.table, selection.nbytes = writable(array), itemsize
    move(distances, shape.size, value.data, itemsize if own.ndim else 0, False)
    return True
