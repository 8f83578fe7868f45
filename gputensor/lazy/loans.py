"""Lending memory to NumPy, for the few things that must write through a real ndarray.

While any ndarray over it lives, a storage belongs to the host, so it never moves and nothing reads it lazily.
When the last one dies, the storage goes back to its device.
"""

from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from gputensor.core import recording
from gputensor.core.storage import TensorStorage, View, host_memory
from gputensor.lazy.pending import lock
from gputensor.lazy.placement import HOST_DEVICE
from gputensor.lazy.residence import to_host, try_to_host


class _Loan:
    """The base of every ndarray over a lent storage."""

    def __init__(self, storage: TensorStorage) -> None:
        self.storage, self.home, self.lease = storage, storage.home, storage.lease
        self.memory = host_memory(storage)
        self.__array_interface__ = self.memory.__array_interface__
        storage.home = HOST_DEVICE

    def __del__(self) -> None:
        if hasattr(self, "memory"):
            self.storage.home = self.home


_loans: WeakValueDictionary[int, _Loan] = WeakValueDictionary()


def _in_place(storage: TensorStorage) -> NDArray[Any]:
    """The bytes of a shared storage, which cannot leave its device."""
    recording.refuse_read()
    sharing = storage.backend.sharing
    if sharing is None or not sharing.can_expose(storage):
        raise ValueError(
            "this array's memory is shared with another library on the device, so no ndarray can be a view "
            "of it. Use np.asarray(x), which is a copy."
        )
    return sharing.expose(storage)  # type: ignore[no-any-return]


def is_lent(storage: TensorStorage) -> bool:
    """Whether an ndarray can write to it."""
    return storage.home is HOST_DEVICE and id(storage) in _loans


def lend(view: View) -> NDArray[Any]:
    """An ndarray that shares the view's memory."""
    storage = view.storage
    if storage.tape is not None:
        storage.tape.refuse("a view that is NumPy's own")
        storage.tape.preserve()
    try_to_host(storage)  # which spares other threads the wait, if it can
    with lock:
        if (loan := _loans.get(id(storage))) is None:
            if storage.backend is not None:
                if storage.shared:
                    return view.over(_in_place(storage))
                to_host(storage)
            loan = _loans[id(storage)] = _Loan(storage)
    return view.over(np.asarray(loan))
