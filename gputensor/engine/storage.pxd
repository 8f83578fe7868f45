cimport cython
cimport numpy as cnp

from gputensor.engine.layout cimport Layout
from gputensor.engine.pool cimport Pool
from gputensor.engine.queue cimport Queue


cdef enum State:
    FREED, ON_HOST, BATCHED, MOVING, ON_DEVICE, PENDING


cdef enum Reason:
    IN_CALL, LENT, SHARED, RECORDED, IN_TRANSFER
    REASON_COUNT


cdef enum NodeKind:
    LOOP, REDUCTION, POSITIONS, GATHERING, CLAMPED


cdef class TensorStorage
cdef class View


cdef class Backend:
    cdef public object device
    cdef public Py_ssize_t argument_bytes, max_elements, small_streak, patience, allocated
    cdef public bint has_float64, works_in_place, is_recorded_host, is_abandoned, crowded
    cdef public Pool pool
    cdef public Queue commands
    cdef readonly dict plans
    cdef object __weakref__

    cdef int check_usable(self) except -1
    cdef object take_lease(self, Py_ssize_t nbytes, bint zeroed)
    cdef int give_memory(self, TensorStorage storage, bint zeroed) except -1


cdef class Watcher:
    cdef public object step

    cpdef bint is_tracked(self) except -1
    cpdef before_write(self)
    cdef owned_by(self, object tensor, View view)
    cdef applied(self, object loop, tuple operands, View result)
    cdef reduced(self, object reduction, View source, tuple axes, object divisor, View result)
    cdef gathered(self, View table, View distances, View result)
    cdef storing(self, View target, object value)


@cython.no_gc
cdef class Block:
    cdef char *data
    cdef void *allocation
    cdef Py_ssize_t nbytes
    cdef bint writeable
    cdef object owner


@cython.final
@cython.no_gc
cdef class Pin(Block):
    cdef object pinned
    cdef Reason reason


@cython.final
@cython.no_gc
cdef class Node:
    cdef NodeKind kind
    cdef readonly object op
    cdef readonly tuple inputs
    cdef readonly Layout layout
    cdef int weight, uses
    cdef bint is_fusable
    cdef unsigned long long epoch


@cython.final
@cython.no_gc
cdef class Loan:
    cdef bytes fingerprint
    cdef object place
    cdef int hindrances


@cython.final
@cython.no_gc
cdef class TensorStorage:
    cdef State state
    cdef readonly Py_ssize_t size, nbytes
    cdef readonly object dtype
    cdef public object home
    cdef readonly Backend backend
    cdef Block block
    cdef readonly object mem
    cdef public object lease
    cdef void *_handle
    cdef readonly Node node
    cdef public Watcher tape
    cdef public dict notes
    cdef Loan loan
    cdef int code, holders
    cdef int pins[<int>REASON_COUNT]
    cdef bint has_readers, is_orphan, is_listed, is_lent_for_life, is_kept_by_batch, verdict
    cdef void *older
    cdef void *newer
    # The next in the list of storages that have had a buffer, and the pointer that leads here, or NULL.
    cdef void *next_buffered
    cdef void **link_here
    # While it is BATCHED, the batch's pointer to it.
    cdef void **seat
    cdef unsigned long long visit, fusion
    cdef object __weakref__

    cdef void *handle(self) except NULL
    cdef void set_buffer(self, object mem, object lease) noexcept
    cdef void set_computed(self) noexcept
    cdef void set_on_host(self, Block block) noexcept
    cdef void set_freed(self) noexcept
    cdef void hold(self) noexcept
    cdef void let_go(self) noexcept
    cdef void note_reader(self) noexcept
    cdef void leave_list(self) noexcept
    cdef bint is_private(self) noexcept


@cython.final
@cython.no_gc
cdef class View:
    cdef readonly TensorStorage storage
    cdef readonly object dtype
    cdef readonly Layout layout
    cdef readonly Py_ssize_t offset
    cdef int code


cdef struct Books:
    # The list of live pending storages, oldest first.
    void *oldest
    void *newest
    Py_ssize_t live
    # The bytes that only pending values keep alive, and the most that one such storage has had.
    Py_ssize_t orphaned, largest_orphan
    # Counts the times that a storage was found to have no live readers left.
    unsigned long long epoch
    # The first of the storages that have had a buffer.
    void *buffered
    # Counts the arrays and elements that have been made or written. A profile looks for a change.
    unsigned long long activity
    # What runs the batch, how many have run, and the bytes that only the present one keeps alive.
    void (*finish_batch)() noexcept
    unsigned long long batches
    Py_ssize_t abandoned_in_batch


cdef Books books
cdef object host_device
cdef list recordings

cdef Block new_block(Py_ssize_t nbytes)
cdef Block block_over(cnp.ndarray array)
cdef Block memory_of(TensorStorage storage)
cdef Pin pin(TensorStorage storage, Reason reason)
cdef Node new_node(NodeKind kind, object op, tuple inputs, Layout layout, int weight)
cdef TensorStorage new_storage(Py_ssize_t size, object dtype, int code, object home)
cdef TensorStorage on_host(Py_ssize_t size, object dtype, int code, object home)
cdef TensorStorage alias(TensorStorage storage)
cdef View new_view(TensorStorage storage, object dtype, int code, Layout layout, Py_ssize_t offset)
cdef cnp.ndarray as_ndarray(
    Block block, object dtype, int code, Layout layout, Py_ssize_t offset, bint writeable
)
cdef Layout layout_in(cnp.ndarray array)
cpdef View adopt(cnp.ndarray array, object home)
cpdef View flat_view(TensorStorage storage)


cdef inline void leave_batch(TensorStorage storage) noexcept:
    # Call it before using a storage's memory, or changing its state.
    if storage.state == BATCHED:
        books.finish_batch()


cdef inline View moved(View view, Layout layout, Py_ssize_t offset):
    return new_view(view.storage, view.dtype, view.code, layout, offset)


cdef inline bint covers_storage(View view, Py_ssize_t itemsize) noexcept:
    return view.layout.dense and view.layout.size * itemsize == view.storage.nbytes


cdef inline bint is_held_on_host(TensorStorage storage) noexcept:
    # Whether its values must stay in host memory, so that a kernel gets a copy.
    return storage.home is host_device or storage.pins[<int>IN_CALL] or storage.pins[<int>LENT]


cdef inline bint is_tracked(TensorStorage storage) except -1:
    return storage.tape is not None and storage.tape.is_tracked()
