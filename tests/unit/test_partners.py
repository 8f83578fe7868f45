"""Float64 work on a device that lacks it goes to the best device that has it, its *partner*.

Where work runs is tested on two interpreters, of which one refuses float64. The rest uses a real driver.
"""

import gc
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
from interpreter import interpreter
from mixed_precision import INDEX, LAYERS, NEEDS_FLOAT64, STAYS, D, N, X
from support import assert_equal, assert_same_as_numpy, make_device, put, sample

import gputensor as gt
from gputensor.dispatch.operands import own
from gputensor.engine import graph, route
from gputensor.scipy import ndimage, signal

pytestmark = pytest.mark.usefixtures("no_notice")


@pytest.fixture
def no_notice(monkeypatch):
    monkeypatch.setattr(route, "has_noticed_doubles", False)
    yield
    assert not route.has_noticed_doubles


@pytest.fixture
def pair():
    with gt.use_device(interpreter(has_float64=False, has_partner=True)) as device:
        yield device


@pytest.fixture
def gpu():
    with gt.use_device(make_device("gpu-with-partner")) as device:
        yield device


def side(x):
    backend = x.storage.backend
    return "host" if backend is None else "own" if backend is x.device._backend else "partner"


@pytest.mark.parametrize("name", NEEDS_FLOAT64)
def test_float64_work_gives_numpys_answers(pair, name):
    assert_same_as_numpy(NEEDS_FLOAT64[name], X, D, N, rtol=1e-6 if name == "factorisations" else 1e-14)


@pytest.mark.parametrize("name", NEEDS_FLOAT64)
def test_results_belong_to_the_device(pair, name):
    results = NEEDS_FLOAT64[name](*put((X, D, N)))
    for result in results if isinstance(results, tuple) else (results,):
        assert not isinstance(result, gt.TensorBuffer) or result.device is pair


@pytest.mark.parametrize("name", STAYS)
def test_float32_work_stays(pair, name):
    result = STAYS[name](*put((X, N)))
    assert side(result) == "own" or result.dtype.kind == "i"
    assert_equal(result, STAYS[name](X.copy(), N), rtol=1e-5)


def test_operands_move_for_the_work(pair):
    x, d = put((X, D))
    assert (side(x), side(d)) == ("own", "partner")
    assert side(x * d) == side(x) == "partner"
    assert side(d.astype("f4")) == "partner"
    assert side(d.astype("f4") * x) == side(x) == "own"
    assert side(x[0] * d) == "partner" and side(x) == "own"  # a small part is copied
    assert_equal(x * d + x[0] * d, X * D + X[0] * D)


def test_integers_and_masks_stay_with_their_operands(pair):
    x, d = put((X, D))
    assert side((d > 0) & (d < 1)) == side(d.astype(int) + 1) == side(gt.arange(9)) == "partner"
    assert side((x > 0) & (x < 1)) == side(x.astype(int) + 1) == side(gt.arange(9)) == "own"
    assert_equal((x > 0) ^ (d > 0), (X > 0) ^ (D > 0))


def test_creation(pair):
    for make in (lambda m: m.zeros(9), lambda m: m.linspace(0, 1, 9), lambda m: m.arange(0.5, 5)):
        assert_equal(made := make(gt), make(np))
        assert made.device is pair and side(made) == "partner"
    assert side(gt.empty(9)) == "partner" and side(gt.empty(9, "f4")) == "own"


def test_what_was_pending_keeps_its_values_across_a_move(pair):
    x, d = put((X, D))
    before, row = x * 2, x[1]
    x += d
    assert side(x) == "partner"
    after = x * d
    x *= 3
    want = (X + D).astype("f4")
    assert_equal([before, after, row], [X * 2, want * D, want[1] * 3])


def test_a_loan_sees_writes_from_both_sides(pair):
    x, d = put((X, D))
    lent = np.asarray(x)
    x += d
    lent[0] = 1
    x *= 2
    want = (X + D).astype("f4")
    want[0] = 1
    np.testing.assert_array_equal(lent, want * 2)
    del lent
    assert_equal(x * d, want * 2 * D)


