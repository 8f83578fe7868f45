"""The values that cross to a library in one call, and what comes back.

- One of our arrays is *lowered* to an ndarray over the same memory.
- A tuple with one in it is rebuilt. A list or a dict is changed in place, since the library may change it
  too, or keep it. Unless it has kept it, our arrays go back in afterwards. So is a dataclass.
- A long container is looked through only if one of its first or last items needs lowering.
- `hooks.crossed` sees any other object that may matter, such as a function, and says what goes in its place.
- A result over memory that was lent for the call is ours again. So is a large one that nothing else
  can reach.
"""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_Items, PyDict_SetItem, PyDict_Values
from cpython.function cimport PyFunction_Check, PyFunction_GetCode
from cpython.ref cimport Py_REFCNT
from cpython.sequence cimport PySequence_Fast_GET_ITEM, PySequence_Fast_GET_SIZE

from gputensor.engine.boundary cimport AS_ARGUMENT, DIRECT, FIELDS, Tag, tag_of, way_of
from gputensor.engine.handle cimport SCALAR, WRITEABLE, Handle
from gputensor.engine.hosted cimport located
from gputensor.engine.loans cimport lend
from gputensor.engine.marks cimport lifted
from gputensor.engine.settings cimport is_recording, settings
from gputensor.engine.storage cimport is_tracked, recordings

from itertools import islice

from numpy import unravel_index

from gputensor.engine import hooks

cnp.import_array()

cdef enum:
    MAX_DEPTH = 8
    # A container is judged by this many items at each end.
    END = 16
    # Once this many items have been looked at in vain, no more containers of that argument are opened.
    BUDGET = 4096


cdef bint needs_no_lowering(object value) noexcept:
    """Whether it is a number or a string, or a short tuple or list of those, such as a shape."""
    cdef Py_ssize_t place
    if type(value) is not tuple and type(value) is not list:
        return is_inert(value)
    if PySequence_Fast_GET_SIZE(value) > 2 * END:
        return False
    for place in range(PySequence_Fast_GET_SIZE(value)):
        if not is_inert(<object>PySequence_Fast_GET_ITEM(value, place)):
            return False
    return True


cdef list ends_of(object values):
    return [*islice(values, END), *islice(reversed(values), END)]


