"""Letting a forked child see every array. A driver does not survive a fork, so the child has no device.

1. Before the fork, all that is pending is computed. A CPU's buffers are host memory, which the child
   inherits. A GPU's are downloaded, and each copy is kept in its storage's notes, which the next write drops.
2. In the child, each storage takes that memory as its own, and belongs to the host from then on.
"""

from gputensor.engine.evaluate cimport compute
from gputensor.engine.lock cimport engine_lock
from gputensor.engine.pending cimport live
from gputensor.engine.storage cimport ON_DEVICE, SHARED, TensorStorage, block_over, books, host_device

import os

from gputensor.engine import recording

cdef object COPY = object()
# From the fork's beginning to its end: each storage on a device, with its values.
cdef list inherited = []


cdef list on_devices():
    cdef list found = []
    cdef void *each = books.buffered
    while each != NULL:
        found.append(<object>each)
        each = (<TensorStorage>each).next_buffered
    return [storage for storage in found if is_worth_inheriting(storage)]


cdef bint is_worth_inheriting(TensorStorage storage) noexcept:
    # One that no array holds is a table of the device's own, or is waiting to be dropped.
    return storage.state == ON_DEVICE and storage.holders and not storage.backend.is_recorded_host


cdef object values_of(TensorStorage storage):
    if storage.backend.works_in_place and storage.backend.sharing.can_expose(storage):
        return storage.backend.surrender(storage)
    notes = storage.notes = {} if storage.notes is None else storage.notes
    if COPY not in notes or storage.pins[<int>SHARED]:
        notes[COPY] = storage.backend.copy_out(storage)
    return notes[COPY]


def _before():
    cdef TensorStorage storage
    engine_lock.take()
    with recording.acting_for(None):
        for storage in live():
            try:
                compute(storage)
            except MemoryError:  # then it raises in the child too, if that uses it
                pass
        for storage in on_devices():
            try:
                inherited.append((storage, values_of(storage)))
            except MemoryError:
                pass


def _after_in_parent():
    inherited.clear()
    engine_lock.give()


def _after_in_child():
    cdef TensorStorage storage
    for storage, values in inherited:
        # Even releasing a buffer may hang here, so the back end keeps them all.
        storage.backend.abandoned_memory.append((storage.mem, storage.lease))
        storage.set_on_host(storage.block or block_over(values))
        storage.set_buffer(None, None)
        storage.home = host_device
    books.epoch += 1
    _after_in_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after_in_parent, after_in_child=_after_in_child)
