"""`python -m gputensor` and `%load_ext gputensor`, in real processes, with `python` itself as the oracle."""

import os
import re
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def project(tmp_path):
    """Write files, given by their paths without ".py", under the folder where `python` runs."""

    def write(**files):
        for name, text in files.items():
            path = tmp_path / f"{name}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text))

    return write


@pytest.fixture
def python(tmp_path):
    def run(*arguments, **variables):
        settings = ("GPUTENSOR_SCALARS", "GPUTENSOR_MIN_DEVICE_SIZE", "GPUTENSOR_FALLBACK")
        environment = {name: value for name, value in os.environ.items() if name not in settings} | variables
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.fixture
def output(python):
    """The words that a successful run under gputensor prints."""

    def run(*arguments, **variables):
        code, printed, errors = python("-m", "gputensor", *arguments, **variables)
        assert code == 0, errors
        return printed.split()

    return run


DESCRIBE = """
    import pickle, sys
    import numpy as np
    class Point: pass
    print(sys.argv, sys.path[0], __name__, __file__, __package__, __spec__ and __spec__.name)
    print(sorted(globals()))
    print(type(__loader__), type(pickle.loads(pickle.dumps(Point()))) is Point, np.arange(3).mean())
    sys.exit(3)
"""


@pytest.mark.parametrize("program", [["app/tool.py"], ["-m", "app.tool"], ["app"]], ids=" ".join)
def test_a_program_sees_what_it_would_under_python(project, python, program):
    project(**{"app/tool": DESCRIBE, "app/__main__": DESCRIBE})
    arguments = [*program, "--profile", "-m", "--", "-h"]
    assert python("-m", "gputensor", *arguments) == python(*arguments)


FAILURES = {
    "an error in an imported module": ["script.py", "import broken"],
    "an error under -m": ["-m", "script", "import importlib; importlib.import_module('broken')"],
    "a missing module": ["-c", "import numpy.missing"],
    "a syntax error": ["invalid.py"],
    "an interrupt": ["script.py", "raise KeyboardInterrupt"],
    "a warning for the importer": ["-c", "import warning; raise SystemExit('message')"],
    "a missing script": ["missing.py"],
    "a missing -m": ["-m", "missing"],
}


@pytest.mark.parametrize("arguments", FAILURES.values(), ids=FAILURES)
def test_a_program_fails_as_it_would_under_python(project, python, arguments):
    project(
        script="import sys\nexec(sys.argv[1])",
        broken="import numpy\n1 / 0",
        invalid="x = (",
        warning="import warnings\nwarnings.warn('old', DeprecationWarning, stacklevel=2)",
    )
    (code, _, errors), want = python("-m", "gputensor", *arguments), python(*arguments)
    assert (code, errors.splitlines()[-1]) == (want[0], want[2].splitlines()[-1])
    # Since 3.13 Python shows the source of a -c command, so only the frames are compared.
    frames = [[line for line in each.splitlines() if "File" in line] for each in (errors, want[2])]
    assert frames[0] == frames[1]
    assert "-c" in arguments or errors == want[2]
    assert errors.splitlines()[0] == want[2].splitlines()[0]


def test_every_form_of_import_is_ours_but_libraries_keep_numpy(project, output, tmp_path):
    which = "import numpy\nNAME = numpy.__spec__.name"
    installed = "app/.venv/lib/site-packages"
    project(**dict.fromkeys(("app/beside", "app/package/inner", f"{installed}/library"), which))
    project(**{"app/vendor/vendored": which, "app/vendor/vendored-1.dist-info/empty": "", "far/away": which})
    script = """
        import importlib, sys
        import numpy, numpy.linalg, numpy.lib.stride_tricks as tricks, numpy.ma as ma
        from numpy import fft, zeros
        from numpy.random import rand
        from numpy.typing import NDArray
        config = "mine"
        from numpy import *
        import away, beside, library, package.inner, vendored
        import gputensor.numpy as gt
        assert numpy is __import__("numpy") is importlib.import_module("numpy") is gt
        assert (tricks, fft, rand) == (gt.lib.stride_tricks, gt.fft, gt.random.rand)
        assert (zeros, ones, sys.modules["numpy"].__name__) == (gt.zeros, gt.ones, "numpy")
        exec("import numpy", names := {})
        assert names["numpy"] is gt and config == "mine" and ma is gt.ma
        print(beside.NAME, package.inner.NAME, library.NAME, vendored.NAME, away.NAME)
    """
    project(**{"app/script": script})
    path = os.pathsep.join(str(tmp_path / each) for each in (installed, "app/vendor", "far"))
    path += os.pathsep + os.environ.get("PYTHONPATH", "")  # gputensor itself may be there
    assert output("app/script.py", PYTHONPATH=path) == ["gputensor.numpy"] * 2 + ["numpy"] * 2 + [
        "gputensor.numpy"
    ]


