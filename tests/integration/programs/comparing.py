"""Running a program of cases with and without the runner, and comparing what each case gives."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent
_SETTINGS = ("GPUTENSOR_SCALARS", "GPUTENSOR_MIN_DEVICE_SIZE", "GPUTENSOR_FALLBACK")


def python(folder, *arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in _SETTINGS} | variables
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def results_of(program, folder, *options, **variables):
    """By each case's name and arguments, its pickled result, or the text of its traceback."""
    for name in (program, "cases.py"):
        shutil.copy(FOLDER / name, folder)
    python(folder, *options, program, "results", **variables)
    return pickle.loads((folder / "results").read_bytes())


def result(outcome):
    assert isinstance(outcome, bytes), outcome
    return pickle.loads(outcome)


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, dict):
        assert_same([*got.items()], [*want.items()])
    elif isinstance(want, (list, tuple)):
        assert len(got) == len(want), (got, want)
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, (np.ndarray, np.number, float)):
        np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-9, strict=True)
    else:
        assert got == want


def assert_same_as_python(program, folder, subtests, **variables):
    """`python` comes second, and so also shows that the runner left nothing in a cache that it would load."""
    ours, pythons = results_of(program, folder, "-m", "gputensor", **variables), results_of(program, folder)
    assert len(ours) == len(pythons) > 0
    for case in pythons:
        with subtests.test(str(case)):
            want = result(pythons[case])
            assert_same(result(ours[case]), want)
