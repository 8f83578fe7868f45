"""`a[key]` and `a[key] = value`, by the short ways. `functions.indexing.subscripts` has the long ones.

Integers, slices, None and ... make a view, wherever the values are. Elements, assignments and small
selections by arrays are done here if the values are in host memory.
"""

cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport PyObject
from cpython.slice cimport PySlice_AdjustIndices, PySlice_Unpack

from gputensor.engine.batch cimport LEAST_BATCHED
from gputensor.engine.batched cimport batched_assignment, batched_masked_fill
from gputensor.engine.dtypes cimport (
    BOOL,
    INT64,
    ITEM_SIZES,
    UINT64,
    copy_element,
    is_integer,
    make_scalar,
    scalar_code,
    scalar_data,
)
from gputensor.engine.elements cimport put_elements, take_elements
from gputensor.engine.handle cimport (
    CHANNELS_LAST,
    DROP_IN,
    INLINE,
    SCALAR,
    WRITEABLE,
    deriving,
    home_of,
    is_ours,
    readable,
    scalar_at,
    view_of,
    writable,
)
from gputensor.engine.hosted cimport Survey, survey
from gputensor.engine.layout cimport NO_AXES, Axes, Layout, intern
from gputensor.engine.loops cimport WEAK_INT, Operand, assign, convert_number, peek_operand, settle
from gputensor.engine.marks cimport as_drop_in
from gputensor.engine.picking cimport put_values, take_rows
from gputensor.engine.placement cimport joint_home
from gputensor.engine.route cimport stays_on_host
from gputensor.engine.settings cimport settings
from gputensor.engine.storage cimport View, books, host_device, moved, recordings
from gputensor.engine.thrift cimport is_weighing, note_write
from gputensor.engine.write cimport store

import opcode
import operator

import numpy as np

from gputensor.engine import hooks

cnp.import_array()


cdef extern from "Python.h":
    PyObject **PySequence_Fast_ITEMS(object sequence)
    void *PyEval_GetFrame()

cdef int STORE_SUBSCR = opcode.opmap["STORE_SUBSCR"]


cdef enum Selection:
    NOT_BASIC, ELEMENT, PART


cdef enum:
    # NumPy's own limit on axes.
    MAX_DIMS = 64
    # A longer list of indices is converted once, on the long way.
    LONGEST_LIST = 4096


cdef inline bint read_integer(object item, Py_ssize_t *index) except -1:
    """Whether an index is one of Python's integers, NumPy's or ours, with its value at hand."""
    cdef int overflow, code
    cdef char *data
    if type(item) is int:
        index[0] = PyLong_AsLongLongAndOverflow(item, &overflow)
        return not overflow
    if is_ours(item):
        code = (<Handle>item).code
        data = readable(<Handle>item) if (<Handle>item).marks & SCALAR else NULL
    else:
        code, data = scalar_code(item), scalar_data(item)
    if data == NULL or not is_integer(code) or code == UINT64:
        return False
    index[0] = (<long long *>data)[0] if code == INT64 else int(make_scalar(data, code))
    return True


cdef int out_of_bounds(object index, int axis, Py_ssize_t length) except -1:
    raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")


