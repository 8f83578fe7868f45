"""The self-check of one family of kernels. It runs in a child process, which a crash or a hang may end.

1. A survey runs the cases with NumPy in place of every kernel, to see which of them reach the family.
2. Those run again with the family's kernels. NumPy still stands in for all others, so a fault is its own.
3. Each result is compared with the case's reference.
"""

import contextlib
import faulthandler
import json
import os
import threading
import time
import warnings
from functools import cache
from typing import Any, NoReturn

import numpy as np

import gputensor as gt
from gputensor.backends.opencl.runtime import drivers, verdicts
from gputensor.backends.opencl.runtime.guard import FORMULAS, GroupTooLarge, Guard, Shaped, families
from gputensor.backends.opencl.runtime.traits import Traits, device_kind
from gputensor.backends.opencl.runtime.verdicts import FAILED, NO_CASE, PASSED, UNCHECKED, Verdict
from gputensor.checks import table
from gputensor.checks.table import Case
from gputensor.core.device import Device

# A race may show only now and then, and some launchers take another way from their third call.
_RUNS = 3
# OpenCL lets a division be this many units in the last place from NumPy's, and flush subnormal numbers.
_ULPS = 4
# The tolerance of a case that was written for float64, and runs in float32.
_SINGLE_TOLERANCE = 1e-2
# A process that takes less of a core than this is waiting for its device, and not for the processor.
_IDLE_SHARE = 0.02
# This ends a hang that holds the interpreter's lock, in which no thread of ours can run.
_LAST_RESORT_SECONDS = 600
_SINGLES = {np.dtype(np.float64): np.float32, np.dtype(np.complex128): np.complex64}


class _Trial(Guard):
    """Gives one family its kernels, or none, and notes which are asked for."""

    def __init__(self, backend: Any, family: str | None) -> None:
        super().__init__(backend)
        self._family = family
        self.reached: set[str] = set()

    def verdict(self, family: str, traits: Traits) -> Verdict:
        return Verdict(PASSED if family == self._family else FAILED, "")

    def chosen(self, family: str) -> Shaped | None:
        self.reached.add(family)
        return super().chosen(family)

    def _in_shape(self, traits: Traits) -> Shaped:
        shaped = super()._in_shape(traits)
        vars(shaped).pop("kernel", None)  # what `trial_device` has set is only for direct launches
        return shaped

    def notice(self, topic: str, text: str) -> None:
        """The parent gives the notices."""


class _DirectLaunch(Exception):
    """A case has asked for a kernel by another way than a primitive or a formula."""


def _no_kernel(*_: object, **__: object) -> NoReturn:
    raise _DirectLaunch


#: For each piece of hardware, the context that its trial devices share. A GPU allows only so many.
_contexts: dict[Any, Any] = {}


def _started(handle: Any, traits: Traits, name: str) -> Device:
    queue = drivers.in_order_queue(_contexts[handle], None) if handle in _contexts else None
    device = drivers.start(name, device_kind(handle), handle, traits, queue)
    if isinstance(device, str):
        raise gt.DeviceError(device)
    _contexts[handle] = device.context
    return device


def trial_device(handle: Any, traits: Traits, family: str | None) -> Device:
    """A device on which only this family has kernels."""
    device = _started(handle, traits, f"checked for {family}")
    backend: Any = device._backend
    backend.guard = _Trial(backend, family)
    backend.kernel = Shaped(backend, traits).kernel if family else _no_kernel
    return device


def _for_device(case: Case, traits: Traits) -> Case:
    """The case in single precision, if the device has no other."""
    doubles = [getattr(each, "dtype", None) in _SINGLES for each in case.operands]
    if traits.has_float64 or not any(doubles):
        return case
    operands = [x.astype(_SINGLES[x.dtype]) if d else x for x, d in zip(case.operands, doubles, strict=True)]
    return case._replace(operands=tuple(operands), tolerance=case.tolerance and _SINGLE_TOLERANCE)


def _arrays(results: Any) -> list[np.ndarray]:
    if isinstance(results, (tuple, list)):
        return [array for each in results for array in _arrays(each)]
    return [results.download() if isinstance(results, gt.TensorBuffer) else np.asarray(results)]


def _run(case: Case, device: Device) -> list[np.ndarray]:
    gt.config.min_device_size = 0
    with gt.use_device(device):
        return _arrays(case.function(*table.put(case.operands, device)))


def _suits(shape: str, traits: Traits) -> bool:
    if not traits.gpu_shaped or shape == "cpu":
        return not traits.gpu_shaped and shape == "cpu"
    return traits.nvidia or shape in ("gpu", "big_gpu")


@cache
def survey(device: Device, with_scipy: bool) -> list[tuple[Case, set[str]]]:
    """Each case for this shape of kernel, with the families that it checks. `device` is a trial of none."""
    backend: Any = device._backend
    every, found = families(), []
    for case in table.load(with_scipy):
        shapes = [shape for shape in case.kernels if _suits(shape, backend.traits)]
        if not shapes:
            continue
        backend.plans.clear()
        backend.guard.reached.clear()
        # Nearly every case has a formula in it somewhere, so those count only where it names their kernels.
        kernels = tuple(kernel for shape in shapes for kernel in case.kernels[shape])
        named = {family for family in every if any(kernel.startswith(family) for kernel in kernels)}
        try:
            _run(case := _for_device(case, backend.traits), device)
        except _DirectLaunch:
            found.append((case, named))
        except (MemoryError, gt.DeviceError, gt.DriverError):
            raise
        except Exception:  # a case that a new release of NumPy breaks must cost only its own families
            found.append((case, named | (backend.guard.reached - set(FORMULAS))))
        else:
            found.append((case, backend.guard.reached - (set(FORMULAS) - named)))
    return found


