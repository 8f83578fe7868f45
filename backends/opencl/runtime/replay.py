"""Recorded launches: each has a kernel object of its own, with its arguments set once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from gputensor.backends.opencl.runtime.commands import translated
from gputensor.backends.opencl.runtime.programs import new_kernel
from gputensor.core import profiling
from gputensor.engine.queue import Call, Kernel
from gputensor.engine.recording import Recording
from gputensor.engine.storage import TensorStorage

if TYPE_CHECKING:
    from gputensor.backends.opencl.runtime.backend import OpenCLBackend


class Launches:
    """A step: consecutive launches on one device."""

    def __init__(self, backend: OpenCLBackend) -> None:
        self.backend = backend
        self._calls: list[Call] = []
        #: By id. Any of them may be shared with another library, now or later.
        self.buffers: dict[int, Any] = {}

    def add(self, kernel: Kernel, groups: Any, group_size: Any, args: Sequence[Any]) -> None:
        own = new_kernel(kernel.program, kernel.handle.function_name, kernel.wide)
        own.label = kernel.label
        self._calls.append(self.backend.commands.prepare(own, groups, group_size, args))

    def __call__(self) -> None:
        self.backend.check_process()
        commands = self.backend.commands
        with self.backend.sharing.ordered(self.buffers.values()):
            if profiling.active_profiles():
                for call in self._calls:
                    commands.start(call)
            else:
                commands.enqueue_all(self._calls)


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
        backend.check_process()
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
