"""Work in host memory waits in a batch, and nothing but its speed may show that."""

import gc
import os
import subprocess
import sys
import threading
import warnings
import weakref

import numpy as np
import pytest
from batched_programs import Program, assert_same_bits
from capsules import consume

import gputensor as gt
from gputensor.engine.batch import batches_run
from gputensor.engine.host_shares import SHARES

VALUES = np.random.default_rng(0).normal(size=(150, 150))


def ours(values):
    return gt.asarray(values, device="host")


def settle():
    """Batches begin only after some work under the same warning filters."""
    x = ours(np.ones(1 << 20))
    for _ in range(3):
        x += 1
    gt.synchronize()


@pytest.fixture(autouse=True)
def _usual_settings():
    gt.config.min_device_size, gt.config.fallback = 65536, "allow"


@pytest.mark.parametrize("first", range(0, 200, 25))
def test_random_programs_give_numpys_bits(first):
    settle()
    before = batches_run()
    for seed in range(first, first + 25):
        assert_same_bits(Program(seed, ours).run(), Program(seed, np.asarray).run())
    assert batches_run() - before > 100


def step(u, v):
    mixed = np.where(u > 0, u * v, -v) + np.roll(u, 1, 0) - np.sqrt(abs(v)) / 3
    mixed[u < -1] = 0
    mixed += 1
    return (mixed * np.arange(150)).sum(axis=1)


def test_a_chain_of_one_size_is_one_batch():
    settle()
    u, v, before = ours(VALUES), ours(VALUES[::-1].copy()), batches_run()
    result = step(u, v)
    assert (
        batches_run() - before <= 1
    )  # the ndarray from `arange` is someone else's, so its product runs at once
    assert_same_bits([np.asarray(result)], [step(VALUES, VALUES[::-1])])
    assert batches_run() - before <= 3


def test_interleaved_channels_share_a_batch():
    settle()
    image, plane = ours(np.zeros((150, 150, 3))), ours(VALUES)
    before = batches_run()
    for channel in range(3):
        image[:, :, channel] = plane * channel
    assert_same_bits([np.asarray(image)], [VALUES[:, :, None] * np.arange(3)])
    assert batches_run() - before == 1


@pytest.mark.parametrize("lend", [np.asarray, memoryview, consume])
def test_memory_that_someone_else_has_is_read_and_written_at_once(lend):
    settle()
    x = ours(VALUES) + 0
    outside = np.asarray(lend(x))
    doubled = x * 2
    x += 1
    assert outside[3, 4] == VALUES[3, 4] + 1
    outside[...] = 0
    assert doubled[3, 4] == VALUES[3, 4] * 2


def test_a_copy_onto_itself_leaves_nothing_waiting():
    settle()
    x = ours(np.ones((600, 5000)))
    for row in range(600):
        x[row : row + 1] = x[row]
    outside = np.asarray(x)
    x[0] += 1
    assert outside.sum() == 601 * 5000


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "c16"])
@pytest.mark.parametrize("part", [np.s_[...], np.s_[..., 1], np.s_[::-1], np.s_[1:, 1:]], ids=str)
def test_filling_through_a_mask(dtype, part):
    settle()
    want = np.arange(70 * 71 * 3).reshape(70, 71, 3).astype(dtype)
    x, random = ours(want), np.random.default_rng(0).random(want[part].shape)
    for value, mask in enumerate([random < 0.5, random < 0.002, random > 2]):
        x[part][ours(mask)] = want[part][mask] = value
    assert_same_bits([np.asarray(x)], [want])


def test_an_ndarray_operand_is_read_at_once():
    settle()
    other = VALUES.copy()
    total = ours(VALUES) + other
    other[...] = 0
    assert_same_bits([np.asarray(total)], [VALUES * 2])


def test_it_can_move_to_a_device_be_freed_or_be_tracked(native):
    settle()
    x = gt.asarray(VALUES)
    moved, freed, tracked = x + 1, x + 2, x + 3
    survivor = freed * 2
    freed.free()
    np.testing.assert_array_equal(np.asarray((moved[:, :, None] * gt.ones(9))[..., 8]), VALUES + 1)
    np.testing.assert_array_equal(np.asarray(survivor), (VALUES + 2) * 2)
    np.testing.assert_array_equal(np.asarray(gt.grad(lambda a: (a * a).sum())(tracked)), (VALUES + 3) * 2)


