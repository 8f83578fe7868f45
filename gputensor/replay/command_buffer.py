"""`gt.CommandBuffer`: recording a block's launches, and running them again."""

import weakref
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self

from gputensor.backends.recorded_host import RECORDED_HOST
from gputensor.core.errors import ReplayError
from gputensor.engine import deferred, loans, pending, recording
from gputensor.engine.evaluate import compute_all
from gputensor.engine.lock import lock
from gputensor.engine.recording import Recording
from gputensor.engine.steps import next_serial
from gputensor.engine.storage import TensorStorage
from gputensor.engine.write import before_write
from gputensor.replay import capture, checkpoints
from gputensor.replay.replayed import ReplayedGradients


def _end(recorded: Recording) -> None:
    recording.active.set(None)
    rollback, recorded.rollback = recorded.rollback, None
    recorded.close()
    if rollback is not None:
        rollback.restore(before_write)
    _expect_errors(recorded)
    capture.release_host()
    lent, recorded.lent = recorded.lent, []
    _give_back(recorded, lent)


def _give_back(recorded: Recording, lent: list[TensorStorage]) -> None:
    """Let ndarrays over these storages see what the steps wrote. That counts as a read of those."""
    if lent:
        with ExitStack() as all_of_them:
            for storage in lent:
                all_of_them.callback(loans.give_back, storage, _changes(recorded, storage))
        if any(_changes(recorded, storage) for storage in lent):
            deferred.report()


def _changes(recorded: Recording, storage: TensorStorage) -> bool:
    return storage in recorded.born or storage in recorded.written


def _expect_errors(recorded: Recording) -> None:
    """Have the next read look at the flags that the steps may have set. The host's can be seen at once."""
    for flags in recorded.flags:
        if flags.backend is not RECORDED_HOST or flags.collect():
            deferred.unread[flags] = None
    if deferred.unread and deferred.may_have_errors(RECORDED_HOST):
        capture.hold_on_host([*recorded.born, *recorded.used])


class CommandBuffer:
    """Runs a block once while recording its launches, and repeats them without the block's Python.

        with gt.CommandBuffer() as tape:
            w -= rate * gradient(w, x)
        x.upload(batch)
        tape.run()

    A run reads the arrays that the block read, as they are then. It repeats the block's writes in place, and
    refills the arrays that the block made. Python scalars and ndarrays are frozen as they were, and random
    draws are fresh. What cannot be replayed, such as a read on the host, raises `ReplayError` in the block.
    """

    _gradients: ReplayedGradients

    def __init__(self) -> None:
        self._recording: Recording | None = None
        self._state = "new"
        #: The storages that a run changes, each with the buffer that its steps write to, or None on the host.
        self._outputs: list[tuple[weakref.ref[TensorStorage], Any]] = []
        self._inputs: list[tuple[weakref.ref[TensorStorage], Any]] = []

    def __repr__(self) -> str:
        return f"<CommandBuffer: {self._state}>"

    def __enter__(self) -> Self:
        recording.refuse("the recording of another", "Record that one first. Its run() can be recorded.")
        with lock:
            if self._state != "new":
                raise ReplayError("a CommandBuffer records one block. Make a new one to record again.")
            compute_all(pending.live())
            self._recording, self._state = Recording(next_serial()), "recording"
            recording.recordings.append(self._recording)
            recording.active.set(self._recording)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        recorded, self._recording, self._state = self._recording, None, "failed"
        assert recorded is not None
        with lock:
            try:
                if kind is None:
                    self._gradients = ReplayedGradients(recorded)
                    compute_all([*filter(recorded.born.__contains__, pending.live())])
                    self._list_storages(recorded)
                    self._recording, self._state = recorded, "recorded"
                    if recorded.rollback is not None:
                        with recording.acting_for(None):
                            self._gradients.after_stop(recorded.rollback.gradients)
            finally:
                _end(recorded)
                if self._recording is None:
                    recorded.born.clear()
                    recorded.used.clear()

    def _list_storages(self, recorded: Recording) -> None:
        for storage in {*recorded.born, *recorded.used}:
            if storage.backend is not None and storage.node is None:
                mem = None if storage.backend is RECORDED_HOST else storage.mem
                listed = self._outputs if _changes(recorded, storage) else self._inputs
                listed.append((weakref.ref(storage), mem))

    def run(self) -> None:
        """Repeat the recorded launches. It waits for a device only to check indices before it writes."""
        recorded = self._recording
        if recorded is None or self._state != "recorded":
            reasons = {"new": "has recorded nothing yet", "recording": "is still recording"}
            raise ReplayError(
                f"this CommandBuffer {reasons.get(self._state, 'was left by an exception')}. Call run() "
                "after a `with gt.CommandBuffer() as tape:` block has ended."
            )
        with lock:
            if recording.recordings and (outer := recording.current()):
                return self._run_within(outer, recorded)
            lent: list[TensorStorage] = []
            try:
                self._before_run(lent)
                for step in recorded.steps:
                    step()
                self._gradients.after_run()
            except checkpoints.Stopped as stopped:
                self._gradients.after_stop(stopped.gradients)
            finally:
                _expect_errors(recorded)
                _give_back(recorded, lent)

    def _before_run(self, lent: list[TensorStorage]) -> None:
        """Get the storages ready, and add those that must be given back to `lent`."""
        self._gradients.before_run()
        for ref, mem in self._inputs + self._outputs:
            if (storage := ref()) is None:
                continue
            if storage.mem is not mem:
                _check_in_place(storage, mem)
            elif mem is not None and storage.is_on_host and loans.take_back(storage, storage.device._backend):
                lent.append(storage)
        for ref, _ in self._outputs:
            if (storage := ref()) is not None:
                before_write(storage)

    def _run_within(self, outer: Recording, recorded: Recording) -> None:
        """Run as one step of another recording."""
        if self._gradients.uses:
            recording.refuse(
                "the run of another that uses an array's grad", "Record that one's block instead."
            )
        for ref, _ in self._inputs + self._outputs:
            if (storage := ref()) is not None:
                capture.capture(storage)
        self._before_run(outer.lent)
        checkpoints.add_run(outer, recorded)
        outer.flags += [flags for flags in recorded.flags if flags not in outer.flags]
        outer.draws = None  # the next draw comes after these steps' own


def _check_in_place(storage: TensorStorage, mem: Any) -> None:
    """Raise if a storage has left the memory that the steps use. One that was freed has no values to miss."""
    if not (storage.is_freed or (mem is None and storage.backend is RECORDED_HOST)):
        raise ReplayError(
            "an array that this CommandBuffer uses has moved since it was recorded. Record again."
        )
