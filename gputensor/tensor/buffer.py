"""TensorBuffer itself: its parts put together, NumPy's two protocols, and Python's."""

import operator
import sys
from collections.abc import Collection, Iterator, Sequence
from types import GenericAlias, ModuleType
from typing import Any, Self

import numpy as np

from gputensor.core.device import requested
from gputensor.core.errors import BufferSizeError
from gputensor.core.gradient_mode import no_grad
from gputensor.core.layout import layout_of
from gputensor.core.storage import TensorStorage, View, host_memory
from gputensor.lazy import placement
from gputensor.tensor import hooks
from gputensor.tensor.axes import AxisMethods
from gputensor.tensor.dlpack import DLPack
from gputensor.tensor.formats import MemoryFormat, as_shape, compute_strides
from gputensor.tensor.gradients import Gradients
from gputensor.tensor.iteration import elements
from gputensor.tensor.memory import Memory
from gputensor.tensor.methods import Methods
from gputensor.tensor.operators import Operators
from gputensor.tensor.printing import Printing
from gputensor.tensor.protocols import Protocols

_PICKLE_VERSION = 1


class TensorBuffer(Operators, Methods, Printing, Protocols, AxisMethods, Memory, DLPack, Gradients):
    """An array on an OpenCL device or the host, which NumPy's own functions accept.

    Make one with `gt.asarray` or another creation function. The constructor makes a view of an existing
    storage: its strides and offset count elements, and the strides default to those of `memory_format`.
    """

    def __init__(
        self,
        storage: TensorStorage,
        shape: int | Sequence[int],
        element_strides: Sequence[int] | None = None,
        storage_offset: int = 0,
        memory_format: MemoryFormat = "contiguous",
    ) -> None:
        if not isinstance(storage, TensorStorage):
            raise TypeError(
                f"expected a TensorStorage, not {type(storage).__name__}; to convert data, use gt.asarray"
            )
        gapless = compute_strides(shape, memory_format)
        strides = gapless if element_strides is None else element_strides
        self._view = checked_view(storage, storage.dtype, shape, strides, storage_offset)
        self._borrowed = True

    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return hooks.ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(
        self, func: Any, types: Collection[type], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        for each in types:
            if not issubclass(each, (TensorBuffer, np.ndarray)):
                return NotImplemented
        if len(types) > 1 and any(map(_overrides_functions, types)):
            return hooks.function(_dispatching(func), args, kwargs)
        return hooks.create(self, func, args, kwargs)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        """The Array API standard's functions for it: `gputensor` itself, at the versions that NumPy has."""
        if api_version is not None:
            np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
        return sys.modules["gputensor"]

    def __delitem__(self, key: Any) -> None:
        raise ValueError("cannot delete array elements; np.delete returns a copy without them")

    def __iter__(self) -> Iterator[Any]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return elements(self) if self.ndim == 1 else map(self.__getitem__, range(len(self)))

    def __reversed__(self) -> Iterator[Any]:
        return iter(self[::-1] if self.ndim else self)

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __copy__(self) -> Self:
        return self.clone()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        if not self._copies_as_input():
            return self.clone()
        with no_grad():
            copy = self.clone()
        copy.requires_grad = True
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        is_input = self._copies_as_input()  # any other tracked array is refused: its graph is not stored
        values = self._logged() if is_input else self._in_numpy()
        state = {"values": values, "label": self.label, "layout": self.layout, "requires_grad": is_input}
        return _unpickle, (_PICKLE_VERSION, state)


def _overrides_functions(kind: Any) -> bool:
    """Whether it is a subclass of ndarray that gives functions its own meaning, as arrays with units do."""
    return issubclass(kind, np.ndarray) and kind.__array_function__ is not np.ndarray.__array_function__


def _dispatching(func: Any) -> Any:
    """`func` as a fallback that NumPy dispatches anew, so that such a subclass has its turn."""

    def function(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)

    function.__name__ = func.__name__
    return function


def _unpickle(version: int, state: dict[str, Any]) -> TensorBuffer:
    """Open a pickle of this release or any earlier one, on the default device."""
    if version > _PICKLE_VERSION:
        raise ValueError(
            f"this array was pickled in format {version}, and this gputensor reads up to {_PICKLE_VERSION}. "
            "Upgrade gputensor."
        )
    values = state["values"]
    tensor = TensorBuffer._own(placement.settle(np.asarray(values), requested(), copy=True))
    tensor.label, tensor.layout = state["label"], state["layout"]
    tensor.requires_grad = state.get("requires_grad", False)
    return tensor._frozen() if isinstance(values, np.generic) else tensor


# Pickles name it as `gputensor._unpickle`, which must stay importable wherever the code moves.
_unpickle.__module__ = "gputensor"


def checked_view(storage: TensorStorage, dtype: Any, shape: Any, strides: Sequence[int], offset: int) -> View:
    """A view from a user's geometry, in elements, which must lie within the storage."""
    shape, strides, offset = as_shape(shape), tuple(map(operator.index, strides)), operator.index(offset)
    if len(strides) != len(shape):
        raise ValueError(f"shape {shape} needs {len(shape)} strides, but {len(strides)} were given")
    if storage.backend is None:
        host_memory(storage)
    layout, capacity = layout_of(shape, strides), storage.nbytes // dtype.itemsize
    first, end = offset + layout.low, offset + layout.high + bool(layout.size)
    if first < 0 or end > capacity:
        raise BufferSizeError(
            f"a view of shape {shape} with element strides {strides} and offset {offset} reaches from "
            f"element {first} up to {end}, outside its storage of {capacity} elements"
        )
    return View(storage, dtype, layout, offset)
