"""Where a new array goes, and what it is called."""

from typing import Any

import numpy as np

from gputensor.backends.host import HOST
from gputensor.core.device import BEST, Device, DeviceLike, requested
from gputensor.core.dtypes import SUPPORTED, DType, as_dtype, is_supported
from gputensor.dispatch.operands import own
from gputensor.engine import graph
from gputensor.engine.layout import contiguous
from gputensor.engine.route import is_small, least_large_size, route_new
from gputensor.engine.storage import View, adopt
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.formats import AxisLayout, MemoryFormat, as_axis_layout, format_order


def is_small_shape(shape: Any) -> bool:
    """Whether it is plainly a shape, of so few elements that NumPy should make it."""
    if type(shape) is not tuple:
        return type(shape) is int and is_small(shape)
    size = 1
    for length in shape:
        if type(length) is not int:
            return False
        size *= length
    return is_small(size)


def adopt_new(array: Any, home: DeviceLike = None) -> Any:
    """`Destination(device=home).adopt(array)` for a new, gapless ndarray. It is quicker if that is small."""
    if array.base is None and array.dtype in SUPPORTED and is_small(array.size):
        return own(adopt(array, requested(home)))
    return Destination(device=home).adopt(array, dtype=array.dtype)


class Destination:
    """Where a new array goes, and what it is called. `source` is what it is made from, if anything."""

    __slots__ = ("home", "label", "layout", "memory_format", "source", "swaps_bytes")

    home: Device | None

    def __init__(
        self,
        source: Any = None,
        /,
        *,
        device: DeviceLike = None,
        like: Any = None,
        label: str | None = None,
        layout: AxisLayout | None = None,
        memory_format: MemoryFormat | None = None,
        requires_grad: bool | None = None,  # `tracking` acts on it
    ) -> None:
        if like is not None and not hasattr(like, "__array_function__"):
            raise TypeError(f"like must be an array, not {type(like).__name__}")
        self.source = source if isinstance(source, TensorBuffer) else None
        model = like if isinstance(like, TensorBuffer) else self.source
        self.home = model._view.storage.home if device is None and model is not None else requested(device)
        self.label, self.memory_format = label, memory_format
        self.layout = None if layout is None else as_axis_layout(layout)
        # NumPy's own functions take `device="cpu"`, so that alone does not ask for a TensorBuffer.
        is_placed = isinstance(like, TensorBuffer) or not (device is None or str(device) == "cpu")
        #: Whether data in foreign byte order is converted. Else it stays NumPy's, with its bytes as they are.
        self.swaps_bytes = is_placed or bool(requires_grad) or any((label, layout, memory_format))

    @property
    def device(self) -> DeviceLike:
        """The home as a `device=` argument, for a temporary."""
        return self.home or BEST

    def check_fits(self, size: int, dtype: DType) -> None:
        """Raise MemoryError now for an array that could never fit, although it would be computed later."""
        route_new(size, dtype, self.home).check_size(size * dtype.itemsize)

    def leaves_to_numpy(self, size: int, dtype: DType) -> bool:
        """Whether NumPy should make the array: it is small, for the host, or of a dtype that stays NumPy's.

        It also does what `check_fits` does.
        """
        if is_small(size) or not size or dtype not in SUPPORTED:
            return True
        backend = route_new(size, dtype, self.home)
        backend.check_size(size * dtype.itemsize)
        return backend is HOST

    def computes_in(self, dtype: DType) -> bool:
        """Whether large work in this dtype runs on a device."""
        return route_new(least_large_size(), dtype, self.home) is not HOST

    def adopt(self, array: Any, *, copy: bool = False, dtype: Any = None) -> Any:
        """Finish what NumPy made. What a TensorBuffer cannot stand for stays NumPy's own.

        So does an array in foreign byte order, since its bytes matter. It is converted only where
        `swaps_bytes` says so and no `dtype` argument asked for that order.
        """
        if type(array) is not np.ndarray or not is_supported(array.dtype):
            return array
        if not (array.dtype.isnative or (self.swaps_bytes and dtype is None)):
            return array
        if not is_small(array.size):
            return self.finish(own(graph.settle(array, self.home, copy=copy)))
        flags = array.flags
        if copy or not (flags.behaved and flags.forc and array.dtype.isnative):
            array = np.array(array, as_dtype(array.dtype))
        return self.finish(own(adopt(array, self.home)))

    def finish(self, tensor: TensorBuffer) -> TensorBuffer:
        """Give a new array, which no one else holds yet, its memory format, label and layout."""
        if self.memory_format is not None:
            tensor = self._formatted(tensor, self.memory_format)
        if self.label is not None:
            tensor.label = self.label
        if self.layout is not None:
            tensor._axis_layout = self.layout
        elif (source := self.source) is not None and source.layout != "NCHW" and source.ndim == tensor.ndim:
            tensor._axis_layout = source.layout
        return tensor

    def reuse(self, tensor: TensorBuffer) -> TensorBuffer:
        """Finish with an existing array. If anything must change, a view or a copy takes the change."""
        is_formatted = self.memory_format in (None, tensor.memory_format) and not self.reorders(tensor)
        if self.label is None and self.layout is None and is_formatted:
            return tensor
        return self.finish(tensor._derive(tensor._view))

    def reorders(self, tensor: TensorBuffer) -> bool:
        """Whether giving an array the memory format would take a copy."""
        if self.memory_format is None or not tensor.size:
            return False
        wanted = contiguous(tensor.shape, format_order(self.memory_format, tensor.shape))
        return wanted.canonical.strides != tensor._view.layout.canonical.strides

    def _formatted(self, tensor: TensorBuffer, memory_format: MemoryFormat) -> TensorBuffer:
        order = format_order(memory_format, tensor.shape)
        if self.reorders(tensor):
            tensor = own(graph.copy(tensor._view, order=order))
        view = tensor._view
        tensor._rebind(View(view.storage, view.dtype, contiguous(view.shape, order), view.offset))
        return tensor
