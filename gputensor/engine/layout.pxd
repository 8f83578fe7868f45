cimport cython


cdef enum:
    # NumPy allows 64 axes. Windows and printing split each in two, and a reduction adds one.
    MAX_AXES = 136
    INLINE_AXES = 4


cdef struct Axes:
    # A shape with strides that is still being worked out.
    int count
    Py_ssize_t lengths[MAX_AXES]
    Py_ssize_t steps[MAX_AXES]


@cython.final
@cython.no_gc
cdef class Layout:
    cdef readonly int ndim
    cdef Py_ssize_t *lengths
    cdef Py_ssize_t *steps
    cdef readonly Py_ssize_t size, low, high
    cdef readonly bint contiguous, dense
    cdef bint in_c_order, repeats, runs_backwards
    cdef Py_ssize_t _room[2 * INLINE_AXES]
    cdef tuple _shape, _strides, _order
    cdef Layout _canonical, _packed
    cdef size_t _hash
    cdef void *_next


cdef Layout NO_AXES

cdef Layout intern(int ndim, const Py_ssize_t *lengths, const Py_ssize_t *steps)
cdef Layout gapless(int ndim, const Py_ssize_t *lengths, const int *order)
cdef Layout line(Py_ssize_t length)
cdef Layout packed(Layout layout)
cdef Layout permuted(Layout layout, const int *order)
cdef Layout stretched(Layout layout, Layout shape)
cdef Layout joint_shape(Layout a, Layout b)
cdef Layout regrouped(Layout layout, int ndim, const Py_ssize_t *lengths)
cdef Layout composed(Layout outer, Py_ssize_t *offset, Layout inner)
cdef bint find_order(void **layouts, int count, int *order) noexcept
cdef int read_numbers(object numbers, Py_ssize_t *into) except -1
cdef int read_order(object axes, int ndim, int *order) except -1
cdef Layout as_shape_layout(object shape)


cdef inline Layout canonical(Layout layout):
    return layout if layout._canonical is None else layout._canonical


cdef inline bint same_shape(Layout a, Layout b) noexcept:
    cdef int axis
    if a is b:
        return True
    if a.ndim != b.ndim:
        return False
    for axis in range(a.ndim):
        if a.lengths[axis] != b.lengths[axis]:
            return False
    return True
