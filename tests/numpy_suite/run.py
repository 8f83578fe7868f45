"""Run NumPy's own tests, from the installed wheel, under `python -m gputensor`: `make numpy-suite`.

The runner takes the modules under its working directory for the user's, so each file runs from its own
folder, in a process of its own. A failure that `expected_failures.txt` does not explain fails the run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))
from outside_suites import Outcome, outcome_of, rate, read_expected, summarise

NUMPY = Path(np.__file__).parent
EXPECTED = Path(__file__).with_name("expected_failures.txt")

# The files that test what a user can call. Most others test NumPy's C API, its build, or its other dtypes.
_FOLDERS = {
    "_core": "api einsum function_base indexing item_selection multiarray numeric shape_base ufunc umath",
    "lib": "arraypad arraysetops function_base histograms index_tricks io nanfunctions polynomial shape_base "
    "stride_tricks twodim_base type_check",
    "linalg": "linalg",
    "fft": "helper pocketfft",
    "polynomial": "chebyshev classes hermite hermite_e laguerre legendre polynomial",
}
FILES = [f"{folder}/{name}" for folder, names in _FOLDERS.items() for name in names.split()]


def run_file(file: str, on_device: bool, reports: Path, selection: str) -> list[Outcome]:
    folder, name = file.split("/")
    report = reports / f"{folder}-{name}.xml"
    report.unlink(missing_ok=True)
    # Nothing is written into the installation, and NumPy skips its tests that need gigabytes.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "NPY_AVAILABLE_MEM": "1GB"}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    environment.pop("GPUTENSOR_MIN_DEVICE_SIZE", None)
    if on_device:
        environment["GPUTENSOR_MIN_DEVICE_SIZE"] = "0"
    command = [sys.executable, "-m", "gputensor", "-m", "pytest", f"test_{name}.py", "-q", "-m", "not slow"]
    command += ["-c", os.devnull, f"--rootdir={NUMPY}", f"--confcutdir={NUMPY}", "-p", "no:cacheprovider"]
    command += ["--tb=short", "--disable-warnings", f"--junitxml={report}"]
    command += ["-k", selection]
    log = report.with_suffix(".log")
    with log.open("w") as output:
        code = subprocess.call(
            command,
            cwd=NUMPY / folder / "tests",
            env=environment,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    if code not in (0, 1, 5) or not report.exists():  # 1: some failed; 5: none was selected
        return [Outcome(file, "failed", f"pytest ended with code {code}: {log.read_text()[-2000:]}")]
    return [outcome_of(file, case) for case in ElementTree.parse(report).iter("testcase")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="such as lib/arraypad, or lib for a folder; all by default")
    parser.add_argument("--on-device", action="store_true", help="send arrays of every size to the device")
    parser.add_argument("--reports", type=Path, help="keep pytest's output for each file in this folder")
    parser.add_argument("-k", default="", help="select tests by name, as pytest does")
    options = parser.parse_args()
    if unknown := set(options.files) - {*FILES, *_FOLDERS}:
        parser.error(f"unknown files {sorted(unknown)}; choose from {', '.join(FILES)}")
    files = [each for each in FILES if not options.files or {each, each.split("/")[0]} & {*options.files}]
    outcomes, expected = [], read_expected(EXPECTED, options.on_device)
    with tempfile.TemporaryDirectory() as scratch:
        reports = (options.reports or Path(scratch)).resolve()
        reports.mkdir(parents=True, exist_ok=True)
        for file in files:
            found = run_file(file, options.on_device, reports, options.k)
            print(f"{file}: {rate(found)}", flush=True)
            outcomes += found
    return 0 if summarise(outcomes, expected, f"NumPy {np.__version__}") else 1


if __name__ == "__main__":
    sys.exit(main())
