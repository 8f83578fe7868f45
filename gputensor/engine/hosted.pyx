"""Running NumPy's own function on our arrays: for small operands, and as the recorded fallback.

1. A *survey* finds the arrays among the arguments, within sequences and dicts too, and their sizes and home.
2. Each is *lowered* to an ndarray. One in host memory shares that memory, and pins it for as long as the
   ndarray lives. One on a device is downloaded, and written back if NumPy has changed it.
3. Each ndarray in the result is *lifted*: to the argument that it is, to a view of the argument whose memory
   it lies in, or to a new array over its own memory. What we cannot stand for stays NumPy's.
"""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject_TypeCheck, PyTypeObject

from gputensor.engine.dtypes cimport ITEM_SIZES, UNSUPPORTED, code_of, make_scalar, scalar_code, scalar_data
from gputensor.engine.evaluate cimport fetch
from gputensor.engine.handle cimport (
    CHANNELS_LAST,
    INLINE,
    SCALAR,
    WRITEABLE,
    home_of,
    owning,
    scalar_at,
    view_of,
)
from gputensor.engine.layout cimport same_shape
from gputensor.engine.placement cimport borrow, joint_home
from gputensor.engine.residence cimport try_to_host
from gputensor.engine.settings cimport settings
from gputensor.engine.spares cimport LEAST_SPARE, call_with_spares
from gputensor.engine.storage cimport (
    IN_CALL,
    ON_HOST,
    Block,
    Pin,
    TensorStorage,
    adopt,
    as_ndarray,
    host_device,
    is_tracked,
    layout_in,
    leave_batch,
    new_view,
    pin,
    recordings,
)
from gputensor.engine.trace cimport spoil_trace
from gputensor.engine.write cimport store

from collections import UserList, deque

import numpy as np

cnp.import_array()

cdef enum:
    # NumPy's own limit on axes. It also ends the search in a list that holds itself.
    MAX_DEPTH = 66

cdef object user_list = UserList, queue = deque


cdef inline bint is_sequence(object value) noexcept:
    if isinstance(value, (list, tuple)):
        return True
    if PyObject_TypeCheck(value, <PyTypeObject *>queue):
        return True
    return PyObject_TypeCheck(value, <PyTypeObject *>user_list)


cdef inline bint is_plain(object value) noexcept:
    return type(value) is int or type(value) is float or value is None or type(value) is str


cdef object rebuilt(object container, list items):
    if type(container) is list:
        return items
    if type(container) is tuple:
        return tuple(items)
    return type(container)(*items) if hasattr(container, "_fields") else type(container)(items)


cdef object pinned_ndarray(Handle array):
    """An ndarray over an array in host memory, which stays there for as long as that lives."""
    writeable = array.marks & WRITEABLE
    return as_ndarray(
        pin(array.stored, IN_CALL), array.kind, array.code, array.arrangement, array.start, writeable
    )


cdef int take_in_place(TensorStorage storage) except -1:
    """On a CPU, moving to the host is only a wait, and spares a copy. The tape must not be watching."""
    try:
        return storage.backend is not None and storage.backend.works_in_place and try_to_host(storage)
    except MemoryError:  # for a value that reads it, which this call does not need
        return 0


