"""Whether views touch the same bytes."""

from gputensor.engine.dtypes cimport ITEM_SIZES
from gputensor.engine.layout cimport canonical

from functools import lru_cache
from types import SimpleNamespace

import numpy as np

from gputensor.core.sizes import CACHE_SIZE

cdef enum:
    # Candidate solutions that NumPy's exact solver may try before we assume an overlap.
    MAX_WORK = 1000


def _phantom(layout, itemsize, address):
    """An ndarray at a made-up address, good for geometry only: it must never be read."""
    interface = {
        "version": 3,
        "shape": layout.shape,
        "strides": tuple([stride * itemsize for stride in layout.canonical.strides]),
        "typestr": f"|V{itemsize}",
        "descr": [("", f"|V{itemsize}")],
        "data": ((1 << 60) + address, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


@lru_cache(CACHE_SIZE)
def _intersect(a, a_itemsize, b, b_itemsize, distance, max_work):
    try:
        return np.shares_memory(_phantom(a, a_itemsize, 0), _phantom(b, b_itemsize, distance), max_work)
    except np.exceptions.TooHardError:
        return True


cpdef bint overlaps(View a, View b, Py_ssize_t max_work=MAX_WORK) except -1:
    """Whether two views may share a byte. `max_work` is as in `np.shares_memory`; -1 is exact."""
    cdef Py_ssize_t a_size = ITEM_SIZES[a.code], b_size = ITEM_SIZES[b.code]
    cdef Py_ssize_t distance = b.offset * b_size - a.offset * a_size
    if a.storage is not b.storage or not (a.layout.size and b.layout.size):
        return False
    if distance + b.layout.low * b_size >= (a.layout.high + 1) * a_size:
        return False
    if distance + (b.layout.high + 1) * b_size <= a.layout.low * a_size:
        return False
    return _intersect(a.layout, a_size, b.layout, b_size, distance, max_work)


cpdef bint coincide(View a, View b) except -1:
    """Whether two views of one shape hold the same bytes at every index."""
    return (
        a.storage is b.storage
        and a.offset == b.offset
        and ITEM_SIZES[a.code] == ITEM_SIZES[b.code]
        and canonical(a.layout) is canonical(b.layout)
    )
