"""The mark on the arrays that `gputensor.numpy` makes. A result has it if all of our operands do.

A marked array gives NumPy's own scalars, and pickles as an ndarray. Views take the mark from their array. Any
other result gets it on its way out of an operator, a subscript or one of NumPy's protocols.
"""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.ref cimport Py_REFCNT

from gputensor.engine.dtypes cimport ITEM_SIZES, UNSUPPORTED, code_of, make_scalar
from gputensor.engine.evaluate cimport fetch
from gputensor.engine.handle cimport INLINE, SCALAR, WRITEABLE, owning, view_of
from gputensor.engine.layout cimport Layout
from gputensor.engine.settings cimport default_home, is_recording
from gputensor.engine.storage cimport View, adopt, books, is_tracked, layout_in, new_view, recordings
from gputensor.engine.vectorcall cimport SET_VECTORCALL, arguments_of, keywords_of

import pkgutil
from types import MethodType

cnp.import_array()

cdef extern from *:
    """
    #define HAS_WEAK_REFERENCES(o) (*(PyObject **)((char *)(o) + Py_TYPE(o)->tp_weaklistoffset) != NULL)
    """
    bint HAS_WEAK_REFERENCES(PyObject *instance)
    PyObject **PySequence_Fast_ITEMS(object sequence)

cdef enum:
    # Operands lie no deeper than this in a call's arguments, as in `np.block([[a, b], [c, d]])`.
    MAX_DEPTH = 4
    # A longer list that a call returns is looked through no further.
    MOST_RESULTS = 64
    # For `size_place`: the function is only ever NumPy's, or all of its arguments are the size.
    NO_PLACE = -2
    EVERY_PLACE = -1
    # A longer list is taken for items to draw from, and not for a shape.
    LONGEST_SHAPE = 4

LEAST_DRAW = LEAST_OWN_DRAW
# Given no arguments, each of these only calls the other.
cdef dict FORWARDED = {
    "numpy.random:rand": "numpy.random:random_sample", "numpy.random:randn": "numpy.random:standard_normal"
}


cdef int marks_in(object value, int depth) except -1:
    cdef int found = mark_of(value)
    if not found and depth < MAX_DEPTH and (type(value) is dict or isinstance(value, (list, tuple))):
        for item in (<dict>value).values() if type(value) is dict else value:
            if type(item) is not float and type(item) is not int:
                found |= marks_in(item, depth + 1)
    return found


cpdef object as_drop_in(object result):
    """A new result, or a tuple or list of them, as the drop-in returns it."""
    cdef Handle array
    if is_ours(result):
        array = <Handle>result
        if array.marks & SCALAR and settings.marked_numpy_scalars and not (recordings and is_recording()):
            if array.marks & INLINE:
                return make_scalar(&array.value, array.code)
            if not is_tracked(array.stored):
                return fetch(view_of(array))[()]
        array.marks |= DROP_IN
        settings.has_marks = True
    elif isinstance(result, (list, tuple)) and marks_in(result, 0):
        items = [as_drop_in(item) for item in result]
        return items if type(result) is list else getattr(result, "_make", tuple)(items)
    return result


def activity():
    """A number that changes whenever one of our arrays is made or indexed."""
    return books.activity


cdef inline bint is_unshared(PyObject *array) noexcept:
    if not cnp.PyArray_CheckExact(<object>array):
        return False
    return Py_REFCNT(<object>array) == 1 and not HAS_WEAK_REFERENCES(array)


