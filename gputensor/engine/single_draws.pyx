"""A generator's method that draws one number at NumPy's own speed, since loops call it millions of times."""

cimport cython

from gputensor.engine.storage cimport recordings

from types import MethodType


cdef extern from "Python.h":
    """
    #define MARK_AS_METHOD(type) (((PyTypeObject *)(type))->tp_flags |= Py_TPFLAGS_METHOD_DESCRIPTOR)
    """
    void MARK_AS_METHOD(void *kind)


@cython.final
cdef class DrawingMethod:
    """It calls `numpy` if given only numbers, and too few to reach `size`. Otherwise it calls `method`."""

    cdef object numpy, method
    cdef Py_ssize_t parameters
    cdef dict __dict__

    def __init__(self, numpy, method, Py_ssize_t parameters):
        self.numpy, self.method, self.parameters = numpy, method, parameters

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args, **kwargs):
        cdef Py_ssize_t place
        if kwargs or len(args) > self.parameters + 1 or recordings:
            return self.method(*args, **kwargs)
        for place in range(1, len(args)):
            if not isinstance(args[place], (int, float)):
                return self.method(*args)
        return self.numpy(*args)

    def __reduce__(self):
        return self.__qualname__


MARK_AS_METHOD(<void *>DrawingMethod)  # so that Python calls it without binding it first
