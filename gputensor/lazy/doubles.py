"""Work in float64 or complex128, for a device that has neither. It runs on the host, and is never narrowed.

Storages of those dtypes belong to the device, but stay in host memory. An operand that is on the device is
copied for the operation, and stays there. A result of any dtype starts in host memory.

Callers look at `backend.has_float64` first, so other devices never come here.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Concatenate

import numpy as np

from gputensor.backends import host
from gputensor.backends.base import Backend, P, Primitive, R
from gputensor.backends.host import HOST, HostBackend
from gputensor.core import recording
from gputensor.core.config import config
from gputensor.core.dtypes import DOUBLES, DType
from gputensor.core.node import Operand, Source
from gputensor.core.operation import Loop, loop_of
from gputensor.core.ops import COPY
from gputensor.core.origins import caller_level
from gputensor.core.storage import View, host_storage
from gputensor.lazy import placement
from gputensor.lazy.evaluate import fetch
from gputensor.lazy.placement import HOST_DEVICE, borrow

_noticed = False


def is_double(view: View) -> bool:
    """Whether a view has one of the two dtypes, or is over host memory that has, which should not move."""
    return view.dtype in DOUBLES or (view.storage.backend is None and view.storage.dtype in DOUBLES)


def in_loop(loop: Loop) -> bool:
    return not DOUBLES.isdisjoint((*loop.inputs, loop.dtype))


def refuse_recording(backend: Backend) -> None:
    recording.refuse(
        f"float64 or complex128 work, which runs on the host since {backend.device} has no float64",
        "Use float32, or move it out of the block.",
    )


def _announce(backend: Backend, views: Iterable[View], size: int) -> None:
    """Note that work on these views, with `size` results, is about to run on the host."""
    global _noticed
    refuse_recording(backend)
    if not _noticed and max([size, *(view.size for view in views)]) >= config.min_device_size:
        _noticed = True  # first, so that it comes once even where warnings are errors
        message = (
            f"{backend.device} ({backend.device.name}) has no float64, so work that needs float64 or "
            "complex128 runs in NumPy on the host. Use float32 or complex64 to keep it on the device."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=caller_level())


def diverts(backend: Backend, views: Sequence[View], size: int, dtypes: Iterable[DType] = ()) -> bool:
    """Whether an operation on these views, which also works in `dtypes`, is to run on the host."""
    if DOUBLES.isdisjoint(dtypes) and not any(map(is_double, views)):
        return False
    _announce(backend, views, size)
    return True


def leaves_to_numpy(views: Sequence[View]) -> bool:
    """Whether a large call is to run on the host, and finds all of these operands there."""
    if not any(map(is_double, views)) or any(view.storage.backend is not None for view in views):
        return False
    backend, _ = placement.place(views, 0)
    return not backend.has_float64 and diverts(backend, views, 0)


def is_grounded(view: View) -> bool:
    """Whether a view is over large host memory that no kernel will ever take away."""
    storage = view.storage
    if storage.backend is not None or storage.dtype not in DOUBLES:
        return False
    return not placement.place((), storage.size, storage.home)[0].has_float64


def _span(view: View) -> View:
    """The run of memory from a view's lowest element to its highest."""
    layout = view.layout
    return view.strided((layout.high - layout.low + 1 if layout.size else 0,), (1,), layout.low)


def _with_gaps(view: View) -> View:
    """A copy in host memory with the very same strides."""
    return View(host_storage(fetch(_span(view)), HOST_DEVICE), view.dtype, view.layout, -view.layout.low)


def on_host(view: View) -> View:
    """A view's values in host memory, to read now. If they are on a device, they also stay there."""
    storage, layout = view.storage, view.layout
    if storage.backend is None:
        return view
    if (node := storage.node) is not None and node.op is Source.POSITION:
        indices = host_storage(np.arange(storage.size, dtype=storage.dtype), HOST_DEVICE)
        return View(indices, view.dtype, layout, view.offset)
    return _with_gaps(view) if layout.high - layout.low < 2 * layout.size else borrow(fetch(view))


def _narrowed(view: View, dtype: DType) -> View:
    return borrow(host.apply(loop_of(COPY, (dtype,), dtype), [on_host(view).array()]))


def elementwise(
    backend: Backend, loop: Loop, operands: Sequence[Operand], size: int
) -> tuple[Backend, Sequence[Operand]]:
    """The back end for a loop, and the operands to give it."""
    views = [each for each in operands if type(each) is View]
    if not in_loop(loop):
        doubles = [*filter(is_double, views)]
        if not doubles:
            return backend, operands
        if all(each.storage.home is HOST_DEVICE for each in doubles):  # ndarrays that the loop only casts
            return backend, [
                _narrowed(each, dtype) if type(each) is View and is_double(each) else each
                for each, dtype in zip(operands, loop.inputs, strict=True)
            ]
    _announce(backend, views, size)
    return HOST, [on_host(each) if type(each) is View else each for each in operands]


def to_store(backend: Backend, value: View, dtype: DType) -> View:
    """A value that `is_double`, cast on the host for a target that is not."""
    if value.storage.home is not HOST_DEVICE or value.storage.backend is not None:
        _announce(backend, (value,), 0)
    return _narrowed(value, dtype)


class Detour(HostBackend):
    """The host, for one primitive that may change memory on a device. Hold the lock while it is in use."""

    def __init__(self) -> None:
        self.device = HOST_DEVICE
        self._targets: list[tuple[View, View]] = []

    def stand_in(self, target: View) -> View:
        """Host memory to change in place of a computed view that no pending value reads."""
        if target.storage.backend is None:
            return target
        self._targets.append((target, copy := _with_gaps(target)))
        return copy

    def write_back(self) -> None:
        for target, copy in self._targets:
            target.storage.backend.upload(_span(target), _span(copy).array())

    def implementation(self, primitive: Primitive[P, R]) -> Callable[Concatenate[Any, P], R]:
        def run(_: object, /, *args: P.args, **kwargs: P.kwargs) -> R:
            result = primitive.reference(HOST, *args, **kwargs)
            self.write_back()
            return result

        return run
