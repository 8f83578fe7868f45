"""Memory, and strided views of it."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gputensor.core import layout as layouts
from gputensor.core.device import Device, DeviceLike, requested, resolve
from gputensor.core.dtypes import DType, as_dtype
from gputensor.core.errors import FreedBufferError
from gputensor.core.layout import Layout, Shape
from gputensor.core.lock import lock
from gputensor.core.recording import note_birth, recordings

if TYPE_CHECKING:
    from gputensor.core.node import Node
    from gputensor.core.watcher import Watcher


class TensorStorage:
    """The memory under arrays: an OpenCL buffer, or host memory.

    `TensorStorage(size, dtype, device=...)` makes one full of zeros. `size`, `dtype`, `nbytes` and
    `device` are public; the other attributes are the library's own.
    """

    __slots__ = (
        "__weakref__",
        "backend",
        "dtype",
        "facts",
        "has_readers",
        "home",
        "host",
        "lease",
        "mem",
        "mirrored",
        "node",
        "shared",
        "size",
        "tape",
    )

    size: int
    dtype: DType
    #: The device that it belongs to. None is the best device, not yet looked for.
    home: Device | None
    #: The back end that holds the values now, or will compute them. None while they are in `host`.
    backend: Any
    #: The values as a flat ndarray, while they are in host memory. Freeing makes this and `backend` None.
    host: NDArray[Any] | None
    #: For a large storage, weakly, the arrays whose mirrors would keep `host` alive after it has left.
    mirrored: Any
    #: The back end's buffer, and the object whose life keeps that buffer out of the pool.
    mem: Any
    lease: Any
    #: How to compute the values, while they are pending.
    node: Node | None
    #: False when no pending value can be reading it.
    has_readers: bool
    #: Whether another library can reach the memory. It is then never moved, pooled or read lazily.
    shared: bool
    #: What has been worked out about the values, such as a mask's count. Any write drops it.
    facts: dict[Any, Any] | None
    #: Set while its gradient is tracked, or a gradient needs its values. It then takes no short way to NumPy.
    tape: Watcher | None

    def __new__(cls, size: int, dtype: DTypeLike = np.float32, *, device: DeviceLike = None) -> TensorStorage:
        return host_storage(np.zeros(operator.index(size), as_dtype(dtype)), requested(device))

    def __reduce__(self) -> Any:
        raise TypeError("a TensorStorage cannot be pickled or copied; pickle or copy an array over it")

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def device(self) -> Device:
        return self.home or resolve(None)

    def __repr__(self) -> str:
        return f"TensorStorage(size={self.size}, dtype={self.dtype}, device={str(self.device)!r})"


_allocate = object.__new__


def new_storage(
    size: int, dtype: DType, home: Device | None, backend: Any, node: Node | None
) -> TensorStorage:
    """A storage with no memory yet."""
    storage = _allocate(TensorStorage)
    storage.size = size
    storage.dtype = dtype
    storage.home = home
    storage.backend = backend
    storage.node = node
    storage.host = storage.mirrored = storage.mem = storage.lease = storage.facts = storage.tape = None
    storage.has_readers = storage.shared = False
    if recordings:
        note_birth(storage)
    return storage


def host_storage(flat: NDArray[Any], home: Device | None) -> TensorStorage:
    """A storage over a flat, contiguous ndarray, which it does not copy."""
    storage = new_storage(flat.size, flat.dtype, home, None, None)
    storage.host = flat
    return storage


def alias(storage: TensorStorage) -> TensorStorage:
    """A second storage over a computed one's buffer, which no other thread can move or free."""
    other = new_storage(storage.size, storage.dtype, storage.home, storage.backend, None)
    other.mem, other.lease = storage.mem, storage.lease
    return other


