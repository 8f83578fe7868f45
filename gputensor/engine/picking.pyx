"""`a[key]` and `a[key] = value` in host memory, for a key that is one of our vectors of indices, or a mask.

Nothing here runs Python code between finding an address and using it, so no other thread can move an array.
"""

cimport cython
cimport numpy as cnp
from libc.string cimport memcmp, memcpy

from gputensor.engine.dtypes cimport BOOL, INT64, ITEM_SIZES, UINT64, code_of, copy_element
from gputensor.engine.handle cimport CHANNELS_LAST, SCALAR, in_host_memory, is_ours, readable, writable
from gputensor.engine.layout cimport MAX_AXES, Layout, gapless, same_shape
from gputensor.engine.loops cimport WEAK_INT, convert_number, read_operand, replace_by_copy
from gputensor.engine.route cimport stays_on_host
from gputensor.engine.storage cimport host_device

cnp.import_array()

cdef enum:
    # A mask is read in words of this many elements, so that runs of one value go quickly.
    WORD = 8
    # A mask or a result with more elements than this is left to NumPy, which lets other threads run.
    MAX_SIZE = 1 << 24
    # More indices than this are left to `elements`.
    MOST_INDICES = 256
    # Indices from here on are not taken for even steps, since a kernel would need wide addresses for them.
    MAX_INDEX = 1073741824

cdef unsigned long long ALL_TRUE = 0x0101010101010101ULL, LOW_BITS = 0x7F7F7F7F7F7F7F7FULL


cdef struct Picks:
    # The key: `size` int64 indices, `step` apart, or gapless bools.
    bint is_mask
    char *data
    Py_ssize_t size, step
    # The places of the array that it chooses among, the bytes between them, and how many it picks.
    Py_ssize_t length, stride, count


cdef Py_ssize_t count_true(const char *mask, Py_ssize_t size) noexcept:
    cdef Py_ssize_t place = 0, count = 0
    cdef unsigned long long word
    while place + WORD <= size:
        memcpy(&word, mask + place, WORD)
        # This leaves 1 in each byte that was not 0, and the product adds those up in its top byte.
        count += (((((word & LOW_BITS) + LOW_BITS) | word) >> 7 & ALL_TRUE) * ALL_TRUE) >> 56
        place += WORD
    for place in range(place, size):
        count += mask[place] != 0
    return count


@cython.nonecheck(False)
cdef object read_picks(Handle array, object key, Picks *picks):
    """Describe a key. Returns what keeps its memory alive, or None unless it is plain, small and in range."""
    cdef Operand line
    cdef Layout layout = array.arrangement
    cdef Py_ssize_t place
    cdef size_t shifted
    if not (is_ours(key) and layout.ndim and layout.size) or (<Handle>key).marks & (SCALAR | CHANNELS_LAST):
        return None
    cdef Layout shape = (<Handle>key).arrangement
    home = (<Handle>key).stored.home
    if (home is not array.stored.home and home is not host_device) or shape.size > MAX_SIZE:
        return None
    if not stays_on_host(shape.size, array.stored.home):
        return None
    if not read_operand(key, &line) or line.data == NULL or line.kind >= UINT64:
        return None
    picks.is_mask, picks.size, picks.length = line.kind == BOOL, shape.size, layout.lengths[0]
    picks.stride = layout.steps[0] * ITEM_SIZES[array.code]
    if picks.is_mask and shape.ndim > 1 and layout.contiguous and same_shape(shape, layout):
        picks.length, picks.stride = layout.size, ITEM_SIZES[array.code]
    elif shape.ndim != 1:
        return None
    if picks.is_mask:
        if not shape.contiguous or shape.size != picks.length:
            return None
        picks.data, picks.count = line.data, count_true(line.data, shape.size)
        return key
    if shape.size > MOST_INDICES:
        return None
    if line.kind != INT64 and shape.size and (key := replace_by_copy(&line, INT64)) is None:
        return None
    picks.data, picks.count, picks.step = line.data, shape.size, (<Layout>line.layout).steps[0]
    for place in range(shape.size):
        shifted = <size_t>(<long long *>line.data)[place * picks.step] + <size_t>picks.length
        if shifted >= 2 * <size_t>picks.length:
            return None
    return key


cdef inline void move_one(char *place, char *item, Py_ssize_t nbytes, bint reads) noexcept:
    if nbytes == 8 or nbytes == 16 or nbytes == 4 or nbytes == 1:
        copy_element(item if reads else place, place if reads else item, nbytes)
    else:
        memcpy(item if reads else place, place if reads else item, nbytes)


