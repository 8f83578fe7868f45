"""Closing the short ways to NumPy for a thread that is recording.

Every short way starts from an array's mirror, or from `config.min_device_size`, and every other from an
array's view. So while any thread records, those attributes are descriptors: a recording thread sees no
mirror and no size that counts as small, and a view's storage is captured as it is looked up. Uses of `grad`
are noted in the same way. Afterwards they are plain attributes again, and cost nothing.
"""

import weakref
from typing import Any, Literal

from gputensor.core import recording
from gputensor.core.config import Config, config
from gputensor.lazy.capture import capture
from gputensor.lazy.checkpoints import checkpoint
from gputensor.lazy.pending import lock
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.handle import UNSTORED, Handle

_NO_MIRROR = Handle._mirror


def _stored_view(tensor: TensorBuffer) -> Any:
    if (view := vars(tensor).get("_view")) is None:
        with recording.acting_for(None):
            view = vars(Handle)["_view"].__get__(tensor, TensorBuffer)
    return view


def _get_view(tensor: TensorBuffer) -> Any:
    view = _stored_view(tensor)
    capture(view.storage)
    return view


def _set_view(tensor: TensorBuffer, view: Any) -> None:
    vars(tensor)["_view"] = view


def _get_mirror(tensor: TensorBuffer) -> Any:
    return _NO_MIRROR if recording.current() else vars(tensor).get("_mirror", _NO_MIRROR)


def _set_mirror(tensor: TensorBuffer, mirror: Any) -> None:
    vars(tensor)["_mirror"] = mirror
    if mirror[1] is UNSTORED and mirror is not _NO_MIRROR and recording.current():
        recording.note_birth(_stored_view(tensor).storage)


class GradientUse:
    """What a block did with the `grad` of an array that existed before it."""

    def __init__(self, owner: TensorBuffer, kind: Literal["read", "add", "set"]) -> None:
        self.owner = weakref.ref(owner)
        #: What it did first.
        self.kind = kind
        #: The gradient that it found, unless it replaced that unseen, and the one that it left.
        self.left: Any = vars(owner).get("_grad")
        self.found: Any = None if kind == "set" else self.left
        #: If it added to None: the array that this made, and during a run what must be added to that.
        self.first: Any = None
        self.earlier: Any = None


def note_gradient_use(owner: TensorBuffer, kind: Literal["read", "add", "set"]) -> GradientUse | None:
    active = recording.current()
    if active is None or _stored_view(owner).storage in active.born:
        return None
    if owner.id not in active.gradients:
        active.gradients[owner.id] = GradientUse(owner, kind)
    use: GradientUse = active.gradients[owner.id]
    return use


def _get_grad(tensor: TensorBuffer) -> Any:
    note_gradient_use(tensor, "read")
    return vars(tensor).get("_grad")


def _set_grad(tensor: TensorBuffer, gradient: Any) -> None:
    if (active := recording.current()) and _stored_view(tensor).storage not in active.born:
        with lock:
            checkpoint(active)
    if use := note_gradient_use(tensor, "set"):
        use.left = gradient
    vars(tensor)["_grad"] = gradient


def _overridden(name: str, value: object) -> property:
    slot = vars(Config)[name]
    return property(lambda self: value if recording.current() else slot.__get__(self), slot.__set__)


class _RecordingConfig(Config):
    __slots__ = ()

    min_device_size: Any = _overridden("min_device_size", 0)
    scalars: Any = _overridden("scalars", "device")


def start() -> None:
    """Call it as the first recording begins."""
    TensorBuffer._view = property(_get_view, _set_view)  # type: ignore[assignment]
    TensorBuffer._mirror = property(_get_mirror, _set_mirror)  # type: ignore[assignment]
    TensorBuffer._grad = property(_get_grad, _set_grad)
    object.__setattr__(config, "__class__", _RecordingConfig)


def stop() -> None:
    """Call it once the last recording has ended."""
    object.__setattr__(config, "__class__", Config)
    del TensorBuffer._view, TensorBuffer._mirror, TensorBuffer._grad
