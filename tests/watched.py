"""Devices with fixed traits that note each launch, and hold it to the limits that those traits state."""

import dataclasses
import re
from functools import cache
from typing import NamedTuple

import pyopencl as cl
from strict import enforce_limits
from support import make_device

from gputensor.backends.opencl.codegen.source import assemble, read
from gputensor.backends.opencl.runtime.backend import _OCLGRIND_OPTIONS, OpenCLBackend
from gputensor.backends.opencl.runtime.drivers import in_order_queue
from gputensor.backends.opencl.runtime.programs import Programs
from gputensor.backends.opencl.runtime.traits import _works_in_place

# A plan follows from these alone, so a case reaches the same kernels on every machine.
_PORTABLE = {"nvidia": False, "compute_units": 2, "parameter_bytes": 1024}
_GPU = {**_PORTABLE, "gpu_shaped": True, "shares_host_memory": False, "vectorises_work_items": False}
SHAPES = {
    "cpu": {**_PORTABLE, "gpu_shaped": False, "max_group_size": 256, "vectorises_work_items": True},
    "gpu": {**_GPU, "max_group_size": 256, "local_bytes": 32 << 10},
    "big_gpu": {**_GPU, "max_group_size": 1024, "local_bytes": 48 << 10, "compute_units": 8},
    "nvidia": {},
    "hopper": {},
}


class Launch(NamedTuple):
    name: str
    source: str
    #: The names of all the kernels in its program.
    neighbours: list[str]

    def fits(self, wanted):
        """Whether it is the kernel "[file:]name [DEFINE=value ...]"."""
        kernel, *defines = wanted.split()
        file, _, name = kernel.rpartition(":")
        lines = [f"#define {each.replace('=', ' ', 1)}\n" for each in defines]
        return name == self.name and all(text in self.source for text in (*lines, read(file) if file else ""))

    def __repr__(self):
        defines = re.findall(r"^#define ([A-Z_]+) (\d+|[A-Z_]+)$", self.source, re.MULTILINE)
        return " ".join([self.name, *(f"{name}={value}" for name, value in dict(defines).items())])


class WatchedBackend(OpenCLBackend):
    def __init__(self, *args):
        self.launches, self._sources = [], {}
        super().__init__(*args)
        enforce_limits(self)
        self._check, self.commands.observer = self.commands.observer, self._note

    def _build(self, file, name, parts, wide, defines):
        kernel = super()._build(file, name, parts, wide, defines)
        self._sources[kernel] = assemble({}, parts, dict(defines), file)
        return kernel

    def _note(self, kernel, *launch):
        names = kernel.handle.program.kernel_names.split(";")
        self.launches.append(Launch(kernel.label, self._sources[kernel], names))
        self._check(kernel, *launch)


def unsuited(shape):
    """Why the default device cannot take one of `SHAPES`, or None if it can."""
    real = make_device("native")._backend
    handle, traits = real.queue.device, real.traits
    if shape == "nvidia":
        return None if traits.nvidia else "it has inline PTX"
    if shape == "hopper":
        return None if traits.compute_capability == 90 else "it has the PTX of compute capability 9.0"
    if shape == "cpu":
        return None if handle.type & cl.device_type.CPU and _works_in_place(handle) else "it needs a CPU"
    fits = all(SHAPES[shape][name] <= getattr(traits, name) for name in ("max_group_size", "local_bytes"))
    return None if fits else "the device's limits are lower"


@cache
def watched_device(shape, wide, optimised=True):
    """The default OpenCL device in one of `SHAPES`. `wide` gives every kernel 64-bit addresses."""
    real = make_device("native")
    changes = {"shares_host_memory": shape == "cpu", "always_wide": wide, **SHAPES[shape]}
    traits = dataclasses.replace(real._backend.traits, **changes)
    queue = in_order_queue(real.context, None)  # a GPU allows only so many contexts
    backend = WatchedBackend(f"{real} as {shape}", real.kind, real.queue.device, traits, queue)
    if optimised and is_simulated():  # users get no optimiser there, but the cases run far faster with it
        options = [each for each in backend._programs._options if each not in _OCLGRIND_OPTIONS]
        backend._programs = Programs(backend.context, real.queue.device, options)
    return backend.device


def is_simulated():
    return "Oclgrind" in make_device("native").queue.device.platform.name
