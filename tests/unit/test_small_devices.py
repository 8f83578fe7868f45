"""Devices with 256 work-items, 32 KB of local memory and no float64.

Where work runs is tested on the interpreter, which compiles nothing and refuses float64. Kernels are tested
on a real driver that `strict.py` holds to the limits.
"""

import warnings

import numpy as np
import pytest
from interpreter import interpreter
from mixed_precision import INDEX, LAYERS, NEEDS_FLOAT64, STAYS, D, N, X
from support import assert_equal, assert_same_as_numpy, make_device, put, sample

import gputensor as gt
from gputensor.backends.opencl.runtime.traits import Traits
from gputensor.engine import route


@pytest.fixture(autouse=True)
def _noticed(monkeypatch):
    monkeypatch.setattr(route, "has_noticed_doubles", True)


@pytest.fixture
def single():
    with gt.use_device(interpreter(has_float64=False)) as device:
        yield device


@pytest.fixture
def strict():
    with gt.use_device(make_device("no-float64-gpu")) as device:
        yield device


@pytest.fixture
def no_notice(monkeypatch):
    monkeypatch.setattr(route, "has_noticed_doubles", False)
    with warnings.catch_warnings(action="error"):
        yield
    assert not route.has_noticed_doubles


def is_on_device(x):
    return x.storage.backend is not None


@pytest.mark.parametrize("name", NEEDS_FLOAT64)
def test_float64_work_gives_numpys_answers(single, name):
    assert_same_as_numpy(NEEDS_FLOAT64[name], X, D, N, rtol=1e-14)


@pytest.mark.parametrize("name", NEEDS_FLOAT64)
def test_no_array_changes_place(single, name):
    x, d, n = put((X, D, N))
    results = NEEDS_FLOAT64[name](x, d, n)
    assert [is_on_device(each) for each in (x, d, n)] == [True, False, True]
    for result in results if isinstance(results, tuple) else (results,):
        assert not isinstance(result, gt.TensorBuffer) or result.device is single


def test_creation_keeps_the_device_and_the_dtype(single):
    for make in (lambda m: m.zeros(9), lambda m: m.linspace(0, 1, 9), lambda m: m.arange(0.1, 2, 0.1)):
        assert_equal(made := make(gt), make(np))
        assert made.device is single and not is_on_device(made)
    assert_equal(gt.randn(9, seed=1), np.asarray(gt.randn(9, seed=1, device="host")))


def test_one_notice(single, monkeypatch):
    monkeypatch.setattr(route, "has_noticed_doubles", False)
    with pytest.warns(RuntimeWarning, match="has no float64.*Use float32") as caught, gt.profile() as profile:
        assert_equal((put(D) * 2).sum(), (D * 2).sum())
        assert_equal(put(N) / 3, N / 3)
    assert [each.filename for each in caught] == [__file__]
    assert not profile.fallbacks


def test_no_filter_makes_the_notice_end_a_program(single, monkeypatch):
    shown = []
    monkeypatch.setattr(route, "has_noticed_doubles", False)
    monkeypatch.setattr(warnings, "showwarning", lambda notice, *_: shown.append(str(notice)))
    with warnings.catch_warnings(action="error"):
        assert_equal(put(D) * 2, D * 2)
    assert len(shown) == 1 and "has no float64" in shown[0]


def test_large_float64_calls_are_numpys_own(single):
    gt.config.min_device_size = 1000
    calls = np.var, np.cumsum, np.fft.rfft, lambda d: d @ d, lambda d: d[d > 0], lambda d: np.exp(d).sum()
    for call in calls:
        assert_same_as_numpy(call, sample(5000, np.float64))


def test_small_work_needs_no_notice(single, no_notice):
    gt.config.min_device_size = 100
    assert_equal(put(D) / put(N * N + 1), D / (N * N + 1))


@pytest.mark.parametrize("name", STAYS)
def test_other_work_stays_on_the_device(single, no_notice, name):
    result = STAYS[name](*put((X, N)))
    assert is_on_device(result)
    assert_equal(result, STAYS[name](X.copy(), N), rtol=1e-5)


