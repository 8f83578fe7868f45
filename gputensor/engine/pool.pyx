"""Reusing device buffers. A raw allocation costs about 190 µs on NVIDIA, and page faults on a CPU.

Sizes are rounded up, and each size has a shelf of idle buffers. A `Lease` takes one off its shelf, and puts
it back as it dies. One in-order queue makes that safe: whatever still uses a returned buffer was enqueued
earlier than anything that its next user enqueues. A back end's subclass makes new buffers, and decides when
idle ones go back to the driver.
"""

cimport cython

cdef enum:
    # Sizes round up to one of 2^4 steps in each power of two, which wastes at most 6%.
    STEP_BITS = 4
    SMALLEST = 512


cdef bint is_exact = False


def use_exact_sizes(bint exact):
    """Stop rounding sizes up, which would hide a short overrun from a test; or start again."""
    global is_exact
    is_exact = exact


cdef Py_ssize_t rounded(Py_ssize_t nbytes) noexcept:
    cdef Py_ssize_t step = 1
    if is_exact:
        return max(nbytes, 1)
    if nbytes <= SMALLEST:
        return SMALLEST
    while nbytes >> STEP_BITS >= 2 * step:
        step *= 2
    return (nbytes + step - 1) & -step


@cython.final
@cython.no_gc
cdef class Buffer:
    """A driver's buffer, with its shelf, and its lease while it has one."""


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class Lease:
    """Keeps a buffer out of the pool for as long as it lives.

    `reusable` is False for a buffer that another library has seen, which waits to be dropped when it returns.
    """

    def __dealloc__(self):
        if self.buffer is not None:
            self.buffer.lease = NULL
            self.pool.used -= self.buffer.nbytes
            self.pool.idle += self.buffer.nbytes
            (self.buffer.shelf if self.reusable else self.pool._spent).append(self.buffer)

    @property
    def mem(self):
        return self.buffer.mem

    @property
    def nbytes(self):
        return self.buffer.nbytes


cdef class Pool:
    """The books of a pool: the bytes `used` and `idle`, whose sum stays within `limit`.

    `peak_bytes` is the most that has been in use since it was last set. `observer`, if set, is called with
    the size of each request before it is met, and may raise. Tests use it.
    """

    def __cinit__(self):
        self._shelves, self._buffers, self._spent = {}, {}, []

    def __init__(self, Py_ssize_t limit, Py_ssize_t max_buffer_bytes):
        self.limit, self.max_buffer_bytes = limit, max_buffer_bytes

    cdef bint has_idle(self, Py_ssize_t nbytes) except -1:
        return bool(self._shelves.get(rounded(nbytes)))

    cdef Lease take(self, Py_ssize_t nbytes, bint zeroed):
        """A lease on at least this many bytes. A `zeroed` buffer is a new one. Needs the lock."""
        cdef Py_ssize_t size = rounded(nbytes)
        cdef Buffer buffer
        cdef Lease lease
        if self.observer is not None:
            self.observer(nbytes)
        if size > self.max_buffer_bytes or size > self.limit:
            self.check_size(nbytes)
            size = max(nbytes, 1)
        cdef list shelf = self._shelves.get(size)
        if shelf and not zeroed and self.used + self.idle <= self.limit:
            buffer = shelf.pop()
            self.idle -= size
        else:
            buffer = Buffer.__new__(Buffer)
            buffer.mem, buffer.nbytes = self.create(size, nbytes, zeroed), size
            buffer.handle = <void *><size_t>buffer.mem.int_ptr
            buffer.shelf = self._shelves.setdefault(size, [])
            self._buffers[id(buffer.mem)] = buffer
        lease = Lease.__new__(Lease)
        lease.buffer, lease.pool, lease.reusable, buffer.lease = buffer, self, True, <void *>lease
        self.used += size
        if self.used > self.peak_bytes:
            self.peak_bytes, self.most_used = self.used, max(self.most_used, self.used)
        return lease

    def lease(self, Py_ssize_t nbytes):
        """A lease on a buffer of at least this many bytes. Needs the lock."""
        return self.take(nbytes, False)

    def lease_of(self, mem):
        """The lease that a buffer is out on, if it is this pool's."""
        cdef Buffer buffer = self._buffers.get(id(mem))
        return None if buffer is None or buffer.lease == NULL else <Lease>buffer.lease

    def idle_size(self, mem):
        """The bytes of a buffer that is idle in this pool. For any other, 0."""
        cdef Buffer buffer = self._buffers.get(id(mem))
        return 0 if buffer is None or buffer.lease != NULL else buffer.nbytes

    def drop_idle(self, wait):
        """Forget the idle buffers, once `wait()` has returned: one over host memory takes that with it."""
        cdef Buffer buffer
        cdef list shelf
        cdef list counts = [(shelf, len(shelf)) for shelf in (self._spent, *self._shelves.values()) if shelf]
        cdef list dropped = []
        wait()
        for shelf, count in counts:  # those that have come back since may still be in use
            dropped += shelf[:count]
            del shelf[:count]
        for buffer in dropped:
            self.idle -= buffer.nbytes
            del self._buffers[id(buffer.mem)]
        self._shelves = {buffer.nbytes: buffer.shelf for buffer in self._buffers.values()}

    def audit(self):
        """The bytes in use and idle, counted anew from the buffers."""
        cdef Buffer buffer
        used = sum([buffer.nbytes for buffer in self._buffers.values() if buffer.lease != NULL])
        shelves = (self._spent, *self._shelves.values())
        return used, sum([(<Buffer>each).nbytes for shelf in shelves for each in shelf])