cdef Handle adopted(object array, object home):
    """A new ndarray, which nothing else will write to, as ours."""
    return owning(adopt(array, home))


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Survey:
    """One call's `arrays`, ours and NumPy's, and what NumPy is `given` for each."""

    cdef int visit(self, object value, int depth) except -1:
        cdef Handle array
        cdef Py_ssize_t size
        if isinstance(value, Handle):
            array = <Handle>value
            size = array.arrangement.size
            if size != 1:
                self.differ |= self.shape is not None and not same_shape(self.shape, array.arrangement)
                self.shape = array.arrangement
            if recordings:
                view_of(array)
            if not array.marks & INLINE:
                leave_batch(array.stored)
                self.at_hand &= array.stored.state == ON_HOST
                self.is_tracked |= is_tracked(array.stored)
            self.is_tagged |= array.marks & CHANNELS_LAST
            if (home := home_of(array)) is not self.home:
                self.home = joint_home(self.home, home)
        elif cnp.PyArray_Check(value):
            size = cnp.PyArray_SIZE(<cnp.ndarray>value)
            self.differ |= size != 1
        else:
            if depth < MAX_DEPTH and (is_sequence(value) or type(value) is dict):
                for item in value.values() if type(value) is dict else value:
                    if not is_plain(item):
                        self.visit(item, depth + 1)
            return 0
        self.arrays.append(value)
        self.largest, self.product = max(self.largest, size), self.product * (size or 1)
        return 0

    cdef list views(self):
        return [view_of(each) for each in self.arrays if isinstance(each, Handle)]

    cdef object lower(self, object value, int depth):
        """A value with NumPy's arrays in place of ours. It meets the arrays in the order of `visit`."""
        cdef Py_ssize_t before = len(self.given)
        cdef list items
        if before == len(self.arrays):
            return value
        if value is self.arrays[before]:
            self.given.append(self.lower_array(value))
            return self.given[before]
        if depth >= MAX_DEPTH:
            return value
        if is_sequence(value):
            items = [item if is_plain(item) else self.lower(item, depth + 1) for item in value]
            return value if len(self.given) == before else rebuilt(value, items)
        if type(value) is dict:
            return {key: self.lower(item, depth + 1) for key, item in value.items()}
        return value

    cdef object lower_array(self, object value):
        cdef Py_ssize_t place
        if not isinstance(value, Handle):
            return value
        cdef Handle array = <Handle>value
        if array.marks & INLINE:
            return make_scalar(&array.value, array.code)
        for place in range(min(len(self.given), 64)):  # an operand that is also `out` must be one ndarray
            if self.arrays[place] is value:
                return self.given[place]
        if array.stored.tape is not None:
            array.stored.tape.refuse("a call that runs in NumPy")
            if array.stored.tape is not None and array.stored.backend is None and array.marks & WRITEABLE:
                array.stored.tape.preserve()
        elif array.arrangement.size >= settings.min_device_size > 0 and not recordings:
            take_in_place(array.stored)
        leave_batch(array.stored)
        if array.stored.state == ON_HOST:
            if array.marks & SCALAR:
                return make_scalar(array.stored.block.data + array.start * ITEM_SIZES[array.code], array.code)
            return pinned_ndarray(array)
        copy = fetch(view_of(array))
        if array.marks & SCALAR:
            return copy[()]
        if array.marks & WRITEABLE:
            self.copies = [*(self.copies or ()), (array, copy, copy.copy("K"))]
        else:
            copy.flags.writeable = False
        return copy

    cdef object run(self, object function, tuple args, dict kwargs):
        """Call a NumPy function. Results become ours, and changed operands are updated."""
        spoil_trace()
        self.given = []
        cdef tuple lowered = tuple([item if is_plain(item) else self.lower(item, 0) for item in args])
        if kwargs and len(self.given) < len(self.arrays):
            kwargs = self.lower(kwargs, 0)
        if kwargs and "where" in kwargs and "out" not in kwargs and type(function) is np.ufunc:
            # NumPy warns of this unless the caller wrote `out=None`, which it removes before it calls us.
            kwargs = {**kwargs, "out": (None,) * function.nout}
        try:
            if self.largest >= LEAST_SPARE // 8:
                result = call_with_spares(function, lowered, kwargs)
            else:
                result = function(*lowered, **kwargs) if kwargs else function(*lowered)
        finally:  # NumPy raises a floating-point error after it has written
            for array, copy, original in self.copies or ():
                if not np.array_equal(copy.ravel("K").view(np.uint8), original.ravel("K").view(np.uint8)):
                    store(view_of(array), borrow(copy))
        return self.lift(result)

    cdef object lift(self, object value):
        cdef int code
        if cnp.PyArray_Check(value):
            return self.lift_array(value)
        if isinstance(value, (list, tuple)):
            return rebuilt(value, [self.lift(item) for item in value])
        if (code := scalar_code(value)) != UNSUPPORTED:
            return scalar_at(scalar_data(value), code, self.home)
        return value

    cdef object lift_array(self, object value):
        cdef cnp.ndarray array = <cnp.ndarray>value
        cdef Py_ssize_t place
        cdef Handle result
        for place in range(len(self.given)):
            if value is self.given[place]:
                return self.arrays[place]
        if not cnp.PyArray_CheckExact(value):
            return value
        if code_of(<object>cnp.PyArray_DESCR(array)) == UNSUPPORTED:
            return value
        result = None
        if cnp.PyArray_BASE(array) != NULL:
            root = <object>cnp.PyArray_BASE(array)
            # NumPy makes the ndarray that we lent the base of its views, so they never have an owner for one.
            is_owned = cnp.PyArray_CheckExact(root) and cnp.PyArray_CHKFLAGS(root, cnp.NPY_ARRAY_OWNDATA)
            for place, given in enumerate(self.given):
                if root is not given and is_owned and self.arrays[place] is not given:
                    continue
                if cnp.PyArray_Check(given) and (root is given or np.may_share_memory(value, given)):
                    if self.arrays[place] is given:  # a view of the user's own ndarray
                        return value
                    result = located(array, self.arrays[place], given)
                    if result is None:
                        result = adopted(value.copy("K"), self.home)
                    break
        if result is None:
            result = adopted(value if cnp.PyArray_ISWRITEABLE(array) else value.copy("K"), self.home)
        result.marks = result.marks & ~WRITEABLE | (WRITEABLE if cnp.PyArray_ISWRITEABLE(array) else 0)
        return result


