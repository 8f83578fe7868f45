"""Whether a family of kernels gives NumPy's answers on a driver that we have not tested.

A child process finds that out, in `gputensor.checks.worker`, so a crash or a hang ends only the child. The
verdict is kept on disk, under a key of the device, its driver, the shape of the kernels and our own source.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
from functools import cache
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from gputensor.backends.opencl.runtime import compiler_settings
from gputensor.backends.opencl.runtime.traits import Traits, device_kind
from gputensor.core.cache import cache_folder, write_whole

PASSED, FAILED = "passed", "FAILED"
#: The check could not be made, so the kernels are not used. It is tried again by the next process.
UNCHECKED = "not checked"
#: No case reaches the family, which this device has no use for, or which only SciPy's functions call.
NO_CASE = "no case"
#: This and a number of bytes, in place of a family, asks whether a buffer of that size works.
BUFFER = "buffer-"
#: It starts each line that the child writes for us. A driver may write others.
MARK = "gputensor-check "
#: The longest that one case may take, compiling included.
CASE_SECONDS = 120
# The child ends itself when a case takes too long. This is for one that cannot.
_FAMILY_SECONDS = 3600
_CHILD = (
    "import json, sys; request = json.load(sys.stdin); sys.path[:] = request.pop('path'); "
    "from gputensor.checks.worker import main; main(**request)"
)
# A user or the system sends these, so they say nothing of the driver.
_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP")

# The drivers on which the test suite passes: the platform, the kind of device, and how the version starts.
_TESTED = (
    ("Intel(R) OpenCL", "cpu", r"2024\.18\.12\.|2026\.22\.11\."),  # intel-opencl-rt 2025.0.4 and 2026.2.1
    ("Portable Computing Language", "cpu", r"3\.1\b"),
    ("NVIDIA CUDA", "gpu", r"580\."),
    ("Oclgrind", "gpu", r""),
)
# The one architecture of NVIDIA's that is tested.
_HOPPER = 90


class Verdict(NamedTuple):
    outcome: str
    #: How many cases passed, or what went wrong.
    detail: str

    @property
    def allows_kernels(self) -> bool:
        return self.outcome in (PASSED, NO_CASE)


def is_tested(device: Any, traits: Traits) -> bool:
    """Whether the test suite passes on this pyopencl device's driver, at this version."""
    found = device.platform.name.strip(), device_kind(device)
    return traits.compute_capability in (0, _HOPPER) and any(
        found == (platform, kind) and re.match(version, device.driver_version)
        for platform, kind, version in _TESTED
    )


def identity(device: Any) -> list[str]:
    """What another process can find a pyopencl device by."""
    return [device.platform.name, device.platform.version, device.name, device.driver_version]


@cache
def _source_digest() -> str:
    """It covers the kernels, all that launches them, and the cases."""
    folders = (Path(__file__).parents[1], Path(str(resources.files("gputensor.checks"))))
    kernels = Path(str(resources.files("gputensor.kernels_cl").joinpath("common.cl"))).parent
    files = [*kernels.rglob("*.cl"), *(file for folder in folders for file in folder.rglob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


def _path(device: Any, traits: Traits, family: str) -> Path:
    # Some drivers report the memory that is free.
    shape = dataclasses.replace(traits, memory_bytes=0, max_buffer_bytes=0)
    has_scipy = "scipy" in sys.modules or find_spec("scipy") is not None  # which some families' cases need
    key = repr((identity(device), shape, has_scipy, compiler_settings.fingerprint(), _source_digest()))
    return cache_folder() / "verdicts" / f"{family}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"


def verdict_on(device: Any, traits: Traits, family: str) -> Verdict:
    """The verdict that is on disk, or else that of a new check."""
    with contextlib.suppress(OSError, ImportError, ValueError, TypeError):
        kept = Verdict(*json.loads(_path(device, traits, family).read_bytes()))
        if kept.outcome in (PASSED, FAILED, NO_CASE):
            return kept
    return check(device, traits, family)


def check(device: Any, traits: Traits, family: str) -> Verdict:
    """Run a family's cases in a child process, and keep the verdict."""
    verdict = _ask_child(device, traits, family)
    if verdict.outcome != UNCHECKED:
        with contextlib.suppress(OSError):
            path = _path(device, traits, family)
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, json.dumps(verdict).encode())
    return verdict


def _ask_child(device: Any, traits: Traits, family: str) -> Verdict:
    # In a frozen or embedding application, the executable is the application itself.
    if getattr(sys, "frozen", False) or "python" not in Path(sys.executable or "").name.lower():
        return Verdict(UNCHECKED, "there is no Python to start")
    # Python's own modules come first, or a file of the user's such as resource.py would run in their place.
    library = sysconfig.get_path("stdlib")
    folders = [library, os.path.join(library, "lib-dynload"), *sys.path]
    request = {
        "path": [each for each in folders if isinstance(each, str)],
        "identity": identity(device),
        "traits": dataclasses.asdict(traits),
        "family": family,
        "seconds": CASE_SECONDS,
    }
    settings = {
        name: value
        for name, value in os.environ.items()
        if name == "GPUTENSOR_CACHE_DIR" or not name.startswith("GPUTENSOR_")
    }
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", _CHILD],
            input=json.dumps(request),
            env=settings,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_FAMILY_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return Verdict(UNCHECKED, f"its process did not start or end ({type(error).__name__})")
    return _verdict_of(child)


def _verdict_of(child: subprocess.CompletedProcess[str]) -> Verdict:
    """The child writes ["case", name] before it runs one in kernels, and last of all its verdict."""
    lines = re.findall(f"{MARK}(.*)\n", child.stdout)
    word, detail = json.loads(lines[-1]) if lines else ("", "")
    if word in (PASSED, FAILED, UNCHECKED, NO_CASE):
        return Verdict(word, detail)
    names = {-number: number.name for number in signal.Signals}
    ending = names.get(child.returncode, f"status {child.returncode}")
    if word != "case" or ending in _FROM_OUTSIDE:
        last_words = child.stderr.strip().rpartition("\n")[2][:200]
        return Verdict(UNCHECKED, f"its process ended with {ending}{last_words and ': '}{last_words}")
    if "Timeout (" in child.stderr:  # which is how faulthandler starts
        return Verdict(FAILED, f"the case {detail!r} hung")
    return Verdict(FAILED, f"the case {detail!r} crashed, with {ending}")
