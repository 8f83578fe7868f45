"""Reductions of one array over the same axes, such as its mean and its variance, read it once.

A reduction of a large array in memory waits, in case a *sibling* follows. The siblings share a kernel when
one of them is needed. Only one family waits at a time, and only while the program holds the array. All of
this needs the lock.
"""

from gputensor.engine.evaluate cimport compute
from gputensor.engine.pending cimport is_among
from gputensor.engine.storage cimport PENDING, Node, View, recordings

import weakref

cdef enum:
    # Each takes registers, and local memory.
    MAX_SIBLINGS = 3

# Reading fewer elements than this again takes less time than a launch, and would not repay a new kernel.
cdef Py_ssize_t least_size = 1 << 18
# Weak references, since a result that has died need not be computed.
waiting = []


def wait_from(Py_ssize_t size):
    """Set the least size of an array whose reductions wait, and return the old one. Tests use it."""
    global least_size
    old, least_size = least_size, size
    return old


cdef list still_waiting():
    return [each for each in [own() for own in waiting] if each is not None and (<TensorStorage>each).node]


cdef bint are_siblings(Node a, Node b) except -1:
    cdef View first = a.inputs[0], second = b.inputs[0]
    if first.storage is not second.storage or first.offset != second.offset or first.code != second.code:
        return False
    if first.layout is not second.layout or a.layout is not b.layout:
        return False
    return a.op is not b.op and a.op.operand == b.op.operand


cdef bint waits_for_siblings(TensorStorage storage) except -1:
    """Let a new reduction wait, if it may. The family that was waiting is computed unless it joins that."""
    cdef Node node = storage.node
    cdef View source = node.inputs[0]
    cdef TensorStorage each
    cdef list family = still_waiting()
    if len(family) == MAX_SIBLINGS or not all([are_siblings(each.node, node) for each in family]):
        compute(family[0])
        family = []
    # An index is found in another order of rows, and a product may take a second kernel.
    if node.op.kind in ("argmin", "argmax") or node.op.is_float_product:
        return False
    if recordings or source.storage.state == PENDING or source.layout.size < least_size:
        return False
    waiting[:] = [weakref.ref(each) for each in (*family, storage)]
    return True


cdef list with_siblings(TensorStorage storage):
    """A pending reduction, with those that are to share its kernel."""
    cdef list family = still_waiting() if waiting and not recordings else []
    return family if is_among(storage, family) else [storage]


cdef int stop_waiting_if_orphaned() except -1:
    """Compute the family if nothing else keeps its input alive."""
    cdef list family = still_waiting()
    if family and (<View>(<TensorStorage>family[0]).node.inputs[0]).storage.holders:
        return 0
    if family:
        compute(family[0])
    waiting.clear()
    return 0
