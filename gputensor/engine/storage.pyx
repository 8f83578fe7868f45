"""Memory, strided views of it, and the back ends that hold it.

A storage is in one state:

- ON_HOST: the values are in `block`. It may have kept its buffer `mem`, which on a CPU is that same memory.
- BATCHED: the same, but operations that read or write them have yet to run. See `batch`.
- ON_DEVICE: they are in the buffer `mem` of `backend`.
- PENDING: `node` says how `backend` will work them out.
- MOVING: a thread that holds the lock is uploading them.
- FREED: there are none.

A `Pin` says that someone else can reach the memory, so the storage may not move. Its reason is one of:

- "call": NumPy is running a function on it.
- "lent": the user, or a library, has an ndarray over it or its address.
- "shared": another library has it, for life.
- "recorded": a CommandBuffer's launches refer to it.
- "transfer": a thread is copying to or from it without the lock.

A storage is *held* while an array, or a value saved for a gradient, refers to it. A held, pending storage is
*live*, and `books` lists those. A computed one that pending values read but nothing holds is an *orphan*:
NumPy would have freed it, so `books` counts its bytes.
"""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF, Py_REFCNT, PyObject

from gputensor.engine.spares cimport LEAST_SPARE, call_with_spares, give_memory_back, take_memory
from gputensor.engine.dtypes cimport ITEM_SIZES, UNSUPPORTED, code_of
from gputensor.engine.layout cimport (
    MAX_AXES,
    Axes,
    as_shape_layout,
    canonical,
    gapless,
    intern,
    line,
    permuted,
    read_numbers,
    read_order,
    regrouped,
    same_shape,
    stretched,
)
from gputensor.engine.lock cimport engine_lock
from gputensor.engine.pool cimport Lease
from gputensor.engine.trace cimport spoil_trace

import operator
import weakref

import numpy as np

from gputensor.core.device import Device, requested, resolve
from gputensor.core.dtypes import as_dtype
from gputensor.core.errors import DeviceError, FreedBufferError
from gputensor.engine import recording

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(type, cnp.dtype, int, cnp.npy_intp *, cnp.npy_intp *, void *, int, void *)
    int NPY_MAXDIMS


cdef enum:
    # From this size on NumPy allocates, since it asks the system for huge pages.
    LARGE_BLOCK = 1 << 22
    # From this size on a block starts a cache line, so that no vector of its elements straddles two.
    ALIGNED_BLOCK = 512
    CACHE_LINE = 64
    # No machine lacks this much, so the host's back end need not be asked.
    SURELY_FITS = 1 << 30
    # A batch runs once it alone keeps this many bytes alive.
    MOST_ABANDONED = 1 << 25

host_device = Device("host", "NumPy", "host", None)
#: Where the arrays live that never go to a device. `backends.host` gives it its back end.
HOST_DEVICE = host_device
recordings = recording.recordings
cdef tuple REASONS = ("call", "lent", "shared", "recorded", "transfer")
cdef type ndarray_type = np.ndarray


cdef void no_batch() noexcept:
    pass


books.finish_batch = no_batch  # until `batch` is loaded


