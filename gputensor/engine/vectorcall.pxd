# Python calls a `__call__` of Cython's with a tuple and a dict, even an empty one. That takes as long as the
# cheapest of NumPy's functions. So the callables that a loop meets most also have a vectorcall (PEP 590).

from cpython.ref cimport Py_INCREF, PyObject
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM


cdef extern from "Python.h":
    """
    // Give an object a vectorcall, which it keeps in a field of its own.
    #define SET_VECTORCALL(object, field, function) ( \
        *(field) = (void *)(function), \
        Py_TYPE(object)->tp_vectorcall_offset = (char *)(field) - (char *)(object), \
        Py_TYPE(object)->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL)
    // Let Python call a type's objects as methods, without binding them first.
    #define MARK_AS_METHOD(type) (((PyTypeObject *)(type))->tp_flags |= Py_TPFLAGS_METHOD_DESCRIPTOR)
    """
    void MARK_AS_METHOD(void *kind)
    void SET_VECTORCALL(object instance, void **field, void *function)
    Py_ssize_t PyVectorcall_NARGS(size_t count)


cdef inline tuple arguments_of(PyObject **values, size_t count):
    cdef Py_ssize_t place
    cdef tuple args = PyTuple_New(PyVectorcall_NARGS(count))
    for place in range(len(args)):
        Py_INCREF(<object>values[place])
        PyTuple_SET_ITEM(args, place, <object>values[place])
    return args


cdef inline dict keywords_of(PyObject **values, size_t count, PyObject *names):
    # None if there are none.
    cdef Py_ssize_t place
    if names == NULL:
        return None
    cdef dict kwargs = {}
    for place in range(len(<tuple>names)):
        kwargs[(<tuple>names)[place]] = <object>values[PyVectorcall_NARGS(count) + place]
    return kwargs
