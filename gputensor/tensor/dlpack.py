"""Exporting through DLPack. NumPy makes the capsule, over the array's own memory or over a copy."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.engine import exchange, loans
from gputensor.engine.storage import View
from gputensor.engine.tape import is_tracked
from gputensor.tensor.attributes import Attributes

#: DLPack's type and number for host memory. No consumer can read an OpenCL buffer, so every capsule is here.
CPU = (1, 0)
# In a `DLManagedTensorVersioned`, the flags follow two 32-bit version numbers and two pointers.
_FLAGS_OFFSET = 8 + 2 * ctypes.sizeof(ctypes.c_void_p)
_IS_COPIED = 1 << 1
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _mark_as_copy(capsule: Any) -> None:
    """Tell the consumer that the memory is its own. NumPy says so only of a copy that it has made itself."""
    address = _capsule_pointer(capsule, b"dltensor_versioned")
    ctypes.c_uint64.from_address(address + _FLAGS_OFFSET).value |= _IS_COPIED


def _in_host_memory(view: View) -> NDArray[Any] | None:
    """An ndarray over a view's own memory: shared for life if the host can use that, and otherwise lent."""
    view = view.strided(view.shape, tuple(map(abs, view.layout.strides)))  # an axis of one may run backwards
    array = exchange.expose(view)
    return loans.lend_whole(view) if array is None and not view.storage.shared else array


class DLPack(Attributes):
    __slots__ = ()

    def __dlpack_device__(self) -> tuple[int, int]:
        """Where an export lies, which is host memory on every device."""
        return CPU

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A DLPack capsule. Host memory and a CPU device's are shared from now on; a GPU's is lent.

        Where a copy is needed, it is read-only, and `copy=False` raises BufferError. An array of
        `gputensor.numpy` is lent on every device, as by `np.asarray`.
        """
        if dl_device is not None and tuple(dl_device) != CPU:
            raise BufferError(
                f"cannot export to DLPack device {dl_device}; the only one offered is {CPU}, the CPU"
            )
        if stream is not None:
            raise BufferError(f"an export lies in host memory, so stream must be None, not {stream!r}")
        if is_tracked(self._view):
            raise BufferError("DLPack cannot carry a gradient. Export x.detach(), or use gt.no_grad().")
        np.empty(0).__dlpack__(max_version=max_version, copy=copy)  # NumPy checks these
        if self._is_drop_in and not (copy or self._scalar):
            return loans.lend(self).__dlpack__(max_version=max_version)
        has_flags = max_version is not None and max_version[0] >= 1
        if not copy and (array := self._exposed(has_flags, copy is None)) is not None:
            return array.__dlpack__(max_version=max_version)
        values = self.download()
        # The consumer did not ask for a copy, so a write to it must not pass for a write to this array.
        values.flags.writeable = bool(copy or self._scalar or not (has_flags and self.size))
        capsule = values.__dlpack__(max_version=max_version)
        if has_flags and (copy or self.size):
            _mark_as_copy(capsule)
        return capsule

    def _exposed(self, marks_read_only: bool, may_copy: bool) -> NDArray[Any] | None:
        """The ndarray over its memory, or None if it must be copied."""
        view = self._view
        # PyTorch writes to a read-only capsule as to any other, which must not change a scalar.
        if not view.size or (self._scalar and may_copy):
            return None
        strides = view.layout.canonical.strides
        if min(strides, default=0) < 0:
            obstacle = "it has a negative stride, on which PyTorch would abort"
        elif not (self._writeable or marks_read_only):
            obstacle = "it is read-only, which DLPack can say only from max_version=(1, 0) on"
        elif (array := _in_host_memory(view)) is None:
            obstacle = f"it is shared with pyopencl, so it must stay on {self.device} ({self.device.name})"
        else:
            array.flags.writeable = self._writeable
            return array
        if may_copy:
            return None
        raise BufferError(f"cannot export this array without a copy: {obstacle}. Leave out copy=False.")