@pytest.mark.parametrize("has_partner", [False, True])
def test_gradients_cross_between_the_precisions(has_partner):
    device = interpreter(has_float64=False, has_partner=has_partner)
    x, d = (gt.asarray(each, device=device, requires_grad=True) for each in (X, D))
    (np.sin(x) @ d.T)[INDEX].sum().backward()
    picked = np.bincount(INDEX, minlength=6)[:, None]
    assert_equal(x.grad, (picked * D.sum(0) * np.cos(X)).astype("f4"), rtol=1e-5)
    assert_equal(d.grad, np.ones((6, 1)) * (picked * np.sin(X)).sum(0), rtol=1e-5)


@pytest.mark.parametrize("name", LAYERS)
def test_float32_training_stays_on_the_device(single, no_notice, name):
    x = gt.asarray(X, requires_grad=True)
    optimiser = gt.nn.Adam([x], 0.1)
    LAYERS[name](x).mean().backward()
    optimiser.step()
    assert is_on_device(x.grad) and x.grad.dtype == np.float32
    assert not np.array_equal(x.detach().download(), X)


@pytest.mark.parametrize("variant", ["no-float64", "no-float64-gpu"])
def test_memory_that_is_on_the_driver(variant):
    with gt.use_device(make_device(variant)):
        assert_same_as_numpy(lambda n: n.view("f8")[::9000].copy(), np.arange(30_000))
        d = put(D)
        assert d.buffer.size >= D.nbytes
        d[:, ::2] += 1
        assert_equal(d * 3, (D + (np.arange(8) % 2 == 0)) * 3)


def scattered(ufunc, a, index, values):
    ufunc.at(a, index, values)
    return a


ROW = sample(20_000)
KERNELS = {
    "formula": (lambda x: np.tanh(x) * 0.5 + x.var(), ROW),
    "float16": (lambda x: x * x + x.max(), ROW.astype("f2")),
    "fft": (np.fft.rfft, ROW[:16384]),
    "sort": (np.sort, ROW),
    "scan": (np.cumsum, sample(20_000, "i8")),
    "matmul": (lambda x: x @ x.T, ROW.reshape(200, 100)),
    "float scatter": (lambda x, i: scattered(np.add, x[:9].copy(), i, x), ROW, np.arange(20_000) % 9),
    "wide scatter": (lambda n: scattered(np.maximum, n[:9].copy(), n % 9, n << 40), sample(300, "i8")),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_fit(strict, no_notice, name):
    assert assert_same_as_numpy(*KERNELS[name], rtol=1e-3, atol=1e-3).launches


def test_the_strict_device_refuses(strict):
    backend = strict._backend
    with pytest.raises(gt.CompileError):
        gt.ElementwiseKernel("x", "(double)x")(put(X))
    with pytest.raises(AssertionError, match="groups of 512"):
        backend.launch(backend.kernel("probe.cl", "probe"), 1, 512)


def test_users_kernels(strict):
    half = gt.ElementwiseKernel("x", "0.5 * x")
    assert_equal(half(put(X)), X / 2)
    assert_equal(half(put(D), dtype="f4"), D.astype("f4") / 2)
    with pytest.raises(gt.DeviceError, match="float64"):
        half(put(D))
    with pytest.raises(gt.DeviceError, match="dtypes"):
        gt.RawKernel("__kernel void k(__global void *p) {}", "k")(put(D), global_size=1)


@pytest.mark.parametrize(
    "block", [lambda x, d: d + 1, lambda x, d: float(d[0, 0]), lambda x, d: x * D, lambda x, d: gt.rand(3)]
)
def test_float64_work_is_not_recorded(strict, block):
    x, d = put((X, D))
    with pytest.raises(gt.ReplayError, match="has no float64"), gt.CommandBuffer():
        block(x, d)


def test_float32_work_is_replayed(strict):
    x = put(X)
    with gt.CommandBuffer() as tape:
        x *= 0.5
    tape.run()
    assert_equal(x, X / 4)


@pytest.mark.parametrize("lowered", [{"double_fp_config": 0}, {"extensions": ""}])
def test_either_report_means_no_float64(lowered):
    real = make_device("native").context.devices[0]

    class Lowered:
        type = 4  # a GPU, whose memory is not probed

        def __getattr__(self, name):
            return lowered[name] if name in lowered else getattr(real, name)

    assert not Traits.of(Lowered()).has_float64