def test_a_large_input_that_has_died_is_not_kept():
    settle()
    x = ours(np.ones(5 << 20)).copy()
    gt.synchronize()
    y, alive = x * 2, weakref.ref(x.storage)
    del x
    gc.collect()
    assert alive() is None and y[-1] == 2


def test_other_threads_see_what_is_waiting():
    settle()
    shared, stop, wrong = [ours(np.zeros(20_000))], threading.Event(), []

    def watch():
        while not stop.is_set():
            x = shared[0]
            wrong.extend([1] * (float((x * 2).min()) != 2 * float(x[-1])))

    threads = [threading.Thread(target=watch) for _ in range(2)]
    for thread in threads:
        thread.start()
    for _ in range(3000):
        shared[0] = (shared[0] + 2) - 1
    stop.set()
    for thread in threads:
        thread.join()
    assert not wrong and shared[0][7] == 3000


@pytest.mark.parametrize("how", ["errstate", "filter", "record", "record some"])
def test_errors_that_are_asked_for_come_from_their_line(how):
    settle()
    x = ours(np.zeros(2_000_000)) + 0
    if how.startswith("record"):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.filterwarnings("always", message="" if how == "record" else "divide")
            1 / (x + 0)
        assert [str(each.message) for each in caught] == ["divide by zero encountered in divide"]
        return
    context = np.errstate(divide="raise") if how == "errstate" else warnings.catch_warnings(action="error")
    with context, pytest.raises((FloatingPointError, RuntimeWarning)):
        1 / x


def test_a_negative_power_of_integers_raises_at_once():
    settle()
    with pytest.raises(ValueError, match="negative integer powers"):
        ours(np.arange(20_000)) ** ours(np.arange(20_000) - 1)


SCRIPT = """
import os
import numpy as np

x = np.linspace(0, 1, 40_000)
for _ in range(100):
    y = x * 2 + 1
"""


def run(tmp_path, source, runner, **variables):
    (script := tmp_path / "script.py").write_text(SCRIPT + source)
    environment = {
        name: value for name, value in os.environ.items() if "MIN_DEVICE_SIZE" not in name
    } | variables
    command = [sys.executable, *["-m", "gputensor"] * runner, script]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr


def test_the_default_warnings_name_their_own_lines(tmp_path):
    source = """
with np.errstate(divide="ignore"):
    quiet = np.log(x)
for _ in range(3):
    a = 1 / x
    b = np.sqrt(x - 0.5)
    c = np.exp(x * 1000)
    d = a.astype(int)
    e = x.astype("f4")
    e += x * 1e300
    print(a[1], b[-1], c[0], d[1], e[1], quiet[0])
"""
    got = run(tmp_path, source, runner=True)
    assert got == run(tmp_path, source, runner=False) and got[1].count("RuntimeWarning") == 5


@pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="it counts threads through /proc")
def test_a_fork_sees_what_was_waiting_and_no_helper_outlives_it(no_device_named, tmp_path):
    source = """
threads = lambda: len(os.listdir("/proc/self/task"))
y, helpers = np.sin(y) + 1, threads()
if not (child := os.fork()):
    os._exit(int(sum((np.cos(y) * 3).max() for _ in range(50))))
print(threads(), os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), (y * 2)[5])
"""
    alone = {"OPENBLAS_NUM_THREADS": "1"}
    assert run(tmp_path, source, runner=True, **alone) == run(tmp_path, source, runner=False, **alone)
    count = 'print(len(os.listdir("/proc/self/task")))'
    assert run(tmp_path, count, runner=True, OMP_NUM_THREADS="1")[0] == "1\n"
    assert (run(tmp_path, count, runner=True, **alone)[0] == "1\n") == (len(os.sched_getaffinity(0)) == 1)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "fft2", "ifftn", "rfftn", "irfft2"])
