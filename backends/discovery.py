"""Finding devices by name. OpenCL starts here, and only when a name needs it."""

import os
import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gputensor.backends.base import Backend
from gputensor.backends.host import HOST
from gputensor.backends.recorded_host import RECORDED_HOST
from gputensor.core.device import Device, override_choices
from gputensor.core.errors import DeviceError
from gputensor.core.origins import caller_level
from gputensor.core.profiling import preparing
from gputensor.engine import hooks, recording, route, thrift
from gputensor.engine.lock import lock
from gputensor.engine.recording import recordings


@dataclass
class Candidate:
    """An OpenCL device that a driver lists, which is not yet a reason to trust it."""

    id: str
    kind: str
    name: str
    driver: str
    handle: Any = field(repr=False)

    @cached_property
    def outcome(self) -> Device | str:
        """The device once it has built and run a probe kernel, or why it could not."""
        from gputensor.backends.opencl.runtime import drivers

        return drivers.start(self.id, self.kind, self.handle)


class _State:
    def __init__(self) -> None:
        self.candidates: list[Candidate] | None = None
        self.found: dict[str | None, Device] = {}
        #: Why there are no candidates, if pyopencl itself is at fault.
        self.failure = ""
        self.started = False
        #: True in a child forked after OpenCL started, where any call to a driver may hang.
        self.forked = False


_state = _State()


def _after_fork() -> None:
    if _state.started:
        _state.forked = True
        override_choices(HOST.device)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def forked() -> bool:
    """Whether this process was forked after OpenCL started."""
    return _state.forked


def candidates() -> list[Candidate]:
    """Every device that a driver lists, best first."""
    with lock:
        if _state.forked:
            return []
        if _state.candidates is None:
            _state.started = True
            listed = enumerate(_listed())
            _state.candidates = [Candidate(f"opencl:{number}", *fields) for number, fields in listed]
        return _state.candidates


def _listed() -> list[tuple[str, str, str, Any]]:
    try:
        from gputensor.backends.opencl.runtime import drivers
    except Exception as error:  # it is missing, was built for another NumPy, or finds no OpenCL loader
        _state.failure = f"pyopencl could not be imported ({type(error).__name__}: {error})."
        return []
    return drivers.list_devices()


def why_none() -> str:
    """Why there is no candidate, or none of some kind."""
    return _state.failure or "No OpenCL driver lists such a device."


def driver_advice() -> list[str]:
    """What would give this machine a device, or the use of a GPU that is not listed."""
    from gputensor.backends.advice import advice

    gpus = [f"{each.name} {each.driver}" for each in candidates() if each.kind == "gpu"]
    has_device = any(not isinstance(vars(each).get("outcome"), str) for each in candidates())
    return [] if _state.failure else advice(gpus, has_device)


def devices() -> list[Device]:
    """Every usable device, best first. The host is always last."""
    with lock:
        outcomes = [candidate.outcome for candidate in candidates()]
    return [*(outcome for outcome in outcomes if isinstance(outcome, Device)), HOST.device]


def started() -> list[Backend]:
    """The back ends that may have work in flight."""
    outcomes = [] if _state.forked else [vars(each).get("outcome") for each in _state.candidates or []]
    partners = [] if _state.forked else [each for each in route.partners.values() if each is not None]
    return [*(outcome._backend for outcome in outcomes if isinstance(outcome, Device)), *partners]


def best_with_float64() -> Candidate | None:
    """The best usable OpenCL device that has float64."""
    with lock:
        usable = (each for each in candidates() if isinstance(each.outcome, Device))
        return next((each for each in usable if each.outcome._backend.has_float64), None)  # type: ignore[union-attr]


def find_partner(backend: Backend) -> None:
    """Start the back end that does float64 work for one that cannot, if any device can.

    It is not that other device's own back end, since what it makes must belong to this one.
    """
    from gputensor.backends.opencl.runtime import drivers

    with lock, preparing():
        if backend not in route.partners:
            best, partner = best_with_float64(), None
            if best and isinstance(twin := drivers.start(best.id, best.kind, best.handle), Device):
                partner = twin._backend
                partner.device = backend.device
            route.partners[backend] = partner


def find(name: str | None) -> Device:
    """The device for a well-formed name. None is the best one."""
    if name in ("host", "cpu") or _state.forked:
        return _host()
    if name not in _state.found:
        hooks.load_functions()
        with lock:
            if name not in _state.found:
                # It is noted first, so that a notice comes once even where warnings are errors.
                with preparing():
                    _state.found[name], notice = _search(name)
                thrift.note_start(_state.found[name]._backend)
                if notice:
                    warnings.warn(notice, RuntimeWarning, stacklevel=caller_level())
    found = _state.found[name]
    return _host() if found is HOST.device else found


def _host() -> Device:
    return RECORDED_HOST.device if recordings and recording.current() else HOST.device


def _search(name: str | None) -> tuple[Device, str]:
    """The device, and a notice if it is not the one that the user would expect."""
    problems: list[str] = []
    for candidate in candidates():
        aliases = (None, "opencl", candidate.id, f"opencl:{candidate.kind}", candidate.kind)
        if name in aliases:
            if isinstance(candidate.outcome, Device):
                notice = f"{' '.join(problems)} Using {candidate.name}." if problems and name is None else ""
                return candidate.outcome, notice
            problems.append(f"{candidate.id} ({candidate.name}) is unusable: {candidate.outcome}.")
    reason = " ".join([*(problems or [why_none()]), *driver_advice()])
    if name is not None:
        raise DeviceError(f"cannot use device {name!r}. {reason}")
    return HOST.device, f"gputensor is running on the host, in NumPy. {reason}"
