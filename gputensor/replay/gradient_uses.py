"""Noting how a recorded block uses each array's `grad`, which no launch repeats."""

import weakref
from typing import Any, Literal

from gputensor.engine import hooks, recording
from gputensor.engine.lock import lock
from gputensor.replay.checkpoints import checkpoint
from gputensor.tensor.buffer import TensorBuffer


class GradientUse:
    """What a block did with the `grad` of an array that existed before it."""

    def __init__(self, owner: TensorBuffer, kind: Literal["read", "add", "set"]) -> None:
        self.owner = weakref.ref(owner)
        #: What it did first.
        self.kind = kind
        #: The gradient that it found, unless it replaced that unseen, and the one that it left.
        self.left: Any = owner._stored_grad
        self.found: Any = None if kind == "set" else self.left
        #: If it added to None: the array that this made, and during a run what must be added to that.
        self.first: Any = None
        self.earlier: Any = None


def note_gradient_use(owner: TensorBuffer, kind: Literal["read", "add", "set"]) -> GradientUse | None:
    active = recording.current()
    if active is None or owner._stored_view.storage in active.born:
        return None
    if owner.id not in active.gradients:
        active.gradients[owner.id] = GradientUse(owner, kind)
    use: GradientUse = active.gradients[owner.id]
    return use


def _setting(tensor: TensorBuffer, gradient: Any) -> None:
    if (active := recording.current()) and tensor._stored_view.storage not in active.born:
        with lock:
            checkpoint(active)
    if use := note_gradient_use(tensor, "set"):
        use.left = gradient


hooks.reading_gradient, hooks.setting_gradient = lambda tensor: note_gradient_use(tensor, "read"), _setting
