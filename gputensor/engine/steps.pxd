cimport cython

from gputensor.engine.layout cimport Layout
from gputensor.engine.storage cimport TensorStorage, View


@cython.final
@cython.no_gc
cdef class Place:
    cdef readonly object dtype
    cdef readonly Layout layout
    cdef readonly Py_ssize_t offset
    cdef int code

    cpdef View within(self, TensorStorage storage)


cdef class Saved:
    cdef readonly View view
    cdef object __weakref__

    cpdef replace(self, View view)
    cpdef View load(self)


cdef class Step


@cython.final
cdef class Edge:
    cdef readonly Step step
    cdef readonly Place place
    cdef readonly Saved result


@cython.final
@cython.trashcan(True)
cdef class Step:
    cdef readonly object name
    cdef readonly Place place
    cdef readonly Py_ssize_t serial
    cdef public dict edges, values
    cdef public list rules
    cdef public bint needs_result
    cdef public object result, rule_shape, owner, label
    cdef public Place target
    cdef readonly Py_ssize_t id
    cdef object _home
    cdef object __weakref__

    cpdef name_after(self, object tensor)
    cpdef release(self)


cdef View released

cdef Place place_of(View view)
cdef bint same_place(Place place, View view) noexcept
cdef Edge new_edge(Step step, Place place, Saved result)
cdef Step new_step(object name, View whole)