def test_scalars_are_numpys_unless_the_environment_says_otherwise(output):
    command = "-c", "import numpy; print(type(numpy.ones(2).sum()).__name__)"
    assert output(*command) == ["float64"]
    assert output(*command, GPUTENSOR_SCALARS="device") == ["TensorBuffer"]


def test_multiprocessing_children_get_the_namespace(project, output):
    project(
        script="""
        import multiprocessing
        import numpy as np
        def work(x):
            return np.__spec__.name, type(x.sum()).__name__, np.ones(1 << 17).sum() + x
        if __name__ == "__main__":
            np.ones(1 << 17).sum()
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(*pool.apply(work, (np.ones(1),)))
        """
    )
    assert output("script.py") == ["gputensor.numpy", "float64", "[131073.]"] * 3


def test_small_arrays_compile_nothing_and_never_start_opencl(no_device_named, project, output):
    project(
        script="""
        import sys
        import numpy as np
        import gputensor as gt
        with gt.profile() as profile:
            x = np.random.default_rng(0).normal(size=(8, 8)) + np.eye(8) * np.linspace(0, 1, 8)
            x[x < 0] = np.r_[x[0], 1].max()
            np.linalg.svd(np.sort(x @ x.T)), np.fft.rfft(x), np.mgrid[:3, :3], str(x), np.where(x > 1, x, 0)
        print(isinstance(x, gt.TensorBuffer), profile.compiles, "pyopencl" in sys.modules)
        """
    )
    assert output("script.py") == ["True", "0", "False"]


def test_a_second_run_takes_its_kernels_from_disk(native, project, output, tmp_path):
    project(
        script="""
        import numpy as np
        import gputensor as gt
        with gt.profile() as profile:
            total = (np.arange(1 << 17) % 3).sum()
        print(total, profile.launches, profile.compiles)
        """
    )
    cache = tmp_path / "cache"

    def run():
        printed = output("script.py", GPUTENSOR_CACHE_DIR=str(cache))
        return printed, {
            path: path.stat().st_mtime_ns for path in cache.rglob("*") if path.suffix in (".bin", ".so")
        }

    (first, kept), (second, later) = run(), run()
    assert first[:2] == second[:2] and kept and later == kept
    # PoCL keeps its own files, and does not say whether it has used them.
    is_pocl = "Portable" in native.queue.device.platform.name
    assert int(first[2]) > 0 and second[2] == (first[2] if is_pocl else "0")


def test_profile_charges_each_line(project, python):
    project(
        helper="import time\ndef wait():\n    time.sleep(0.05)",
        script="""\
        import numpy as np, helper
        x = np.random.rand(1 << 17)
        total = (x * 2).sum()
        np.polyder(x)
        helper.wait()
        raise SystemExit(4)
        """,
    )
    code, _, table = python("-m", "gputensor", "--profile", "script.py", GPUTENSOR_FALLBACK="allow")
    header, *rows = table.strip().splitlines()

    def cell(line, column):
        (row,) = (row for row in rows if f" {line} " in row)
        return row[: header.index(column) + len(column)].rpartition("  ")[2]

    assert code == 4
    assert cell("script.py:3", "bytes to host")
    assert int(cell("script.py:3", "launches")) > 0
    assert cell("script.py:4", "fallbacks").startswith("polyder")
    assert float(cell("helper.py:3", "wall ms").replace(",", "")) >= 50


def test_the_ipython_extension(project, python, tmp_path):
    project(beside="import numpy")
    cells = """
        %load_ext gputensor
        import numpy as np, beside, matplotlib.cbook as library
        print(*(each.__spec__.name for each in (np, beside.numpy, library.np)))
        print(type(np.ones(2).sum()).__name__)
        %unload_ext gputensor
        import numpy
        print(numpy.__spec__.name)
    """
    arguments = "-m", "IPython", "--colors=nocolor", "--HistoryManager.enabled=False", "-c"
    _, printed, errors = python(*arguments, textwrap.dedent(cells), IPYTHONDIR=str(tmp_path / "ipython"))
    assert printed.split() == ["gputensor.numpy", "gputensor.numpy", "numpy", "float64", "numpy"], errors


