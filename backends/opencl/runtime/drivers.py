"""Listing what the installed drivers offer, and proving that a device works."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from gputensor.backends.opencl import launchers, setting_variable
from gputensor.backends.opencl.runtime import pocl_cache
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.compiler_settings import without_added_options
from gputensor.backends.opencl.runtime.guard import guard_for
from gputensor.backends.opencl.runtime.traits import Traits, device_kind
from gputensor.core.device import Device
from gputensor.core.sizes import as_bytes
from gputensor.engine.recording import acting_for

_INTEL_LIBRARIES = ("libintelocl.so", "intelocl64.dll")
_VENDORS = "/etc/OpenCL/vendors"


def _register_cpu_extra() -> None:
    """Tell the loader about the `[cpu]` extra's driver, whose own .icd file holds a wrong path."""
    try:
        files = metadata.files("intel-opencl-rt") or []
    except metadata.PackageNotFoundError:
        return
    known = [path for path in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if path]
    found = [os.path.realpath(str(file.locate())) for file in files if file.name in _INTEL_LIBRARIES]
    os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys(known + found))


@contextmanager
def _without_blank_icd_files() -> Iterator[None]:
    """Hide .icd files that name no library, for which the loader loads itself until it crashes."""
    vendors = Path(os.environ.get("OCL_ICD_VENDORS") or _VENDORS)
    with ExitStack() as undo:
        with suppress(OSError):
            files = {file.name: file.read_bytes() for file in vendors.glob("*.icd")}
            sound = {name: text for name, text in files.items() if text[:1].strip(b"\0\r\n")}
            if len(sound) < len(files):
                folder = Path(undo.enter_context(tempfile.TemporaryDirectory()))
                for name, text in sound.items():
                    (folder / name).write_bytes(text)
                undo.enter_context(setting_variable("OCL_ICD_VENDORS", str(folder)))
        yield


def _merit(device: Any) -> tuple[bool, ...]:
    # Oclgrind claims every type, and is a simulator. Among CPU drivers, Intel's compiles and runs fastest.
    return (
        "Oclgrind" not in device.platform.name,
        device_kind(device) == "gpu",
        not device.host_unified_memory,
        device_kind(device) == "cpu" and "Intel" in device.platform.name,
        device.max_compute_units,
    )


def list_devices() -> list[tuple[str, str, str, Any]]:
    """The kind, name, driver and pyopencl handle of each device, best first."""
    _register_cpu_extra()
    found = []
    # An error is how the loader says that there is no driver, and a driver that it has no working device.
    with pocl_cache.chosen(), _without_blank_icd_files(), without_added_options(), suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error, UnicodeError):
                for d in platform.get_devices():
                    found.append((_merit(d), describe(d)))
    return [fields for _, fields in sorted(found, key=lambda each: each[0], reverse=True)]


def describe(device: Any) -> tuple[str, str, str, Any]:
    """A device's kind, name, driver and pyopencl handle."""
    return device_kind(device), device.name.strip(), f"{device.platform.name} {device.driver_version}", device


def in_order_queue(context: Any, queue: Any) -> Any:
    """The user's queue if it runs commands in order, as the pool relies on. Otherwise a new one beside it."""
    properties = cl.command_queue_properties
    if queue is not None and not queue.properties & properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
        return queue
    device = max(context.devices, key=_merit) if queue is None else queue.device
    return cl.CommandQueue(context, device, properties.PROFILING_ENABLE)


def _why_too_old(device: Any) -> str | None:
    """OpenCL C 1.1 builds the probe, but has no `static` functions, which every other kernel uses."""
    language = device.version if device.version.startswith("OpenCL 1.0") else device.opencl_c_version
    if old := re.match(r"OpenCL (?:C )?(1\.[01])\b", language):
        return f"its driver has OpenCL C {old[1]}, and gputensor's kernels need 1.2"
    return None


@acting_for(None)  # a device may first be needed inside a CommandBuffer's block
def start(id: str, kind: str, handle: Any, traits: Traits | None = None, queue: Any = None) -> Device | str:
    """The device, or why it is unusable. Some drivers list a device, then cannot build any kernel."""
    launchers.register()
    text = os.environ.get("GPUTENSOR_MEMORY_LIMIT")
    limit = as_bytes(text, "GPUTENSOR_MEMORY_LIMIT") if text else None
    try:
        if reason := _why_too_old(handle):
            return reason
        with without_added_options():  # a driver may read its settings as it makes the first context
            backend = OpenCLBackend(id, kind, handle, traits or Traits.of(handle), queue)
        answer, result = backend.empty((1,), np.dtype(np.int32)), np.zeros(1, np.int32)
        backend.launch(backend.kernel("probe.cl", "probe"), 1, 1, answer.storage.mem, 6)
        backend.download(answer, result)
    except Exception as error:
        return f"it failed to run a probe kernel ({' '.join(str(error.__cause__ or error).split())[:300]})"
    backend.pool.set_limit(limit)
    backend.guard = guard_for(backend)
    return backend.device if result[0] == 42 else "it gave a wrong answer in a probe kernel"
