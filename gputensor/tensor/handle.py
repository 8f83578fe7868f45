"""The state of a TensorBuffer, and the attributes that describe it."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gputensor.core.device import Device
from gputensor.core.dtypes import DType
from gputensor.core.layout import Shape
from gputensor.core.storage import View
from gputensor.lazy import evaluate, record

_allocate = object.__new__


class Handle:
    """What every part of TensorBuffer builds on. The defaults live in the class, so a new one sets little."""

    _view: View
    #: The array that owns the storage, which keeps a pending value live. None for that array itself.
    _base: Any = None
    _writeable = True
    #: Whether it stands for a NumPy scalar: 0-d, immutable and hashable.
    _scalar = False

    @classmethod
    def _own(cls, view: View) -> Self:
        """The array that owns a new storage."""
        tensor = _allocate(cls)
        tensor._view = view
        if view.storage.node is not None:
            record.claim(tensor)
        return tensor

    def _derive(self, view: View) -> Self:
        """An array over another view of this one's storage. As in NumPy, a scalar's views are copies."""
        if self._scalar:
            return self._own(record.copy(view))
        tensor = _allocate(type(self))
        tensor._view = view
        tensor._base = self if self._base is None else self._base
        if not self._writeable:
            tensor._writeable = False
        return tensor

    @property
    def shape(self) -> Shape:
        return self._view.layout.shape

    @property
    def dtype(self) -> DType:
        return self._view.dtype

    @property
    def ndim(self) -> int:
        return len(self._view.layout.shape)

    @property
    def size(self) -> int:
        return self._view.layout.size

    @property
    def itemsize(self) -> int:
        return self._view.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """The strides in bytes, as in NumPy."""
        return tuple(stride * self.itemsize for stride in self._view.layout.strides)

    @property
    def base(self) -> Any:
        return self._base

    @property
    def device(self) -> Device:
        return self._view.storage.device

    def download(self) -> NDArray[Any]:
        """The values, as an ndarray of their own."""
        return evaluate.read(self._view)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a TensorBuffer cannot become an ndarray without a copy; leave out copy=False")
        return np.asarray(self.download(), dtype)
