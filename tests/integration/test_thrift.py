"""A drop-in program gets the device only as far as its work pays for that. Each run is a new process."""

import math
import os
import subprocess
import sys
import textwrap

import pytest

from gputensor.engine.host_stacks import threads_for
from gputensor.engine.savings import MAY_HAVE_GPU

# It uses none of gputensor's public names, which would end thrift.
PRELUDE = """
import hashlib, os, sys
import numpy as np

def backends():
    return sys.modules["gputensor.backends.discovery"].started() if "gputensor" in sys.modules else []

def launches():
    return sum(each.commands.launches for each in backends())

def digest(*arrays):
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()

def earn():
    x = np.full(1 << 22, 0.1)
    while "gputensor" in sys.modules and not backends():
        np.sin(x)
"""


@pytest.fixture
def run(tmp_path):
    def run(source, runner=True, **variables):
        (script := tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(source))
        chosen = ("GPUTENSOR_MIN_DEVICE_SIZE", "GPUTENSOR_FALLBACK", "GPUTENSOR_DEVICE")
        environment = {name: value for name, value in os.environ.items() if name not in chosen} | variables
        command = [sys.executable, *["-m", "gputensor"] * runner, script]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0 and not done.stderr, done.stderr
        return done.stdout.split()

    return run


LITTLE = """
    x = np.random.default_rng(0).random(200_000)
    grid = np.outer(x[:500], x[:500]) + np.zeros((500, 500))
    grid[grid > 0.5] = np.median(x)
    grid[[1, 2]] = np.sort(np.sin(x))[:500]
    print(digest(x.cumsum(), grid.std(0), np.fft.rfft(grid), np.histogram(x)[0], grid @ grid, x[x > 0.5]))
"""


def test_little_work_starts_no_driver_and_loads_few_functions(run):
    report = 'print("pyopencl" in sys.modules, "gputensor.functions.everything" in sys.modules)'
    assert run(f"{LITTLE}\n    {report}") == [*run(LITTLE, runner=False), "False", "False"]


def test_work_that_waits_at_every_step_never_starts_it(run):
    source = """
        labels = np.arange(100_000) % 1000
        total = sum(int(labels[labels == k % 1000].sum()) for k in range(3000))
        print(total, len(backends()))
    """
    assert run(source) == [str(3 * 100 * 499_500), "0"]


@pytest.mark.parametrize(
    ("first", "variables"),
    [("import gputensor; gputensor.synchronize()", {}), ("pass", {"GPUTENSOR_MIN_DEVICE_SIZE": "65536"})],
    ids=["a public name", "a threshold"],
)
def test_asking_for_the_device_ends_it(run, first, variables):
    source = f"{first}\nprint((np.ones(1 << 17) * 2).sum(), launches() > 0)"
    assert run(source, **variables) == ["262144.0", "True"]


GRID = """
    a = np.random.default_rng(0).random((200, 200))
    for step in range(2500):
        change = -4 * a
        for shift in (1, -1):
            change += np.roll(a, shift, 0)
            change += np.roll(a, shift, 1)
        a += 0.1 * change + 0.001 * a * (1 - a)
    print(digest(a))
"""


def test_a_small_grid_keeps_numpys_bits_and_on_a_cpu_needs_no_driver(run):
    got = run(f"{GRID}\n    print(len(backends()))")
    assert got[:1] == run(GRID, runner=False)
    assert got[1] == "0" or MAY_HAVE_GPU


def test_arithmetic_earns_its_kernels_in_the_end(run):
    source = """
        earn()
        x, steps = np.zeros(1 << 18), 0
        before = launches()
        while launches() == before and steps < 100_000:
            x[...], steps = ((x + 3) * 2 - x - x + 4) / 10 + x, steps + 1
        print(x[-1] == steps, launches() > before)
    """
    assert run(source) == ["True", "True"]


def test_inexact_work_gives_the_same_bits_cold_and_warm(run, tmp_path):
    source = """
        x, totals = np.linspace(0, 1, 1 << 20), []
        for _ in range(400):
            x = np.sin(x) + 0.1
            totals.append(x.sum())
        print(digest(x, np.array(totals)), launches() > 0)
    """
    cold, warm = (run(source, GPUTENSOR_CACHE_DIR=str(tmp_path / "cache")) for _ in range(2))
    assert cold == warm and cold[1] == "True"


