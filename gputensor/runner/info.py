"""`python -m gputensor --info` and `--check`: the devices, what any needs, and whether its kernels work."""

import textwrap
import warnings
from collections.abc import Iterator
from importlib import metadata

from gputensor.backends import discovery
from gputensor.core.device import default_device
from gputensor.core.errors import DeviceError


def _version(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"{package} (not installed)"


def _describe_devices() -> Iterator[str]:
    candidates = discovery.candidates()
    for candidate in candidates:
        yield f"  {candidate.id:<10}{candidate.name} ({candidate.kind}; driver: {candidate.driver})"
        if isinstance(candidate.outcome, str):
            yield f"  {'':<10}unusable: {candidate.outcome}"
    yield f"  {'host':<10}NumPy, which needs no driver"
    if not candidates:
        yield discovery.why_none()


def _describe_default() -> str:
    try:
        with warnings.catch_warnings(action="ignore"):  # they would repeat the list
            device = default_device()
    except DeviceError as error:
        return f"none, because of GPUTENSOR_DEVICE: {error}"
    if device._backend.has_float64:
        return f"{device} ({device.name})"
    other = discovery.best_with_float64()
    place = f"on {other.id} ({other.name})" if other else "in NumPy on the host"
    return f"{device} ({device.name}). It has no float64, so such work runs {place}."


def _print_versions(*others: str) -> None:
    print(", ".join(map(_version, ("gputensor", "numpy", "pyopencl", *others))))


def print_check() -> bool:
    """Run the self-check on the default device. Returns whether it has passed."""
    _print_versions("scipy")
    try:
        device = default_device()
    except DeviceError as error:
        print(error)
        return False
    if device.kind == "host":
        print("The default device is the host, which has no kernels to check. --info says why.")
        return False
    from gputensor.checks.report import print_report

    return print_report(device._backend)


def print_info() -> None:
    _print_versions()
    print("\nDevices, best first:")
    for line in _describe_devices():
        print(line, flush=True)  # if a driver crashes in its probe, the last line names it
    print(f"\nDefault: {_describe_default()}")
    print("Choose another with GPUTENSOR_DEVICE=<name> or gt.use_device(<name>).")
    for advice in discovery.driver_advice():
        print("\n" + textwrap.fill(advice, 100, break_long_words=False, break_on_hyphens=False))