cdef inline void move_picked(
    Picks picks, char *table, char *run, Py_ssize_t run_step, Py_ssize_t nbytes, bint reads
) noexcept:
    """Copy `nbytes` between each place of a table that is picked, and a run."""
    cdef Py_ssize_t place = 0, index, lane
    cdef unsigned long long word
    cdef char *end = run + picks.count * run_step
    if not picks.is_mask:
        for place in range(picks.size):
            index = (<long long *>picks.data)[place * picks.step]
            index += picks.length if index < 0 else 0
            move_one(table + index * picks.stride, run + place * run_step, nbytes, reads)
        return
    while place + WORD <= picks.size:
        memcpy(&word, picks.data + place, WORD)
        if word == ALL_TRUE and picks.stride == run_step == nbytes:
            index = place
            while place + 2 * WORD <= picks.size and memcmp(picks.data + place + WORD, &word, WORD) == 0:
                place += WORD
            move_one(table + index * nbytes, run, (place + WORD - index) * nbytes, reads)
            run += (place + WORD - index) * nbytes
        elif word and reads and nbytes <= 16 and run + WORD * nbytes <= end:
            # Each is copied, and kept only if it is picked. A branch would be mispredicted half the time.
            for lane in range(place, place + WORD):
                move_one(table + lane * picks.stride, run, nbytes, True)
                run += run_step * (picks.data[lane] != 0)
        elif word:
            for lane in range(place, place + WORD):
                if picks.data[lane]:
                    move_one(table + lane * picks.stride, run, nbytes, reads)
                    run += run_step
        place += WORD
    for place in range(place, picks.size):
        if picks.data[place]:
            move_one(table + place * picks.stride, run, nbytes, reads)
            run += run_step


@cython.nonecheck(False)
cdef object take_rows(Handle array, object key):
    """`array[key]`, for an array at hand whose rows have no gaps. None if it declines."""
    cdef Layout layout = array.arrangement
    cdef Py_ssize_t lengths[MAX_AXES]
    cdef Picks picks
    cdef int axis
    if not (layout.ndim == 1 or layout.contiguous) or (_held := read_picks(array, key, &picks)) is None:
        return None
    cdef int ndim = layout.ndim + 1 - (<Handle>key).arrangement.ndim
    cdef Py_ssize_t row = 1 if ndim == 1 else layout.size // picks.length
    cdef Py_ssize_t nbytes = row * ITEM_SIZES[array.code]
    if <double>picks.count * row > MAX_SIZE or not stays_on_host(picks.count * row, array.stored.home):
        return None
    if readable(array) == NULL:
        return None
    for axis in range(ndim):
        lengths[axis] = layout.lengths[axis] if axis else picks.count
    cdef Handle result = in_host_memory(
        gapless(ndim, lengths, NULL), array.kind, array.code, array.stored.home
    )
    move_picked(picks, readable(array), result.stored.block.data, nbytes, nbytes, True)
    return result


@cython.nonecheck(False)
cdef bint put_values(Handle array, object key, Operand *value) except -1:
    """`array[key] = value`, for single elements and a value at hand that needs no cast.

    Returns whether it did.
    """
    cdef Py_ssize_t step = 0, itemsize = ITEM_SIZES[array.code]
    cdef Picks picks
    if (_held := read_picks(array, key, &picks)) is None or picks.length != array.arrangement.size:
        return False
    if (value.kind >= WEAK_INT and not convert_number(value, array.code)) or value.kind != array.code:
        return False
    if array.arrangement.ndim != (<Handle>key).arrangement.ndim or writable(array) == NULL:
        return False
    if array.stored.shared or (<Handle>key).stored is array.stored:
        return False
    if value.array != NULL and (<Handle>value.array).stored is array.stored:
        return False
    if (<Layout>value.layout).ndim:
        if (<Layout>value.layout).ndim > 1 or (<Layout>value.layout).size != picks.count:
            return False
        step = (<Layout>value.layout).steps[0] * itemsize
    move_picked(picks, writable(array), value.data, step, itemsize, False)
    return True


def even_steps(item):
    """For gapless int64 indices in host memory that step evenly, from 0 or more to 0 or more: the first, and
    the step. For anything else, None."""
    cdef long long *values = NULL
    cdef Py_ssize_t place, count = 0
    if is_ours(item) and (<Handle>item).code == INT64 and (<Handle>item).arrangement.contiguous:
        values, count = <long long *>readable(<Handle>item), (<Handle>item).arrangement.size
    elif cnp.PyArray_CheckExact(item) and code_of(item.dtype) == INT64 and cnp.PyArray_ISCARRAY_RO(item):
        values, count = <long long *>cnp.PyArray_DATA(item), cnp.PyArray_SIZE(item)
    if values == NULL or count < 2 or values[0] == values[1]:
        return None
    for place in range(count):
        if not 0 <= values[place] < MAX_INDEX:
            return None
        if place > 1 and values[place] - values[place - 1] != values[1] - values[0]:
            return None
    return values[0], values[1] - values[0]