cdef class Backend:
    """What the engine knows of a device. `backends.base.Backend` adds the methods that each must supply."""

    def __cinit__(self):
        self.has_float64, self.max_elements, self.plans = True, 1LL << 62, {}

    cdef int check_usable(self) except -1:
        if self.is_abandoned:
            raise DeviceError(
                f"this needs {self.device}, which a forked child cannot use. Start processes with "
                "multiprocessing.get_context('spawn')."
            )
        return 0

    def check_process(self):
        """Raise DeviceError in a child that was forked after it started."""
        self.check_usable()

    cdef object take_lease(self, Py_ssize_t nbytes, bint zeroed):
        """A lease from its pool, or from that of this thread's recording."""
        cdef Pool pool = self.pool
        self.check_usable()
        engine_lock.take()
        try:
            if recordings and (active := recording.current()) is not None:
                lease = active.lease(self, nbytes, pool.lease)
            else:
                lease = pool.take(nbytes, zeroed)
        finally:
            engine_lock.give()
        self.allocated += nbytes
        # It is half full, and a few more spells like the last would fill it.
        self.crowded = 2 * pool.used > pool.limit and pool.used + 4 * self.allocated > pool.limit
        return lease

    cdef int give_memory(self, TensorStorage storage, bint zeroed) except -1:
        if self.pool is None:
            self.allocate(storage)
            return 0
        lease = self.take_lease(storage.nbytes, zeroed)
        storage.set_buffer((<Lease>lease).buffer.mem if type(lease) is Lease else lease.mem, lease)
        storage.backend = self
        if storage.state != PENDING:
            storage.state = ON_DEVICE
        return 0

    def empty(self, shape, dtype):
        """A new C-contiguous view with undefined contents."""
        cdef Layout layout = as_shape_layout(shape)
        cdef TensorStorage storage = new_storage(layout.size, dtype, checked_code(dtype), self.device)
        self.give_memory(storage, False)
        return new_view(storage, dtype, storage.code, layout, 0)


cdef class Watcher:
    """What the engine tells the tape about a storage that it watches. `tape.Watch` is the only kind.

    An operation is reported once, to the watcher of any one of its operands. `step` is the step that made the
    storage's values, if their gradient is wanted.
    """

    cpdef bint is_tracked(self) except -1:
        """Whether an operation on the storage, now and in this thread, must record its gradient."""
        raise NotImplementedError

    cpdef before_write(self):
        """The storage is about to change."""
        raise NotImplementedError

    cdef owned_by(self, object tensor, View view):
        raise NotImplementedError

    cdef applied(self, object loop, tuple operands, View result):
        raise NotImplementedError

    cdef reduced(self, object reduction, View source, tuple axes, object divisor, View result):
        raise NotImplementedError

    cdef gathered(self, View table, View distances, View result):
        raise NotImplementedError

    cdef storing(self, View target, object value):
        raise NotImplementedError


@cython.no_gc
@cython.freelist(32)
cdef class Block:
    """Host memory: its own, or that of `owner`. It is the base of every ndarray over that memory."""

    def __dealloc__(self):
        if self.allocation != NULL and self.nbytes >= LEAST_SPARE:
            give_memory_back(self.allocation, self.nbytes + CACHE_LINE - 1)
        else:
            PyMem_Free(self.allocation)

    def __getbuffer__(self, Py_buffer *buffer, int flags):
        PyBuffer_FillInfo(buffer, self, self.data, self.nbytes, not self.writeable, flags)


cdef Block new_block(Py_ssize_t nbytes):
    if nbytes >= LARGE_BLOCK:
        return block_over(call_with_spares(np.empty, (nbytes, np.uint8), None))
    cdef Block block = Block.__new__(Block)
    cdef size_t slack = CACHE_LINE - 1 if nbytes >= ALIGNED_BLOCK else 0
    block.allocation = take_memory(nbytes + slack) if nbytes >= LEAST_SPARE else PyMem_Malloc(nbytes + slack)
    block.nbytes, block.writeable = nbytes, True
    if block.allocation == NULL:
        raise MemoryError(f"cannot allocate {nbytes:,} bytes")
    block.data = <char *>((<size_t>block.allocation + slack) & ~slack)
    return block


cdef Block block_over(cnp.ndarray array):
    """The memory of an ndarray that is one gapless, forward run."""
    cdef Block block = Block.__new__(Block)
    block.owner, block.data, block.nbytes = array, <char *>cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array)
    block.writeable = cnp.PyArray_ISWRITEABLE(array)
    return block