@cython.final
@cython.freelist(4)
cdef class Passage:
    """`lent` has each of our arrays with its ndarray, by the former's id.

    `changes` has each list or dict that was changed, outermost first: with its count of references before
    that, and by the id of each new item, that item and the old.
    """

    def __cinit__(self):
        self.budget = BUDGET

    cdef object lower(self, object value, int depth):
        cdef Tag tag
        cdef int way
        if is_inert(value) if depth else needs_no_lowering(value):
            return value
        if isinstance(value, Handle):
            return self.lower_array(value)
        if isinstance(value, (list, tuple, dict)):
            return self.lower_container(value, depth)
        if PyFunction_Check(value):
            if (tag := tag_of(<object>PyFunction_GetCode(value))) is not None and tag.has_returns:
                return value
        elif cnp.PyArray_Check(value):
            if cnp.PyArray_TYPE(<cnp.ndarray>value) == cnp.NPY_OBJECT:
                return self.lower_objects(value, depth)
            way_of(type(value), AS_ARGUMENT, value)  # a subclass may have methods of the user's
            return value
        elif (way := way_of(type(value), AS_ARGUMENT, value)) == DIRECT:
            return value
        elif way == FIELDS:
            self.lower_container(vars(value), depth)
            return value
        other = hooks.crossed(value)
        self.has_changed |= other is not value
        return other

    cdef object lower_array(self, object value):
        cdef Handle array = <Handle>value
        # The library may only log it. If it converts it, that raises.
        if (array.stored is not None and is_tracked(array.stored)) or (recordings and is_recording()):
            return value
        self.has_changed = True
        if array.marks & SCALAR:
            return array._in_numpy()
        if self.lent is None:
            self.lent = {}
        if (known := self.lent.get(id(value))) is None:
            known = self.lent[id(value)] = value, lend(array)
        return known[1]

    cdef object lower_objects(self, object array, int depth):
        """An ndarray of objects, such as ragged rows, is changed in place and for good."""
        if depth >= MAX_DEPTH or not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>array):
            return array
        objects = array if cnp.PyArray_CheckExact(array) else cnp.ndarray.view(array, cnp.ndarray)
        if objects.size <= 2 * END or self.looks_changeable(objects.flat):
            for place, old in enumerate(objects.flat):
                if (new := Passage().lower(old, depth + 1)) is not old:
                    objects[unravel_index(place, objects.shape)] = new
        return array

    cdef bint looks_changeable(self, object items) except -1:
        """Whether anything at the ends of a long list or tuple needs lowering."""
        cdef Py_ssize_t place
        for place in range(-END, END):
            item = items[place]
            self.budget -= 1
            if is_inert(item):
                continue
            if way_of(type(item), AS_ARGUMENT, item) == FIELDS:
                item = vars(item)
            if isinstance(item, (list, tuple, dict)):
                inner = PyDict_Values(item) if isinstance(item, dict) and len(item) < 2 * END else item
                if not isinstance(inner, dict) and any([isinstance(x, Handle) for x in inner[:END]]):
                    return True
            elif isinstance(item, Handle) or PyFunction_Check(item):
                return True
        return False

    cdef object lower_container(self, object container, int depth):
        cdef Py_ssize_t references = Py_REFCNT(container), place, order = len(self.changes or ())
        cdef bint is_dict = isinstance(container, dict), had_changed = self.has_changed
        cdef dict replaced = {}
        cdef list items
        cdef Py_ssize_t budget = self.budget if depth else BUDGET
        self.budget = budget
        if depth >= MAX_DEPTH or budget < 0:
            return container
        if is_dict:
            if dict.__len__(container) > 2 * END:
                if not self.looks_changeable(ends_of(dict.values(container))):
                    return container
            items = PyDict_Values(container)
            keys = list(dict.keys(container))
        else:
            base = list if isinstance(container, list) else tuple
            if type(container) is base and len(container) > 2 * END:
                if not self.looks_changeable(container):
                    return container
            items = list(base.__iter__(container))
        self.has_changed = False
        for place in range(len(items)):
            old = items[place]
            if (new := self.lower(old, depth + 1)) is old:
                self.budget -= not self.has_changed
                continue
            replaced[id(new)], items[place] = (new, old), new
            if is_dict:
                PyDict_SetItem(container, keys[place], new)
            elif base is list and place < list.__len__(container):
                list.__setitem__(container, place, new)
        is_changed, self.has_changed = self.has_changed, self.has_changed or had_changed
        if not is_changed:
            return container
        self.budget = budget  # it was not in vain
        if not is_dict and base is tuple:
            if type(container) is tuple:
                return tuple(items)
            return container._make(items) if hasattr(container, "_make") else container
        if self.changes is None:
            self.changes = []
        self.changes.insert(order, (container, references, replaced))
        return container

    cdef int restore(self) except -1:
        """Put our arrays back in each list or dict that nobody has taken a reference to."""
        cdef dict replaced
        cdef list kept = []
        cdef Py_ssize_t references, place
        while self.changes:
            container, references, replaced = self.changes.pop(0)
            if Py_REFCNT(container) > references:
                # What lies in it counts as kept too, since this gives each item one more reference.
                kept += dict.values(container) if isinstance(container, dict) else list.copy(container)
            elif isinstance(container, dict):
                for key, item in PyDict_Items(container):
                    if id(item) in replaced:
                        PyDict_SetItem(container, key, replaced[id(item)][1])
            else:
                for place in range(list.__len__(container)):
                    if (pair := replaced.get(id(list.__getitem__(container, place)))) is not None:
                        list.__setitem__(container, place, pair[1])
            key = item = pair = replaced = None
        return 0

    cdef object lift(self, object result):
        """What the library returned, to which the caller has one reference, as the user's code gets it."""
        cdef Handle part
        cdef void *base
        if self.lent is not None and cnp.PyArray_CheckExact(result):
            base = <void *>cnp.PyArray_BASE(<cnp.ndarray>result)
            for array, given in self.lent.values():
                if result is given and given.shape == array.shape and given.dtype == array.dtype:
                    return array
                if base == <void *>given and Py_REFCNT(result) == 1:
                    if (part := located(<cnp.ndarray>result, array, given)) is not None:
                        part.marks &= ~0 if cnp.PyArray_ISWRITEABLE(<cnp.ndarray>result) else ~WRITEABLE
                        return part
        return result if recordings else lifted(result, max(settings.min_device_size, 1))


def lowered(value):
    """A value as a library gets it, for good."""
    return Passage().lower(value, 0)
