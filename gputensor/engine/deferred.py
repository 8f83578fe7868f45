"""Errors that a recorded step finds on the device, and that the next read raises."""

from typing import TYPE_CHECKING

import numpy as np

from gputensor.core.dtypes import INT32
from gputensor.engine import hooks, recording
from gputensor.engine.lock import lock
from gputensor.engine.storage import View

if TYPE_CHECKING:
    from gputensor.backends.base import Backend

# One download covers this many checks.
_SLOTS = 128


class Flags:
    """A table with a slot for each of some errors. A check that passes writes to slot 0."""

    def __init__(self, backend: "Backend") -> None:
        self.backend = backend
        self._errors: list[tuple[type[Exception], str]] = []
        #: The first error that has been taken out of the table, until a read raises it.
        self._found: Exception | None = None
        with recording.acting_for(None):
            self.table = backend.empty((_SLOTS,), INT32)
        self._clear()

    def _clear(self) -> None:
        with recording.acting_for(None):
            self.backend.upload(self.table, np.zeros(_SLOTS, INT32))

    def collect(self) -> bool:
        """Whether a check has failed since the last call. It waits for the device, and keeps the error."""
        values = np.empty(len(self._errors) + 1, INT32)
        with recording.acting_for(None):
            self.backend.download(self.table, values)
        values[0] = 0
        if slot := int(values.argmax()):
            self._clear()
            kind, message = self._errors[slot - 1]
            self._found = self._found or kind(
                f"{message}, in a step that a CommandBuffer recorded or replayed"
            )
        return bool(slot)

    def take_error(self) -> Exception | None:
        """The first error since the last call."""
        self.collect()
        with lock:
            error, self._found = self._found, None
        return error


#: The tables that steps may have written to since they were last looked at.
unread: dict[Flags, None] = {}


def new_flag(backend: "Backend", kind: type[Exception], message: str) -> tuple[View, int]:
    """A table, and the slot in it that this thread's recording sets to 1 to have this error raised."""
    active = recording.current()
    assert active is not None
    flags = next((each for each in reversed(active.flags) if each.backend is backend), None)
    if flags is None or len(flags._errors) + 1 == _SLOTS:
        active.flags.append(flags := Flags(backend))
        active.used.add(flags.table.storage)
    flags._errors.append((kind, message))
    return flags.table, len(flags._errors)


def may_have_errors(backend: "Backend") -> bool:
    """Needs the lock."""
    return any(flags.backend is backend for flags in unread)


def report(backend: "Backend | None" = None) -> None:
    """Raise the first error that steps have found on a back end, or on any. Each is raised once."""
    if recording.current():
        return
    with lock:
        tables = [*filter(lambda each: backend in (None, each.backend), unread)]
        for flags in tables:
            del unread[flags]
    errors = [flags.take_error() for flags in tables]
    if error := next(filter(None, errors), None):
        hooks.after_error()
        raise error
