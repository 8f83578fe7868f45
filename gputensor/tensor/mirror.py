"""The short way to NumPy for arrays in host memory, where a microsecond is a large part of an operation.

Such an array keeps a mirror: the ndarray, or NumPy scalar, over its own elements. Small operations run on
mirrors and wrap NumPy's result as a mirror again. Its view and storage are made only if something asks.
"""

import operator
from typing import Any, Self

import numpy as np

from gputensor.core.config import config
from gputensor.core.device import Device
from gputensor.core.dtypes import DTYPES, SUPPORTED
from gputensor.core.layout import broadcast_shapes, contiguous
from gputensor.lazy.placement import HOST_DEVICE, joint_home
from gputensor.tensor import hooks
from gputensor.tensor.handle import UNSTORED, Handle

NUMBERS = frozenset({int, float, bool, complex, *(np.dtype(code).type for code in "?bhilqBHILQefdFD")})
_INDICES = frozenset(
    {int, slice, type(None), type(...), np.longlong, *(d.type for d in DTYPES if d.kind in "iu")}
)
_allocate, _ndarray, _nowhere = object.__new__, np.ndarray, UNSTORED.host


def broadcast_size(a: Any, b: Any) -> int:
    """How many results an elementwise operation has."""
    return a.size if a.shape == b.shape else contiguous(broadcast_shapes(a.shape, b.shape)).size


def product_size(a: Any, b: Any) -> int:
    """An upper bound on the size of a matrix product, and of its operands."""
    inner = min(a.shape[-1], b.size) if a.ndim and b.ndim else 1
    return max(a.size, b.size, a.size * b.size // (inner * inner or 1))


def assign(array: Any, key: tuple[Any, ...], value: Any) -> None:
    """`array[key] = value` on ndarrays. NumPy's own misses some overlaps with the value or an index."""
    *index, value = (
        x.copy() if type(x) is _ndarray and np.may_share_memory(x, array) else x for x in (*key, value)
    )
    array[tuple(index)] = value


def _is_basic(key: tuple[Any, ...]) -> bool:
    for item in key:  # noqa: SIM110 (a generator would take twice as long)
        if type(item) not in _INDICES:
            return False
    return True


class Mirrored(Handle):
    @classmethod
    def _fresh(cls, result: Any, home: Device | None) -> Any:
        """Wrap a NumPy scalar, or a gapless, forward ndarray that nothing else refers to."""
        if type(result) is _ndarray:
            tensor = _allocate(cls)
        elif config.scalars == "numpy" or type(result) is complex:  # as from 1j + np.float64(1)
            return result
        else:
            tensor = _allocate(cls)
            tensor._scalar, tensor._writeable = True, False
        tensor._mirror = result, UNSTORED, _nowhere, home
        return tensor

    def _part(self, array: Any, mirror: tuple[Any, ...]) -> Self:
        """Wrap a view taken of this array's `mirror`, which another thread may since have replaced."""
        whole, storage, memory, home = mirror
        if storage is UNSTORED:
            storage, now = self._view.storage, self._mirror
            memory = now[2] if now[0] is whole else whole  # which starts where its first memory did
        tensor = _allocate(type(self))
        tensor._mirror = array, storage, memory, home
        tensor._base = self if self._base is None else self._base
        if not self._writeable:
            tensor._writeable = False
        return tensor

    def _other(self, other: Any, home: Device | None) -> tuple[Any, Device | None]:
        """A second array operand as NumPy's own, or None if it is not at hand; and the result's home."""
        if type(other) is type(self):
            array, storage, memory, its_home = other._mirror
            if storage.host is memory:
                return array, home if its_home is home else joint_home(home, its_home)
        elif type(other) is _ndarray and other.dtype in SUPPORTED:
            return other, home
        return None, home

    def _lowered(self, key: Any, array: Any, home: Device | None) -> Any:
        """An index that holds arrays or our scalars as NumPy's own, if it selects few elements. Else None."""
        items, limit, count = list(key) if type(key) is tuple else [key], config.min_device_size, 1
        for place, item in enumerate(items):
            if type(item) not in _INDICES:
                index, _ = self._other(item, home)
                if index is None or index.size >= limit:
                    return None
                items[place] = index
                if type(index) is _ndarray:
                    # A mask selects no more than there is. Each integer may select a whole subarray.
                    is_only = len(items) == 1 and array.size and array.ndim
                    each = array.size // len(array) if is_only else array.size
                    count = max(count, array.size) if index.dtype.kind == "b" else count * index.size * each
        return tuple(items) if count < limit or count == 1 else None

    def __getitem__(self, key: Any) -> Any:
        array, storage, memory, home = mirror = self._mirror
        if storage.host is memory and not self._scalar:
            if _is_basic(key) if type(key) is tuple else type(key) in _INDICES:
                result = array[key]
                if type(result) is _ndarray:
                    return self._part(result, mirror)
                return result if config.scalars == "numpy" else self._fresh(result, home)
            if (lowered := self._lowered(key, array, home)) is not None:
                result = array[lowered]
                if type(result) is not _ndarray or (result.base is None and result.flags.c_contiguous):
                    return self._fresh(result, home)
        return hooks.function(operator.getitem, (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        array, storage, memory, home = self._mirror
        if storage.host is memory and self._writeable:
            limit = config.min_device_size
            values = value if type(value) in NUMBERS else self._other(value, home)[0]
            if values is None or (values is not value and values.size >= limit):
                pass
            elif _is_basic(key) if type(key) is tuple else type(key) in _INDICES:
                if array.size < limit or home is HOST_DEVICE or array[key].size < limit:
                    shares = values is not value and (value._base is self or value._mirror[2] is memory)
                    if shares or (storage.shared and type(values) is _ndarray):
                        values = values.copy()
                    array[key] = values
                    if storage.host is not memory:
                        self._write_again(key, array)
                    return
            elif (index := self._lowered(key, array, home)) is not None:
                assign(array, index, values)
                if storage.host is not memory:
                    self._write_again(index, array)
                return
        hooks.function(operator.setitem, (self, key, value), {})

    def _write_again(self, key: Any, array: Any) -> None:
        """Repeat a write to `array[key]`, its old host memory, which another thread was moving away."""
        hooks.function(operator.setitem, (self, key, array[key].copy()), {})

    def __len__(self) -> int:
        if not (shape := self.shape):
            raise TypeError("len() of unsized object")
        return shape[0]