@cython.nonecheck(False)
cdef int select(Layout layout, object key, Axes *axes, Py_ssize_t *offset) except -1:
    """Work out the axes and the offset that a basic index selects. Returns a `Selection`."""
    cdef PyObject *single = <PyObject *>key
    cdef PyObject **items = PySequence_Fast_ITEMS(key) if type(key) is tuple else &single
    cdef Py_ssize_t count = len(<tuple>key) if type(key) is tuple else 1
    cdef Py_ssize_t place, length, start, stop, step
    cdef Py_ssize_t indices[MAX_DIMS]
    cdef int axis = 0, used = 0, ellipses = 0, added = 0, integers = 0
    if count > 2 * MAX_DIMS:
        raise IndexError("too many indices for array")
    for place in range(count):
        if type(<object>items[place]) is slice:
            used += 1
        elif <object>items[place] is None:
            added += 1
        elif <object>items[place] is Ellipsis:
            ellipses += 1
        elif read_integer(<object>items[place], &indices[min(integers, MAX_DIMS - 1)]):
            used, integers = used + 1, integers + 1
        else:
            return NOT_BASIC
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > layout.ndim:
        raise IndexError(
            f"too many indices for array: array is {layout.ndim}-dimensional, but {used} were indexed"
        )
    if layout.ndim - integers + added > max(MAX_DIMS, layout.ndim) or integers > MAX_DIMS:
        raise IndexError(f"number of dimensions must be within [0, {MAX_DIMS}]")
    axes.count = integers = 0
    for place in range(count):
        if type(<object>items[place]) is slice:
            PySlice_Unpack(<object>items[place], &start, &stop, &step)
            length = PySlice_AdjustIndices(layout.lengths[axis], &start, &stop, step)
            if length:
                offset[0] += start * layout.steps[axis]
            axes.lengths[axes.count] = length
            axes.steps[axes.count] = layout.steps[axis] * (step if length > 1 else 1)
            axes.count, axis = axes.count + 1, axis + 1
        elif <object>items[place] is None:
            axes.lengths[axes.count], axes.steps[axes.count] = 1, 0
            axes.count += 1
        elif <object>items[place] is Ellipsis:
            for _ in range(layout.ndim - used):
                axes.lengths[axes.count], axes.steps[axes.count] = layout.lengths[axis], layout.steps[axis]
                axes.count, axis = axes.count + 1, axis + 1
        else:
            start, length = indices[integers], layout.lengths[axis]
            if not -length <= start < length:
                out_of_bounds(start, axis, length)
            offset[0] += (start + length if start < 0 else start) * layout.steps[axis]
            integers, axis = integers + 1, axis + 1
    for axis in range(axis, layout.ndim):
        axes.lengths[axes.count], axes.steps[axes.count] = layout.lengths[axis], layout.steps[axis]
        axes.count += 1
    return PART if axes.count or ellipses else ELEMENT


def basic_view(View view not None, tuple key not None):
    """The view that integers, slices, None and ... select."""
    cdef Axes axes
    cdef Py_ssize_t offset = view.offset
    key = tuple([
        each if each is None or each is ... or type(each) is slice else operator.index(each) for each in key
    ])
    if select(view.layout, key, &axes, &offset) == NOT_BASIC:
        raise IndexError("an index is too large: cannot fit 'int' into an index-sized integer")
    return moved(view, intern(axes.count, axes.lengths, axes.steps), offset)


@cython.nonecheck(False)
cdef inline object element_of(Handle array, char *data):
    """An element in host memory, as a result. Nothing is recording."""
    books.activity += 1
    if not array.marks & DROP_IN:
        return scalar_at(data, array.code, array.stored.home)
    if settings.marked_numpy_scalars:
        return make_scalar(data, array.code)
    return as_drop_in(scalar_at(data, array.code, array.stored.home))


@cython.nonecheck(False)
cdef object item_at(Handle array, Py_ssize_t index):
    """`array[index]` for an index in range, or None unless that is a view or an element at hand."""
    cdef Layout layout = array.arrangement
    cdef char *data
    if recordings:
        return None
    if layout.ndim > 1:
        rest = intern(layout.ndim - 1, layout.lengths + 1, layout.steps + 1)
        return deriving(array, rest, array.start + index * layout.steps[0])
    if (data := readable(array)) == NULL:
        return None
    return element_of(array, data + index * layout.steps[0] * ITEM_SIZES[array.code])


@cython.nonecheck(False)
cdef object get_item(Handle array, object key):
    cdef Layout layout = array.arrangement
    cdef Py_ssize_t index, offset = array.start
    cdef Axes axes
    cdef char *data
    cdef int selection
    if type(key) is int and layout.ndim and read_integer(key, &index):
        index += layout.lengths[0] if index < 0 else 0
        if 0 <= index < layout.lengths[0] and (result := item_at(array, index)) is not None:
            return result
    elif not (recordings or array.marks & SCALAR):
        selection = select(layout, key, &axes, &offset)
        if array.arrangement is not layout:  # a slice's bound has reshaped it
            return hooks.function(operator.getitem, (array, key), {})
        if selection == PART:
            return deriving(array, intern(axes.count, axes.lengths, axes.steps), offset)
        if (data := readable(array)) != NULL and not array.marks & CHANNELS_LAST:
            if selection == ELEMENT:
                return element_of(array, data + (offset - array.start) * ITEM_SIZES[array.code])
            if (result := take_rows(array, key)) is not None:
                return result
            if (part := before_mask(array, key)) is not None:
                if (result := take_rows(part, key[-1])) is not None:
                    return result
            if (result := take_elements(array, key)) is not None:
                return result
            if (found := small_selection(array, key, None)) is not None:
                return found.run(operator.getitem, (array, key), None)
    return hooks.function(operator.getitem, (array, key), {})


