"""Run SciPy's own tests, from the installed wheel, on `gputensor.scipy` with every size on the device.

Only the tests that call one of our functions are counted. A failure that no list in `expected/` explains
fails the run. `on_device.py` says how the calls reach us.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import scipy

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
from outside_suites import Outcome, outcome_of, rate, read_expected, summarise  # noqa: E402

SCIPY = Path(scipy.__file__).parent
#: For each of our modules, the folders of SciPy's with the files that test what it has.
_MODULES = {
    "ndimage": {"ndimage": "datatypes filters interpolation measurements morphology splines"},
    "signal": {"signal": "savitzky_golay signaltools spectral upfirdn"},
    "fft": {"fft": "basic real_transforms"},
    "interpolate": {"interpolate": "interpolate polyint rgi"},
    "spatial.distance": {"spatial": "distance"},
    "sparse": {"sparse": "base"},
    "sparse.linalg": {"sparse/linalg/_isolve": "iterative lsqr", "sparse/linalg/_eigen/arpack": "arpack"},
    "linalg": {"linalg": "basic decomp decomp_cholesky decomp_lu matfuncs"},
}
FILES = {
    f"{folder}/{name}": module
    for module, folders in _MODULES.items()
    for folder, names in folders.items()
    for name in names.split()
}
#: The tests that are not run, each with its reason.
LEFT_OUT = {
    "ndimage/datatypes::test_map_coordinates_dts": "It tries every pair of dtypes, and each compiles anew.",
    "fft/basic::TestFFT::test_identity_extensive": "It tries 511 lengths, and each compiles its own kernels.",
}


def run_file(file: str, options: argparse.Namespace, reports: Path, calls: Counter[str]) -> list[Outcome]:
    folder, _, name = file.rpartition("/")
    report = reports / f"{file.replace('/', '-')}.xml"
    report.unlink(missing_ok=True)
    environment = os.environ | {"SUITE_MODULE": FILES[file], "SUITE_DEVICE": options.device}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    environment["PYTHONPATH"] = os.pathsep.join([str(HERE), str(HERE.parent), *sys.path[2:]])
    command = [sys.executable, "-P", "-m", "pytest", str(SCIPY / folder / "tests" / f"test_{name}.py"), "-q"]
    command += ["-c", os.devnull, f"--rootdir={SCIPY}", f"--confcutdir={SCIPY}", "-p", "no:cacheprovider"]
    command += ["-p", "on_device", "-m", "not slow and not xslow", "-k", options.k, "--tb=short"]
    command += ["--disable-warnings", f"--junitxml={report}", "-o", "junit_family=legacy"]
    command += ["-p", "xdist", "-n", str(options.n)] if options.n else []
    for test in LEFT_OUT:
        if test.startswith(f"{file}::"):
            command.append(f"--deselect={folder}/tests/test_{name}.py{test.removeprefix(file)}")
    log = report.with_suffix(".log")
    with log.open("w") as output:
        code = subprocess.call(command, cwd=reports, env=environment, stdout=output, stderr=subprocess.STDOUT)
    if code not in (0, 1, 5) or not report.exists():  # 1: some failed; 5: none was selected
        return [Outcome(file, "failed", f"pytest ended with code {code}: {log.read_text()[-2000:]}")]
    outcomes = []
    for case in ElementTree.parse(report).iter("testcase"):
        made = Counter({each.get("name"): int(each.get("value")) for each in case.iter("property")})
        outcome = outcome_of(file, case)
        calls += made
        if made.total() or (outcome.kind == "failed" and not made):
            outcomes.append(outcome)
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="such as ndimage/filters, or ndimage; all by default")
    parser.add_argument("--device", default="native", help="or a variant of it, such as gpu-shaped")
    parser.add_argument("--reports", type=Path, help="keep pytest's output for each file in this folder")
    parser.add_argument("-k", default="", help="select tests by name, as pytest does")
    parser.add_argument("-n", type=int, default=0, help="share each file among this many processes")
    options = parser.parse_args()
    if unknown := set(options.files) - {*FILES, *_MODULES}:
        parser.error(f"unknown files {sorted(unknown)}; choose from {', '.join(FILES)}")
    files = [each for each in FILES if not options.files or {each, FILES[each]} & {*options.files}]
    expected = [line for file in sorted(HERE.glob("expected/*.txt")) for line in read_expected(file)]
    outcomes = []
    with tempfile.TemporaryDirectory() as scratch:
        reports = (options.reports or Path(scratch)).resolve()
        reports.mkdir(parents=True, exist_ok=True)
        for file in files:
            found = run_file(file, options, reports, calls := Counter())
            counts = f"{calls['ours']:,} calls ran, and {calls['fallbacks']:,} fell back"
            print(f"{file}: {rate(found)}; {counts}", flush=True)
            outcomes += found
    for test, reason in LEFT_OUT.items():
        if test.partition("::")[0] in files:
            print(f"Left out: {test}. {reason}")
    return 0 if summarise(outcomes, expected, f"SciPy {scipy.__version__}") else 1


if __name__ == "__main__":
    sys.exit(main())
