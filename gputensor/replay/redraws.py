"""Random draws in a recorded block, which each run makes anew, just as the block itself would."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from gputensor.core.device import Device, resolve
from gputensor.core.dtypes import SUPPORTED, UINT64
from gputensor.dispatch.operands import own
from gputensor.engine import graph, recording
from gputensor.engine.recording import Recording
from gputensor.replay.capture import Feed
from gputensor.tensor.buffer import TensorBuffer

# One upload in each run carries the counters of this many draws.
_DRAWS = 128


def fed_words(active: Recording, home: Device | None, reserve: Callable[[], tuple[int, ...]]) -> list[Any]:
    """The 64-bit words that `reserve` gives now and in each later run, as 0-d arrays on a device."""

    def make() -> Any:
        return np.array(reserve(), UINT64)

    words, backend, feed = make(), resolve(home)._backend, active.draws
    if feed is None or feed.backend is not backend or feed.filled + words.size > feed.table.size:
        active.draws = feed = Feed(active, backend, _DRAWS * words.size, UINT64)
    part = feed.add(words, make)
    return [own(part.strided((), (), number)) for number in range(words.size)]


def repeat(change: Callable[[], object]) -> None:
    """Make a change to a generator's state, now and, if this thread is recording, in each run."""
    change()
    if active := recording.current():
        active.steps.append(change)
        active.draws = None


def redrawn(home: Device | None, draw: Callable[..., Any], *args: Any, **kwargs: Any) -> TensorBuffer:
    """What a method of one of NumPy's generators draws on the host, now and in each later run."""
    active = recording.current()
    assert active is not None
    args, kwargs = copy.deepcopy((args, kwargs))
    values: Any = draw(*args, **kwargs) if kwargs.get("out") is None else None
    if type(values) is not np.ndarray or values.dtype not in SUPPORTED:
        recording.refuse(
            f"{draw.__name__} here, since its result stays on the host",
            "Give it a size and no out=, so that it returns a new array of numbers.",
        )
    feed = Feed(active, resolve(home)._backend, values.size, values.dtype)
    view = feed.add(values.ravel(), lambda: draw(*args, **kwargs).ravel()).reshape(values.shape)
    assert view is not None
    return own(graph.copy(view))
