"""Sharing memory with NumPy for life, in both directions. DLPack rests on this."""

from typing import Any

from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from gputensor.core.device import Device
from gputensor.engine import loans, recording, residence
from gputensor.engine.layout import layout_of
from gputensor.engine.lock import lock
from gputensor.engine.route import is_small
from gputensor.engine.storage import HOST_DEVICE, View, host_memory, host_storage
from gputensor.engine.write import share


def expose(view: View) -> NDArray[Any] | None:
    """An ndarray over a view's own memory, or None where the host cannot use that memory for life."""
    storage = view.storage
    with lock:
        if storage.device is HOST_DEVICE:
            share(storage)
            return loans.lend_whole(view)
        if storage.is_held_on_host:  # sharing it now would take it from its device for good
            return loans.lend_whole(view)
        sharing = storage.device._backend.sharing
        if sharing is None or not sharing.can_expose(storage):
            return None
        was_in_host_memory = storage.backend is None
        share(storage)
        memory = sharing.expose(storage)
        if was_in_host_memory:  # its buffer is host memory too, so small work can still skip the device
            residence.to_host(storage)
    return view.over(memory)


def refuse_import() -> None:
    """Raise if this thread is recording. What a block makes starts afresh in each run, as this cannot."""
    recording.refuse("taking in another library's memory", "Do that before the block.")


def enclose(array: NDArray[Any], device: Device) -> View | None:
    """A view of an ndarray's own memory on a device, or None where the device cannot use that memory."""
    refuse_import()
    if not array.flags.aligned:
        return None
    layout = layout_of(array.shape, tuple(stride // array.itemsize for stride in array.strides))
    forwards: Any = *(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides), ...
    lowest = array[forwards]
    span = as_strided(lowest, (layout.high - layout.low + 1 if array.size else 0,), (array.itemsize,))
    view = View(host_storage(span, device), array.dtype, layout, -layout.low)
    if not array.size:
        return view
    if device is HOST_DEVICE:
        view.storage.share()
        return view
    with lock:
        shared: View | None = device._backend.sharing.over_host(view)
        if shared is not None and is_small(array.size):
            residence.to_host(shared.storage)
    return shared


def in_host_memory(view: View) -> NDArray[Any] | None:
    """Where a view lies in host memory, if it does. It is good for comparing addresses only."""
    storage = view.storage
    if not (storage.shared or storage.is_on_host) or storage.is_freed:
        return None
    sharing = None if storage.backend is None else storage.backend.sharing
    memory = host_memory(storage) if sharing is None else sharing.host_memory(storage.mem)
    return None if memory is None else view.over(memory)
