"""Bringing storages back to host memory, once a program has turned to small work on them.

A launch takes tens of microseconds where NumPy takes one, so a loop over elements or short slices belongs
on the host. Moving costs a wait, and on a GPU a transfer, so it is put off until the launches spent on
small work would have paid for it. Any large operation starts the count again, and takes its operands back.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy.typing import NDArray

from gputensor.backends.base import Backend
from gputensor.core import recording
from gputensor.core.config import config
from gputensor.core.device import Device
from gputensor.core.errors import ReplayError
from gputensor.core.layout import contiguous
from gputensor.core.storage import TensorStorage, View, alias
from gputensor.lazy import deferred, pending, placement
from gputensor.lazy.evaluate import compute_all, copied_element, fetch
from gputensor.lazy.liveness import detach_elements
from gputensor.lazy.pending import lock
from gputensor.lazy.placement import HOST_DEVICE

# A bus moves this many bytes there and back in about the time that one small operation wastes.
_BYTES_PER_OPERATION = 1 << 16
# Where moving is free, a glance at an array still should not break up a formula that is waiting on it.
_PATIENCE_WITH_PENDING = 8
# Each try that runs out of memory collects garbage, which takes as long as this many small operations.
_PATIENCE_WITHOUT_MEMORY = 1024


def _must_stay(storage: TensorStorage) -> bool:
    return storage.shared or storage in pending.in_transfer.values()


def _worth_moving(backend: Backend, storages: Sequence[TensorStorage]) -> bool:
    backend.small_streak += 1
    if any(each.backend is not backend or _must_stay(each) for each in storages):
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


def _prepare(storage: TensorStorage) -> Callable[[], NDArray[Any]]:
    """Compute all that a move needs. Needs the lock. Returns what waits for the values, which does not."""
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
        return partial(fetch, View(storage, storage.dtype, contiguous((1,))))
    compute_all([*readers, storage])
    return partial(storage.backend.surrender, alias(storage))


def _arrive(storage: TensorStorage, memory: NDArray[Any]) -> None:
    """Make these values the storage's memory."""
    mem, lease = (storage.mem, storage.lease) if storage.backend.works_in_place else (None, None)
    if storage.backend.device.kind == "host":  # it has been recorded
        storage.home = HOST_DEVICE
    pending.epoch += 1
    storage.facts = None
    storage.host, storage.mem, storage.lease, storage.node, storage.backend = memory, mem, lease, None, None
    storage.has_readers = False


def to_host(storage: TensorStorage) -> None:
    """Move a storage from its device to host memory, waiting with the lock, which it needs."""
    _arrive(storage, _prepare(storage)())


def try_to_host(storage: TensorStorage) -> bool:
    """`to_host`, waiting without the lock. It gives up if another thread may have used the storage since."""
    with lock:
        if (backend := storage.backend) is None:
            return True
        if _must_stay(storage):
            return False
        values = _prepare(storage)
        facts = storage.facts = {}  # which any write drops
        launch = backend.latest_launch()
    memory = values()
    with lock:
        if storage.backend is None:
            return True
        is_untouched = storage.facts is facts and backend.latest_launch() is launch
        if is_untouched and not (
            _must_stay(storage) or recording.is_pinned(storage) or pending.live_readers(storage)
        ):
            _arrive(storage, memory)
            return True
    backend.small_streak = 0
    return False


def gather_small(views: Sequence[View]) -> bool:
    """Note an operation on few elements of these views. Returns whether they are all in host memory now."""
    for view in views:
        backend = view.storage.backend
        if backend is not None and backend.small_streak < backend.patience:
            backend.small_streak += 1
            return False
    with lock:
        storages = [*dict.fromkeys(view.storage for view in views if view.storage.backend is not None)]
        if not storages:
            return True
        if not _worth_moving(backend := storages[0].backend, storages):
            return False
    try:
        # Those that are pending go first, or they would take their inputs back to the device.
        return all(map(try_to_host, sorted(storages, key=lambda each: each.node is None)))
    except MemoryError:  # for a value that reads one of them, which this operation does not need
        backend.small_streak = -_PATIENCE_WITHOUT_MEMORY
        return False


def place(
    views: Sequence[View], size: int, home: Device | None = HOST_DEVICE
) -> tuple[Backend, Device | None]:
    """`placement.place` for an operation that is about to run, which may first bring its operands home.

    That waits, so call this without the lock, and then `placement.place` with it for an answer that holds.
    """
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
