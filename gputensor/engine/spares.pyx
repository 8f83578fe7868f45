"""Reusing host memory, for our own arrays and those that NumPy makes for us. `spares.h` says why and how."""

cimport numpy as cnp
from cpython.object cimport PyObject_Call

cnp.import_array()


cdef extern from "spares.h":
    void *spare_malloc(void *context, size_t size)
    void spare_free(void *context, void *memory, size_t size)
    object new_spare_handler()
    object PyDataMem_GetHandler()
    object PyDataMem_SetHandler(object handler)
    void *PyDataMem_DefaultHandler


cdef object handler = new_spare_handler()


cdef void *take_memory(size_t nbytes) noexcept:
    return spare_malloc(NULL, nbytes)


cdef void give_memory_back(void *memory, size_t nbytes) noexcept:
    spare_free(NULL, memory, nbytes)


cdef object call_with_spares(object function, tuple args, dict kwargs):
    """Call a function whose new ndarrays get spare memory, unless the program has an allocator of its own."""
    if PyDataMem_GetHandler() is handler:
        return PyObject_Call(function, args, kwargs or {})
    before = PyDataMem_SetHandler(handler)
    try:
        if <void *>before != PyDataMem_DefaultHandler:
            PyDataMem_SetHandler(before)
        return PyObject_Call(function, args, kwargs or {})
    finally:
        PyDataMem_SetHandler(before)


def use_throughout():
    """Give spare memory to every ndarray that this thread makes from now on."""
    before = PyDataMem_SetHandler(handler)
    if <void *>before != PyDataMem_DefaultHandler:
        PyDataMem_SetHandler(before)
