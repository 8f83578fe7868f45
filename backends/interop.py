"""The way in for what only OpenCL offers: users' queues, buffers and code. It imports pyopencl late."""

from types import ModuleType
from typing import Any

from gputensor.backends import discovery
from gputensor.core.device import Device, default_device, resolve
from gputensor.core.errors import DeviceError
from gputensor.engine.lock import lock

#: The device made for each of the user's queues, which pyopencl hashes by their handles.
_adopted: dict[Any, Device] = {}


def arrays() -> ModuleType:
    """The module that converts pyopencl's arrays."""
    from gputensor.backends.opencl.runtime import arrays

    return arrays


def user_kernels() -> ModuleType:
    """The module that builds users' code."""
    from gputensor.backends.opencl.runtime import user_kernels

    return user_kernels


def _check_process() -> None:
    if discovery.forked():
        raise DeviceError("a forked child cannot use OpenCL. Start processes with multiprocessing's 'spawn'.")


def runner(home: Device | None) -> Device:
    """The device that runs OpenCL C for arrays of this home. For the host's, that is the default one."""
    _check_process()
    for choice in (lambda: resolve(home), default_device):
        if (device := choice()).kind != "host":
            return device
    return resolve("opencl")


def _in_context(context: Any) -> list[Device]:
    return [backend.device for backend in discovery.started() if backend.owns(context)]


def device_for(context: Any, queue: Any, *, exact: bool) -> Device:
    """The device for a queue, or with None for a context. Unless `exact`, any in that context will do."""
    _check_process()
    with lock:
        known = _in_context(context)
        for device in known:
            if queue is not None and (device.queue == queue or _adopted.get(queue) is device):
                return device
        for device in known:
            if queue is None or (not exact and device.queue.device == queue.device):
                return device
        from gputensor.backends.opencl.runtime import drivers

        candidates = discovery.candidates()
        ours = drivers.in_order_queue(context, queue)
        candidate = discovery.Candidate(f"opencl:{len(candidates)}", *drivers.describe(ours.device))
        outcome = vars(candidate)["outcome"] = drivers.start(
            candidate.id, candidate.kind, ours.device, queue=ours
        )
        if not isinstance(outcome, Device):
            raise DeviceError(f"cannot use {candidate.name}: {outcome}")
        candidates.append(candidate)
        if queue is not None:
            _adopted[queue] = outcome
        return outcome
