"""Lending memory to NumPy, for the few things that must write through a real ndarray.

While any ndarray over it lives, a storage is pinned in host memory, so nothing reads it lazily.
"""

from typing import Any

from numpy.typing import NDArray

from gputensor.engine import recording
from gputensor.engine.lock import lock
from gputensor.engine.residence import to_host, try_to_host
from gputensor.engine.storage import TensorStorage, View


def _in_place(storage: TensorStorage) -> NDArray[Any]:
    """The bytes of a shared storage, which cannot leave its device."""
    recording.refuse_read()
    sharing = None if storage.backend is None else storage.backend.sharing
    if sharing is None or not sharing.can_expose(storage):
        raise ValueError(
            "this array's memory is shared with another library on the device, so no ndarray can be a view "
            "of it. Use np.asarray(x), which is a copy."
        )
    return sharing.expose(storage)  # type: ignore[no-any-return]


def lend(view: View) -> NDArray[Any]:
    """An ndarray that shares the view's memory."""
    storage = view.storage
    if storage.tape is not None:
        storage.tape.refuse("a view that is NumPy's own")
        storage.tape.preserve()
    try_to_host(storage)  # which spares other threads the wait, if it can
    with lock:
        if storage.backend is not None:
            if storage.shared:
                return view.over(_in_place(storage))
            to_host(storage)
        return view.lent()