def cases_of(family: str, device: Device) -> list[Case]:
    """A family's cases. Those that need SciPy are only for the families that nothing else reaches."""
    for with_scipy in (False, True):
        if found := [case for case, checked in survey(device, with_scipy) if family in checked]:
            return found
    return []


def _difference(got: np.ndarray, want: np.ndarray, tolerance: float) -> str | None:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"gave {got.dtype}{list(got.shape)} for {want.dtype}{list(want.shape)}"
    if want.dtype.kind in "fc":
        limits = np.finfo(want.dtype)
        rtol, atol = max(tolerance, _ULPS * float(limits.eps)), max(tolerance, float(limits.smallest_normal))
        wrong = np.flatnonzero(~np.isclose(got, want, rtol, atol, equal_nan=True))
    else:
        wrong = np.flatnonzero(got != want)
    if not wrong.size:
        return None
    first = wrong[0]
    return (
        f"got {wrong.size} of {want.size} values wrong, such as {got.flat[first]!s} for {want.flat[first]!s}"
    )


def fault_in(case: Case, device: Device) -> str | None:
    """What is wrong with a case's results on a device, if anything."""
    with gt.use_device("host"):
        wanted = _arrays((case.reference or case.function)(*(each.copy() for each in case.operands)))
    for _ in range(_RUNS):
        try:
            results = _run(case, device)
        except GroupTooLarge:  # only a direct launch has no smaller shape to turn to
            return None
        except MemoryError:
            raise
        except Exception as error:
            return f"raised {type(error).__name__} ({' '.join(str(error.__cause__ or error).split())[:300]})"
        for got, want in zip(results, wanted, strict=True):
            if difference := _difference(got, want, case.tolerance):
                return difference
    return None


def _tell(word: str, detail: str) -> None:
    print(verdicts.MARK + json.dumps([word, detail]), flush=True)


def _finish(verdict: Verdict) -> NoReturn:
    _tell(*verdict)
    os._exit(0)  # a driver that has gone wrong may hang as it is released


def _watch(case: Case, seconds: float, done: threading.Event) -> None:
    """End the process if a case hangs. Time that other programs take from it does not count."""
    spent, before = 0.0, time.process_time()
    while not done.wait(1):
        busy = time.process_time() - before
        spent, before = spent + (1 if busy < _IDLE_SHARE else min(busy, 1)), before + busy
        if spent >= seconds:
            _finish(Verdict(FAILED, f"the case {case.name!r} took over {seconds} s"))


def _check_buffer(handle: Any, traits: Traits, nbytes: int) -> Verdict:
    """Whether kernels and copies reach all of one buffer."""
    device = _started(handle, traits, "checked for a buffer")
    backend: Any = device._backend
    backend.guard, backend.pool.trusted_bytes, gt.config.min_device_size = None, nbytes, 0
    count, last = nbytes // 8, -np.arange(4)
    _tell("case", "one buffer")
    try:
        gt.synchronize(numbers := gt.arange(count, dtype=np.int64, device=device))
        is_whole = int(numbers.sum()) % 2**64 == count * (count - 1) // 2 % 2**64
        backend.upload(numbers[-4:]._view, last)
        is_whole &= numbers[-5:].download().tolist() == [count - 5, *last] and int(numbers.min()) == -3
    except gt.DriverError as error:
        return Verdict(FAILED, f"the driver failed ({error.__cause__})")
    return Verdict(PASSED, "") if is_whole else Verdict(FAILED, "values were lost")


def _check(identity: list[str], traits: Traits, family: str, seconds: float) -> Verdict:
    handles = [handle for *_, handle in drivers.list_devices() if verdicts.identity(handle) == identity]
    if not handles:
        return Verdict(UNCHECKED, "another process does not find the device")
    if family.startswith(verdicts.BUFFER):
        return _check_buffer(handles[0], traits, int(family.removeprefix(verdicts.BUFFER)))
    cases = cases_of(family, trial_device(handles[0], traits, None))
    if not cases:
        return Verdict(NO_CASE, "it is not used on this device, or only with SciPy")
    device = trial_device(handles[0], traits, family)
    for case in cases:
        faulthandler.dump_traceback_later(_LAST_RESORT_SECONDS, exit=True)
        _tell("case", case.name)
        threading.Thread(target=_watch, args=(case, seconds, done := threading.Event())).start()
        fault = fault_in(case, device)
        done.set()
        if fault:
            return Verdict(FAILED, f"the case {case.name!r} {fault}")
    return Verdict(PASSED, f"{len(cases)} case{'s' * (len(cases) > 1)}")


def main(identity: list[str], traits: dict[str, Any], family: str, seconds: float) -> None:
    """Write the verdict for the parent, and end the process. A case may take `seconds`."""
    faulthandler.dump_traceback_later(_LAST_RESORT_SECONDS, exit=True)
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash must leave no file in the user's folder
    try:
        verdict = _check(identity, Traits(**traits), family, seconds)
    except Exception as error:  # such as a GPU that is full, or takes only one process
        verdict = Verdict(UNCHECKED, f"it raised {type(error).__name__} ({str(error)[:200]})")
    _finish(verdict)