@cython.final
@cython.no_gc
cdef class Pin(Block):
    """Keeps a storage where it is for as long as it lives. It stands for its host memory, if it has any.

    One that is `weak` does not keep the storage alive.
    """

    def __init__(self, TensorStorage storage not None, str reason, bint weak=False):
        if self.pinned is not None:
            raise TypeError("a Pin holds one storage")
        leave_batch(storage)
        self.reason = <Reason><int>REASONS.index(reason)
        self.pinned = weakref.ref(storage) if weak else storage
        storage.pins[<int>self.reason] += 1

    def __dealloc__(self):
        if type(self.pinned) is TensorStorage:
            (<TensorStorage>self.pinned).pins[<int>self.reason] -= 1
        elif self.pinned is not None and (storage := self.pinned()) is not None:
            (<TensorStorage>storage).pins[<int>self.reason] -= 1


cdef Pin pin(TensorStorage storage, Reason reason):
    cdef Pin made = Pin.__new__(Pin)
    cdef Block block = storage.block
    leave_batch(storage)
    made.pinned, made.reason = storage, reason
    storage.pins[<int>reason] += 1
    if block is not None:
        made.data, made.nbytes, made.writeable = block.data, block.nbytes, block.writeable
        made.owner = block if storage.lease is None else (block, storage.lease)  # which outlast a `free()`
    return made


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Node:
    """An operation whose result will fill a storage, in the C-contiguous `layout`.

    `op` is a `Loop`, whose inputs are scalars and views of that same shape; or a `Reduction`, which has a
    view with the reduced axes appended to that shape, and perhaps a scalar divisor; or None. Then with no
    inputs each element is its own flat index, and otherwise they are a table's first element and how far past
    it to look. Or else the node is CLAMPED: its input is a run of memory, and `op` is a layout and an offset
    in that run, which may overhang it. See `rewrites`.

    `weight` is an upper bound on the pending operations that it takes in, and `uses` counts the kernels that
    have worked it out without storing it. A reduction `is_fusable` if its kernel can hold its users. A write
    computes only the readers that are held, so a value that is not yet held notes in `epoch` when its oldest
    such part was recorded: see `evaluate.claim`.
    """

    @property
    def is_positions(self):
        return self.kind == POSITIONS


cdef Node new_node(NodeKind kind, object op, tuple inputs, Layout layout, int weight):
    cdef Node node = Node.__new__(Node)
    node.kind, node.op, node.inputs, node.layout, node.weight = kind, op, inputs, layout, weight
    node.epoch = <unsigned long long>-1
    return node


@cython.final
@cython.no_gc
cdef class Loan:
    """What is known of a large or recorded storage since it was lent. See `loans`.

    If it has kept a buffer apart from its host memory, `fingerprint` is that of the buffer's values. `place`
    is the file and line that shared it. `hindrances` counts the large operations that have found it lent.
    """


