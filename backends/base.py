"""The interface of a back end."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from gputensor.core.dtypes import DType
from gputensor.engine.lock import lock
from gputensor.engine.storage import Backend as EngineBackend
from gputensor.engine.storage import TensorStorage, View, flat_view

P = ParamSpec("P")
R = TypeVar("R")

#: A function to empty each cache of tables that lie in a device's memory.
TABLE_CACHES: list[Callable[[], None]] = []


def drop_tables() -> None:
    with lock:
        for clear in TABLE_CACHES:
            clear()


class Backend(EngineBackend):
    """Memory on one device. What can be done with that memory is a `Primitive`.

    One with a `pool` and a queue of `commands` supplies `plan`, and one without `allocate` and `compute`.
    The engine's class has the attributes that it reads, such as `has_float64`.
    """

    #: What keeps track of the buffers that other libraries can reach, if it has buffers.
    sharing: Any = None
    #: Whether float64 arithmetic is at least half as fast as float32. On most GPUs it is far slower.
    has_fast_float64 = True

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
        return self.copy_out(storage)

    def copy_out(self, storage: TensorStorage) -> NDArray[Any]:
        """`surrender`, always into new memory."""
        memory = np.empty(storage.size, storage.dtype)
        self.download(flat_view(storage), memory)
        return memory

    def owns(self, context: object) -> bool:
        """Whether its memory lives in this OpenCL context."""
        return False


class Primitive(Generic[P, R]):
    """An algorithm that every back end runs, as `primitive(backend, ...)`.

    It decorates the NumPy implementation, which is both the contract and what the host runs. A launcher
    in `backends/opencl/launchers/` registers the kernels with `@primitive.opencl`.

    A driver may refuse a kernel as it is built, and the launcher is then called again in another shape. So
    one that updates memory in place gets all its kernels before the launch that does so.
    """

    launcher: Callable[Concatenate[Any, P], R]

    def __init__(self, reference: Callable[Concatenate[Backend, P], R]) -> None:
        self.reference = reference
        #: The primitives of one module pass or fail a self-check together, so they may share a format.
        self.family = reference.__module__.rpartition(".")[2]
        self.__doc__ = reference.__doc__

    def opencl(self, launcher: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[Any, P], R]:
        self.launcher = launcher
        return launcher

    def __call__(self, backend: Backend, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return backend.implementation(self)(backend, *args, **kwargs)
