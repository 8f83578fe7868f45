"""Bringing storages back to host memory, once a program has turned to small work on them.

A launch takes tens of microseconds where NumPy takes one, so a loop over elements or short slices belongs
on the host. Moving costs a wait, and on a GPU a transfer, so it is put off until the launches spent on
small work would have paid for it. Any large operation starts the count again, and takes its operands back.
"""

from collections.abc import Sequence

from gputensor.backends.base import Backend
from gputensor.core import recording
from gputensor.core.config import config
from gputensor.core.device import Device
from gputensor.core.errors import ReplayError
from gputensor.core.layout import contiguous
from gputensor.core.storage import TensorStorage, View
from gputensor.lazy import deferred, pending, placement
from gputensor.lazy.evaluate import compute_all, copied_element, fetch
from gputensor.lazy.liveness import detach_elements
from gputensor.lazy.pending import lock
from gputensor.lazy.placement import HOST_DEVICE

# A bus moves this many bytes there and back in about the time that one small operation wastes.
_BYTES_PER_OPERATION = 1 << 16
# Where moving is free, a glance at an array still should not break up a formula that is waiting on it.
_PATIENCE_WITH_PENDING = 8


def _worth_moving(backend: Backend, storages: Sequence[TensorStorage]) -> bool:
    backend.small_streak += 1
    if any(each.shared or each.backend is not backend or each in pending.in_transfer for each in storages):
        return False
    # No read of host memory would find a deferred error.
    if any(map(recording.is_pinned, storages)) or deferred.may_have_errors(backend):
        backend.small_streak = 0
        return False
    if backend.patience:
        return backend.small_streak > sum(each.nbytes for each in storages) // _BYTES_PER_OPERATION
    large = (each for each in storages if each.size >= config.min_device_size)
    return backend.small_streak > _PATIENCE_WITH_PENDING or not any(
        each.node or pending.live_readers(each) for each in large
    )


def to_host(storage: TensorStorage) -> None:
    """Move a storage from its device to host memory. Needs the lock."""
    recording.refuse_read()
    if recording.is_pinned(storage):
        raise ReplayError(
            "a CommandBuffer uses this array, so its memory cannot be lent to NumPy. Use np.asarray(x), "
            "which is a copy, or delete the CommandBuffer."
        )
    # Writes to host memory are not watched, so nothing may be left waiting to read it.
    readers = detach_elements(pending.live_readers(storage))
    if copied_element(storage):  # which can be read without a kernel
        compute_all(readers)
        storage.host = fetch(View(storage, storage.dtype, contiguous((1,))))
        storage.mem = storage.lease = None
    else:
        compute_all([*readers, storage])
        storage.host = storage.backend.surrender(storage)
    storage.node = storage.backend = storage.facts = storage.former = None
    storage.has_readers = False
    pending.epoch += 1


def gather_small(views: Sequence[View]) -> bool:
    """Note an operation on few elements of these views. Returns whether they are all in host memory now."""
    for view in views:
        backend = view.storage.backend
        if backend is not None and backend.small_streak < backend.patience:
            backend.small_streak += 1
            return False
    with lock:
        storages = list({view.storage: None for view in views if view.storage.backend is not None})
        if storages and not _worth_moving(storages[0].backend, storages):
            return False
        # Those that are pending go first, or they would take their inputs back to the device.
        for storage in sorted(storages, key=lambda each: each.node is None):
            to_host(storage)
    return True


def place(
    views: Sequence[View], size: int, home: Device | None = HOST_DEVICE
) -> tuple[Backend, Device | None]:
    """`placement.place` for an operation that is about to run, which may first bring its operands home."""
    backend, home = placement.place(views, size, home)
    if backend.device is not HOST_DEVICE:
        for view in views:
            if view.layout.size > size:
                size = view.layout.size
        if size >= config.min_device_size:
            backend.small_streak = 0
        elif gather_small(views):
            return placement.place(views, size, home)
    return backend, home
