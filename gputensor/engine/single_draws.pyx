"""A generator's method that makes a small draw at NumPy's own speed, since loops make millions."""

cimport cython

from gputensor.engine.boundary cimport tag_of
from gputensor.engine.marks cimport LEAST_OWN_DRAW, lifted
from gputensor.engine.settings cimport settings
from gputensor.engine.storage cimport recordings
from gputensor.engine.vectorcall cimport MARK_AS_METHOD

from types import MethodType

from gputensor.core.origins import expects_numpy


cdef extern from "Python.h":
    """
    #define CURRENT_CODE() ((PyObject *)PyFrame_GetCode(PyEval_GetFrame()))
    """
    void *PyEval_GetFrame()
    void *PyEval_GetGlobals()
    object CURRENT_CODE()


cdef double count_asked(object size) except -2:
    """How many numbers a `size` of plain integers stands for, or -1."""
    cdef double count = 1
    for length in size if type(size) is tuple else (size,):
        if type(length) is not int or not 0 <= length < 1 << 40:
            return -1
        count *= <double>length
    return count


cdef bint is_called_by_user() except -1:
    if PyEval_GetFrame() == NULL:
        return False
    return tag_of(CURRENT_CODE()) is not None or not expects_numpy(<object>PyEval_GetGlobals())


@cython.final
cdef class DrawingMethod:
    """It calls `numpy` if its `parameters` are numbers, and it draws one, or a few for the drop-in.

    Otherwise it calls `method`.
    """

    cdef object numpy, method
    cdef Py_ssize_t parameters
    cdef bint is_drop_in
    cdef dict __dict__

    def __init__(self, numpy, method, Py_ssize_t parameters, bint is_drop_in):
        self.numpy, self.method, self.parameters, self.is_drop_in = numpy, method, parameters, is_drop_in

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args, **kwargs):
        cdef Py_ssize_t place
        cdef tuple sizes = args[self.parameters + 1 :]
        for place in range(1, len(args) - len(sizes)):
            if not isinstance(args[place], (int, float)):
                return self.method(*args, **kwargs)
        if not (kwargs or sizes or recordings):
            return self.numpy(*args)
        for name, value in kwargs.items():
            if name == "size":
                sizes += (value,)
            elif not isinstance(value, (int, float)):
                return self.method(*args, **kwargs)
        if self.is_drop_in and not (recordings or settings.requires_grad):
            count = count_asked(sizes[0] if len(sizes) == 1 else sizes)
            if 0 <= count < LEAST_OWN_DRAW and count < settings.medium_size and is_called_by_user():
                result = self.numpy(*args, **kwargs)
                return lifted(result, 0)
        return self.method(*args, **kwargs)

    def __reduce__(self):
        return self.__qualname__


MARK_AS_METHOD(<void *>DrawingMethod)