def host_memory(storage: TensorStorage) -> NDArray[Any]:
    """The values of a storage that no back end holds. If one has just taken it, they are only for reading."""
    if (memory := storage.host) is not None:
        return memory
    with lock:  # another thread may be moving it
        memory = storage.host if storage.backend is None else storage.backend.surrender(storage)
    if memory is None:
        raise FreedBufferError("this array's memory was released by free(), so it can no longer be used")
    return memory


class View:
    """Elements of a storage: the array as the lazy graph and the back ends know it. Immutable.

    `dtype` may differ from the storage's, as in the real part of a complex array. The layout and the
    offset count elements of `dtype`.
    """

    __slots__ = ("dtype", "layout", "offset", "storage")

    def __init__(self, storage: TensorStorage, dtype: DType, layout: Layout, offset: int = 0) -> None:
        self.storage = storage
        self.dtype = dtype
        self.layout = layout
        self.offset = offset

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def covers_storage(self) -> bool:
        """Whether it reaches every byte of its storage, once."""
        return self.layout.dense and self.layout.size * self.dtype.itemsize == self.storage.nbytes

    def strided(self, shape: Shape, strides: tuple[int, ...], shift: int = 0) -> View:
        """Another view of the same storage, starting `shift` elements on. Bounds are not checked."""
        return View(self.storage, self.dtype, layouts.layout_of(shape, strides), self.offset + shift)

    def transpose(self, axes: tuple[int, ...]) -> View:
        return View(self.storage, self.dtype, layouts.transposed(self.layout, axes), self.offset)

    def broadcast_to(self, shape: Shape) -> View:
        if shape == self.layout.shape:
            return self
        return View(self.storage, self.dtype, layouts.broadcast(self.layout, shape), self.offset)

    def reshape(self, shape: Shape) -> View | None:
        """The view under a shape of equal size, or None where that takes a copy."""
        layout = layouts.reshaped(self.layout, shape)
        return None if layout is None else View(self.storage, self.dtype, layout, self.offset)

    def over(self, memory: NDArray[Any], first: int = 0) -> NDArray[Any]:
        """The view as an ndarray over `memory`, which holds the storage from element `first` on."""
        layout, itemsize = self.layout, self.dtype.itemsize
        start = (self.offset - first) * itemsize if layout.size else 0
        strides = [stride * itemsize for stride in layout.strides]
        return np.ndarray(layout.shape, self.dtype, memory, start, strides)  # type: ignore[arg-type]

    def array(self) -> NDArray[Any]:
        """The view as an ndarray that shares its host memory."""
        return self.over(host_memory(self.storage))


def flat_view(storage: TensorStorage) -> View:
    """All of a storage, along one axis."""
    return View(storage, storage.dtype, layouts.contiguous((storage.size,)))


def adopt(array: NDArray[Any], home: Device | None) -> View:
    """A view that holds an ndarray's values: over its own memory where that is one aligned, forward run."""
    if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        forward = min(array.strides, default=0) >= 0
        if not (forward and array.flags.aligned and array.dtype.isnative and _layout(array).dense):
            array = np.array(array, as_dtype(array.dtype), order="K")
        return View(host_storage(array.ravel("K"), home), array.dtype, _layout(array))
    return View(host_storage(array.ravel(), home), array.dtype, layouts.contiguous(array.shape))


def _layout(array: NDArray[Any]) -> Layout:
    # Rounding up makes a stride that is no whole number of elements look like the gap that it is.
    return layouts.layout_of(array.shape, tuple(-(-stride // array.itemsize) for stride in array.strides))


def locate(array: NDArray[Any], storage: TensorStorage, memory: NDArray[Any]) -> View | None:
    """The view for an ndarray that NumPy made over a storage's memory, if whole elements describe it."""
    start = array.__array_interface__["data"][0] - memory.__array_interface__["data"][0] if array.size else 0
    if any(distance % array.itemsize for distance in (start, *array.strides)):
        return None
    return View(storage, array.dtype, _layout(array), start // array.itemsize)
