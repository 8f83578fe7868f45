"""Bringing storages back to host memory, once a program has turned to small work on them.

A launch takes microseconds where NumPy takes a fraction of one, so a loop over elements or short slices
belongs on the host. Moving costs a wait, and on a GPU a transfer, so it is put off until the launches spent
on small work would have paid for it. Any large operation starts the count again, and takes its operands back.
"""

cimport numpy as cnp

from gputensor.engine.evaluate cimport compute_all, copied_element, fetch
from gputensor.engine.layout cimport line
from gputensor.engine.liveness cimport detach_elements
from gputensor.engine.lock cimport engine_lock
from gputensor.engine.pending cimport is_among, live_readers
from gputensor.engine.placement cimport borrow, fingerprint
from gputensor.engine.settings cimport threshold
from gputensor.engine.storage cimport (
    IN_TRANSFER,
    PENDING,
    POSITIONS,
    RECORDED,
    SHARED,
    Backend,
    Loan,
    adopt,
    alias,
    block_over,
    books,
    flat_view,
    host_device,
    moved,
    new_view,
)
from gputensor.engine.trace cimport tracer

from functools import partial

import numpy as np

from gputensor.engine import deferred, evaluate, hooks, recording

cnp.import_array()

cdef enum:
    # A bus moves this many bytes there and back in about the time that one small operation wastes.
    BYTES_PER_OPERATION = 32768
    # Where moving is free, a glance at an array still should not break up a formula that is waiting on it.
    PATIENCE_WITH_PENDING = 8
    # Each try that runs out of memory collects garbage, which takes as long as this many small operations.
    PATIENCE_WITHOUT_MEMORY = 1024

cdef dict unread_errors = deferred.unread


cdef inline bint must_stay(TensorStorage storage) noexcept:
    return storage.pins[<int>SHARED] or storage.pins[<int>IN_TRANSFER]


cdef bint is_worth_moving(Backend backend, list storages) except -1:
    cdef TensorStorage each
    cdef Py_ssize_t nbytes = 0
    cdef bint is_recorded = False
    backend.small_streak += 1
    for each in storages:
        if each.backend is not backend or must_stay(each):
            return False
        is_recorded |= each.pins[<int>RECORDED] > 0
        nbytes += each.nbytes
    # No read of host memory would find a deferred error.
    if is_recorded or (unread_errors and deferred.may_have_errors(backend)):
        backend.small_streak = 0
        return False
    if backend.patience:
        return backend.small_streak > nbytes // BYTES_PER_OPERATION
    for each in storages if backend.small_streak <= PATIENCE_WITH_PENDING else ():
        if each.size >= threshold() and (each.state == PENDING or live_readers(each)):
            return False
    return True


cdef object prepare_move(TensorStorage storage):
    """Compute all that a move needs. Needs the lock. Returns what waits for the values, which does not."""
    tracer.spoiled = True
    recording.refuse_read()
    # Writes to host memory are not watched, so nothing may be left waiting to read it.
    readers = detach_elements(live_readers(storage))
    if copied_element(storage) is not None:  # which can be read without a kernel
        compute_all(readers)
        return partial(evaluate.fetch, flat_view(storage))
    compute_all([*readers, storage])
    return partial(storage.backend.surrender, alias(storage))


cdef Loan loan_of(TensorStorage storage, cnp.ndarray memory, bint is_lending):
    """If a storage that is to have these values in host memory should keep a buffer apart, its loan."""
    cdef Backend backend = storage.backend
    if backend is None or backend.works_in_place or backend.is_recorded_host or storage.mem is None:
        return None
    if not (is_lending or storage.pins[<int>RECORDED]):
        return None
    cdef Loan loan = Loan.__new__(Loan)
    loan.fingerprint = fingerprint(block_over(memory))
    return loan


cdef int arrive(TensorStorage storage, cnp.ndarray memory, Loan loan) except -1:
    """Make these values the storage's memory."""
    cdef Backend backend = storage.backend
    storage.set_on_host(block_over(memory))
    if not backend.works_in_place and loan is None:
        storage.set_buffer(None, None)
    storage.loan = loan
    if backend.is_recorded_host:
        storage.home = host_device
    books.epoch += 1
    return 0


cpdef to_host(TensorStorage storage, bint is_lending=False):
    """Move a storage from its device to host memory, waiting with the lock, which it needs.

    One that `is_lending` keeps its buffer, so that it needs no upload if nobody writes to it.
    """
    memory = prepare_move(storage)()
    arrive(storage, memory, loan_of(storage, memory, is_lending))


cdef inline unsigned long long launches(Backend backend) noexcept:
    return 0 if backend.commands is None else backend.commands.launches


cpdef bint try_to_host(TensorStorage storage, bint is_lending=False) except -1:
    """`to_host`, waiting without the lock. It gives up if another thread may have used the storage since."""
    cdef Backend backend
    cdef unsigned long long launched = 0
    with engine_lock:
        if (backend := storage.backend) is None:
            return True
        if must_stay(storage) or storage.pins[<int>RECORDED]:
            return False
        values = prepare_move(storage)
        notes = storage.notes = {}  # which any write drops
        launched = launches(backend)
    memory = values()
    cdef Loan loan = loan_of(storage, memory, is_lending)
    with engine_lock:
        if storage.backend is None:
            return True
        if storage.notes is notes and launches(backend) == launched:
            if not (must_stay(storage) or storage.pins[<int>RECORDED] or live_readers(storage)):
                arrive(storage, memory, loan)
                return True
    backend.small_streak = 0
    return False


cdef bint brings_to_host(object operands) except -1:
    """Note small work on these views. Returns whether they are all in host memory now."""
    cdef Backend backend
    cdef TensorStorage storage
    cdef list storages = []
    for operand in operands:
        if type(operand) is View and (backend := (<View>operand).storage.backend) is not None:
            if backend.small_streak < backend.patience:
                backend.small_streak += 1
                return False
            if not is_among((<View>operand).storage, storages):
                storages.append((<View>operand).storage)
    with engine_lock:
        storages = [storage for storage in storages if storage.backend is not None]
        if not storages:
            return True
        backend = (<TensorStorage>storages[0]).backend
        if not is_worth_moving(backend, storages):
            return False
    try:
        # Those that are pending go first, or they would take their inputs back to the device.
        for storage in [storage for storage in storages if storage.state == PENDING] + storages:
            if not try_to_host(storage):
                return False
    except MemoryError:  # for a value that reads one of them, which this operation does not need
        backend.small_streak = -PATIENCE_WITHOUT_MEMORY
        return False
    return True


cdef View span_of(View view):
    """The run of memory from a view's lowest element to its highest."""
    cdef Py_ssize_t length = view.layout.high - view.layout.low + 1 if view.layout.size else 0
    return moved(view, line(length), view.offset + view.layout.low)


cdef View with_gaps(View view):
    """A copy in host memory with the very same strides."""
    return moved(adopt(fetch(span_of(view)), host_device), view.layout, -view.layout.low)


cpdef View copy_to_host(View view):
    """A view's values in host memory, to read now. If they are on a device, they also stay there."""
    cdef TensorStorage storage = view.storage
    cdef View indices
    if storage.backend is None:
        return view
    if storage.state == PENDING and storage.node.kind == POSITIONS:
        indices = adopt(np.arange(storage.size, dtype=storage.dtype), host_device)
        return new_view(indices.storage, view.dtype, view.code, view.layout, view.offset)
    if view.layout.high - view.layout.low < 2 * view.layout.size:
        return with_gaps(view)
    return borrow(fetch(view))


hooks.copy_to_host = copy_to_host