@cython.nonecheck(False)
cdef Handle before_mask(Handle array, object key):
    """For integers and then one of our masks, as in `f[i, solid]`, the view that the integers select."""
    cdef Axes axes
    cdef Py_ssize_t offset = array.start
    if type(key) is not tuple or len(key) < 2 or not is_ours(key[-1]) or (<Handle>key[-1]).code != BOOL:
        return None
    cdef tuple integers = key[:-1]
    if len(integers) >= array.arrangement.ndim or not all([type(each) is int for each in integers]):
        return None
    for axis, index in enumerate(integers):
        if not -array.arrangement.lengths[<int>axis] <= index < array.arrangement.lengths[<int>axis]:
            return None
    select(array.arrangement, integers, &axes, &offset)
    return deriving(array, intern(axes.count, axes.lengths, axes.steps), offset)


cdef inline bint is_short_list(object item) except -1:
    if type(item) is not list or not 0 < len(<list>item) <= LONGEST_LIST:
        return type(item) is range and len(item) <= LONGEST_LIST
    for each in <list>item:
        if type(each) is not int:
            return False
    return True


cdef inline bint is_plain_slice(slice item) except -1:
    """Whether reading it cannot raise. NumPy reports a bad index of another kind first."""
    for bound in (item.start, item.stop, item.step):
        if bound is not None and type(bound) is not int:
            return False
    return item.step != 0


cdef double most_selected(Layout layout, tuple items) except -2:
    """No fewer than the elements that an index selects, or that its masks have. -1 for an unusual one."""
    cdef double kept = 1, picked = 1, size
    cdef Py_ssize_t start, stop, step
    cdef int axis = 0, used
    cdef bint knows_axes = True
    shape = None
    for item in items:
        used = 1
        if type(item) is slice and knows_axes and axis < layout.ndim and is_plain_slice(item):
            PySlice_Unpack(item, &start, &stop, &step)
            kept *= PySlice_AdjustIndices(layout.lengths[axis], &start, &stop, step)
        elif isinstance(item, Handle) or cnp.PyArray_CheckExact(item) or is_short_list(item):
            own = (len(item),) if type(item) is list or type(item) is range else item.shape
            size = len(item) if len(own) == 1 else item.size
            if own != shape:  # indices of one shape go together
                picked, shape = picked * size, own
            if type(item) is not list and type(item) is not range and item.dtype.kind == "b":
                used = len(own)
        elif item is None or item is ...:
            used, knows_axes = 0, knows_axes and item is None
        elif type(item) is slice:
            knows_axes = False
        elif not (type(item) is int or scalar_code(item) > BOOL):
            return -1
        axis += used if knows_axes else 0
    for axis in range(axis, layout.ndim):
        kept *= layout.lengths[axis]
    return kept * picked


cdef Survey small_selection(Handle array, object key, object value):
    """The survey of an index with arrays in it, if all is at hand and it selects few elements. Else None."""
    cdef tuple items = key if type(key) is tuple else (key,)
    cdef double count = most_selected(array.arrangement, items)
    if count < 0:
        return None
    cdef Survey found = survey((array, key, value), None, host_device)
    if len(found.arrays) < 2 and not any([type(item) is list or type(item) is range for item in items]):
        return None
    if not found.at_hand or found.is_tracked or found.is_tagged:
        return None
    if array.arrangement.size < settings.min_device_size:
        count = found.largest
    if count >= settings.min_device_size and is_weighing():
        return None  # so that `thrift` hears of it
    return found if stays_on_host(<Py_ssize_t>min(count, 2.0**62), found.home) else None


def assign_in_numpy(array, key, value):
    """`array[key] = value` on ndarrays. NumPy's own misses some overlaps with the value or an index."""
    cdef list parts = [*key, value] if type(key) is tuple else [key, value]
    for place, part in enumerate(parts):
        if cnp.PyArray_Check(part) and np.may_share_memory(part, array):
            parts[place] = part.copy()
    array[tuple(parts[:-1])] = parts[-1]


cdef inline bint is_ordinary(object value) noexcept:
    return type(value) is list or type(value) is tuple or cnp.PyArray_CheckExact(value)