def test_transforms_on_several_cores_give_numpys_bits(name, dtype):
    function, values = getattr(np.fft, name), np.random.default_rng(1).normal(size=(6, 123, 100))
    if dtype[0] == "c" and not name.startswith("r"):
        values = values + 1j * values[::-1]
    values = values.astype(dtype if values.dtype.kind == "c" else np.dtype(dtype).char.lower())
    for a, norm in [(values, None), (values, "ortho"), (values.T, None)]:
        options = {"axis": 1} if name[-1] == "t" else {"axes": (2, 0)} if norm else {}
        got = SHARES[name](function, a, norm=norm, **options)  # first, so that a write to `a` would show
        assert_same_bits([got], [function(a, norm=norm, **options)])


@pytest.mark.parametrize("shape", [(6, 5), (300, 40), (9000, 5), (700, 5, 3)])
def test_elements_by_an_index_for_each_axis(shape):
    values = np.arange(np.prod(shape), dtype=float).reshape(shape)
    labels = np.arange(shape[0]) % 5 - 2
    settle()
    for key in [
        (range(shape[0]), labels),
        (-1, labels.astype("i1")),
        (labels[::-1], range(0, 1)),
        ([1, 1], 0),
        (labels.reshape(2, -1),),
    ]:
        for convert in (lambda each: each, lambda each: ours(each) if type(each) is np.ndarray else each):
            x, want, given = ours(values), values.copy(), tuple(map(convert, key))
            assert_same_bits([np.asarray(x[given])], [want[key]])
            x[given] -= 1
            want[key] -= 1
            x[given], want[key] = x[given][::-1], want[key][::-1]
            assert_same_bits([np.asarray(x)], [want])
    x = ours(values)
    with pytest.raises(IndexError, match="out of bounds for axis 1"):
        x[range(3), ours(np.array([0, 1, 40]))] = -1
    with pytest.raises(IndexError, match="out of bounds for axis 0"):
        x[ours(np.arange(-shape[0] - 1, 0)[::-1].copy())]
    assert_same_bits([np.asarray(x)], [values])


@pytest.mark.parametrize(
    ("function", "args", "options"),
    [
        *[(each, (), {"axis": axis}) for each in (np.sort, np.argsort, np.median) for axis in (0, 1, -1)],
        (np.median, (2,), {"keepdims": True}),
        (np.median, (), {}),
        (np.partition, (7,), {}),
        (np.argpartition, (3, 1), {}),
        (np.ndarray.sort, (), {"kind": "stable"}),
        (np.interp, ([-1, 0, 2], [5, 6, 9]), {"left": 0}),
    ],
)
def test_rows_on_several_cores_give_numpys_bits(function, args, options):
    got, want = (np.random.default_rng(2).normal(size=(61, 50, 60)) for _ in range(2))
    results = SHARES[function.__name__](function, got, *args, **options), function(want, *args, **options)
    np.testing.assert_array_equal(*results, strict=True)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("table", [np.linspace(-2, 2, 99), VALUES[0]], ids=["sorted", "not"])
def test_keys_on_several_cores(table):
    keys = np.sort(np.random.default_rng(3).normal(size=200_001))
    got = SHARES["searchsorted"](np.searchsorted, table, keys, side="right")
    np.testing.assert_array_equal(got, table.searchsorted(keys, side="right"), strict=True)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f8", "c16"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99, 1])
def test_masks_of_any_size_after_integers(dtype, share):
    want = np.arange(2 * 301 * 299).reshape(2, 301, 299).astype(dtype)
    x, mask = ours(want), np.random.default_rng(0).random(want.shape[1:]) < share
    assert_same_bits([np.asarray(x[-1, ours(mask)])], [want[-1, mask]])
    assert_same_bits([np.asarray(x[0, ours(mask[:, 0])])], [want[0, mask[:, 0]]])
    x[0, ours(mask)], want[0, mask] = x[1, ours(mask)][::-1], want[1, mask][::-1]
    x[1, 2, ours(mask[0])] = want[1, 2, mask[0]] = 7
    assert_same_bits([np.asarray(x)], [want])
    with pytest.raises(IndexError, match="out of bounds for axis 0"):
        x[2, ours(mask)]