cdef int checked_code(object dtype) except -1:
    cdef int code = code_of(dtype)
    if code == UNSUPPORTED:
        raise TypeError(f"a storage cannot hold dtype {dtype!r}")
    return code


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class TensorStorage:
    """The memory under arrays: an OpenCL buffer, or host memory.

    `TensorStorage(size, dtype, device=...)` makes one full of zeros. `size`, `dtype`, `nbytes` and
    `device` are public; the other attributes are the library's own.
    """

    def __init__(self, size, dtype=np.float32, *, device=None):
        cdef cnp.ndarray zeros = np.zeros(operator.index(size), as_dtype(dtype))
        home = requested(device)
        if self.dtype is not None:
            raise TypeError("a TensorStorage cannot be made again")
        self.size, self.nbytes, self.dtype, self.home = zeros.size, zeros.nbytes, zeros.dtype, home
        self.code = code_of(self.dtype)
        self.set_on_host(block_over(zeros))
        if recordings:
            recording.note_birth(self)

    def __dealloc__(self):
        if self.state == BATCHED:
            self.seat[0] = NULL
        adopt_orphan(self)
        if self.link_here != NULL:
            self.link_here[0] = self.next_buffered
            if self.next_buffered != NULL:
                (<TensorStorage>self.next_buffered).link_here = self.link_here

    def __reduce__(self):
        raise TypeError("a TensorStorage cannot be pickled or copied; pickle or copy an array over it")

    def __repr__(self):
        return f"TensorStorage(size={self.size}, dtype={self.dtype}, device={str(self.device)!r})"

    @property
    def device(self):
        return self.home or resolve(None)

    @property
    def is_on_host(self):
        return self.state == ON_HOST or self.state == BATCHED

    @property
    def host_owner(self):
        """The ndarray whose memory it has, if it is in host memory that NumPy allocated."""
        leave_batch(self)
        return None if self.block is None else self.block.owner

    @property
    def is_held_on_host(self):
        """Whether its values must stay in host memory, so that a kernel gets a copy."""
        return is_held_on_host(self)

    @property
    def holder_count(self):
        """How many arrays, and values saved for a gradient, refer to it."""
        return self.holders

    @property
    def is_freed(self):
        return self.state == FREED

    @property
    def shared(self):
        """Whether another library can reach the memory. It is then never moved, pooled or read lazily."""
        return self.pins[<int>SHARED] > 0

    def pin(self, str reason, bint weak=False):
        return Pin(self, reason, weak)

    def is_pinned(self, str reason):
        return self.pins[<Py_ssize_t>REASONS.index(reason)] > 0

    def share(self):
        """Pin it for life, since another library has its memory."""
        leave_batch(self)
        self.pins[<int>SHARED] = 1

    def attach(self, Backend backend not None, mem, lease):
        """Give it a back end's buffer, in place of any other memory. A pending storage stays pending."""
        leave_batch(self)
        self.set_buffer(mem, lease)
        self.backend, self.block = backend, None
        if self.state != PENDING:
            self.state = ON_DEVICE

    def detach(self, cnp.ndarray memory not None):
        """Make a flat ndarray of its size and dtype its only memory."""
        if cnp.PyArray_NBYTES(memory) != self.nbytes or not cnp.PyArray_ISCARRAY_RO(memory):
            raise ValueError(f"a storage of {self.nbytes:,} bytes needs as many, in one aligned run")
        self.set_on_host(block_over(memory))
        self.set_buffer(None, None)
        books.epoch += 1

    cdef void *handle(self) except NULL:
        """What the driver calls its buffer."""
        if self._handle == NULL:
            self._handle = <void *><size_t>self.mem.int_ptr
        return self._handle

    cdef void set_buffer(self, object mem, object lease) noexcept:
        if self.link_here == NULL:
            self.next_buffered, self.link_here, books.buffered = books.buffered, &books.buffered, <void *>self
            if self.next_buffered != NULL:
                (<TensorStorage>self.next_buffered).link_here = &self.next_buffered
        self.mem, self.lease, self.loan = mem, lease, None
        self._handle = (<Lease>lease).buffer.handle if type(lease) is Lease else NULL

    cdef void set_computed(self) noexcept:
        if self.state == PENDING:
            unlist(self)
            self.state, self.node = ON_DEVICE, None
            if self.has_readers:
                self.note_reader()

    cdef void set_on_host(self, Block block) noexcept:
        leave_batch(self)
        unlist(self)
        adopt_orphan(self)
        self.state, self.block, self.has_readers = ON_HOST, block, False
        self.backend = self.node = self.notes = None

    cdef void set_freed(self) noexcept:
        self.set_on_host(None)
        self.state = FREED
        self.set_buffer(None, None)

    cdef void hold(self) noexcept:
        self.holders += 1
        if self.state == PENDING and not self.is_listed:
            self.older, self.newer, self.is_listed = books.newest, NULL, True
            if books.newest == NULL:
                books.oldest = <void *>self
            else:
                (<TensorStorage>books.newest).newer = <void *>self
            books.newest = <void *>self
            books.live += 1
        adopt_orphan(self)

    cdef void let_go(self) noexcept:
        self.holders -= 1
        if not self.holders:
            unlist(self)
            if self.has_readers:
                self.note_reader()
            if self.state == BATCHED and self.is_kept_by_batch:
                books.abandoned_in_batch += self.nbytes
                if books.abandoned_in_batch > MOST_ABANDONED:
                    books.finish_batch()

    cdef bint is_private(self) noexcept:
        """Whether every use of its host memory must come through the engine."""
        cdef PyObject *block = <PyObject *>self.block
        cdef int reason
        for reason in range(<int>REASON_COUNT):
            if self.pins[reason]:
                return False
        if Py_REFCNT(<object>block) > 1 or self.tape is not None:
            return False
        if (<Block>block).allocation != NULL or self.mem is not None:
            return True
        return is_sole_owner(<PyObject *>(<Block>block).owner)

    cdef void leave_list(self) noexcept:
        """Stop counting as live, since nothing can change what it reads."""
        unlist(self)

    cdef void note_reader(self) noexcept:
        """A pending value reads it."""
        self.has_readers = True
        if not self.holders and self.state == ON_DEVICE and not self.is_orphan:
            self.is_orphan = True
            books.orphaned += self.nbytes
            books.largest_orphan = max(books.largest_orphan, self.nbytes)