def test_small_work_is_the_hosts(pair):
    gt.config.min_device_size = 40
    x, d = put((X, D))
    assert_equal(small := x[0] * np.float64(2), X[0] * np.float64(2))
    assert side(small) == "host" and side(d * 2) == "partner"


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("optimiser", [gt.nn.Adam, gt.nn.SGD])
def test_training_in_both_precisions(pair, name, optimiser):
    def trained(device):
        with gt.use_device(device):
            gt.random.seed(0)
            x, d = gt.asarray(X, requires_grad=True), gt.asarray(D, requires_grad=True)
            steps = optimiser([x, d], 0.1)
            for _ in range(3):
                steps.zero_grad()
                (LAYERS[name](x).mean() + (d * x).mean()).backward()
                steps.step()
            return [x.detach(), d.detach()]

    assert_equal(trained(pair), [each.download() for each in trained(interpreter())], rtol=1e-4, atol=1e-5)


BIG = sample(4000, "f8")
KERNELS = {
    "formula": lambda d, x: (np.sqrt(abs(d)) * x).astype("f4") * x,
    "reduction": lambda d, x: x.sum(dtype=float) + d.sum(),
    "fft": lambda d, x: np.fft.rfft(d),
    "sort": lambda d, x: x[np.argsort(d)],
    "mask": lambda d, x: (d[x > 0], x[d > 0]),
    "product": lambda d, x: d.reshape(80, 50) @ x.reshape(50, 80),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_run_on_a_real_partner(gpu, name):
    assert_same_as_numpy(KERNELS[name], BIG, BIG[::-1].astype("f4"), rtol=1e-10, atol=1e-10)
    partner = route.partners[gpu._backend]
    before = partner.commands.launches
    gt.synchronize(KERNELS[name](put(BIG), put(BIG.astype("f4"))))
    assert partner.commands.launches > before or name in ("sort", "product")  # those are NumPy's, in place


def test_scipys_functions_that_work_in_float64_reach_it(gpu):
    image = BIG.reshape(80, 50).astype("f4")
    assert_equal(ndimage.shift(put(image), 0.5, order=1), scipy.ndimage.shift(image, 0.5, order=1), atol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_numpys_random_streams_run_there(gpu, dtype):
    gt.synchronize(put(X) * 2)  # so that the latest work was the device's own
    drawn = gt.random.default_rng(1).random(5000, dtype)
    assert side(drawn) == "partner"
    assert_equal(drawn, np.random.default_rng(1).random(5000, dtype))


def test_a_float64_loop_moves_nothing(gpu):
    d, steps = put(BIG), put(np.arange(4000) % 7)
    gt.synchronize(d * steps)
    with gt.profile() as profile:
        for _ in range(3):
            d[1:] += d[:-1] * steps[1:]
        gt.synchronize()
    assert profile.launches >= 3 and not (profile.bytes_to_device or profile.bytes_to_host)


def test_a_buffer_that_visited_the_partner_is_not_used_by_the_device(gpu):
    x = put(BIG).astype("f4")
    np.asarray(x)[0] = 7  # a CPU's storage keeps its buffer in host memory
    gc.collect()
    assert_equal(x * 2, np.r_[7, BIG[1:]].astype("f4") * 2)


def test_shared_buffers_stay_on_the_device(gpu):
    n, d = (put(BIG) * 4).astype("i4"), put(BIG)
    buffer = n.buffer
    assert side(n) == "own" and buffer.context == gpu.context
    n[:] = n * d
    np.add.at(n, INDEX, (d[:4] > 0).astype("i4"))
    want = ((BIG * 4).astype("i4") * BIG).astype("i4")
    np.add.at(want, INDEX, (BIG[:4] > 0).astype("i4"))
    assert_equal(n, want)
    assert n.buffer is buffer


def test_a_raw_kernel_takes_what_the_partner_made(gpu):
    n = (put(BIG) * 4).astype("i4")
    twice = gt.RawKernel("kernel void twice(global int *n) { n[get_global_id(0)] *= 2; }", "twice")
    twice(n, global_size=n.size)
    assert_equal(n, (BIG * 4).astype("i4") * 2)


def test_replay_takes_what_the_partner_made(gpu):
    x, d = put(BIG).astype("f4"), put(BIG)
    with gt.CommandBuffer() as tape:
        x *= 2
    x += d
    tape.run()
    assert_equal(x, (BIG.astype("f4") * 2 + BIG).astype("f4") * 2)
    with pytest.raises(gt.ReplayError, match="no float64"), gt.CommandBuffer():
        d * 2


def test_replay_writes_to_a_loan_that_the_partner_made(gpu):
    x = put(np.ones(4000)).astype("f4")
    lent = np.asarray(x)
    with gt.CommandBuffer() as tape:
        x *= 2
    tape.run()
    assert set(lent) == {4}


def test_a_buffer_from_a_recording_is_not_used_by_the_partner(gpu):
    x = put(BIG.astype("f4"))
    with gt.CommandBuffer() as tape:
        y = x * 2
    del tape
    gc.collect()
    assert np.asarray(y)[0] == np.float32(BIG[0]) * 2
    assert_equal(y * put(BIG), BIG.astype("f4") * 2 * BIG)


def test_a_table_may_cross_while_a_gather_from_it_is_being_recorded(pair):
    x, places = put(X.ravel()), np.arange(48) % 7
    gathered = graph.gather(x._view, put(places)._view)  # as another thread may have got so far
    assert side(x * put(D.ravel())) == side(x) == "partner"
    assert_equal(own(gathered), X.ravel()[places])


def test_a_little_work_does_not_move_a_large_array(gpu):
    table, grid, row = put(BIG).astype("f4"), put(np.zeros((400, 10), "f4")), put(BIG[:10])
    gt.synchronize([table, grid * 2])
    with gt.profile() as profile:
        picked = table[put(INDEX)]
        grid[0] = row
        gt.synchronize()
    assert profile.bytes_to_host + profile.bytes_to_device < 1000
    assert_equal([picked, grid[0]], [BIG[INDEX].astype("f4"), BIG[:10].astype("f4")])


def test_adam_updates_a_shared_parameter_beside_a_float64_one(gpu):
    params = [gt.ones(100, dtype) for dtype in ("f4", "f4", "f8")]
    assert params[1].buffer
    for each in params:
        each.requires_grad = True
    optimiser = gt.nn.Adam(params, 0.25)
    sum((each * each).sum() for each in params).backward()
    optimiser.step()
    assert_equal([each.detach() for each in params], [np.full(100, 0.75, p.dtype) for p in params], rtol=1e-6)


def test_earlier_work_changes_no_result_of_integer_operands(gpu):
    tenth, samples = (
        gt.ElementwiseKernel("n", "n * 0.1"),
        (30_000 * np.sin(np.arange(4096) * 0.3)).astype("i2"),
    )
    for dtype in ("f4", "f8"):
        gt.synchronize(gt.ones(9, dtype) * 2)
        assert int(tenth(put(np.full(9, 1234567891, "i4")))[0]) == 123456792  # its literal is a float
        with gt.use_device(interpreter(has_float64=False, has_partner=True)):
            gt.synchronize(gt.ones(9, dtype) * 2)
            assert_equal(signal.welch(put(samples))[1], scipy.signal.welch(samples)[1], rtol=1e-5)


def test_pickles_and_memory(gpu):
    assert_equal(pickle.loads(pickle.dumps(put(BIG) * 2)), BIG * 2)
    gt.memory_pool().release()
    assert route.partners[gpu._backend].pool.idle == 0


SCRIPT = """
import warnings
import gputensor as gt, numpy as np
from support import make_device
from gputensor.core.device import set_process_default
warnings.simplefilter("error")
set_process_default(make_device("gpu-with-partner"))
with gt.profile() as profile:
    x = gt.linspace(0, 1, 1 << 18)
    total = float((np.sin(x) * x).sum())
print(profile.launches > 0, abs(total / x.size - (np.sin(1) - np.cos(1))) < 1e-5)
"""


def test_default_dtypes_get_kernels_with_default_settings():
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])}
    done = subprocess.run([sys.executable, "-P", "-c", SCRIPT], env=env, capture_output=True, text=True)
    assert done.stdout.split() == ["True", "True"], done.stderr