cdef Handle located(cnp.ndarray array, Handle parent, cnp.ndarray given):
    """The view of `parent` that NumPy made from the ndarray it was given, if whole elements describe it."""
    dtype = <object>cnp.PyArray_DESCR(array)
    cdef int code = code_of(dtype)
    if code == UNSUPPORTED or cnp.PyArray_BASE(given) == NULL:
        return None
    if type(<object>cnp.PyArray_BASE(given)) is not Pin:
        return None
    cdef Block block = <Block>cnp.PyArray_BASE(given)
    cdef Layout layout = layout_in(array)
    cdef Py_ssize_t start = <char *>cnp.PyArray_DATA(array) - block.data if cnp.PyArray_SIZE(array) else 0
    if layout is None or start % ITEM_SIZES[code]:
        return None
    return parent._derive(new_view(parent.stored, dtype, code, layout, start // ITEM_SIZES[code]))


cdef Survey survey(tuple args, dict kwargs, object home):
    cdef Survey found = Survey.__new__(Survey)
    found.arrays, found.home, found.product, found.at_hand = [], home, 1, True
    for value in args:
        if not is_plain(value):
            found.visit(value, 0)
    if kwargs:
        found.visit(kwargs, 0)
    return found


def run(function, tuple args not None, dict kwargs, home=host_device):
    """Call a NumPy function on the host. Results become TensorBuffers, and changed operands are updated."""
    # Arrays that are not lowered, such as those in an array of objects, must not bring the call back to us.
    return survey(args, kwargs, home).run(getattr(function, "_implementation", function), args, kwargs)


def arrays_in(value):
    """The arrays, ours and NumPy's, in a value and within its sequences and dicts."""
    cdef list found = [], stack = [(value, 0)]
    while stack:
        value, depth = stack.pop()
        if isinstance(value, Handle) or cnp.PyArray_Check(value):
            found.append(value)
        elif depth < MAX_DEPTH and (is_sequence(value) or isinstance(value, dict)):
            items = value.values() if isinstance(value, dict) else value
            stack += [(item, depth + 1) for item in items if not is_plain(item)][::-1]
    return found


def replacing_arrays(value, change, int depth=0):
    """A value with each array in it changed, within sequences and dicts too."""
    if isinstance(value, Handle) or cnp.PyArray_Check(value):
        return change(value)
    if depth < MAX_DEPTH and is_sequence(value) and arrays_in(value):
        return rebuilt(value, [replacing_arrays(item, change, depth + 1) for item in value])
    if depth < MAX_DEPTH and type(value) is dict:
        return {key: replacing_arrays(item, change, depth + 1) for key, item in value.items()}
    return value


def lift(result, home):
    """What NumPy made from none of our arrays, with ours in place of its arrays and scalars."""
    cdef Survey nothing = survey((), None, home)
    nothing.given = []
    return nothing.lift(result)
