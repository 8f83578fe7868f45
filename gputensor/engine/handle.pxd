cimport cython
from cpython.object cimport Py_TYPE, PyTypeObject

from gputensor.engine.dtypes cimport ITEM_SIZES, Value
from gputensor.engine.layout cimport Layout
from gputensor.engine.storage cimport BATCHED, ON_HOST, TensorStorage, View, leave_batch


cdef enum:
    WRITEABLE = 1
    # It stands for a NumPy scalar: 0-d, immutable and hashable.
    SCALAR = 2
    # It is a scalar that keeps its value itself, and has no storage until something asks for one.
    INLINE = 4
    # Its axes mean NHWC.
    CHANNELS_LAST = 8
    # It was built over a storage that already existed.
    BORROWED = 16
    # It is read-only because `detach` made it from an input.
    DETACHED_INPUT = 32
    # It is the drop-in's. See `marks`.
    DROP_IN = 64


@cython.final
@cython.no_gc
cdef class Extras:
    cdef object label, gradient, known
    cdef Py_ssize_t id


@cython.no_gc
cdef class Handle:
    cdef TensorStorage stored
    cdef Layout arrangement
    cdef Py_ssize_t start
    cdef object kind
    cdef int code, marks
    cdef View cached
    cdef Handle parent
    cdef object home
    cdef Value value
    cdef Extras extras
    cdef object __weakref__


cdef PyTypeObject *array_type

cdef View stored_view(Handle array)
cdef View view_of(Handle array)
cdef Extras extras_of(Handle array)
cdef Handle owning(View view)
cdef Handle deriving(Handle array, Layout layout, Py_ssize_t offset)
cdef Handle in_host_memory(Layout layout, object dtype, int code, object home)
cdef object scalar_at(const void *data, int code, object home)
cpdef object scalar_if_0d(Handle result)


cdef inline bint is_ours(object value) noexcept:
    # A user's subclass takes the long ways.
    return Py_TYPE(value) == array_type


cdef inline object home_of(Handle array):
    return array.home if array.marks & INLINE else array.stored.home


@cython.nonecheck(False)
cdef inline char *address_of(Handle array) except? NULL:
    # That of its first element, if it is in host memory and no gradient is being tracked. A batch may not
    # have put the values there yet.
    if array.marks & INLINE:
        return <char *>&array.value
    if array.stored.tape is not None and array.stored.tape.is_tracked():
        return NULL
    if array.stored.state != ON_HOST and array.stored.state != BATCHED:
        return NULL
    return array.stored.block.data + array.start * ITEM_SIZES[array.code]


@cython.nonecheck(False)
cdef inline char *readable(Handle array) except? NULL:
    # The same, with the values there.
    if not array.marks & INLINE:
        leave_batch(array.stored)
    return address_of(array)


@cython.nonecheck(False)
cdef inline bint may_write(Handle array) noexcept:
    # Whether it is in host memory, and nothing but a batch need hear of a write.
    if not array.marks & WRITEABLE or (array.stored.state != ON_HOST and array.stored.state != BATCHED):
        return False
    return array.stored.tape is None and array.stored.block.writeable


@cython.nonecheck(False)
cdef inline char *writable(Handle array) noexcept:
    # The address of its first element, if it can be written to now.
    if array.marks & WRITEABLE:
        leave_batch(array.stored)
    return array.stored.block.data + array.start * ITEM_SIZES[array.code] if may_write(array) else NULL
