"""SciPy reads SCIPY_ARRAY_API when it is imported, so the tests of that mode get processes of their own."""

import os
import subprocess
import sys
from pathlib import Path


def run(*arguments, folder):
    environment = {name: value for name, value in os.environ.items() if name != "GPUTENSOR_SCALARS"}
    done = subprocess.run(
        [sys.executable, "-P", "-m", *map(str, arguments)],
        cwd=folder,
        env=environment | {"SCIPY_ARRAY_API": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_scipy_and_scikit_learn(tmp_path):
    run(
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name("in_array_api_mode.py"),
        folder=tmp_path,
    )


def test_an_unedited_script(tmp_path):
    (tmp_path / "script.py").write_text(
        "import numpy as np, scipy.stats\n"
        "x = np.arange(1.0, 9)\n"
        "result = scipy.stats.pearsonr(x, 2 * x).statistic\n"
        "print(type(result).__name__, f'{result:.3f}')\n"
    )
    assert run("gputensor", "script.py", folder=tmp_path).split() == ["TensorBuffer", "1.000"]