def test_on_a_cpu_what_runs_once_compiles_nothing(run, native):
    source = """
        earn()
        x = np.random.default_rng(0).random(300_000)
        print(digest(np.sort(x), np.exp(x), x.cumsum(), np.fft.rfft(x), (x * 3 - 1) / (x + 2), x.argsort()))
        print(sum(each.works_in_place and len(each._programs._built) > 2 for each in backends()))
    """
    got, want = run(source), run(source, runner=False)
    assert got == want if native._backend.works_in_place else got[1] == "0"


def test_threads_and_worker_processes_keep_to_the_host(run):
    source = """
        import multiprocessing, threading

        def task(_):
            return digest(np.exp(np.linspace(0, 9, 1 << 22)))

        def many(_):
            x = np.full(1 << 22, 0.1)
            for _ in range(100):
                np.sin(x)
            return len(backends())

        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(*pool.map(many, [0]))
        earn()
        before, seen = launches(), []
        thread = threading.Thread(target=lambda: seen.append(task(0)))
        thread.start(), thread.join()
        print(*seen, launches() - before)
    """
    assert run(source) == run(source, runner=False)


def test_ctrl_c_while_the_functions_load_breaks_nothing(run):
    source = """
        import signal

        def interrupt(frame, event, _, seen=[]):
            seen += [1] * (event == "call" and frame.f_code.co_name == "register")
            if len(seen) == 3:
                sys.setprofile(None)
                signal.raise_signal(signal.SIGINT)

        x = np.arange(100_000)
        sys.setprofile(interrupt)
        try:
            np.add.reduce(x)
        except KeyboardInterrupt:
            print("interrupted")
        print(np.add.reduce(x))
    """
    assert run(source) == ["interrupted", "4999950000"]


def test_a_fork_while_the_functions_load_and_a_call_at_exit(run):
    forking = """
        import signal, threading

        x = np.arange(100_000)
        threading.Thread(target=np.add.reduce, args=(x,)).start()
        while "gputensor.functions.everything" not in sys.modules:
            pass
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(int(np.maximum.reduce(x) % 100))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run(forking, PYTHONWARNINGS="ignore::DeprecationWarning") == ["99"]
    exiting = """
        class Log:
            def __del__(self, x=np.arange(100_000), largest=np.maximum.accumulate):
                print(largest(x)[-1])

        log = Log()
    """
    assert run(exiting) == ["99999"]


def test_small_selections_from_a_large_array_earn_nothing(run):
    source = """
        f = np.zeros((9, 420, 180))
        for _ in range(3000):
            f[[0, 1, 2], 0, :] = f[[8, 7, 6], 0, :] + 1
        print(f.sum(), len(backends()), "gputensor.functions.everything" in sys.modules)
    """
    assert run(source) == ["540.0", "0", "False"]


@pytest.mark.parametrize(
    ("array", "values"),
    [
        pytest.param("np.eye(1000)", "a[0]", id="one matrix"),
        pytest.param("np.ones((400, 50, 50))", "a[:, 0]", id="a stack that is too large for kernels"),
    ],
)
def test_solving_again_and_again_starts_a_driver_only_for_a_gpu(run, array, values):
    source = f"""
        from numpy.linalg import _linalg
        instant = lambda a, signature: {values}.copy()
        _linalg._umath_linalg = type("Instant", (), vars(_linalg._umath_linalg) | {{"eigvalsh_lo": instant}})
        a = {array}
        for _ in range(300):
            np.linalg.eigvalsh(a)
        print("pyopencl" in sys.modules)
    """
    assert run(source) == [str(MAY_HAVE_GPU)]


def test_stacks_of_matrices_are_shared_out_with_numpys_bits_and_no_driver(run):
    source = """
        import threading
        from numpy.linalg import _linalg
        callers, check = set(), _linalg._commonType
        _linalg._commonType = lambda *arrays: callers.add(threading.get_ident()) or check(*arrays)
        a = np.random.default_rng(0).normal(size=(1000, 20, 20))
        print(digest(*np.linalg.eigh(a), *np.linalg.svd(a), np.linalg.solve(a, a), np.linalg.pinv(a)))
        print("pyopencl" in sys.modules, len(callers) > 1)
    """
    is_shared = threads_for("svd", (1000, 20, 20)) > 1
    assert run(source) == [run(source, runner=False)[0], "False", str(is_shared)]


# It makes the default device pose as a GPU.
APART = """
    import dataclasses
    from gputensor.backends.opencl.runtime.traits import Traits

    Traits.of = lambda device, of=Traits.of: dataclasses.replace(of(device), shares_host_memory=False)
