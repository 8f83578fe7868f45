"""What a `CommandBuffer` collects while its block runs, and which thread is collecting it.

Code that must behave differently under a recording tests `recordings` first, which is all that a program
without one pays.
"""

from __future__ import annotations

import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from gputensor.core.errors import ReplayError

if TYPE_CHECKING:
    from gputensor.engine.storage import Pin, TensorStorage

#: One step of a run.
Action = Callable[[], object]

# A temporary takes over an idle buffer of up to this many times its size. A larger one would be tied up by a
# value that may live long, and the next large value would need another.
_MAX_WASTE = 4
_SMALLEST = 512
# The functions that an error may name.
_NUMPYS = frozenset((*np.__all__, *np.linalg.__all__))
_TITLES = {"getitem": "indexing", "setitem": "assignment"}


class Sublease:
    """A storage's turn on a buffer that belongs to a recording. `lease` is the back end's own."""

    __slots__ = ("lease", "mem", "nbytes", "scratch")

    def __init__(self, lease: Any, scratch: Scratch) -> None:
        self.lease, self.mem, self.nbytes, self.scratch = lease, lease.mem, lease.nbytes, weakref.ref(scratch)

    @property
    def reusable(self) -> bool:
        return bool(self.lease.reusable)

    @reusable.setter
    def reusable(self, value: bool) -> None:
        self.lease.reusable = value

    def __del__(self) -> None:
        # This can run in any thread at any moment, so it takes no lock and makes one atomic call.
        if (scratch := self.scratch()) is not None:
            scratch.returns.append(self.lease)


class Scratch:
    """A recording's own pool on one back end. Steps run in order, so later ones reuse what earlier freed."""

    def __init__(self) -> None:
        self.returns: deque[Any] = deque()
        self._idle: list[Any] = []

    def lease(self, nbytes: int, allocate: Callable[[int], Any]) -> Sublease:
        while self.returns:
            self._idle.append(self.returns.popleft())
        most = max(nbytes * _MAX_WASTE, _SMALLEST)
        fitting = [each for each in self._idle if nbytes <= each.nbytes <= most]
        if not fitting:
            return Sublease(allocate(nbytes), self)
        best = min(fitting, key=lambda each: each.nbytes)
        self._idle.remove(best)
        return Sublease(best, self)


class Pinned:
    """A set of storages, held weakly. Each stays where it is for as long as it is in the set."""

    def __init__(self) -> None:
        self._pins: weakref.WeakKeyDictionary[TensorStorage, Pin] = weakref.WeakKeyDictionary()

    def add(self, storage: TensorStorage) -> None:
        self._pins[storage] = storage.pin("recorded", weak=True)

    def clear(self) -> None:
        self._pins.clear()

    def __contains__(self, storage: TensorStorage) -> bool:
        return storage in self._pins

    def __iter__(self) -> Iterator[TensorStorage]:
        return iter(list(self._pins))


class Recording:
    def __init__(self, first_step: int) -> None:
        self.steps: list[Action] = []
        #: The serial from which the steps of a gradient's graph are the block's own.
        self.first_step = first_step
        #: How the block used each array's `grad`, by the array's id.
        self.gradients: dict[int, Any] = {}
        #: The storages that the block made, that it used, and that it changed in place.
        self.born, self.used = Pinned(), Pinned()
        self.written: weakref.WeakSet[TensorStorage] = weakref.WeakSet()
        #: Those that are lent as ndarrays, and that the block has taken back to their devices until it ends.
        self.lent: list[TensorStorage] = []
        #: The lease on each buffer that the steps use, by the buffer's id.
        self.leases: dict[int, object] = {}
        #: Tables of flags that the steps since the last checkpoint set for indices out of range.
        self.flags: list[Any] = []
        #: Set if the block's own pass has failed a checkpoint: what it takes to undo all that came after.
        self.rollback: Any = None
        #: The batch of random draws that the next one may join.
        self.draws: Any = None
        #: Stands for this recording in keys, without keeping it alive.
        self.token = object()
        self._scratch: dict[object, Scratch] = {}

    def lease(self, backend: object, nbytes: int, allocate: Callable[[int], Any]) -> Sublease:
        """A buffer for a storage that the steps fill. `allocate` gives a new one, as a back end's lease."""
        turn = self._scratch.setdefault(backend, Scratch()).lease(nbytes, allocate)
        self.leases[id(turn.mem)] = turn.lease
        return turn

    def close(self) -> None:
        recordings.remove(self)
        self._scratch.clear()


#: Those that are in progress, in any thread.
recordings: list[Recording] = []

active: ContextVar[Recording | None] = ContextVar("recording", default=None)


def current() -> Recording | None:
    """This thread's recording. A task that was started in the block may outlive it."""
    recording = active.get()
    return recording if recording in recordings else None


@contextmanager
def acting_for(recording: Recording | None) -> Iterator[None]:
    """Let what this thread does count for another recording, or for none."""
    token = active.set(recording)
    try:
        yield
    finally:
        active.reset(token)


def note_birth(storage: TensorStorage) -> None:
    if recording := current():
        recording.born.add(storage)


def maker_of(storage: TensorStorage) -> Recording | None:
    """The recording in progress whose block made a storage."""
    return next((each for each in tuple(recordings) if storage in each.born), None)


def refuse(what: str, advice: str) -> None:
    """Raise ReplayError if this thread is recording."""
    if recordings and current():
        raise ReplayError(f"a CommandBuffer cannot replay {what}. {advice}")


def refuse_read() -> None:
    """Raise ReplayError if this thread is recording, since it is about to read values on the host."""
    if recordings and current():
        name = _outermost_function()
        refuse(
            f"a read on the host{f', which {name} needs here' if name else ''}",
            "Reads are float(), `if`, printing, conversion to an ndarray or another device, an array as a "
            "slice's bound or a plain index, and a shape that depends on the data, as from a boolean mask. "
            "Move it out of the block, or keep the values on the device, for example with np.where.",
        )


def _outermost_function() -> str | None:
    """The name of the array function that the user's code is in."""
    name, frame = None, sys._getframe(1)  # type: str | None, Any
    while frame and (module := frame.f_globals.get("__name__", "")).startswith("gputensor."):
        called = frame.f_code.co_name
        if module.startswith("gputensor.functions.") and (called in _TITLES or called in _NUMPYS):
            name = _TITLES.get(called, called)
        frame = frame.f_back
    return name
