"""Lending an array's own memory as an ndarray. `np.asarray(x)` and the buffer protocol rest on this.

1. The storage comes to host memory. On a CPU that is a wait, and on a GPU a download. Every pending value
   that reads it is computed first, since writes through the ndarray cannot be seen.
2. The ndarray's base is a pin, so the storage stays there until the last view of that has died.
3. Meanwhile a kernel that reads it gets a copy, and a write to it is made in host memory.
4. A GPU's storage keeps its buffer, and a fingerprint of the values. If they are the same when a kernel next
   needs them, nothing is uploaded.

A CommandBuffer's launches refer to the buffer itself. So a replay `takes_back` a lent storage while it runs,
and then `gives_back` whatever it wrote.
"""

from gputensor.engine.evaluate cimport compute_all, fetch
from gputensor.engine.handle cimport SCALAR, WRITEABLE, stored_view, view_of
from gputensor.engine.lock cimport engine_lock
from gputensor.engine.pending cimport live_readers
from gputensor.engine.placement cimport fingerprint, has_buffer_apart, has_buffer_on, move
from gputensor.engine.residence cimport to_host, try_to_host
from gputensor.engine.settings cimport settings
from gputensor.engine.storage cimport (
    LENT,
    ON_DEVICE,
    ON_HOST,
    SHARED,
    Backend,
    Block,
    Loan,
    Pin,
    TensorStorage,
    View,
    as_ndarray,
    books,
    flat_view,
    leave_batch,
    memory_of,
    pin,
    recordings,
)
from gputensor.engine.trace cimport spoil_trace

import weakref

import numpy as np

from gputensor.core.errors import ReplayError
from gputensor.core.origins import users_line
from gputensor.engine import deferred, recording

cdef dict unread_errors = deferred.unread
# The loans of `lend_while_alive`, by the id of their array and then by their address.
cdef dict kept_loans = {}


cdef object in_place(View view):
    """An ndarray over a storage that another library has on its device. On a GPU it is a read-only copy."""
    recording.refuse_read()
    sharing = view.storage.backend.sharing
    if sharing is not None and sharing.can_expose(view.storage):
        return view.over(sharing.expose(view.storage))
    values = fetch(view)
    values.flags.writeable = False
    return values


cdef inline bint is_within_reach(TensorStorage storage) noexcept:
    return storage.state == ON_HOST or (storage.pins[<int>LENT] and storage.block is not None)


cdef object pinned(View view, bint writeable):
    cdef TensorStorage storage = view.storage
    return as_ndarray(pin(storage, LENT), view.dtype, view.code, view.layout, view.offset, writeable)


cdef object lend_view(View view, bint writeable):
    cdef TensorStorage storage = view.storage
    spoil_trace()
    if storage.tape is not None:
        storage.tape.refuse("conversion to an ndarray")
        if storage.tape is not None:
            storage.tape.preserve()
    leave_batch(storage)
    if storage.state == ON_HOST and storage.size < settings.min_device_size:
        return pinned(view, writeable)
    if storage.backend is not None:
        recording.refuse_read()
        if unread_errors:
            deferred.report(storage.backend)
        try_to_host(storage, True)  # which spares other threads the wait, if it can
    place = None if storage.pins[<int>LENT] else users_line()
    with engine_lock:
        if not is_within_reach(storage):
            if storage.backend is None:
                memory_of(storage)
            elif storage.pins[<int>SHARED]:
                values = in_place(view)
                values.flags.writeable &= writeable
                return values
            else:
                to_host(storage, True)
        if place is not None:
            storage.loan = storage.loan or Loan.__new__(Loan)
            storage.loan.place, storage.loan.hindrances = place, 0
        return pinned(view, writeable)


cpdef object lend(Handle array):
    """An ndarray over an array's own memory. A scalar cannot change, so its ndarray is a copy."""
    if array.marks & SCALAR:
        return np.asarray(array._in_numpy())
    return lend_view(view_of(array) if recordings else stored_view(array), array.marks & WRITEABLE)


def lend_for_life(Handle array not None):
    """`lend`, to someone who will keep only the address. That is good for as long as the storage lives."""
    values = lend(array)
    extend_for_life(stored_view(array).storage)
    return values


cdef void extend_for_life(TensorStorage storage) noexcept:
    if storage.pins[<int>LENT] and not storage.is_lent_for_life:
        storage.is_lent_for_life = True
        storage.pins[<int>LENT] += 1


def keep_address(values):
    """If an ndarray is over lent memory, keep that memory on the host for as long as its storage lives."""
    while isinstance(values, np.ndarray):
        values = values.base
    if type(values) is Pin and (<Pin>values).reason == LENT:
        extend_for_life((<Pin>values).pinned)


def lend_while_alive(Handle array not None):
    """`lend`, for as long as the array lives, to someone who will keep only that and the address."""
    end = values = lend(array)
    while isinstance(end.base, np.ndarray):
        end = end.base
    if end.base is None:
        raise BufferError("this array has no host memory of its own to lend; pass np.asarray(x)")
    if id(array) not in kept_loans:
        weakref.finalize(array, kept_loans.pop, id(array)).atexit = False
    kept_loans.setdefault(id(array), {})[values.ctypes.data] = values
    return values


def has_borrowers(TensorStorage storage not None):
    """Whether an ndarray over its memory is alive. An address that was taken does not count."""
    return storage.pins[<int>LENT] > storage.is_lent_for_life


def lend_whole(View view not None):
    """`lend`, for a view that may be written through."""
    return lend_view(view, True)


def take_back(TensorStorage storage not None, Backend backend not None):
    """Move a storage in host memory to its device, even if it is lent. Needs the lock.

    Returns whether it is lent, and so must be given back.
    """
    cdef Block block = memory_of(storage)
    cdef bint is_apart = not has_buffer_on(storage, backend) or has_buffer_apart(storage)
    cdef Loan loan = storage.loan or Loan.__new__(Loan)
    move(storage, backend)
    if not storage.pins[<int>LENT]:
        return False
    storage.block, storage.loan = block, loan
    loan.fingerprint = fingerprint(block) if is_apart else None
    return True


def give_back(TensorStorage storage not None, bint is_changed):
    """Return a storage that was taken back to the memory that is lent. Needs the lock."""
    cdef Block block = storage.block
    cdef Backend backend = storage.backend
    cdef bint is_contested = False
    if block is None or storage.state != ON_DEVICE:
        return
    try:
        if storage.tape is not None:
            storage.tape.preserve()
        compute_all(live_readers(storage))
        if not has_buffer_apart(storage):
            backend.finish()
        elif is_changed:
            is_contested = fingerprint(block) != storage.loan.fingerprint
            storage.loan.fingerprint = b""
            backend.download(flat_view(storage), np.frombuffer(block, storage.dtype))
            storage.loan.fingerprint = fingerprint(block)
    finally:
        storage.set_on_host(block)
        books.epoch += 1
    if is_contested:
        raise ReplayError(
            "an array was written to both by a CommandBuffer's block and, meanwhile, through an ndarray over "
            "its memory. Write through the ndarray before or after the block."
        )
