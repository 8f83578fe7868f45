"""Which back end runs an operation, and getting its operands there."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.backends import discovery
from gputensor.backends.base import Backend
from gputensor.backends.host import HOST
from gputensor.backends.recorded_host import RECORDED_HOST
from gputensor.core import recording
from gputensor.core.config import config
from gputensor.core.device import Device, resolve
from gputensor.core.dtypes import DOUBLES, DType
from gputensor.core.errors import DeviceError
from gputensor.core.layout import Layout, contiguous
from gputensor.core.recording import recordings
from gputensor.core.storage import TensorStorage, View, adopt, host_memory, host_storage, new_storage
from gputensor.lazy.pending import lock

HOST_DEVICE = HOST.device
#: Copies a view from the recorded host to a device. `capture`, which sits above this module, sets it.
carry: Callable[[View, Backend], View]


def joint_home(first: Device | None, second: Device | None) -> Device | None:
    """The device of a result whose operands belong to these two. The host gives way to any other."""
    if first is second or second is HOST_DEVICE:
        return first
    if first is HOST_DEVICE:
        return second
    first, second = resolve(first), resolve(second)
    if first is not second and HOST_DEVICE not in (first, second):
        raise DeviceError(
            f"the operands are on two devices, {first} ({first.name}) and {second} ({second.name}). "
            "Bring them together with x.to_device(...)."
        )
    return second if first.kind == "host" else first


def place(
    views: Iterable[View], size: int, home: Device | None = HOST_DEVICE
) -> tuple[Backend, Device | None]:
    """The back end for an operation on these views with `size` results, and the device that those belong to.

    Small work on values that are in host memory stays there.
    """
    backend = None
    for view in views:
        storage = view.storage
        if storage.home is not home:
            home = joint_home(home, storage.home)
        if storage.backend is not None:
            backend = storage.backend
        else:
            host_memory(storage)
            size = max(size, view.layout.size)
    if backend is RECORDED_HOST and (device := resolve(home)).kind != "host":
        backend = device._backend
    if backend is not None:
        return backend, home
    if size < config.min_device_size or home is HOST_DEVICE or discovery.forked():
        return HOST, home
    home = resolve(home)
    return home._backend, home


def place_new(size: int, dtype: DType, home: Device | None) -> tuple[Backend, Device | None]:
    """`place` for a new storage. One of a dtype that its device cannot compute in lies in host memory."""
    backend, home = place((), size, home)
    return backend if backend.has_float64 or dtype not in DOUBLES else HOST, home


def allocate(layout: Layout, dtype: DType, backend: Backend, home: Device | None) -> View:
    """A view of new memory with undefined contents, in a gapless layout."""
    storage = new_storage(layout.size, dtype, home, None, None)
    (backend if backend.has_float64 or dtype not in DOUBLES else HOST).allocate(storage)
    return View(storage, dtype, layout)


def _uploaded(storage: TensorStorage, backend: Backend) -> TensorStorage:
    if recordings and recording.current():  # it needs no step, unless the block goes on to change it
        with recording.acting_for(None):
            frozen = _uploaded(storage, backend)
        recording.note_birth(frozen)
        return frozen
    copy = backend.empty((storage.size,), storage.dtype)
    backend.upload(copy, host_memory(storage))
    return copy.storage


def localize(view: View, backend: Backend) -> View:
    """The view's values where `backend` can read them.

    A storage that belongs to the device moves there. One that belongs to the host is copied, as it is now.
    """
    storage = view.storage
    if storage.backend is backend or backend is HOST:
        return view
    if storage.backend is not None:
        return carry(view, backend) if storage.backend is RECORDED_HOST else view  # noqa: F821
    if storage.home is HOST_DEVICE:
        if view.layout.size < storage.size:
            view = borrow(view.array())
        return View(_uploaded(view.storage, backend), view.dtype, view.layout, view.offset)
    with lock:
        if storage.backend is None:
            _move(storage, backend)
    return view


def _move(storage: TensorStorage, backend: Backend) -> None:
    """Move a storage from host memory to its device. Needs the lock."""
    memory, moved = host_memory(storage), storage
    try:
        # Mirrors lapse before the copy, so a thread that writes through one can tell if it was late.
        storage.host = None
        if storage.mem is None:  # else its host memory is its buffer
            moved = _uploaded(host_storage(memory, None), backend)
        home = backend.device
        storage.mem, storage.lease, storage.home, storage.backend = moved.mem, moved.lease, home, backend
    except BaseException:
        if storage.backend is None:
            storage.host = memory
        raise
    for array in list(storage.mirrored.values()) if storage.mirrored else ():
        array._drop_mirror()
    storage.mirrored = None


def first_value(view: View) -> Any:
    """The first element of a view in host memory, as a NumPy scalar."""
    return np.ndarray((), view.dtype, host_memory(view.storage), view.offset * view.dtype.itemsize)[()]


def borrow(array: NDArray[Any]) -> View:
    """An ndarray as a host operand. It may share the array's memory, and is only good for reading now."""
    if 0 not in array.strides:
        return adopt(array, HOST_DEVICE)
    distinct = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
    return adopt(distinct, HOST_DEVICE).broadcast_to(array.shape)


def settle(array: NDArray[Any], home: Device | None, *, copy: bool, upload: bool = True) -> View:
    """An ndarray's values as a new storage on `home`. Without `copy`, the storage may take its memory.

    Without `upload`, even a large one waits in host memory until a kernel needs it.
    """
    view = adopt(array, HOST_DEVICE)
    backend, home = place_new(array.size, view.dtype, home)
    flat = host_memory(view.storage)
    if upload and backend is not HOST:
        return View(_uploaded(view.storage, backend), view.dtype, view.layout)
    if (copy and np.may_share_memory(flat, array)) or not flat.flags.writeable:
        flat = flat.copy()
    return View(host_storage(flat, home), view.dtype, view.layout)


def empty(
    shape: tuple[int, ...], dtype: DType, home: Device | None, order: tuple[int, ...] | None = None
) -> View:
    """A view of new memory on `home` with undefined contents, its axes stored in `order`."""
    layout = contiguous(shape, order)
    return allocate(layout, dtype, *place((), layout.size, home))
