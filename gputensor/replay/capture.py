"""Bringing the storages that a recorded block touches to a back end whose steps can be recorded, and back."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.backends import discovery
from gputensor.backends.base import Backend
from gputensor.backends.recorded_host import RECORDED_HOST
from gputensor.core.device import resolve
from gputensor.core.dtypes import DOUBLES
from gputensor.engine import deferred, hooks, loans, pending, recording
from gputensor.engine.evaluate import compute, compute_all, snapshot
from gputensor.engine.formula import Formula
from gputensor.engine.lock import lock
from gputensor.engine.plan import run_formula as run_formula
from gputensor.engine.recording import Recording, Sublease
from gputensor.engine.residence import to_host
from gputensor.engine.route import localize, partners, refuse_recording_doubles
from gputensor.engine.storage import HOST_DEVICE, TensorStorage, View, flat_view, host_memory
from gputensor.replay import checkpoints


def capture(storage: TensorStorage) -> None:
    """Get a storage ready for this thread to use, while some thread is recording."""
    active = recording.current()
    if storage.node is not None and recording.maker_of(storage) is not active:
        with lock:  # or its formula would fuse into launches that belong to another recording, or to none
            compute(storage)
    if active is None or storage in active.used:
        return
    with lock:
        if storage.backend is not None and storage.backend in partners.values():
            with recording.acting_for(None):
                to_host(storage)
        if storage.backend is None:
            is_constant = storage.home is HOST_DEVICE and storage in active.born  # made of ndarrays alone
            if is_constant or not storage.is_on_host:
                return
            backend = resolve(storage.home)._backend
            if backend is RECORDED_HOST or discovery.forked():
                RECORDED_HOST.enlist(storage)
            else:
                if not backend.has_float64 and storage.dtype in DOUBLES:
                    refuse_recording_doubles(backend)
                if not storage.is_pinned("lent"):
                    localize(flat_view(storage), backend)
                elif loans.take_back(storage, backend):
                    active.lent.append(storage)
        active.used.add(storage)


def note_write(storage: TensorStorage) -> None:
    """Note that this thread, if it is recording, is about to change a storage. Needs the lock."""
    active = recording.current()
    if active is None or storage.backend is None:
        return
    checkpoints.before_change(active, storage)
    if storage in active.written:
        return
    active.written.add(storage)
    active.used.add(storage)
    if storage in active.born and storage.node is None and type(storage.lease) is not Sublease:
        # The block made it from an ndarray. That needed no step, but now each run must start it afresh.
        with recording.acting_for(None):
            original = snapshot(flat_view(storage), storage.backend)
        later, active.steps = active.steps, []
        try:
            run_formula(storage.backend, Formula.of(original), [flat_view(storage)])
        finally:
            active.steps += later


def _carry(view: View, backend: Backend) -> View:
    """A copy on a device of a view on the recorded host. If this thread is recording, each run renews it."""
    storage = view.storage
    with lock:
        compute(storage)
        memory = host_memory(storage)
        copy = backend.empty((storage.size,), storage.dtype)
        with recording.acting_for(None):
            backend.upload(copy, memory)
        if active := recording.current():
            active.steps.append(partial(backend.upload, copy, memory))
    return View(copy.storage, view.dtype, view.layout, view.offset)


class Feed:
    """A step that fills a table on a device with values that the host makes anew for each run."""

    def __init__(self, active: Recording, backend: Backend, size: int, dtype: Any) -> None:
        self.backend = backend
        #: Each gives the next part of the table.
        self.makers: list[Callable[[], NDArray[Any]]] = []
        with recording.acting_for(None):
            self.table = backend.empty((size,), np.dtype(dtype))
        self.filled = 0
        active.used.add(self.table.storage)
        active.steps.append(self)

    def add(self, values: NDArray[Any], make: Callable[[], NDArray[Any]]) -> View:
        """The part of the table that holds flat `values` now, and what `make` gives in each later run."""
        part = self.table.strided((values.size,), (1,), self.filled)
        with recording.acting_for(None):
            self.backend.upload(part, values)
        self.makers.append(make)
        self.filled += values.size
        return part

    def __call__(self) -> None:
        self.backend.upload(self.table, np.concatenate([make() for make in self.makers]))


def hold_on_host(storages: Iterable[TensorStorage]) -> None:
    """Close the short ways to some host storages, so that their next read finds a deferred error."""
    for storage in storages:
        if storage.is_on_host and storage.home is HOST_DEVICE:
            RECORDED_HOST.enlist(storage)


def release_host() -> None:
    """Give host storages back to the real host, unless a recording or an error still needs them."""
    with lock:
        if recording.recordings or deferred.may_have_errors(RECORDED_HOST):
            return
        compute_all([*filter(lambda storage: storage.backend is RECORDED_HOST, pending.live())])
        for storage in list(RECORDED_HOST.members):
            RECORDED_HOST.release(storage)
        RECORDED_HOST.members.clear()


hooks.capture, hooks.note_write, hooks.carry, hooks.after_error = capture, note_write, _carry, release_host
