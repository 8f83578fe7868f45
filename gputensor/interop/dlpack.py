"""Importing through DLPack. NumPy reads the capsule."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.core.device import DeviceLike, default_device, resolve
from gputensor.core.dtypes import as_dtype
from gputensor.dispatch.builtin import binding_like
from gputensor.dispatch.operands import own
from gputensor.engine import exchange, graph
from gputensor.engine.storage import HOST_DEVICE, View
from gputensor.tensor.buffer import TensorBuffer

# DLPack's types of device whose memory the host can read: the CPU, CUDA's and ROCm's pinned, CUDA's managed.
_HOST_READABLE = (1, 3, 11, 13)


def foreign(view: View, writeable: bool) -> TensorBuffer:
    """An array over another library's memory. If that is read-only, no flag can make it writeable."""
    tensor = own(view)
    if writeable:
        return tensor
    tensor._writeable = False
    return tensor._derive(view)


def _read(x: Any, at_hand: bool, copy: bool | None) -> NDArray[Any]:
    if not at_hand:
        return np.from_dlpack(x, device="cpu", copy=copy)
    if copy is False:
        try:
            return np.from_dlpack(x, copy=False)
        except TypeError:  # a producer from before the keyword, which never copies
            pass
    return np.from_dlpack(x)


@binding_like(np.from_dlpack)
def from_dlpack(x: Any, /, *, device: DeviceLike = None, copy: bool | None = None) -> TensorBuffer:
    """An array over the memory of any object that has `__dlpack__`, such as an ndarray or a PyTorch tensor.

    By default it stays where it is: host memory becomes an array on the host device. That device, and an
    OpenCL CPU, share the memory, so each side sees the other's writes. A GPU gets a copy, and there
    `copy=False` raises BufferError. Unaligned memory gives a read-only copy. `copy=True` always copies.
    """
    copy = None if copy is None else bool(copy)
    if isinstance(x, TensorBuffer):
        if device is None or x._lives_on(resolve(device)):
            return own(graph.copy(x._view)) if copy or (x._scalar and copy is None) else _same(x)
        # A move that copies should not leave the original shared for life.
        if copy or (copy is None and {x.device.kind, resolve(device).kind} != {"host", "cpu"}):
            return own(graph.settle(x.download(), resolve(device), copy=False))
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"a {type(x).__name__} has no __dlpack__ method; to convert it, use gt.asarray")
    at_hand = not hasattr(x, "__dlpack_device__") or x.__dlpack_device__()[0] in _HOST_READABLE
    home = resolve(device) if device is not None else HOST_DEVICE if at_hand else default_device()
    array = _read(x, at_hand, copy)
    as_dtype(array.dtype)
    if type(x) is np.ndarray:
        array = x[...]  # before 2.2.5, all that NumPy imports is read-only
    if not copy and (view := exchange.enclose(array, home)) is not None:
        return foreign(view, array.flags.writeable)
    if copy is False:
        raise BufferError(
            f"{home} ({home.name}) cannot use this memory in place: only the host and an OpenCL CPU can, and "
            "only where it is aligned. Leave out copy=False."
        )
    # Unaligned memory is copied although nobody asked for that, and a write to the copy would not reach it.
    is_stand_in = copy is None and at_hand and home.kind != "gpu" and not array.flags.aligned
    return foreign(graph.settle(array, home, copy=True), not is_stand_in)


def _same(x: TensorBuffer) -> TensorBuffer:
    return x if x._scalar else x._derive(x._view)
