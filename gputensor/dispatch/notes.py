"""What has been worked out about a device array's values, kept until the array is next written to."""

from typing import Any

from gputensor.engine import recording
from gputensor.engine.lock import lock
from gputensor.engine.recording import recordings
from gputensor.engine.storage import View
from gputensor.engine.trace import spoil

# A mask's entry takes a quarter of the mask's memory, and views may overlap, so a storage keeps few.
_MAX_VIEWS = 32


def notes_on(view: View, is_hint: bool = False) -> dict[str, Any]:
    """The notes on a view's values. Fetch them before reading the values: a write orphans them.

    Memory that can change unseen, on the host or shared with another library, keeps none. A recording has
    notes of its own, since it will be run on other values.

    Notes that only choose between ways to the same result are a hint, which a recipe may keep.
    """
    storage = view.storage
    if not is_hint:
        spoil()
    if storage.backend is None or storage.shared:
        return {}
    with lock:
        if storage.notes is None or len(storage.notes) > _MAX_VIEWS:
            storage.notes = {}
        active = recordings and recording.current()
        key = (view.dtype, view.layout, view.offset, active.token if active else None)
        notes: dict[str, Any] = storage.notes.setdefault(key, {})
    return notes
