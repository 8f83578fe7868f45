"""Recorded launches: each has a kernel object of its own, with its arguments set once."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import pyopencl as cl

from gputensor.backends.opencl.runtime.commands import seconds_of, translated
from gputensor.backends.opencl.runtime.programs import Kernel, new_handle
from gputensor.core import profiling
from gputensor.core.recording import Recording
from gputensor.core.storage import TensorStorage

if TYPE_CHECKING:
    from gputensor.backends.opencl.runtime.backend import OpenCLBackend


@cache
def _driver_entry() -> Any:
    """The `clEnqueueNDRangeKernel` that pyopencl is linked to, or None where it cannot be looked up.

    pyopencl asks for an event with every launch, and a replayed launch has no use for one.
    """
    try:
        return ctypes.PyDLL(cl._cl.__file__).clEnqueueNDRangeKernel
    except (OSError, AttributeError):
        return None


class _Launch(NamedTuple):
    label: str
    #: A pyopencl kernel, and the rest of what `Commands.enqueue` takes.
    kernel: Any
    groups: Any
    group_size: Any


class Launches:
    """A step: consecutive launches on one device."""

    def __init__(self, backend: OpenCLBackend) -> None:
        self.backend = backend
        self._launches: list[_Launch] = []
        #: For each launch but the last, a call straight to the driver, which returns an error code.
        self._bare: list[Callable[[], int]] = []
        #: By id. Any of them may be shared with another library, now or later.
        self.buffers: dict[int, Any] = {}

    def add(self, kernel: Kernel, groups: Any, group_size: Any, args: Sequence[Any]) -> None:
        own = new_handle(kernel.program, kernel.handle.function_name)
        for number, arg in enumerate(args):
            if arg is None:  # older releases of pyopencl refuse it in `set_arg`
                own._set_arg_null(number)
            else:
                own.set_arg(number, kernel.index_type(arg) if isinstance(arg, int) else arg)
        if self._launches and _driver_entry():
            self._bare.append(self._bound(self._launches[-1]))
        self._launches.append(_Launch(kernel.label, own, groups, group_size))

    def _bound(self, launch: _Launch) -> Callable[[], int]:
        _, kernel, groups, group_size = launch
        vector = ctypes.c_size_t * len(groups)
        sizes = [n * size for n, size in zip(groups, group_size, strict=True)] if group_size else groups
        handles = ctypes.c_void_p(self.backend.queue.int_ptr), ctypes.c_void_p(kernel.int_ptr)
        geometry = len(groups), None, vector(*sizes), vector(*group_size) if group_size else None
        return partial(_driver_entry(), *handles, *geometry, 0, None, None)

    def __call__(self) -> None:
        self.backend._check_process()
        with self.backend.sharing.ordered(self.buffers.values()):
            self._enqueue()

    def _enqueue(self) -> None:
        backend, done, profiled = self.backend, 0, profiling.active_profiles()
        if not profiled:
            for call in self._bare:
                if call():  # it was not enqueued: pyopencl will say why
                    break
                done += 1
            backend.commands.count_eventless(done)
        for label, kernel, groups, group_size in self._launches[done:]:
            try:
                event = backend.commands.enqueue(kernel, groups, group_size)
            except cl.Error as error:
                raise translated(error, f"launch the kernel {label} on {backend.device}") from error
            if profiled:
                profiling.count_launch(label, partial(seconds_of, event))


def add_launch(
    recording: Recording, backend: OpenCLBackend, kernel: Kernel, groups: Any, group_size: Any, args: Any
) -> None:
    """Record a launch that has just been made."""
    last = recording.steps[-1] if recording.steps else None
    if not (type(last) is Launches and last.backend is backend):
        recording.steps.append(last := Launches(backend))
    last.add(kernel, groups, group_size, args)
    buffers = [arg for arg in args if isinstance(arg, cl.MemoryObjectHolder)]
    last.buffers.update((id(mem), mem) for mem in buffers)
    keep(recording, backend, buffers)


def copy(recording: Recording, backend: OpenCLBackend, source: TensorStorage, mem: Any, start: int) -> None:
    """Copy a storage into a buffer, from byte `start` on, now and in each run."""
    buffers, nbytes = (mem, source.mem), source.nbytes

    def step() -> None:
        backend._check_process()
        try:
            with backend.sharing.ordered(buffers):
                cl.enqueue_copy(backend.queue, *buffers, byte_count=nbytes, dst_offset=start)
        except cl.Error as error:
            raise translated(error, f"copy {nbytes:,} bytes on {backend.device}") from error

    step()
    recording.steps.append(step)
    keep(recording, backend, buffers)


def keep(recording: Recording, backend: OpenCLBackend, buffers: Sequence[Any]) -> None:
    """Keep buffers out of the pool for as long as a recording lives."""
    for mem in buffers:
        if id(mem) not in recording.leases:
            recording.leases[id(mem)] = backend.sharing.among([mem]) or backend.pool.lease_of(mem) or mem
