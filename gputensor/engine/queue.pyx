"""Enqueueing kernels, by calling the OpenCL library that pyopencl has loaded.

pyopencl would make an event for every launch, which costs as much as the launch. A launch here is:

1. Set the kernel's arguments, skipping each scalar that is as it was the last time.
2. Count it against the launches that the host may run ahead, and let `catch_up` wait if they are spent.
3. Enqueue it, and mix its size into `batch`, by which a later wait is judged to be brief or long.

A launch that something else must hear of goes through the subclass's `attend` instead, which calls `enqueue`
for these same steps. That is so while a buffer is shared, or a profile, a recording or an observer is on.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.contextvars cimport get_value
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from libc.string cimport memcpy

import numpy as np

from gputensor.core import profiling
from gputensor.engine import recording


cdef extern from *:
    """
    typedef int (*SetArgument)(void *, unsigned, size_t, const void *);
    typedef int (*Enqueue)(void *, void *, unsigned, const size_t *, const size_t *, const size_t *, unsigned,
                           const void *, void **);
    typedef int (*Read)(void *, void *, unsigned, size_t, size_t, void *, unsigned, const void *, void **);
    typedef int (*Finish)(void *);
    """
    ctypedef int (*SetArgument)(void *, unsigned, size_t, const void *) noexcept nogil
    ctypedef int (*Enqueue)(
        void *, void *, unsigned, const size_t *, const size_t *, const size_t *,
        unsigned, const void *, void **
    ) noexcept nogil
    ctypedef int (*Read)(
        void *, void *, unsigned, size_t, size_t, void *, unsigned, const void *, void **
    ) noexcept nogil
    ctypedef int (*Finish)(void *) noexcept nogil

#: The functions whose addresses a `Queue` takes, in this order.
ENTRY_POINTS = (
    "clSetKernelArg", "clEnqueueNDRangeKernel", "clEnqueueReadBuffer", "clEnqueueWriteBuffer", "clFinish"
)

cdef enum:
    SET_ARGUMENT, ENQUEUE, READ, WRITE, FINISH

cdef enum:
    # An upload of this many bytes counts as one more launch, which bounds the memory of snapshots.
    BYTES_PER_LAUNCH = 32768

cdef list recordings = recording.recordings
cdef object profiles = profiling.active
cdef object numpy_scalar = np.generic


@cython.final
cdef class Kernel:
    """A pyopencl kernel, the `program` that it came from, and the scalar arguments that it was last given.

    `wide` says that its `idx_t` has 64 bits. Setting arguments is not thread-safe, so launches need the lock.
    """

    def __init__(self, program, handle, str label, bint wide):
        # On Intel's driver a kernel does not keep its program valid, and a recording makes more from that.
        self.program, self.handle, self.label, self.wide = program, handle, label, wide
        self._raw = <void *><size_t>handle.int_ptr
        cdef unsigned count = handle.num_args
        PyMem_Free(self._set)
        self._set, self._count = <Argument *>PyMem_Calloc(count + 1, sizeof(Argument)), 0
        if self._set == NULL:
            raise MemoryError()
        self._count = count

    def __dealloc__(self):
        PyMem_Free(self._set)


cdef int read_grid(object groups, object group_size, Grid *grid) except -1:
    """`groups` work-groups of `group_size`, each a number or a tuple. With no size, `groups` counts items."""
    cdef unsigned axis
    if type(groups) is not tuple:
        groups, group_size = (groups,), None if group_size is None else (group_size,)
    grid.rank, grid.groups = len(groups), 1
    if not 0 < grid.rank <= 3:
        raise ValueError(f"a launch has 1 to 3 dimensions, not {grid.rank}")
    for axis in range(grid.rank):
        grid.items[axis], grid.group[axis] = groups[axis], 0 if group_size is None else group_size[axis]
        grid.groups *= grid.items[axis]
        grid.items[axis] *= grid.group[axis] or 1
    return 0


cdef int read_argument(object value, bint wide, Argument *argument) except -1:
    """A Python int is an `idx_t`. A NumPy scalar, or bytes, is passed as it is. None is no buffer."""
    cdef bytes raw
    if isinstance(value, int):
        if not wide and not -0x80000000LL <= <long long>value <= 0x7FFFFFFF:
            raise OverflowError(f"{value} does not fit a kernel's 32-bit index")
        set_index(argument, value, wide)
    elif type(value) is bytes or isinstance(value, numpy_scalar):
        raw = value if type(value) is bytes else bytes(memoryview(value))
        argument.size, argument.thing = len(raw), NULL
        argument.value[0] = argument.value[1] = 0
        if argument.size <= VALUE_BYTES:
            memcpy(argument.value, PyBytes_AS_STRING(raw), argument.size)
        else:
            argument.size, argument.thing = 0, <PyObject *>value
    elif value is None:
        set_buffer(argument, None, NULL)
    else:
        handle = getattr(value, "int_ptr", None)
        if handle is None:  # local memory
            argument.size, argument.thing = 0, <PyObject *>value
        else:
            set_buffer(argument, value, <void *><size_t>handle)
    return 0


cdef inline size_t bit_length(unsigned long long number) noexcept:
    cdef size_t bits = 0
    while number:
        number >>= 1
        bits += 1
    return bits


cdef size_t cost_class(Kernel kernel, Grid *grid, Argument *arguments, int count) noexcept:
    """A hash that is the same for launches of one kernel whose sizes are within a factor of two."""
    cdef size_t mixed = <size_t><void *>kernel + bit_length(grid.groups)
    cdef int number
    for number in range(count):
        if arguments[number].thing == NULL:
            mixed = mixed * 67 + bit_length(arguments[number].value[0])
    return mixed


cdef class Queue:
    """The launches of one in-order queue. A subclass supplies `attend`, `catch_up` and `failure`.

    `links` is the back end's live table of shared buffers. `groups_per_launch` work-groups count as one more
    launch against `countdown`. `observer`, if set, is there for `attend` to call: tests use it.
    While `noted` is a list, launches are added to it, for `binding`. A transfer or a wait ends that.
    """

    def __init__(self, queue, addresses, dict links not None, size_t groups_per_launch):
        self._raw = <void *><size_t>queue.int_ptr
        cdef int number
        for number in range(<int>FINISH + 1):
            self._entries[number] = <void *><size_t>addresses[number]
        self._links, self._groups_per_launch = links, groups_per_launch or 1
        self.snapshots = []

    cdef int _bind(self, Kernel kernel, Argument *arguments, int count) except -1:
        cdef int number, status
        cdef Argument *new
        cdef Argument *old
        if self._raw == NULL or count != <int>kernel._count:
            raise TypeError(f"the kernel {kernel.label} takes {kernel._count} arguments, not {count}")
        for number in range(count):
            new, old = &arguments[number], &kernel._set[number]
            # A buffer is always set: a new one may have the handle of one that was released.
            if new.thing == NULL and new.size == old.size:
                if new.value[0] == old.value[0] and new.value[1] == old.value[1]:
                    continue
            old.size = 0
            if not new.size:
                kernel.handle.set_arg(number, <object>new.thing)
                continue
            status = (<SetArgument>self._entries[SET_ARGUMENT])(kernel._raw, number, new.size, new.value)
            if status:
                self.failure("clSetKernelArg", status, f"launch the kernel {kernel.label}")
            if new.thing == NULL:
                old[0] = new[0]
        return 0

    cdef int _start(self, Kernel kernel, Grid *grid, size_t cost, void **event) except -1:
        cdef int status
        cdef size_t *group = grid.group if grid.group[0] else NULL
        self.countdown -= 1 + grid.groups // self._groups_per_launch
        if self.countdown < 0:
            self.catch_up()
        status = (<Enqueue>self._entries[ENQUEUE])(
            self._raw, kernel._raw, grid.rank, NULL, grid.items, group, 0, NULL, event
        )
        if status:
            self.failure("clEnqueueNDRangeKernel", status, f"launch the kernel {kernel.label}")
        self.launches += 1
        self.batch = (self.batch * 0x9E3779B97F4A7C15ULL + cost) | 1
        return 0

    cdef int submit(self, Kernel kernel, Grid *grid, Argument *arguments, int count, size_t cost) except -1:
        """Launch a kernel. Needs the lock."""
        cdef list values
        if not grid.groups:
            return 0
        if self.noted is None and not (self._links or recordings or self.observer or get_value(profiles)):
            self._bind(kernel, arguments, count)
            return self._start(kernel, grid, cost, NULL)
        values = [
            PyBytes_FromStringAndSize(<char *>arguments[number].value, arguments[number].size)
            if arguments[number].thing == NULL
            else <object>arguments[number].thing
            for number in range(count)
        ]
        groups = tuple([grid.items[axis] // (grid.group[axis] or 1) for axis in range(grid.rank)])
        size = tuple([grid.group[axis] for axis in range(grid.rank)]) if grid.group[0] else None
        if self.noted is not None:
            self.noted.append((kernel, groups, size, values))
        self.attend(kernel, groups, size, values)
        return 0

    def launch(self, Kernel kernel not None, groups, group_size, *args):
        """Enqueue `groups` work-groups. Needs the lock.

        An argument is a buffer (`view.storage.mem`), a Python int for an `idx_t`, or a NumPy scalar.
        """
        cdef Call call = Call(kernel, groups, group_size, args)
        self.submit(kernel, &call.grid, call.arguments, call.count, call.cost)

    def prepare(self, Kernel kernel not None, groups, group_size, args):
        """A launch for `enqueue`, with its arguments set. Nothing else may use the kernel meanwhile."""
        cdef Call call = Call(kernel, groups, group_size, tuple(args))
        self._bind(kernel, call.arguments, call.count)
        return call

    def enqueue(self, Call call not None, bint timed=False):
        """Start a prepared launch. If it is `timed`, returns the address of its event, to be released."""
        cdef void *event = NULL
        self._start(call.kernel, &call.grid, call.cost, &event if timed else NULL)
        return <size_t>event

    def enqueue_all(self, list calls not None):
        """Start many prepared launches, as a replay does."""
        cdef Call call
        for call in calls:
            self._start(call.kernel, &call.grid, call.cost, NULL)

    def read(self, mem, size_t start, unsigned char[::1] into):
        """Copy from a buffer once all that was enqueued has run. Ctrl-C cannot end this wait."""
        cdef void *handle = <void *><size_t>mem.int_ptr
        cdef void *address = &into[0]
        cdef int status
        cdef list earlier = self.snapshots[:]
        self.noted = None
        with nogil:
            status = (<Read>self._entries[READ])(
                self._raw, handle, 1, start, into.shape[0], address, 0, NULL, NULL
            )
        if status:
            self.failure("clEnqueueReadBuffer", status, f"copy {into.shape[0]:,} bytes to the host")
        self.forget(earlier)

    def write(self, mem, size_t start, const unsigned char[::1] data, bint is_snapshot=False):
        """Copy to a buffer without waiting, from a snapshot that is kept in `snapshots`.

        If the data `is_snapshot` itself, the caller leaves it as it is until the copy has run.
        """
        cdef bytearray snapshot = None if is_snapshot else bytearray(data)
        cdef void *handle = <void *><size_t>mem.int_ptr
        cdef void *address = <void *>&data[0] if is_snapshot else <void *><char *>snapshot
        self.noted = None
        self.countdown -= 1 + (0 if is_snapshot else data.shape[0] // BYTES_PER_LAUNCH)
        if self.countdown < 0:
            self.catch_up()
        if not is_snapshot:
            self.snapshots.append(snapshot)
        cdef int status = (<Read>self._entries[WRITE])(
            self._raw, handle, 0, start, data.shape[0], address, 0, NULL, NULL
        )
        if status:
            self.failure("clEnqueueWriteBuffer", status, f"copy {data.shape[0]:,} bytes to the device")

    def stop_noting(self):
        """Say that what is being `noted` is more than launches."""
        self.noted = None

    def drain(self):
        """Wait for all that was enqueued. Ctrl-C cannot end this wait."""
        cdef int status
        cdef list earlier = self.snapshots[:]
        self.noted = None
        with nogil:
            status = (<Finish>self._entries[FINISH])(self._raw)
        if status:
            self.failure("clFinish", status, "finish the work")
        self.forget(earlier)

    cpdef forget(self, list snapshots):
        """Let go of some snapshots that have been written, which were the first in `snapshots`."""
        cdef Py_ssize_t count = len(self.snapshots) if snapshots else 0
        while count and self.snapshots[count - 1] is not snapshots[-1]:
            count -= 1
        del self.snapshots[:count]


@cython.final
cdef class Call:
    """One launch: a kernel, how many work-items run it, and its arguments."""

    cdef readonly Kernel kernel
    cdef Grid grid
    cdef Argument *arguments
    cdef int count
    cdef size_t cost
    cdef tuple held

    def __cinit__(self, Kernel kernel not None, groups, group_size, tuple args not None):
        cdef int number
        self.kernel, self.held, self.count = kernel, args, len(args)
        read_grid(groups, group_size, &self.grid)
        self.arguments = <Argument *>PyMem_Malloc((self.count + 1) * sizeof(Argument))
        if self.arguments == NULL:
            raise MemoryError()
        for number in range(self.count):
            read_argument(args[number], kernel.wide, &self.arguments[number])
        self.cost = cost_class(kernel, &self.grid, self.arguments, self.count)

    def __dealloc__(self):
        PyMem_Free(self.arguments)