(<PyTypeObject *>TensorStorage).tp_name = "gputensor.TensorStorage"  # its public name, which pickles use


cdef inline bint is_sole_owner(PyObject *array) noexcept:
    """Whether nothing but its one holder can reach an ndarray's memory."""
    while array != NULL and Py_REFCNT(<object>array) == 1 and cnp.PyArray_CheckExact(<object>array):
        if cnp.PyArray_BASE(<cnp.ndarray>array) == NULL:
            return cnp.PyArray_CHKFLAGS(<cnp.ndarray>array, cnp.NPY_ARRAY_OWNDATA)
        array = cnp.PyArray_BASE(<cnp.ndarray>array)
    return False


cdef inline void adopt_orphan(TensorStorage storage) noexcept:
    if storage.is_orphan:
        storage.is_orphan = False
        books.orphaned -= storage.nbytes
        if not books.orphaned:
            books.largest_orphan = 0


cdef inline void unlist(TensorStorage storage) noexcept:
    if storage.is_listed:
        storage.is_listed = False
        books.live -= 1
        if storage.older == NULL:
            books.oldest = storage.newer
        else:
            (<TensorStorage>storage.older).newer = storage.newer
        if storage.newer == NULL:
            books.newest = storage.older
        else:
            (<TensorStorage>storage.newer).older = storage.older


cdef TensorStorage new_storage(Py_ssize_t size, object dtype, int code, object home):
    """A storage with no memory yet."""
    cdef TensorStorage storage = TensorStorage.__new__(TensorStorage)
    if size >= 1LL << 59 and size * <double>ITEM_SIZES[code] >= 2.0**63:
        raise ValueError("array is too big; its size in bytes is larger than the maximum possible")
    storage.size, storage.nbytes = size, size * ITEM_SIZES[code]
    storage.dtype, storage.code, storage.home = dtype, code, home
    if recordings:
        recording.note_birth(storage)
    return storage


cdef TensorStorage on_host(Py_ssize_t size, object dtype, int code, object home):
    """A storage in new host memory, with undefined contents."""
    cdef TensorStorage storage = new_storage(size, dtype, code, home)
    if storage.nbytes > SURELY_FITS:
        host_device._backend.check_size(storage.nbytes)
    storage.block, storage.state = new_block(storage.nbytes), ON_HOST
    return storage


def empty_storage(Py_ssize_t size, dtype, home):
    """A storage that has no memory, and counts as freed until `attach` gives it some."""
    return new_storage(size, dtype, checked_code(dtype), home)


