"""The host back end: NumPy, at once, with no driver."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.base import Backend, P, Primitive, R
from gputensor.core.device import Device
from gputensor.core.dtypes import DType
from gputensor.core.operation import Loop
from gputensor.core.reduction import Reduction
from gputensor.core.sizes import check_countable
from gputensor.engine.formula import Formula
from gputensor.engine.storage import HOST_DEVICE, TensorStorage, View, host_memory

_SURELY_FITS = 1 << 30
# Where swap space grows on demand, as on macOS, it is taken to stop at this many times the memory.
_MOST_SWAP = 4


def _capacity() -> int:
    """The bytes of memory and swap space."""
    try:
        sizes = re.findall(r"^(?:Mem|Swap)Total: *(\d+) kB", Path("/proc/meminfo").read_text(), re.MULTILINE)
        return 1024 * sum(map(int, sizes)) or sys.maxsize
    except OSError:
        if not hasattr(os, "sysconf"):  # Windows, which does not overcommit
            return sys.maxsize
        return (1 + _MOST_SWAP) * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _cast(value: Any, dtype: DType) -> Any:
    if value.dtype.kind == "c" and dtype.kind not in "bc":
        value = value.real  # whoever asked for the cast has given the ComplexWarning
    return value.astype(dtype, copy=False)


def apply(loop: Loop, operands: list[Any]) -> NDArray[Any]:
    """Run a loop on ndarrays and NumPy scalars. The result may be one of the operands."""
    cast = [_cast(value, dtype) for value, dtype in zip(operands, loop.inputs, strict=True)]
    return np.asarray(loop.op.numpy(*cast), loop.dtype)


def gather(table: View, distances: Any) -> NDArray[Any]:
    """The elements that lie these distances past the first of `table`."""
    memory = host_memory(table.storage).view(np.uint8)
    whole = memory[: memory.size - memory.size % table.dtype.itemsize].view(table.dtype)
    return np.asarray(whole[np.add(distances, table.offset, dtype=np.int64)])


def reduce(reduction: Reduction, values: NDArray[Any], row_rank: int, divisor: Any) -> NDArray[Any]:
    """Reduce the last `row_rank` axes."""
    kept = values.shape[: values.ndim - row_rank]
    rows = _cast(values, reduction.operand).reshape(*kept, np.prod(values.shape[len(kept) :], dtype=int))
    if reduction.kind in ("argmin", "argmax"):
        return np.asarray(getattr(rows, reduction.kind)(axis=-1))
    if reduction.kind == "fold":
        ufunc: Any = reduction.op.numpy
        return np.asarray(ufunc.reduce(rows, axis=-1, dtype=reduction.dtype))
    with np.errstate(all="ignore"):
        if reduction.kind == "variance":
            rows = (rows - rows.mean(axis=-1, keepdims=True)) ** 2
        return np.asarray(rows.sum(axis=-1) / divisor, reduction.dtype)


def evaluate(formula: Formula) -> NDArray[Any]:
    """A formula's values. The host computes at once, so the formulas that it is handed just read a view."""
    view = formula.view
    assert view is not None
    return view.array()


class HostBackend(Backend):
    apply, gather, reduce = staticmethod(apply), staticmethod(gather), staticmethod(reduce)

    def __init__(self, device: Device) -> None:
        self.device, device._backend, self.argument_bytes = device, self, 1 << 20

    def compute(self, formula: Formula, targets: list[View]) -> None:
        (target,) = targets
        target.array()[...] = evaluate(formula)

    def allocate(self, storage: TensorStorage) -> None:
        self.check_size(storage.nbytes)
        storage.detach(np.empty(storage.size, storage.dtype))

    def check_size(self, nbytes: int) -> None:
        # A system that overcommits would let NumPy have it, and kill the process as it was filled.
        if nbytes > _SURELY_FITS and nbytes > (capacity := _capacity()):
            check_countable(nbytes)
            raise MemoryError(
                f"cannot allocate {nbytes:,} bytes: this machine has {capacity:,} bytes of memory. Work in "
                "chunks, for example with Dask."
            )

    def upload(self, target: View, data: NDArray[Any]) -> None:
        target.strided((data.size,), (1,)).array()[...] = data

    def download(self, source: View, data: NDArray[Any]) -> None:
        data[...] = source.strided((data.size,), (1,)).array()

    def finish(self) -> None:
        """Nothing is ever left running."""

    def implementation(self, primitive: Primitive[P, R]) -> Callable[Concatenate[Any, P], R]:
        return primitive.reference


HOST = HostBackend(HOST_DEVICE)