def test_cells_have_the_boundary(python, tmp_path):
    cells = """
        %load_ext gputensor
        import asyncio, cv2, numpy as np, gputensor as gt
        x = await asyncio.sleep(0, np.zeros((300, 300), np.uint8))
        def draw(canvas):
            cv2.line(canvas, (0, 0), (9, 0), 1)
        %timeit -q -n1 -r1 draw(x); cv2.line(x, (0, 1), (4, 1), 1)
        with gt.profile() as profile:
            total = (cv2.transpose(x) * 2).sum()
        print(total, profile.launches > 0, type(x) is np.ndarray)
    """
    first, second = textwrap.dedent(cells).strip().split("\n", 1)
    source = "import sys, IPython\nshell = IPython.InteractiveShell.instance()\n"
    source += "for cell in sys.argv[1:]: shell.run_cell(cell).raise_error()"
    _, printed, errors = python("-c", source, first, second, IPYTHONDIR=str(tmp_path / "ipython"))
    assert printed.split() == ["30", "True", "True"], printed + errors


CHOICES = {
    "": [True, True, False],
    "--exclude beside --include library": [False, True, True],
    "--exclude sibling --include site-packages": [True, False, True],
    "--exclude=package.inner --exclude=app/beside.py": [False, False, False],
}


@pytest.mark.parametrize("options", CHOICES)
def test_include_and_exclude_name_modules_or_folders(project, output, options):
    which = "import numpy\nIS_OURS = numpy.__spec__.name != 'numpy'"
    project(**dict.fromkeys(("app/beside", "sibling/package/inner", "site-packages/library"), which))
    script = """
        import sys
        sys.path += ["app/../sibling", "site-packages"]
        import beside, library, package.inner
        print(beside.IS_OURS, package.inner.IS_OURS, library.IS_OURS)
    """
    project(**{"app/script": script})
    assert output(*options.split(), "app/script.py") == [*map(str, CHOICES[options])]


def test_a_package_is_chosen_by_name_even_if_a_folder_has_that_name(project, output):
    which = "import numpy\nprint(numpy.__spec__.name)"
    project(**{"tools/notes": "", "site-packages/tools/__init__": which})
    command = "import sys; sys.path.insert(0, 'site-packages'); import tools"
    assert output("--include", "tools", "-c", command) == ["gputensor.numpy"]


def test_a_choice_that_names_nothing_is_refused(python):
    code, _, errors = python("-m", "gputensor", "--include", "no/such", "-c", "")
    assert code == 2
    assert "'no/such' is neither" in errors


def test_pytest_explains_and_crosses(project, python):
    project(
        test_it="""
        import numpy as np, pytest
        from scipy.sparse import csc_array, linalg
        @pytest.fixture
        def x():
            yield np.ones(2)
        @pytest.mark.parametrize("y", [np.ones(2)])
        def test_passes(x, y):
            assert linalg.splu(csc_array(np.eye(2))).solve(x + y) == pytest.approx(np.full(2, 2.0))
            assert np.ones(2) == pytest.approx([1, 1]) and type(np.ones(2)) is np.ndarray
        def test_fails():
            assert len(np.arange(3)) == len(np.ones(2))
        """
    )
    arguments = "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "test_it.py"
    got, want = (
        python(*runner, *arguments, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")[1]
        for runner in (["-m", "gputensor"], [])
    )
    assert "1 failed, 1 passed" in got
    assert re.sub(r"0x\w+|in [\d.]+s.*", "", got) == re.sub(r"0x\w+|in [\d.]+s.*", "", want)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("library.wait()", "A library runs at its usual speed. Call it less often at script.py:3"),
        ("np.ones(2) + 1, time.sleep(0.5)", "Replace the many small operations around script.py:3"),
        ("time.sleep(0.5)", "The code around script.py:3 touches no array"),
    ],
)
def test_profile_ends_with_a_verdict(no_device_named, project, python, line, advice):
    project(**{"site-packages/library": "import time\ndef wait():\n    time.sleep(0.5)"})
    project(script=f"import sys, time\nsys.path += ['site-packages']; import library, numpy as np\n{line}")
    *_, shares, last = python("-m", "gputensor", "--profile", "script.py")[2].splitlines()
    assert re.match(
        r"Verdict: .*% on the device, .*% in small arrays, .*% in libraries, .*% in compiling", shares
    )
    assert last.startswith(f"What would help most: {advice}")