def host_storage(cnp.ndarray flat not None, home):
    """A storage over a flat, contiguous ndarray, which it does not copy."""
    cdef TensorStorage storage = empty_storage(cnp.PyArray_SIZE(flat), flat.dtype, home)
    if not cnp.PyArray_IS_C_CONTIGUOUS(flat):
        raise ValueError("a storage needs one run of memory")
    storage.set_on_host(block_over(flat))
    return storage


cdef TensorStorage alias(TensorStorage storage):
    """A second storage over a computed one's buffer, which no other thread can move or free."""
    cdef TensorStorage other = new_storage(storage.size, storage.dtype, storage.code, storage.home)
    other.set_buffer(storage.mem, storage.lease)
    other.backend, other.state = storage.backend, ON_DEVICE
    return other


cdef Block memory_of(TensorStorage storage):
    """The values of a storage that no back end holds. If one has just taken it, they are only for reading."""
    leave_batch(storage)
    if storage.state == ON_HOST:
        return storage.block
    with engine_lock:  # another thread may be moving it
        leave_batch(storage)
        if storage.state == FREED:
            raise FreedBufferError("this array's memory was released by free(), so it can no longer be used")
        if storage.backend is None:
            return storage.block
        return block_over(storage.backend.surrender(storage))


def host_memory(TensorStorage storage not None):
    """The values of a storage that no back end holds, as a flat ndarray over its memory."""
    spoil_trace()
    return as_ndarray(memory_of(storage), storage.dtype, storage.code, line(storage.size), 0, True)


def check_alive(TensorStorage storage not None):
    """Raise FreedBufferError if its memory has been released."""
    if storage.state == FREED:
        memory_of(storage)


cdef cnp.ndarray as_ndarray(
    Block block, object dtype, int code, Layout layout, Py_ssize_t offset, bint writeable
):
    """An ndarray over some of a block's elements."""
    cdef cnp.npy_intp strides[MAX_AXES]
    cdef Py_ssize_t itemsize = ITEM_SIZES[code]
    cdef int axis
    if not layout.size:
        offset = 0
    elif offset + layout.low < 0 or offset + layout.high >= block.nbytes // itemsize:
        raise ValueError(f"{layout} at offset {offset} lies outside its {block.nbytes:,} bytes")
    for axis in range(layout.ndim):
        strides[axis] = <cnp.npy_intp>(<size_t>layout.steps[axis] * <size_t>itemsize)
    Py_INCREF(dtype)  # NumPy takes over a reference to it, and one to the base
    cdef cnp.ndarray array = <cnp.ndarray>PyArray_NewFromDescr(
        ndarray_type,
        <cnp.dtype>dtype,
        layout.ndim,
        <cnp.npy_intp *>layout.lengths,
        strides,
        block.data + offset * itemsize,
        cnp.NPY_ARRAY_WRITEABLE if writeable and block.writeable else 0,
        NULL,
    )
    cnp.set_array_base(array, block)
    return array


