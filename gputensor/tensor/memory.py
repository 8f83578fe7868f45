"""The memory under an array: filling it, handing it out, moving it and releasing it."""

from typing import Any, Self, cast

import numpy as np

from gputensor.core.device import Device, requested, resolve
from gputensor.core.errors import BufferSizeError
from gputensor.core.gradient_mode import no_grad
from gputensor.engine import evaluate, graph, tape
from gputensor.engine.handle import own
from gputensor.engine.lock import lock
from gputensor.engine.storage import TensorStorage
from gputensor.engine.write import free, share
from gputensor.tensor.attributes import Attributes


class Memory(Attributes):
    __slots__ = ()

    @property
    def storage(self) -> TensorStorage:
        """The memory under it, which its views share."""
        # Its holder could read it after every array over it has died, which is too late to compute it.
        with lock:
            evaluate.compute(self._view.storage)
        return self._view.storage

    @property
    def buffer(self) -> Any:
        """The raw memory of its whole storage: a `pyopencl.Buffer`, or on the host a flat ndarray.

        The memory is shared from then on, so whatever reads it runs at once and is not fused.
        """
        return share(self._view.storage)

    def uses_context(self, context: object) -> bool:
        """Whether it lives in this OpenCL context."""
        return self.device._backend.owns(context)

    def upload(self, data: Any) -> None:
        """Overwrite the values with as many others, taken in C order and cast, or with their raw bytes."""
        if isinstance(data, (bytes, bytearray)):
            if len(data) != self.nbytes:
                raise BufferSizeError(
                    f"cannot upload {len(data):,} bytes to an array of {self.nbytes:,} bytes"
                )
            data = np.frombuffer(data, self.dtype)
        elif not isinstance(data, (Attributes, np.ndarray)):
            data = np.asarray(data, self.dtype)
        if data.size != self.size:
            raise BufferSizeError(
                f"cannot upload {data.size:,} values to an array of {self.size:,}, with shape {self.shape}"
            )
        if self._is_new_data(data):
            with no_grad():
                return self.upload(data)
        self[...] = data.reshape(self.shape)  # type: ignore[index]

    def _is_new_data(self, data: Any) -> bool:
        """Whether this is an input, to which a write of these untracked values would be tracked."""
        is_input = tape.is_tracked(self._view) and self._is_input()  # type: ignore[attr-defined]
        return is_input and not getattr(data, "requires_grad", False)

    def free(self) -> None:
        """Release the memory now. On a view it does nothing. Values already computed from it stay right."""
        if self.owns_buffer:
            free(self._view.storage)

    def _lives_on(self, home: Device | None) -> bool:
        mine = self._view.storage.home
        return mine is home or resolve(mine) is resolve(home)

    def to_device(self, device: Device | str, /, *, stream: None = None) -> Self:
        """A copy on another device, or this array if it is already there."""
        if stream is not None:
            raise ValueError("to_device takes no stream: each device has one queue")
        if self._is_drop_in and type(device) is str and device == "cpu":  # NumPy's name for where it is
            return self
        home = requested(device)
        if self._lives_on(home):
            return self
        moved = graph.settle(evaluate.fetch(self._view), home, copy=False)
        tape.follow("to_device", moved, self._view)
        return cast(Self, own(moved)._named_after(self))
