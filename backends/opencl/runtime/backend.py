"""One OpenCL device: its context, queue, memory and kernels."""

import atexit
import ctypes
import os
import time
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, Concatenate

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from gputensor.backends.base import Backend, P, Primitive, R
from gputensor.backends.opencl.codegen.source import Parts, assemble, with_volatile_members
from gputensor.backends.opencl.launchers import reduce_plan
from gputensor.backends.opencl.runtime import replay
from gputensor.backends.opencl.runtime.commands import Commands, translated
from gputensor.backends.opencl.runtime.pool import Pool
from gputensor.backends.opencl.runtime.programs import Programs, new_kernel
from gputensor.backends.opencl.runtime.sharing import Sharing
from gputensor.backends.opencl.runtime.traits import Traits
from gputensor.backends.opencl.runtime.transfer import Transfers
from gputensor.core import profiling
from gputensor.core.device import Device
from gputensor.core.dtypes import DType
from gputensor.engine import forks, recording, thrift  # noqa: F401 (importing `forks` is what it takes)
from gputensor.engine.formula import Formula, Structure
from gputensor.engine.layout import Layout
from gputensor.engine.lock import without_lock
from gputensor.engine.plan import Plan
from gputensor.engine.queue import Kernel
from gputensor.engine.recording import Recording, recordings
from gputensor.engine.storage import TensorStorage, View, host_storage

# A reduction never stores its input, which may be far larger than any buffer. One of more elements than this
# would keep a CPU busy for many minutes, and is a mistake in a broadcast.
_MAX_UNSTORED = 1 << 40
_MAX_KERNELS = 1024
# Where a move stalls the queue, more small operations than a loop body has between two large ones.
_PATIENCE = 64
# Kernel arguments kept back from a formula, for its targets and the algorithm's own.
_RESERVED_ARGUMENT_BYTES = 256
# The architectures of NVIDIA's GPUs for data centres, from the P100 to the B200.
_FAST_FLOAT64_CAPABILITIES = (60, 70, 80, 90, 100)
# Oclgrind runs some optimised code wrongly, such as `np.sign` of integers. Inlining alone would leave an
# intrinsic that it lacks.
_OCLGRIND_OPTIONS = ["-cl-opt-disable", "-Dalways_inline=unused"]
# Stands for the storage in a view that a recording keeps, which must not keep the storage alive.
_NOWHERE = host_storage(np.empty(0), None)

#: Launches, or a function that takes a formula and its targets as they do.
FormulaPlan = Plan | Callable[[Formula, list[View]], None]


