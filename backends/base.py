"""The interface of a back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from gputensor.core.device import Device
from gputensor.core.dtypes import DType
from gputensor.core.layout import Shape, contiguous
from gputensor.core.lock import lock
from gputensor.core.storage import TensorStorage, View, flat_view, new_storage

P = ParamSpec("P")
R = TypeVar("R")

#: A function to empty each cache of tables that lie in a device's memory.
TABLE_CACHES: list[Callable[[], None]] = []


def drop_tables() -> None:
    with lock:
        for clear in TABLE_CACHES:
            clear()


class Backend(ABC):
    """Memory on one device. What can be done with that memory is a `Primitive`."""

    device: Device
    #: The bytes of kernel arguments that one formula may take up.
    argument_bytes: int
    #: Whether it computes in float64 and complex128.
    has_float64 = True
    #: Operations on few elements since the last large one, and how many it takes to bring operands home.
    small_streak = 0
    patience = 0
    #: The bytes allocated since this was last set to 0.
    allocated = 0
    #: The pool of its buffers, if it has one.
    pool: Any = None
    #: What keeps track of the buffers that other libraries can reach, if it has buffers.
    sharing: Any = None
    #: The most elements that a pending value may have. Past it, `check_size` refuses them at a byte each.
    max_elements = 1 << 62
    #: Whether memory is filling so fast that pending values should let go of their inputs.
    crowded = False
    #: Whether `surrender` returns the very memory of a buffer, which a storage in host memory then keeps.
    works_in_place = False

    @abstractmethod
    def allocate(self, storage: TensorStorage) -> None:
        """Give a storage memory here, with undefined contents."""

    @abstractmethod
    def check_size(self, nbytes: int) -> None:
        """Raise MemoryError if no storage here could be this large, or ValueError if none anywhere could."""

    @abstractmethod
    def upload(self, target: View, data: NDArray[Any]) -> None:
        """Fill the run that starts at `target`'s offset with flat, contiguous `data`, as it is now."""

    @abstractmethod
    def download(self, source: View, data: NDArray[Any]) -> None:
        """Fill flat, contiguous `data` from the run that starts at `source`'s offset, and wait for it."""

    @abstractmethod
    def finish(self) -> None:
        """Wait for all that has been started."""

    @abstractmethod
    def implementation(self, primitive: "Primitive[P, R]") -> Callable[Concatenate[Any, P], R]:
        """This back end's way to run a primitive."""

    def fuses_rows(self, rows: int, length: int, interleaved: int, dtype: DType) -> bool:
        """Whether a reduction of rows like these can share a kernel with what uses its result."""
        return False

    def surrender(self, storage: TensorStorage) -> NDArray[Any]:
        """Wait for a computed storage, and return it as a flat ndarray. The storage does not change."""
        memory = np.empty(storage.size, storage.dtype)
        self.download(flat_view(storage), memory)
        return memory

    def latest_launch(self) -> object:
        """An object that is replaced exactly when a kernel starts, even if Ctrl-C follows at once."""
        return None

    def owns(self, context: object) -> bool:
        """Whether its memory lives in this OpenCL context."""
        return False

    def empty(self, shape: Shape, dtype: DType) -> View:
        """A new C-contiguous view with undefined contents."""
        layout = contiguous(shape)
        storage = new_storage(layout.size, dtype, self.device, None, None)
        self.allocate(storage)
        return View(storage, dtype, layout)


class Primitive(Generic[P, R]):
    """An algorithm that every back end runs, as `primitive(backend, ...)`.

    It decorates the NumPy implementation, which is both the contract and what the host runs. A launcher
    in `backends/opencl/launchers/` registers the kernels with `@primitive.opencl`.
    """

    launcher: Callable[Concatenate[Any, P], R]

    def __init__(self, reference: Callable[Concatenate[Backend, P], R]) -> None:
        self.reference = reference
        self.__doc__ = reference.__doc__

    def opencl(self, launcher: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[Any, P], R]:
        self.launcher = launcher
        return launcher

    def __call__(self, backend: Backend, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return backend.implementation(self)(backend, *args, **kwargs)