@cython.final
@cython.no_gc
@cython.freelist(128)
cdef class View:
    """Elements of a storage: the array as the graph and the back ends know it. Immutable.

    `dtype` may differ from the storage's, as in the real part of a complex array. The layout and the
    offset count elements of `dtype`.
    """

    def __init__(self, TensorStorage storage not None, dtype, Layout layout not None, Py_ssize_t offset=0):
        self.code = checked_code(dtype)
        self.storage, self.dtype, self.layout, self.offset = storage, dtype, layout, offset

    @property
    def shape(self):
        return self.layout.shape if self.layout._shape is None else self.layout._shape

    @property
    def size(self):
        return self.layout.size

    @property
    def covers_storage(self):
        """Whether it reaches every byte of its storage, once."""
        return covers_storage(self, ITEM_SIZES[self.code])

    def is_like(self, View other not None):
        """Whether it has the same dtype, shape and strides."""
        return self.code == other.code and canonical(self.layout) is canonical(other.layout)

    def strided(self, shape, strides, Py_ssize_t shift=0):
        """Another view of the same storage, starting `shift` elements on. Bounds are not checked."""
        cdef Axes axes
        axes.count = read_numbers(shape, axes.lengths)
        if read_numbers(strides, axes.steps) != axes.count:
            raise ValueError(f"shape {shape} and strides {strides} differ in length")
        return moved(self, intern(axes.count, axes.lengths, axes.steps), self.offset + shift)

    def transpose(self, axes):
        cdef int order[MAX_AXES]
        read_order(axes, self.layout.ndim, order)
        return moved(self, permuted(self.layout, order), self.offset)

    def broadcast_to(self, shape):
        cdef Layout wanted = as_shape_layout(shape)
        if same_shape(self.layout, wanted):
            return self
        return moved(self, stretched(self.layout, wanted), self.offset)

    def reshape(self, shape):
        """The view under a shape of equal size, or None where that takes a copy."""
        cdef Py_ssize_t lengths[MAX_AXES]
        cdef Layout layout = regrouped(self.layout, read_numbers(shape, lengths), lengths)
        return None if layout is None else moved(self, layout, self.offset)

    def over(self, cnp.ndarray memory not None, Py_ssize_t first=0):
        """The view as an ndarray over flat `memory`, which holds the storage from element `first` on."""
        if not cnp.PyArray_ISONESEGMENT(memory):
            raise ValueError("a view needs one run of memory")
        return as_ndarray(block_over(memory), self.dtype, self.code, self.layout, self.offset - first, True)

    def array(self):
        """The view as an ndarray that shares its host memory, for use at once: it does not pin that."""
        spoil_trace()
        return as_ndarray(memory_of(self.storage), self.dtype, self.code, self.layout, self.offset, True)


cdef View new_view(TensorStorage storage, object dtype, int code, Layout layout, Py_ssize_t offset):
    cdef View view = View.__new__(View)
    view.storage, view.dtype, view.code, view.layout, view.offset = storage, dtype, code, layout, offset
    return view


cpdef View flat_view(TensorStorage storage):
    """All of a storage, along one axis."""
    return new_view(storage, storage.dtype, storage.code, line(storage.size), 0)


cdef Layout layout_in(cnp.ndarray array):
    """An ndarray's layout in elements, or None if some stride that it uses is no whole number of them."""
    cdef Py_ssize_t steps[MAX_AXES]
    cdef Py_ssize_t itemsize = cnp.PyArray_ITEMSIZE(array)
    cdef int axis, ndim = cnp.PyArray_NDIM(array)
    for axis in range(ndim):
        steps[axis] = cnp.PyArray_STRIDE(array, axis) // itemsize
        if steps[axis] * itemsize != cnp.PyArray_STRIDE(array, axis) and cnp.PyArray_DIM(array, axis) > 1:
            return None
    return intern(ndim, <Py_ssize_t *>cnp.PyArray_DIMS(array), steps)


cpdef View adopt(cnp.ndarray array, object home):
    """A view that holds an ndarray's values: over its own memory where that is one aligned, forward run."""
    cdef Layout layout = None
    dtype = <object>cnp.PyArray_DESCR(array)
    cdef int code = code_of(dtype)
    if code != UNSUPPORTED and cnp.PyArray_ISALIGNED(array):
        if cnp.PyArray_IS_C_CONTIGUOUS(array):
            layout = gapless(cnp.PyArray_NDIM(array), <Py_ssize_t *>cnp.PyArray_DIMS(array), NULL)
        else:
            layout = layout_in(array)
    if layout is None or not layout.dense or layout.runs_backwards:
        return adopt(np.array(array, as_dtype(dtype), order="K"), home)
    cdef TensorStorage storage = new_storage(layout.size, dtype, code, home)
    storage.block, storage.state = block_over(array), ON_HOST
    return new_view(storage, dtype, code, layout, 0)
