"""TensorBuffer itself: its parts put together, NumPy's two protocols, and Python's."""

import operator
import sys
from collections.abc import Iterator, Sequence
from types import GenericAlias, ModuleType
from typing import Any, Self

import numpy as np

from gputensor.core.device import requested
from gputensor.core.errors import BufferSizeError
from gputensor.core.gradient_mode import no_grad
from gputensor.engine import graph, hooks, loans
from gputensor.engine.handle import own, register
from gputensor.engine.layout import layout_of
from gputensor.engine.storage import TensorStorage, View, check_alive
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

    __slots__ = ()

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
        self._adopt(checked_view(storage, storage.dtype, shape, strides, storage_offset))

    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        """The Array API standard's functions for it: `gputensor` itself, at the versions that NumPy has."""
        if api_version is not None:
            np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
        return sys.modules["gputensor"]

    _elements = elements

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

    def __reduce_ex__(self, protocol: Any) -> Any:
        is_plain = (
            self._is_drop_in and self.label is None and not self.requires_grad and self.layout == "NCHW"
        )
        if not is_plain:
            return self.__reduce__()
        # From protocol 5 on, NumPy hands over the memory itself, which an out-of-band buffer shares.
        values = loans.lend(self) if protocol >= 5 and not self._scalar else self._in_numpy()
        return values.__reduce_ex__(protocol)

    def __reduce__(self) -> tuple[Any, ...]:
        is_input = self._copies_as_input()  # any other tracked array is refused: its graph is not stored
        values = self._logged() if is_input else self._in_numpy()
        state = {"values": values, "label": self.label, "layout": self.layout, "requires_grad": is_input}
        return _unpickle, (_PICKLE_VERSION, state)


register(TensorBuffer)
hooks.array_type = TensorBuffer


def _unpickle(version: int, state: dict[str, Any]) -> TensorBuffer:
    """Open a pickle of this release or any earlier one, on the default device."""
    if version > _PICKLE_VERSION:
        raise ValueError(
            f"this array was pickled in format {version}, and this gputensor reads up to {_PICKLE_VERSION}. "
            "Upgrade gputensor."
        )
    values = state["values"]
    tensor = own(graph.settle(np.asarray(values), requested(), copy=True))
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
    check_alive(storage)
    reaches = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)] * (0 not in shape)
    first = offset + sum(min(reach, 0) for reach in reaches)
    end = offset + sum(max(reach, 0) for reach in reaches) + (0 not in shape)
    capacity = storage.nbytes // dtype.itemsize
    if first < 0 or end > capacity:
        raise BufferSizeError(
            f"a view of shape {shape} with element strides {strides} and offset {offset} reaches from "
            f"element {first} up to {end}, outside its storage of {capacity} elements"
        )
    return View(storage, dtype, layout_of(shape, strides), offset)
