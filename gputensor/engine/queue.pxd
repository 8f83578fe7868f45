cimport cython
from cpython.ref cimport PyObject


cdef enum:
    # The largest scalar that a kernel of ours takes is a complex128.
    VALUE_BYTES = 16
    # More than a driver's 4 KB of parameters can hold.
    MAX_ARGUMENTS = 1024


cdef struct Argument:
    size_t size
    # The bytes of a scalar, or the handle of a buffer.
    unsigned long long value[2]
    # The buffer, or any other object that only pyopencl can pass. NULL for a scalar.
    PyObject *thing


cdef struct Grid:
    unsigned rank
    size_t items[3]
    # 0 leaves the size of a work-group to the driver.
    size_t group[3]
    size_t groups


@cython.final
cdef class Kernel:
    cdef readonly object program, handle
    cdef public str label
    cdef readonly bint wide
    cdef void *_raw
    cdef Argument *_set
    cdef unsigned _count


cdef class Queue:
    cdef void *_raw
    cdef void *_entries[5]
    cdef dict _links
    cdef public list snapshots
    cdef size_t _groups_per_launch
    cdef public Py_ssize_t countdown
    cdef readonly unsigned long long launches
    cdef public unsigned long long batch
    cdef public object observer
    cdef list noted

    cdef int submit(self, Kernel kernel, Grid *grid, Argument *arguments, int count, size_t cost) except -1
    cpdef forget(self, list snapshots)
    cdef int _bind(self, Kernel kernel, Argument *arguments, int count) except -1
    cdef int _start(self, Kernel kernel, Grid *grid, size_t cost, void **event) except -1


cdef int read_grid(object groups, object group_size, Grid *grid) except -1
cdef int read_argument(object value, bint wide, Argument *argument) except -1
cdef size_t cost_class(Kernel kernel, Grid *grid, Argument *arguments, int count) noexcept


cdef inline void set_index(Argument *argument, Py_ssize_t number, bint wide) noexcept:
    argument.thing = NULL
    argument.value[0] = argument.value[1] = 0
    if wide:
        argument.size = 8
        (<long long *>argument.value)[0] = number
    else:
        argument.size = 4
        (<int *>argument.value)[0] = <int>number


cdef inline void set_buffer(Argument *argument, object mem, void *handle) noexcept:
    argument.thing, argument.size = <PyObject *>mem, sizeof(void *)
    (<void **>argument.value)[0] = handle
