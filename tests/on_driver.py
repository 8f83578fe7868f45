"""Runs pytest on another OpenCL driver than the default: python tests/on_driver.py pocl tests/kernels

With --check in place of pytest's arguments, it runs the self-check there.
Where that driver is missing it says how to get it, and tests nothing. That is a failure if CI is set.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

PLATFORMS = {"pocl": "Portable Computing Language", "oclgrind": "Oclgrind", "rusticl": "rusticl"}
ADVICE = {
    "pocl": "Install it with `apt install pocl-opencl-icd`, `dnf install pocl` or `brew install pocl`.",
    "oclgrind": "Install it with `apt install oclgrind`, or from https://github.com/jrprice/Oclgrind.",
    "rusticl": "Install it with `apt install mesa-opencl-icd`, on Debian 13 or later.",
}
# What `oclgrind --check-api --data-races` sets. Its limit on errors is for the whole process.
OCLGRIND = {
    "OCLGRIND_CHECK_API": "1",
    "OCLGRIND_DATA_RACES": "1",
    "OCLGRIND_MAX_ERRORS": "1000000",
    "OCLGRIND_LOCAL_MEM_SIZE": str(48 << 10),
    "OCLGRIND_NUM_THREADS": "1",
}
# pyopencl asks every device for NVIDIA's version, and every loaded program for a kernel of this name.
_PYOPENCLS_PROBES = re.compile(
    r"Oclgrind - OpenCL runtime error detected\s+Function: "
    r"(clGetDeviceInfo\s+Error:\s+CL_INVALID_VALUE\s+For argument 'param_name'"
    r"|clCreateKernel\s+Error:\s+CL_INVALID_KERNEL_NAME\s+Kernel '_source' not found)"
)
_COMPILERS_TALLY = re.compile(r"^\d+ warnings? generated\.$", re.MULTILINE)
_FIND = """
import sys
import gputensor as gt
print(*[d for d in gt.devices() if d.queue and sys.argv[1] in d.queue.device.platform.name][:1])
"""


def without_chatter(report):
    """What a driver has printed, less what it prints when nothing is wrong."""
    return _COMPILERS_TALLY.sub("", _PYOPENCLS_PROBES.sub("", report)).strip()


def with_oclgrind(environment):
    """The environment in which the loader lists Oclgrind, whose library lies beside its program's folder."""
    program = shutil.which("oclgrind")
    root = Path(program).resolve().parents[1] if program else None
    patterns = ("lib*/liboclgrind-rt-icd.*", "lib*/oclgrind/liboclgrind-rt-icd.*")
    found = [str(path) for pattern in patterns for path in (root.glob(pattern) if root else ())]
    return environment | OCLGRIND | {"OCL_ICD_FILENAMES": found[0]} if found else environment


def main(driver, *arguments):
    environment = with_oclgrind(dict(os.environ)) if driver == "oclgrind" else dict(os.environ)
    environment.pop("GPUTENSOR_DEVICE", None)
    if driver == "rusticl":
        environment.setdefault("RUSTICL_ENABLE", "llvmpipe")
    search = subprocess.run(
        [sys.executable, "-P", "-c", _FIND, PLATFORMS[driver]],
        env=environment,
        capture_output=True,
        text=True,
    )
    if search.returncode:
        print(f"Listing the OpenCL devices failed:\n{search.stderr}", file=sys.stderr)
        return 1
    if not (device := search.stdout.strip()):
        print(f"NOT RUN: the tests on {driver}, which has no working device here. {ADVICE[driver]}")
        return 1 if os.environ.get("CI") else 0
    environment = {"KERNEL_TEST_BITS": "32", **environment, "GPUTENSOR_DEVICE": device}
    # What a worker's driver prints between tests is not captured by pytest.
    program = ("-P", "-m", "gputensor") if arguments == ("--check",) else ("-m", "pytest")
    command = [sys.executable, *program, *arguments]
    run = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True, errors="replace")
    if report := without_chatter(run.stderr):
        print(report, file=sys.stderr)
    return run.returncode


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in PLATFORMS:
        sys.exit(f"usage: on_driver.py {'|'.join(PLATFORMS)} [pytest's arguments]")
    sys.exit(main(*sys.argv[1:]))
