"""Stopping a recorded step at a bad index, as the exception would have stopped the block.

A recorded check only sets a flag on the device. Before the step next changes anything that outlives it, a
checkpoint waits for the flags, and ends the run if one is set. A step that only computes results never waits.

The block's own pass must go on to its end, to be recorded. What it overwrites after a failed checkpoint is
copied first, and put back as the block ends.
"""

from collections.abc import Callable
from typing import Any, cast
from weakref import WeakKeyDictionary

from gputensor.backends.base import Backend
from gputensor.engine import deferred, recording
from gputensor.engine.evaluate import compute_all, snapshot
from gputensor.engine.formula import Formula
from gputensor.engine.plan import run_formula as run_formula
from gputensor.engine.recording import Recording
from gputensor.engine.storage import TensorStorage, View, flat_view

#: By an array's id, its `grad` at some point of a block. Arrays that the block has yet to come to are absent.
Gradients = dict[int, Any]


class Stopped(Exception):
    """A checkpoint has ended a run. It never reaches the user: the next read raises the check's own error."""

    def __init__(self, gradients: Gradients) -> None:
        self.gradients = gradients


class Rollback:
    """What storages held when the block's own pass failed a checkpoint."""

    def __init__(self, gradients: Gradients) -> None:
        self.gradients = gradients
        self._copies: WeakKeyDictionary[TensorStorage, View] = WeakKeyDictionary()

    def keep(self, storage: TensorStorage) -> None:
        if storage.node is None and storage not in self._copies:
            with recording.acting_for(None):
                self._copies[storage] = snapshot(flat_view(storage), cast(Backend, storage.backend))

    def restore(self, before_write: Callable[[TensorStorage], object]) -> None:
        with recording.acting_for(None):
            for storage, copy in list(self._copies.items()):
                if storage.backend is not None:  # else it was freed
                    before_write(storage)
                    run_formula(storage.backend, Formula.of(copy), [flat_view(storage)])


def _add_step(active: Recording, step: Callable[[], object]) -> None:
    """Take a step that may stop a run, and record it."""
    try:
        with recording.acting_for(None):
            step()
    except Stopped as stopped:
        active.rollback = active.rollback or Rollback(stopped.gradients)
    active.steps.append(step)


def _gradients(active: Recording) -> Gradients:
    """Each `grad` that the block has come to, computed, since a run that stops here leaves it bound."""
    gradients = {key: use.left for key, use in active.gradients.items()}
    compute_all([each._view.storage for each in gradients.values() if each is not None])
    return gradients


def checkpoint(active: Recording) -> None:
    """Let no run go on from here unless the checks so far have passed. Needs the lock."""
    if not active.flags:
        return
    tables, active.flags, gradients = active.flags, [], _gradients(active)

    def step() -> None:
        if failed := [flags for flags in tables if flags.collect()]:
            deferred.unread.update(dict.fromkeys(failed))
            raise Stopped(gradients)

    _add_step(active, step)


def add_run(active: Recording, inner: Recording) -> None:
    """Run another recording as one step of this one. If that stops, so does this. Needs the lock."""
    gradients = _gradients(active)

    def step() -> None:
        try:
            for each in inner.steps:
                each()
        except Stopped:
            raise Stopped(gradients) from None

    _add_step(active, step)


def before_change(active: Recording, storage: TensorStorage) -> None:
    """Call it before the block writes to a storage. Needs the lock."""
    if any(storage is flags.table.storage for flags in active.flags):
        return
    if storage not in active.born:
        checkpoint(active)
    if active.rollback is not None:
        active.rollback.keep(storage)