"""
MEDIUM_LOOP = f"""{APART}
    import threading
    import gputensor as gt

    gt.default_device()

    def relax(steps, module=gt):
        grid, before = module.arange(200 * 200.0).reshape(200, 200) % 7, launches()
        for _ in range(steps):
            up, down, left, right = grid[:-2, 1:-1], grid[2:, 1:-1], grid[1:-1, :-2], grid[1:-1, 2:]
            grid[1:-1, 1:-1] = 0.2 * up + 0.3 * down + 0.1 * left + 0.4 * right
        return np.array(grid), launches() - before

    print(relax(5)[1], (got := relax(1000))[1] > 500, (got[0] == relax(1000, np)[0]).all())
    (thread := threading.Thread(target=lambda: print(relax(5)[1]))).start()
    thread.join()
"""


def test_a_gpu_takes_a_long_run_of_medium_work_from_the_main_thread(run):
    assert run(MEDIUM_LOOP, runner=False) == ["0", "True", "True", "0"]


def test_a_chosen_threshold_keeps_medium_work_on_the_host(run):
    assert run(MEDIUM_LOOP, runner=False, GPUTENSOR_MIN_DEVICE_SIZE="65536") == ["0", "False", "True", "0"]


def test_a_gpu_is_given_up_by_a_loop_that_waits_for_every_small_result(run):
    source = f"""{APART}
    earn()
    weights, rows, hits = np.full((784, 100), 0.5), np.eye(1000, 784), []
    for _ in range(20):
        before = launches()
        for at in range(1000):
            hits.append(int(np.argmax(np.tanh(np.dot(rows[at : at + 1], weights)) + 1)))
    print(before > 0, launches() - before, set(hits))
    """
    assert run(source) == ["True", "0", "{0}"]


def test_a_gpu_compiles_no_transform_for_a_length_that_is_used_once(run):
    source = f"""{APART}
    earn()
    x = np.sin(np.arange(300_000.0))
    peaks = [np.fft.rfft(x[:length]).real.argmax() for length in range(200_000, 300_000, 10_000)]
    sources = [source for each in backends() for source in each._programs._built]
    print(digest(np.array(peaks)), any("fft_" in source for source in sources))
    """
    assert run(source) == run(source.replace(APART, "").replace("earn()", ""), runner=False)


# It lists the default device twice, and makes the first pose as a GPU without float64.
WITHOUT_FLOAT64 = """
    import dataclasses
    from gputensor.backends.opencl.runtime import drivers
    from gputensor.backends.opencl.runtime.traits import Traits

    def start(id, kind, handle, start=drivers.start):
        lacks = {"has_float64": False, "shares_host_memory": False} if id == "opencl:0" else {}
        return start(id, kind, handle, dataclasses.replace(Traits.of(handle), **lacks))

    drivers.start, drivers.list_devices = start, lambda listed=drivers.list_devices: listed()[:1] * 2
"""


def test_float64_work_earns_the_second_device_where_the_first_lacks_it(run):
    source = f"""{WITHOUT_FLOAT64}
    earn()
    x = np.arange(1 << 22) % 7 / 8
    while not (len(backends()) == 3 and backends()[2].commands.launches > 10):
        total = (np.sin(x) * x).sum()
    print(backends()[2].device, round(total / x.size, 4))
    """
    assert run(source) == ["opencl:0", str(round(sum(math.sin(k / 8) * k / 8 for k in range(7)) / 7, 4))]
