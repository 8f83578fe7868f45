"""Bounding the number of live pending values, and the memory that they keep alive."""

from gputensor.engine.evaluate cimport compute, copied_element
from gputensor.engine.layout cimport NO_AXES, Layout, line, stretched
from gputensor.engine.lock cimport engine_lock
from gputensor.engine.pending cimport live, reach
from gputensor.engine.siblings cimport stop_waiting_if_orphaned, waiting
from gputensor.engine.storage cimport (
    GATHERING,
    PENDING,
    Backend,
    View,
    books,
    new_node,
    new_storage,
    new_view,
    recordings,
)

import numpy as np

from gputensor.core.errors import DriverError

cdef enum:
    # Each live pending value keeps its inputs alive, and adds to the cost of a write.
    MAX_PENDING = 128
    # A formula may be reading a few dead temporaries, however large, before it is complete.
    ORPHANS_IN_A_FORMULA = 3
    # When memory is short, a value is computed if its inputs are this many times its size.
    SHRINKAGE_IF_CROWDED = 3
    # A back end's count of what it has allocated lately starts again after this many bytes.
    SPELL_BYTES = 268435456
    # More failures than this in one sweep mean that memory is full, and not that some value is too large.
    MAX_FAILURES = 3
    # A gather, with its table of offsets, costs about as much as this many launches.
    GATHER_COST = 8

WORTH_A_GATHER, MOST_PENDING = GATHER_COST, 2 * MAX_PENDING
# The bytes of dead inputs that pending values may come to keep alive before those are computed.
cdef Py_ssize_t orphan_allowance = 1 << 26
# What the last sweep could not release.
cdef Py_ssize_t orphans_left = 0


def allow_orphans(Py_ssize_t nbytes):
    """Set how many bytes of dead inputs may pile up, and return the old bound. Tests use it."""
    global orphan_allowance
    old, orphan_allowance = orphan_allowance, nbytes
    return old


cdef int claim(TensorStorage storage) except -1:
    """Call it once a new pending storage is held. It may compute that, or older ones."""
    global orphans_left
    cdef Backend backend = storage.backend
    cdef TensorStorage each
    if storage.state != PENDING:
        return 0
    if storage.node.epoch < books.epoch:
        with engine_lock:
            catch_up(storage)
    if storage.state == PENDING:
        storage.node.epoch = <unsigned long long>-1
    if waiting and books.orphaned:
        with engine_lock:
            stop_waiting_if_orphaned()
    if books.live > 2 * MAX_PENDING:
        with engine_lock:
            compute_early(detach_elements(live()[:-MAX_PENDING]))
    orphans_left = min(orphans_left, books.orphaned)
    if books.orphaned - orphans_left > max(orphan_allowance, ORPHANS_IN_A_FORMULA * books.largest_orphan):
        with engine_lock:
            compute_early(detach_elements([each for each in live() if bytes_read(each, True) > each.nbytes]))
            orphans_left = books.orphaned
    if backend.crowded:
        with engine_lock:
            backend.allocated, backend.crowded = 0, False
            for each in live():
                if each.backend is backend and bytes_read(each, False) >= SHRINKAGE_IF_CROWDED * each.nbytes:
                    compute_early([each])
    elif backend.allocated > SPELL_BYTES:
        backend.allocated = 0
    return 0


cdef int catch_up(TensorStorage storage) except -1:
    """Until a value is held, its inputs may be written elsewhere or move as if unread."""
    cdef TensorStorage each
    cdef bint has_lost_input = False
    for each in reach(storage.node.inputs) if storage.state == PENDING else ():
        each.has_readers = True
        has_lost_input |= each.backend is not storage.backend
    if has_lost_input:
        compute(storage)
    return 0


cdef Py_ssize_t bytes_read(TensorStorage storage, bint only_orphans) except -1:
    """The size of the computed storages that a value is made from."""
    cdef TensorStorage each
    cdef Py_ssize_t total = 0
    for each in reach(storage.node.inputs) if storage.state == PENDING else ():
        if each.is_orphan or not (only_orphans or each.state == PENDING):
            total += each.nbytes
    return total


cdef int compute_early(list storages) except -1:
    """Compute values that no one has asked for. The few that fail can wait until someone does."""
    cdef int failures = 0
    for storage in storages:
        try:
            compute(storage)
        except (MemoryError, DriverError):
            failures += 1
            if failures > MAX_FAILURES:
                raise
    return 0


cdef list detach_elements(list storages):
    """Stop many pending copies of elements, such as `a[3]`, from reading their array. Returns the others.

    One kernel gathers them into memory that nothing will write to, and they become copies of that.
    """
    cdef TensorStorage storage, table, values
    cdef View source, distances
    cdef Backend backend
    cdef Layout layout
    cdef dict groups = {}, offsets
    cdef set detached = set()
    if len(storages) < GATHER_COST or recordings:  # they may not all belong to one recording
        return storages
    for storage in storages:
        if (source := copied_element(storage)) is not None:
            groups.setdefault((source.storage, source.dtype, source.code), {})[storage] = source.offset
    for (table, dtype, code), offsets in groups.items():
        if len(offsets) >= GATHER_COST:
            backend, layout = (<TensorStorage>next(iter(offsets))).backend, line(len(offsets))
            distances = backend.empty(layout.shape, np.dtype(np.int64))
            backend.upload(distances, np.array([*offsets.values()], np.int64))
            first = new_view(table, dtype, code, stretched(NO_AXES, layout), 0)
            values = new_storage(layout.size, dtype, code, backend.device)
            values.node = new_node(GATHERING, None, (first, distances), layout, 5)
            values.backend, values.state = backend, PENDING
            compute(values)
            for number, storage in enumerate(offsets):
                if storage.state == PENDING:
                    storage.node.inputs = (new_view(values, dtype, code, storage.node.layout, number),)
                    storage.node.weight = 3
                    storage.leave_list()
            detached.update(offsets)
    return [storage for storage in storages if storage not in detached]
