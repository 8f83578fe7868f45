"""What has been worked out about a device array's values, kept until the array is next written to."""

from typing import Any

from gputensor.core import recording
from gputensor.core.recording import recordings
from gputensor.core.storage import View
from gputensor.lazy.pending import lock

# A mask's entry takes a quarter of the mask's memory, and views may overlap, so a storage keeps few.
_MAX_VIEWS = 32


def facts_of(view: View) -> dict[str, Any]:
    """The notes on a view's values. Fetch them before reading the values: a write orphans them.

    Memory that can change unseen, on the host or shared with another library, keeps none. A recording has
    notes of its own, since it will be run on other values.
    """
    storage = view.storage
    if storage.backend is None or storage.shared:
        return {}
    with lock:
        if storage.facts is None or len(storage.facts) > _MAX_VIEWS:
            storage.facts = {}
        active = recordings and recording.current()
        key = (view.dtype, view.layout, view.offset, active.token if active else None)
        notes: dict[str, Any] = storage.facts.setdefault(key, {})
    return notes
