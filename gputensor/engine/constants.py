"""Saving values whose writes cannot be seen, such as the user's own ndarrays. They are copied at once.

A loop such as `u = A @ u` saves one matrix again and again, so a copy is shared while the bits stay the same.
"""

from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from gputensor.core.gradient_mode import no_grad
from gputensor.engine import graph
from gputensor.engine.recording import recordings
from gputensor.engine.steps import RELEASED, Saved
from gputensor.engine.storage import View

# A smaller copy takes less memory than the step that holds it.
_WORTH_SHARING = 1 << 12
#: The latest copy of each array, by its address, dtype and layout.
_latest: WeakValueDictionary[tuple[Any, ...], Saved] = WeakValueDictionary()


def _same_bits(a: NDArray[Any], b: NDArray[Any]) -> bool:
    if a.dtype.kind == "c":
        return _same_bits(a.real, b.real) and _same_bits(a.imag, b.imag)
    return np.array_equal(a.view(word := f"u{a.itemsize}"), b.view(word))


def _copied(view: View) -> Saved:
    with no_grad():
        return Saved(graph.copy(view))


def saved_copy(view: View) -> Saved:
    """A copy of a view's values as they are now. Needs the lock."""
    if recordings or view.storage.backend is not None or view.size * view.dtype.itemsize < _WORTH_SHARING:
        return _copied(view)
    values = view.array()
    key = values.ctypes.data, view.dtype, view.layout
    earlier = getattr(_latest.get(key), "view", RELEASED)
    is_current = earlier is not RELEASED and earlier.storage.is_on_host
    saved = Saved(earlier) if is_current and _same_bits(earlier.array(), values) else _copied(view)
    _latest[key] = saved
    return saved