class OpenCLBackend(Backend):
    pool: Pool
    commands: Commands
    #: Set by `launchers/formulas.py`, which sits above this module.
    planner: Callable[..., FormulaPlan]
    #: A `guard.Guard`, on a driver that we have not tested.
    guard: Any = None

    def __init__(self, id: str, kind: str, handle: Any, traits: Traits, queue: Any = None) -> None:
        self.device = Device(id, handle.name.strip(), kind, self)
        self.traits = traits
        self.argument_bytes = traits.parameter_bytes - _RESERVED_ARGUMENT_BYTES
        self.has_float64 = self.traits.has_float64
        self.has_fast_float64 = traits.has_float64 and (
            kind == "cpu" or traits.compute_capability in _FAST_FLOAT64_CAPABILITIES
        )
        self.patience = 0 if traits.shares_host_memory else _PATIENCE
        self.context = cl.Context([handle]) if queue is None else queue.context
        self.queue = queue or cl.CommandQueue(
            self.context, handle, cl.command_queue_properties.PROFILING_ENABLE
        )
        self.sharing = Sharing(self)
        self.commands = Commands(self)
        #: `launch(kernel, groups, group_size, *args)`, with arguments as `Queue.launch` describes them.
        self.launch = self.commands.launch
        self.pool = Pool(self.context, self.queue, traits, self.finish)
        self.works_in_place = traits.shares_host_memory
        self.max_elements = max(traits.max_buffer_bytes, _MAX_UNSTORED)
        self._transfers = Transfers(self.queue, traits, self.commands)
        options = ["-w", *(["-cl-fp32-correctly-rounded-divide-sqrt"] if traits.exact_division else [])]
        if not traits.has_float64:  # some compilers refuse a literal such as 0.5 in a user's code
            options.append("-cl-single-precision-constant")
        if "Oclgrind" in handle.platform.name:
            options += _OCLGRIND_OPTIONS
        self._programs = Programs(self.context, handle, options)
        # Kernels still running at exit would use memory that Python is freeing.
        atexit.register(self._close)
        #: What a forked child has no more use for, but must not release.
        self.abandoned_memory: list[Any] = []
        self._start_caches()

    def _start_caches(self) -> None:
        """Make what depends on the traits. A forked child must not use it."""
        self._reduce_plan = lru_cache(_MAX_KERNELS)(partial(reduce_plan.plan, self.traits))
        self._kernels = lru_cache(_MAX_KERNELS)(self._build)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._abandon)

    def _close(self) -> None:
        if not self.is_abandoned:
            self.commands.close()

    def _abandon(self) -> None:
        """In a forked child the driver's threads are gone, so any call to it may hang, even a release."""
        self.is_abandoned = True
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # so that nothing is released at exit

    def check_size(self, nbytes: int) -> None:
        self.check_process()
        self.pool.check_size(nbytes)

    def upload(self, target: View, data: NDArray[Any]) -> None:
        self.check_process()
        if data.size:
            start = target.offset * target.dtype.itemsize
            if recordings and (active := recording.current()):
                return replay.copy(active, self, self.constant(data).storage, target.storage.mem, start)
            try:
                with self.sharing.ordered((mem := target.storage.mem,)):
                    self._transfers.upload(mem, start, self.sharing.apart_from(mem, data).view(np.uint8))
            except cl.Error as error:
                raise translated(error, f"copy {data.nbytes:,} bytes to {self.device}") from error
            profiling.count_transfer(to_device=data.nbytes)
            thrift.note_transfer(False)

    def download(self, source: View, data: NDArray[Any]) -> None:
        self.check_process()
        if data.size:
            if recordings:
                recording.refuse_read()
            start = source.offset * source.dtype.itemsize
            try:
                with self.sharing.ordered((mem := source.storage.mem,)):
                    self._transfers.download(mem, start, data.view(np.uint8))
            except cl.Error as error:
                raise translated(error, f"copy {data.nbytes:,} bytes from {self.device}") from error
            profiling.count_transfer(to_host=data.nbytes)
            thrift.note_transfer(True)

    def finish(self) -> None:
        self.check_process()
        profiling.count_wait()
        try:
            self.commands.finish()
        except cl.Error as error:
            raise translated(error, f"finish the work on {self.device}") from error

    def surrender(self, storage: TensorStorage) -> NDArray[Any]:
        if not self.traits.shares_host_memory:
            return super().surrender(storage)
        self.finish()  # the storage keeps its buffer, which is this same memory
        memory: NDArray[Any] = storage.mem.hostbuf[: storage.nbytes].view(storage.dtype)
        return memory

    def implementation(self, primitive: Primitive[P, R]) -> Callable[Concatenate[Any, P], R]:
        self.check_process()
        return primitive.launcher if self.guard is None else partial(self.guard.run, primitive)

    def fuses_rows(self, rows: int, length: int, interleaved: int, dtype: DType) -> bool:
        return self._reduce_plan(rows, length, interleaved, dtype).fusable

    def owns(self, context: object) -> bool:
        return isinstance(context, cl.Context) and context == self.context

    def constant(self, values: NDArray[Any]) -> View:
        """A table for a launch plan to keep, such as twiddle factors."""
        with recording.acting_for(None):
            view = self.empty(values.shape, values.dtype)
            self.upload(view, np.ascontiguousarray(values).ravel())
        return view

    def kernel(
        self, file: str, name: str, parts: Parts = (), /, *, wide: bool = False, **defines: object
    ) -> Kernel:
        """The kernel `name` from a file in `kernels_cl/`, compiled at most once.

        Its source is `common.cl`, then `parts` (each once), then `defines`, then the file. `wide` makes
        `idx_t` 64 bits. Kernels that differ only in `name` share one compilation.
        """
        return self._kernels(file, name, parts, wide or self.traits.always_wide, tuple(defines.items()))

    def _build(
        self, file: str, name: str, parts: Parts, wide: bool, defines: tuple[tuple[str, object], ...]
    ) -> Kernel:
        device = {"WIDE": wide, "GPU_SHAPED": self.traits.gpu_shaped, "NVIDIA": self.traits.nvidia}
        try:
            with profiling.preparing():
                source = assemble(device, parts, dict(defines), file)
                if self.traits.loses_struct_copies:
                    source = with_volatile_members(source)
                return new_kernel(self._programs.get(source), name, wide)
        except cl.Error as error:
            raise translated(error, f"build the kernel {name} for {self.device}") from error

    def plan(
        self, structure: Structure, targets: tuple[tuple[DType, Layout], ...], wide: bool
    ) -> FormulaPlan:
        """The launches that write a formula of this structure to views of these dtypes and layouts."""
        return self.planner(self, structure, targets, wide)

    def record_launch(
        self, active: Recording, kernel: Kernel, groups: Any, group_size: Any, args: Any
    ) -> None:
        replay.add_launch(active, self, kernel, groups, group_size, args)

    def run_in_place(self, label: str, views: Sequence[View], function: Callable[..., Any]) -> None:
        """Call `function` with the views as ndarrays over their buffers, on a device that shares host memory.

        NumPy's BLAS or sort is then the kernel, and counts as one launch, called `label`. It must write only
        to new storages. Other threads carry on meanwhile, so formulas that were made earlier are void.
        """
        mems = [view.storage.mem for view in views]
        places = [View(_NOWHERE, view.dtype, view.layout, view.offset) for view in views]
        held = [view.storage.lease for view in views]

        def run() -> None:
            with self.sharing.mapped(mems) as memories, np.errstate(all="ignore"):
                started = time.perf_counter()
                function(*map(View.over, places, memories))
                seconds = time.perf_counter() - started
            profiling.count_launch(label, lambda: seconds)

        if recordings and (active := recording.current()):
            replay.keep(active, self, mems)
            active.steps.append(run)
        self.commands.stop_noting()  # other threads are about to launch
        without_lock(run)
        del held