cdef object taken_over(PyObject *result, Py_ssize_t least):
    """An ndarray as a marked array over the same memory, if nothing else can reach that. Otherwise None.

    The caller has one reference to it. It must have `least` elements.
    """
    cdef PyObject *root = result
    cdef PyObject *base
    if not is_unshared(result) or cnp.PyArray_SIZE(<cnp.ndarray>result) < least:
        return None
    while (base := cnp.PyArray_BASE(<cnp.ndarray>root)) != NULL and is_unshared(base):
        root = base
    cdef bint is_writeable = cnp.PyArray_ISWRITEABLE(<cnp.ndarray>result)
    if base == NULL:
        if not cnp.PyArray_CHKFLAGS(<cnp.ndarray>root, cnp.NPY_ARRAY_OWNDATA):
            return None
    elif type(<object>base) is not bytes or cnp.PyArray_ISWRITEABLE(<cnp.ndarray>root):
        return None  # bytes cannot change, so it does not matter who else has them
    cdef cnp.ndarray array = <cnp.ndarray>result, whole = <cnp.ndarray>root
    dtype = <object>cnp.PyArray_DESCR(array)
    cdef int code = code_of(dtype)
    if UNSUPPORTED in (code, code_of(<object>cnp.PyArray_DESCR(whole))) or dtype.metadata is not None:
        return None
    if not (cnp.PyArray_ISALIGNED(array) and cnp.PyArray_ISALIGNED(whole)):
        return None
    cdef View view = adopt(whole, default_home())
    cdef Layout layout = view.layout if root == result else layout_in(array)
    cdef Py_ssize_t start = <char *>cnp.PyArray_DATA(array) - <char *>cnp.PyArray_DATA(whole)
    if view.storage.block.owner is not whole or layout is None or start % ITEM_SIZES[code]:
        return None
    cdef Handle made = owning(view)
    made.marks = DROP_IN | WRITEABLE * cnp.PyArray_ISWRITEABLE(whole)
    settings.has_marks = True
    if root != result or base != NULL:
        made = made._derive(new_view(view.storage, dtype, code, layout, start // ITEM_SIZES[code]))
        made.marks = DROP_IN | WRITEABLE * is_writeable
    return made


cdef object lifted(object result, Py_ssize_t least):
    """What a call has returned, with `taken_over` applied to it, or to the items of a new tuple or list.

    The caller has one reference to it.
    """
    cdef list items = None
    cdef Py_ssize_t place
    if cnp.PyArray_CheckExact(result):
        made = taken_over(<PyObject *>result, least)
        return result if made is None else made
    if (type(result) is tuple or type(result) is list) and Py_REFCNT(result) == 1:
        for place in range(min(len(result), MOST_RESULTS)):
            if (made := taken_over(PySequence_Fast_ITEMS(result)[place], least)) is not None:
                items = list(result) if items is None else items
                items[place] = made
    return result if items is None else items if type(result) is list else tuple(items)


def call_and_take_over(function, /, *args, **kwargs):
    """Call one of NumPy's functions. Each new array that it returns becomes the drop-in's."""
    result = function(*args, **kwargs)
    return lifted(result, 0)


cdef bint asks_for_many(tuple args, dict kwargs, int place) except -1:
    """Whether a call that has its `size` at this place is for a large array."""
    cdef double count = 1
    size = args if place == EVERY_PLACE else args[place] if len(args) > place else None
    if size is None and kwargs:
        size = kwargs.get("size")
    if size is None or (type(size) is list and len(size) > LONGEST_SHAPE):
        return False
    for length in size if type(size) is tuple or type(size) is list else (size,):
        if not (type(length) is int or isinstance(length, cnp.integer)) or not 0 < length < 1 << 62:
            return False
        count *= <double>length
    if count >= LEAST_OWN_DRAW and not (kwargs and "dtype" in kwargs):
        return True
    return count > 1 and count >= settings.min_device_size


@cython.final
cdef class Marking:
    """What `gputensor.numpy` has for NumPy's object `original`, called `name`.

    It calls our `function`, and marks the results. If it is `direct`, the original serves for a call that has
    none of our arrays, unless its `size`, at `size_place`, is large. For -1 every argument is a length.
    """

    cdef readonly object original, function
    cdef object without_arguments
    cdef str name
    cdef bint is_direct
    cdef int size_place
    cdef void *vectorcall

    def __init__(self, function, str name not None, bint direct=False, size_place=None):
        self.function, self.original = function, pkgutil.resolve_name(name)
        self.name, self.is_direct = name, direct
        self.without_arguments = pkgutil.resolve_name(FORWARDED[name]) if name in FORWARDED else self.original
        self.size_place = NO_PLACE if size_place is None else size_place
        SET_VECTORCALL(self, &self.vectorcall, <void *>call_marking)

    def __call__(self, *args, **kwargs):
        return self.call(args, kwargs)

    cdef object call(self, tuple args, dict kwargs):
        # NumPy's name for the place where arrays are anyway. To gputensor it would choose a device.
        if kwargs and type(device := kwargs.get("device")) is str and device == "cpu":
            del kwargs["device"]
        if self.is_direct and not (recordings or settings.requires_grad):
            if not (args or kwargs):  # as in `random.rand()`, which a loop may call millions of times
                result = self.without_arguments()
                return result if type(result) is float else lifted(result, 0)
            if not marks_in(args, 0) | (marks_in(kwargs, 0) if kwargs else 0):
                if self.size_place == NO_PLACE or not asks_for_many(args, kwargs, self.size_place):
                    result = self.original(*args, **kwargs) if kwargs else self.original(*args)
                    return lifted(result, 0)
        result = self.function(*args, **kwargs) if kwargs else self.function(*args)
        return result if len(args) and result is args[0] else as_drop_in(result)

    def __eq__(self, other):
        """A library hands back the original, which its user may then compare with this."""
        return other is self or other is self.original

    def __hash__(self):
        return hash(self.original)

    def __getitem__(self, key):
        return as_drop_in(self.function[key])

    def __get__(self, instance, owner):
        binds = instance is not None and hasattr(type(self.original), "__get__")
        return MethodType(self, instance) if binds and not hasattr(self.original, "__self__") else self

    def __getattribute__(self, name):
        if name == "__wrapped__":
            return self.original
        if name in ("original", "function", "__class__", "__call__", "__reduce_ex__"):
            return object.__getattribute__(self, name)
        return getattr(self.original, name)

    def __reduce_ex__(self, protocol):
        return pkgutil.resolve_name, (self.name,)

    def __repr__(self):
        return repr(self.original)


cdef object call_marking(Marking marking, PyObject **values, size_t count, PyObject *names):
    return marking.call(arguments_of(values, count), keywords_of(values, count, names))
