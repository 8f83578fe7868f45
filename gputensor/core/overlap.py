"""Whether views touch the same bytes."""

from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.core.layout import CACHE_SIZE, Layout
from gputensor.core.storage import View

# Candidate solutions that NumPy's exact solver may try before we assume an overlap.
_MAX_WORK = 1000


def _phantom(layout: Layout, itemsize: int, address: int) -> NDArray[Any]:
    """An ndarray at a made-up address, good for geometry only: it must never be read."""
    interface = {
        "version": 3,
        "shape": layout.shape,
        "strides": tuple(stride * itemsize for stride in layout.strides),
        "typestr": f"|V{itemsize}",
        "descr": [("", f"|V{itemsize}")],  # optional, but NumPy 2.1.0 crashes on a void type without it
        "data": ((1 << 60) + address, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


@lru_cache(CACHE_SIZE)
def _intersect(a: Layout, a_itemsize: int, b: Layout, b_itemsize: int, distance: int, max_work: int) -> bool:
    try:
        return np.shares_memory(_phantom(a, a_itemsize, 0), _phantom(b, b_itemsize, distance), max_work)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def overlaps(a: View, b: View, max_work: int = _MAX_WORK) -> bool:
    """Whether two views may share a byte. `max_work` is as in `np.shares_memory`; -1 is exact."""
    if a.storage is not b.storage:
        return False
    distance = b.offset * b.dtype.itemsize - a.offset * a.dtype.itemsize
    return _intersect(a.layout, a.dtype.itemsize, b.layout, b.dtype.itemsize, distance, max_work)


def coincide(a: View, b: View) -> bool:
    """Whether two views of one shape hold the same bytes at every index."""
    return (
        a.storage is b.storage
        and a.offset == b.offset
        and a.dtype.itemsize == b.dtype.itemsize
        and a.layout.canonical.strides == b.layout.canonical.strides
    )


@lru_cache(CACHE_SIZE)
def may_repeat(layout: Layout) -> bool:
    """Whether two indices may reach one element, as in a broadcast or a sliding window."""
    reach = 0
    for stride, length in sorted(
        (abs(s), n) for s, n in zip(layout.strides, layout.shape, strict=True) if n > 1
    ):
        if stride <= reach:
            return True
        reach += stride * (length - 1)
    return False
