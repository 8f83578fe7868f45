"""Real libraries under `python -m gputensor`, with `python` itself as the oracle.

The cases are in programs/. One process runs all those of a file, since the imports take long.
"""

import shutil

from integration.programs.comparing import FOLDER, assert_same_as_python, python, result, results_of


def test_libraries_work_as_under_python(tmp_path, subtests):
    shutil.copy(FOLDER / "compiled.pyx", tmp_path)
    python(tmp_path, "-m", "Cython.Build.Cythonize", "--inplace", "compiled.pyx", CFLAGS="-O0")
    assert_same_as_python("with_libraries.py", tmp_path, subtests)


def test_kernels_run_on_all_that_is_safe_to_take_over(tmp_path, subtests):
    outcomes = results_of("taking_over.py", tmp_path, "-m", "gputensor")
    assert outcomes
    for case, outcome in outcomes.items():
        with subtests.test(str(case)):
            got, want = result(outcome)
            assert got == want