cdef bint is_other_row(Handle array, object index, Handle value) except -1:
    """Whether `array[index] = value` copies one row to another, at the wish of compiled code."""
    cdef Layout layout = array.arrangement
    if value.stored is not array.stored or layout.ndim < 2 or value.arrangement.ndim != layout.ndim - 1:
        return False
    if value.start == array.start + index * layout.steps[0] or PyEval_GetFrame() == NULL:
        return False
    frame = <object>PyEval_GetFrame()
    return frame.f_code.co_code[frame.f_lasti] != STORE_SUBSCR


@cython.nonecheck(False)
cdef inline bint set_element(Handle array, object key, object value) except -1:
    """`vector[key] = value`, for a scalar of its dtype or a Python number. Returns whether it did."""
    cdef Operand operand
    cdef Py_ssize_t index, length = array.arrangement.lengths[0]
    if recordings or not (read_integer(key, &index) and -length <= index < length):
        return False
    if is_ours(value) and not ((<Handle>value).marks & INLINE and (<Handle>value).home is array.stored.home):
        return False
    if not peek_operand(value, &operand):
        return False
    if (operand.kind >= WEAK_INT and not convert_number(&operand, array.code)) or operand.kind != array.code:
        return False
    cdef char *data = writable(array)
    if data == NULL or not stays_on_host(1, array.stored.home):
        return False
    index = (index + length if index < 0 else index) * array.arrangement.steps[0]
    copy_element(data + index * ITEM_SIZES[array.code], operand.data, ITEM_SIZES[array.code])
    return True


@cython.nonecheck(False)
cdef int set_item(Handle array, object key, object value) except -1:
    cdef Layout layout = array.arrangement
    cdef Py_ssize_t offset = array.start
    cdef Axes axes
    cdef Operand operand
    cdef Survey found
    cdef char *data
    cdef int selection
    books.activity += 1
    if type(key) is int and layout.ndim == 1 and set_element(array, key, value):
        return 0
    if type(key) is int and is_ours(value) and is_other_row(array, key, <Handle>value):
        array._check_row_copy()
    if array.marks & WRITEABLE and not recordings:
        selection = select(layout, key, &axes, &offset)
        if array.arrangement is not layout:  # a slice's bound has reshaped it
            hooks.function(operator.setitem, (array, key, value), {})
            return 0
        if is_ours(value) and home_of(<Handle>value) is not array.stored.home:
            joint_home(array.stored.home, home_of(<Handle>value))  # which raises for two devices
        is_known = peek_operand(value, &operand)
        if selection != NOT_BASIC:
            layout = intern(axes.count, axes.lengths, axes.steps) if axes.count else NO_AXES
        if is_known and layout.size >= LEAST_BATCHED and stays_on_host(layout.size, array.stored.home):
            if selection == NOT_BASIC:
                if batched_masked_fill(array, key, &operand):
                    return 0
            elif batched_assignment(array, layout, offset, &operand):
                return 0
        if is_known:
            settle(&operand)
        data = writable(array)
        if selection != NOT_BASIC:
            if layout.size >= settings.medium_size and is_weighing():
                note_write(1)
            if data != NULL and stays_on_host(layout.size, array.stored.home):
                if is_known and operand.data != NULL and assign(array, layout, offset, &operand):
                    return 0
                found = survey((array, key, value), None, host_device)
                if found.at_hand and not found.is_tracked and (is_known or is_ordinary(value)):
                    found.run(assign_in_numpy, (array, key, value), None)
                    return 0
            elif is_known and store_plainly(array, layout, offset, &operand):
                return 0
        elif data != NULL:
            if is_known and operand.data != NULL:
                if put_values(array, key, &operand) or put_elements(array, key, &operand):
                    return 0
                if (part := before_mask(array, key)) is not None and put_values(part, key[-1], &operand):
                    return 0
            if (is_known or is_ordinary(value)) and (found := small_selection(array, key, value)) is not None:
                found.run(assign_in_numpy, (array, key, value), None)
                return 0
    hooks.function(operator.setitem, (array, key, value), {})
    return 0


cdef bint store_plainly(Handle array, Layout layout, Py_ssize_t offset, Operand *value) except -1:
    """Store a number, or an array of the same dtype and no more axes, through a view.

    Returns whether it did.
    """
    if value.kind >= WEAK_INT and not convert_number(value, array.code):
        return False
    if value.kind != array.code or (<Layout>value.layout).ndim > layout.ndim:
        return False
    operand = make_scalar(value.data, value.kind) if value.array == NULL else view_of(<Handle>value.array)
    store(moved(view_of(array), layout, offset), operand)
    return True
