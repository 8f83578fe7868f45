"""Devices, their names, and which one is the default."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from gputensor.core.errors import DeviceError

_NAME = re.compile(r"host|cpu|gpu|opencl(:(\d+|cpu|gpu))?")


class Device:
    """A place where arrays live and kernels run. `str(device)` is a name that selects it."""

    __slots__ = ("_backend", "_id", "kind", "name")

    def __init__(self, id: str, name: str, kind: str, backend: Any) -> None:
        self._id = id
        self._backend = backend
        #: What the hardware calls itself.
        self.name = name
        #: "host", or the type of OpenCL device: "gpu", "cpu" or "accelerator".
        self.kind = kind

    @property
    def context(self) -> Any:
        """Its `pyopencl.Context`, or None for the host."""
        return getattr(self._backend, "context", None)

    @property
    def queue(self) -> Any:
        """The in-order `pyopencl.CommandQueue` that all of its work goes to, or None for the host."""
        return getattr(self._backend, "queue", None)

    def __str__(self) -> str:
        return self._id

    def __repr__(self) -> str:
        return f"Device({self._id!r}, name={self.name!r})"

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, str) and other == self._id)

    def __hash__(self) -> int:
        return hash(self._id)


DeviceLike = Device | str | None

#: As an argument, the best device even inside `use_device`, without looking for it yet. Not public.
BEST = "the best device"

#: What `use_device` has chosen in this thread.
chosen: ContextVar[Device | None] = ContextVar("device", default=None)
#: Its one item is the default for every thread, or None for the best. Until the environment is read it is "".
process_default: list[Device | str | None] = [""]
_finder: Callable[[str | None], Device]


def set_finder(finder: Callable[[str | None], Device]) -> None:
    """Let the back ends, which sit above this module, say which device a name means."""
    global _finder
    _finder = finder


def resolve(device: DeviceLike) -> Device:
    """The device with this name. None is the best one, whatever `use_device` says."""
    if isinstance(device, Device):
        return device if device.kind != "host" else _finder("host")
    if device is not None and not (isinstance(device, str) and _NAME.fullmatch(device)):
        raise DeviceError(
            f"unknown device {device!r}; expected a Device, 'host', 'cpu', 'gpu', 'opencl', 'opencl:cpu' "
            "or 'opencl:<number>'. Run `python -m gputensor --info` to list the devices."
        )
    return _finder(device)


def set_process_default(device: Device | None) -> None:
    """Make new arrays on this device in every thread, whatever the environment names. None undoes it."""
    process_default[0] = device or ""


def override_choices(device: Device) -> None:
    """Make this the default in place of any that was chosen, in a forked child that cannot use those."""
    chosen.set(None)
    set_process_default(device)


def requested(device: DeviceLike = None) -> Device | None:
    """The device for a new array, or None for the best one, which is not looked for until it is needed."""
    if device is BEST:
        return None
    if device is None:
        if process_default[0] == "":
            process_default[0] = os.environ.get("GPUTENSOR_DEVICE") or None
        device = chosen.get() or process_default[0]
    return None if device is None else resolve(device)


def default_device() -> Device:
    """The device that new arrays use: the best GPU, else an OpenCL CPU, else the host."""
    return resolve(requested())


@contextmanager
def use_device(device: Device | str) -> Iterator[Device]:
    """Make new arrays on this device, within the block and this thread."""
    resolved = resolve(device)
    token = chosen.set(resolved)
    try:
        yield resolved
    finally:
        chosen.reset(token)
