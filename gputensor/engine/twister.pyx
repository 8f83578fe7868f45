"""Filling host memory from the state of one of NumPy's MT19937 generators. `twister.h` has the method."""

cimport cython
cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t, uint32_t

import numpy as np

cnp.import_array()


cdef extern from "numpy/random/bitgen.h":
    ctypedef struct bitgen_t:
        void *state


cdef extern from "twister.h" nogil:
    enum:
        STATE_WORDS

    ctypedef struct Twister:
        uint32_t key[STATE_WORDS]
        int position

    void draw_uniform(Twister *state, double *values, Py_ssize_t count, double offset, double scale)
    void draw_normal_pairs(Twister *state, double *values, Py_ssize_t pairs, double offset, double scale)
    void draw_integers(Twister *state, int64_t *values, Py_ssize_t count, int64_t least, uint32_t reach)
    void shuffle_items(Twister *state, int64_t *items, uint32_t last)


@cython.final
cdef class Stream:
    """Each method holds the generator's lock, and takes a gapless ndarray of 8-byte numbers."""

    cdef object bits
    cdef Twister *state

    def __cinit__(self, bits):
        if type(bits) is not np.random.MT19937:
            raise TypeError(f"a Stream needs an MT19937, and not {bits!r}")
        self.bits = bits
        self.state = <Twister *>(<bitgen_t *>PyCapsule_GetPointer(bits.capsule, "BitGenerator")).state

    @property
    def position(self):
        return self.state.position

    @property
    def key(self):
        return (<char *>self.state.key)[: sizeof(self.state.key)]

    cdef void *memory_of(self, cnp.ndarray array) except NULL:
        if not cnp.PyArray_ISCARRAY(array) or cnp.PyArray_ITEMSIZE(array) != 8 or array.dtype.hasobject:
            raise ValueError("a Stream fills a gapless array of 8-byte numbers")
        if not 0 <= self.state.position <= STATE_WORDS:
            raise ValueError(f"a generator's position must be from 0 to {STATE_WORDS}")
        return cnp.PyArray_DATA(array)

    def uniform(self, cnp.ndarray values not None, double offset, double scale):
        cdef double *memory
        with self.bits.lock:
            memory = <double *>self.memory_of(values)
            with nogil:
                draw_uniform(self.state, memory, cnp.PyArray_SIZE(values), offset, scale)

    def normal_pairs(self, cnp.ndarray values not None, double offset, double scale):
        """An odd value at the end is left as it is."""
        cdef double *memory
        with self.bits.lock:
            memory = <double *>self.memory_of(values)
            with nogil:
                draw_normal_pairs(self.state, memory, cnp.PyArray_SIZE(values) // 2, offset, scale)

    def integers(self, cnp.ndarray values not None, int64_t least, uint32_t reach):
        cdef int64_t *memory
        with self.bits.lock:
            memory = <int64_t *>self.memory_of(values)
            with nogil:
                draw_integers(self.state, memory, cnp.PyArray_SIZE(values), least, reach)

    def shuffle(self, cnp.ndarray items not None):
        cdef int64_t *memory
        cdef uint32_t last = <object>max(cnp.PyArray_SIZE(items) - 1, 0)
        with self.bits.lock:
            memory = <int64_t *>self.memory_of(items)
            with nogil:
                shuffle_items(self.state, memory, last)
