"""Unedited scripts that call SciPy: under the runner their large calls run in kernels, and print the same."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support import make_device

EXAMPLES = Path(__file__).parents[2] / "examples"
# A GPU has other kernels for labels and distances than a CPU.
LABELLING = {"join_words"} if make_device("native").kind == "gpu" else {"join_seams", "walk_envelopes"}

# The default device poses as a GPU, whose downloads are counted.
WATCHING = """
import dataclasses, sys
import gputensor as gt
from gputensor.backends.opencl.runtime.traits import Traits
import {example} as example

Traits.of = lambda device, of=Traits.of: dataclasses.replace(of(device), shares_host_memory=False)
draw = example.draw

def watched(*args):
    print(profile.bytes_to_host, len(profile.fallbacks), *profile._calls)
    draw(*args)

example.draw = watched
with gt.profile() as profile:
    example.main(sys.argv[1])
"""


def run(*arguments, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "GPUTENSOR_MIN_DEVICE_SIZE"}
    environment["MPLBACKEND"] = "Agg"
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize(
    ("example", "kernels"),
    [
        ("count_galaxies", {"stencil", "rank_filter", *LABELLING}),
        ("find_spikes", {"recur_chunks", "pack"}),
    ],
)
def test_an_example_prints_the_same_and_downloads_little_before_its_picture(example, kernels, tmp_path):
    want = run(f"{example}.py", tmp_path / "theirs.png", cwd=EXAMPLES)
    watching = WATCHING.format(example=example)
    *got, counts = run("-m", "gputensor", "-c", watching, tmp_path / "ours.png", cwd=EXAMPLES)
    downloaded, fallbacks, *launched = counts.split()
    assert got == want
    assert int(downloaded) < 200_000  # each of its large arrays has 6 MB or more
    assert fallbacks == "0" and kernels <= set(launched)
    assert (tmp_path / "ours.png").stat().st_size == pytest.approx(
        (tmp_path / "theirs.png").stat().st_size, 0.01
    )


@pytest.fixture
def script(tmp_path):
    def both(source, *options):
        (tmp_path / "script.py").write_text("import sys\nimport numpy as np\n" + textwrap.dedent(source))
        return run("script.py", cwd=tmp_path), run("-m", "gputensor", *options, "script.py", cwd=tmp_path)

    return both


def test_little_work_loads_none_of_our_scipy(no_device_named, script):
    want, got = script("""
        from scipy import fft, ndimage, signal

        image = np.random.default_rng(0).random((300, 300))
        print(ndimage.gaussian_filter(image, 2).sum(), signal.detrend(image).std(), fft.dct(image).max())
        print("gputensor.scipy" in sys.modules, "pyopencl" in sys.modules)
    """)
    assert got == want


def test_a_loop_of_filters_earns_the_device_and_keeps_its_answer(script):
    want, got = script("""
        from scipy import ndimage

        image = np.random.default_rng(0).integers(0, 256, (1000, 1000), np.uint8)
        for _ in range(5):
            image = ndimage.median_filter(image, 5)[::-1]
        print(image.sum(), type(image) is np.ndarray)
        found = sys.modules.get("gputensor.backends.discovery")
        print(any(each.commands.launches > 3 for each in found.started()) if found else None)
    """)
    assert got == [want[0], "True"]


@pytest.mark.parametrize("call", ["signal.sosfiltfilt(sos, x)", "fft.rfft(x)"])
def test_a_signal_is_credited_with_scipys_time_before_the_device_has_started(script, call):
    want, got = script(f"""
        from scipy import fft, signal

        sos, x = signal.butter(8, 0.1, output="sos"), np.random.default_rng(0).random(1 << 20)
        for _ in range(110):
            y = {call}
            found = sys.modules.get("gputensor.backends.discovery")
            if is_used := bool(found and any(each.commands.launches for each in found.started())):
                break
            if "gputensor" not in sys.modules:
                break
        print(f"{{abs(y[1]):.9g}}", is_used)
    """)
    assert got == [want[0].replace("False", "True")]


def test_an_older_scipy_keeps_its_calls(script):
    want, got = script("""
        import scipy.signal

        scipy.__version__ = "1.13.1"
        print(scipy.signal.lfilter([1], [1, 0.5], np.ones(5_000_000))[-1], "gputensor.scipy" in sys.modules)
    """)
    assert got == want


def test_every_way_to_call_scipy_reaches_us_or_scipy_with_the_same_answer(script):
    want, got = script("""
        import functools
        from scipy import fft, interpolate, ndimage

        if "gputensor" in sys.modules:
            from gputensor import profile
        else:
            from contextlib import nullcontext as profile

        x = np.random.default_rng(0).random(200_000)
        spline = interpolate.CubicSpline([0, 0.3, 0.6, 1], [1, 3, 2, 5])
        line = interpolate.interp1d([0, 1], [2, 3])
        output, smooth = np.empty_like(x), functools.partial(ndimage.uniform_filter1d, size=3)
        calls = {
            "keywords": lambda: ndimage.uniform_filter1d(input=x, size=3),
            "output": lambda: (ndimage.uniform_filter1d(x, 3, output=output), output)[1],
            "map": lambda: next(map(ndimage.sobel, [x])),
            "transform": lambda: fft.dct(np.tile(x, (3, 1))),
            "object": lambda: spline(x),
            "method": lambda: line.__call__(x),
            "partial": lambda: smooth(x),
            "callback": lambda: ndimage.generic_filter(x[:2000], lambda window: window.max(), 3),
        }
        for name, call in calls.items():
            with profile() as ran:
                values = np.frombuffer(call().tobytes())
            print(name, f"{np.abs(values).sum():.9g}", ran and ran.launches > 0)
        try:
            ndimage.uniform_filter1d(x, 3, mode="no such mode")
        except RuntimeError as error:
            print("error", str(error).replace(" ", "-"), False)
    """)
    assert [line.split()[:2] for line in got] == [line.split()[:2] for line in want]
    on_device = {line.split()[0] for line in got if line.endswith("True")}
    assert on_device == {"keywords", "output", "map", "transform", "object", "method", "partial"}


def test_an_image_with_nans_is_filtered_as_scipy_does_it(script):
    want, got = script("""
        from scipy import ndimage

        if ours := sys.modules.get("gputensor"):
            ours.config.min_device_size = 0
        image = np.random.default_rng(0).random((60, 70))
        image[image < 0.2] = np.nan
        print(ndimage.median_filter(image, 3).tolist())
        print(not ours or "gputensor.scipy.ndimage" in sys.modules)
    """)
    assert got == want


def test_a_solver_that_takes_only_a_sparse_matrix_comes_to_us(script):
    want, got = script("""
        from scipy import sparse
        from scipy.sparse.linalg import eigsh

        ours = sys.modules.get("gputensor")
        if ours:
            ours.config.min_device_size = 0
        matrix = sparse.diags_array(2.0 ** np.linspace(-200, 3, 2000)).tocsr()
        print(np.round(eigsh(matrix, 2)[0], 8))
        print(ours and ours.default_device()._backend.commands.launches > 10)
    """)
    assert got == [want[0], "True"]


def test_solvers_take_a_scripts_operators_preconditioners_and_callbacks(script):
    want, got = script("""
        from scipy import sparse
        from scipy.sparse.linalg import LinearOperator, cg, lsqr

        ours = sys.modules.get("gputensor")
        if ours:
            ours.config.min_device_size = 0
        matrix = sparse.diags([-1.0, 2.5, -1.0], [-1, 0, 1], shape=(500, 500))
        b, diagonal, residuals = np.linspace(0, 1, 500), matrix.diagonal(), []
        jacobi = LinearOperator(matrix.shape, lambda x: x / diagonal)
        x, info = cg(matrix, b, M=jacobi, callback=lambda x: residuals.append(abs(b - matrix @ x).max()))
        print(f"{x.sum():.9g} {residuals[3]:.9g}", info, len(residuals), type(x) is np.ndarray)
        if ours:
            with ours.profile() as profile:
                x = lsqr(matrix, b, iter_lim=5)[0]
        else:
            x = lsqr(matrix, b, iter_lim=5)[0]
        print(f"{x.sum():.9g}", not ours or any("sparse" in name for name in profile._calls))
    """)
    assert got == want
