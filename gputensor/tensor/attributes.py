"""The attributes of a TensorBuffer that the engine leaves to Python. Every other part builds on these."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.core.device import Device
from gputensor.engine import evaluate, hooks
from gputensor.engine.array import Array
from gputensor.tensor.formats import AxisLayout, MemoryFormat, as_axis_layout, as_numbers, format_of

_ZERO = bytes(np.dtype(np.complex128).itemsize)


class Attributes(Array):
    __slots__ = ()

    rank, numel = Array.ndim, Array.size

    def _stand_in(self) -> NDArray[Any]:
        """Zeros of this shape and dtype that take no memory, for NumPy to check arguments against."""
        return np.ndarray(self.shape, self.dtype, _ZERO, 0, (0,) * self.ndim)

    def _set_shape(self, shape: Any) -> None:
        view = self._view.reshape(self._stand_in().reshape(as_numbers(shape)).shape)
        if view is None or self._scalar:
            raise AttributeError(
                "Incompatible shape for in-place modification. Use `.reshape()` to make a copy."
            )
        self._rebind(view)

    def _set_dtype(self, dtype: Any) -> None:
        other = hooks.function(np.ndarray.view, (self, dtype), {})
        if not isinstance(other, Array) or other._view.storage is not self._view.storage:
            raise AttributeError(f"this array cannot become {np.dtype(dtype)} in place. Use `.view(dtype)`.")
        self._rebind(other._view)

    @property
    def memory_format(self) -> MemoryFormat:
        """It is "channels_last" for an NCHW shape that is stored in NHWC order, and else "contiguous"."""
        return format_of(self._view.layout)

    @property
    def layout(self) -> AxisLayout:
        """What the axes of an image batch mean: "NCHW" or "NHWC". Setting it moves no data."""
        return self._axis_layout

    @layout.setter
    def layout(self, layout: AxisLayout) -> None:
        self._axis_layout = as_axis_layout(layout)

    @property
    def device(self) -> Device:
        return self._view.storage.device

    def download(self) -> NDArray[Any]:
        """The values, as an ndarray of their own."""
        values = self._host_copy()
        return evaluate.read(self._view) if values is None else np.asarray(values)
