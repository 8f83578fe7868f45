"""Whatever stops an operation, and wherever: each array holds its old values or its new ones."""

import itertools
import re

import numpy as np
import pyopencl as cl
import pytest
from injection import STATEFUL, assert_in_order, failing, interrupt, long
from support import make_device, sample

import gputensor as gt
from gputensor.backends.opencl.launchers import scatter
from gputensor.backends.opencl.runtime import transfer
from gputensor.core import threads

N = 256
A, B = sample(N, np.int32), sample(N, np.int32, seed=1)
INDEX = np.abs(B).astype(np.int64)
SCENES = {}


def scene(variants="native", limit=0):
    """A scene takes arrays a and b, and returns an action and the other arrays to watch."""

    def register(function):
        for variant in variants.split():
            SCENES[f"{function.__name__}-{variant}"] = function, variant, limit

    return register


@scene()
def read(a, b):
    c = a + b
    d = c * 2
    return lambda: np.asarray(d), c, d


@scene()
def read_together(a, b):
    c, d, e = a + b, a - b, a[::2] * 2
    return lambda: gt.synchronize(c, d, e), c, d, e


@scene()
def add_in_place(a, b):
    earlier = a * 2
    return lambda: a.__iadd__(b), earlier


@scene()
def write_with_companions(a, b):
    rider = a + b
    echo = rider * 2
    return lambda: a.__setitem__(..., echo), rider, echo


@scene()
def write_over_a_pending_value(a, b):
    c = a + b
    d, other = c * 2, c - 1  # without another reader, `c` would only get a new formula
    return lambda: c.__setitem__(..., d), c, d, other


@scene()
def write_with_an_overlap(a, b):
    value = a[:-1] + b[1:]
    return lambda: a.__setitem__(slice(1, None), value), value


@scene("native gpu-shaped")
def upload(a, b):
    earlier = a + b
    return lambda: a.__setitem__(..., B), earlier


@scene()
def upload_over_a_pending_value(a, b):
    c = a + b
    return lambda: c.__setitem__(..., B), c


@scene("gpu-shaped")
def assign_by_index(a, b):
    earlier = a * 2
    return lambda: a.__setitem__(INDEX, b), earlier


@scene("gpu-shaped")
def add_at(a, b):
    sums = a.astype(np.float32)
    return lambda: np.add.at(sums, INDEX, b.astype(np.float32)), sums


@scene()
def assign_by_mask(a, b):
    mask, values = b > 0, A[B > 0] + 1
    return lambda: a.__setitem__(mask, values), mask


@scene()
def sort_in_place(a, b):
    long = np.tile(a, 64)
    return long.sort, long


@scene()
def concatenate_into(a, b):
    return (lambda: np.concatenate([b[N // 2 :], b[: N // 2]], out=a),)


@scene()
def accumulate_in_place(a, b):
    return (lambda: np.cumsum(a, out=a),)


@scene("native gpu-shaped", limit=100)
def move_to_the_host(a, b):
    earlier = a + b

    def action():
        if isinstance(a, gt.TensorBuffer):
            a.device._backend.small_streak = 1000
        a[3] = 1000

    return action, earlier


@scene("native gpu-shaped", limit=100)
def move_to_the_device(a, b):
    small, rows = a.__array_namespace__().asarray(A[:16].copy()), a.reshape(16, 16)
    small[0] = 5
    return lambda: rows.__iadd__(small), small


def _put(scene, convert):
    a, b = convert(A), convert(B)
    action, *others = scene(a, b)
    return action, [a, b, *others]


def _are(arrays, values):
    return all(np.array_equal(x, y) for x, y in zip(arrays, values, strict=True))


def survive(name, disturb):
    """Run a scene under `disturb(action, n)` for n = 0, 1, ..., until that says that nothing happened."""
    function, variant, gt.config.min_device_size = SCENES[name]
    action, after = _put(function, np.array)
    before = [each.copy() for each in after]
    action()
    with gt.use_device(make_device(variant)) as device:
        _put(function, gt.asarray)[0]()  # compile
        for n in itertools.count():
            action, arrays = _put(function, gt.asarray)
            happened = disturb(action, n)
            assert_in_order(device, arrays)
            values = [np.asarray(each) for each in arrays]
            if happened and _are(values, before):
                action()
                values = [np.asarray(each) for each in arrays]
            assert _are(values, after), f"wrong after fault {n}"
            for array, value in zip(arrays, values, strict=True):  # each can still be written to and used
                array[:1] = value[:1] = 1
            assert _are([each.copy() for each in arrays], values), f"unusable after fault {n}"
            if not happened:
                return n


@pytest.mark.parametrize("name", SCENES)
@pytest.mark.parametrize(
    ("modules", "step"),
    [
        pytest.param(STATEFUL, 5, id="some"),
        long(STATEFUL, 1, id="all"),
        long(("gputensor", "pyopencl"), 13, id="elsewhere"),
    ],
)
def test_ctrl_c_at_any_point(name, modules, step):
    assert survive(name, lambda action, n: interrupt(action, n * step, modules)) > 2


@pytest.mark.parametrize("name", [name for name in SCENES if re.match("write_with_a_|move.*gpu", name)])
def test_ctrl_c_at_each_point_where_several_things_change_together(name):
    assert survive(name, lambda action, n: interrupt(action, n, STATEFUL)) > 10


def _driver_fault(monkeypatch, owner, function, error, expected):
    def disturb(action, n):
        with failing(monkeypatch, owner, function, n, error) as failures:
            try:
                action()
            except expected:
                assert failures
        return bool(failures)

    return disturb


@pytest.mark.parametrize("name", SCENES)
def test_each_launch_copy_and_allocation_may_fail(monkeypatch, name):
    backend = make_device(SCENES[name][1])._backend
    faults = [
        (backend.commands, "observer", None, gt.DriverError),
        (backend.commands, "read", cl.MemoryError, MemoryError),
        (cl, "enqueue_copy", cl.MemoryError, MemoryError),
        (backend.pool, "observer", MemoryError, MemoryError),
    ]
    assert sum(survive(name, _driver_fault(monkeypatch, *fault)) for fault in faults)


@pytest.mark.parametrize("name", [name for name in SCENES if not name.startswith("upload_over")])
def test_each_build_may_fail(monkeypatch, name):
    backend = make_device(SCENES[name][1])._backend
    disturb = _driver_fault(monkeypatch, backend._programs, "get", None, gt.DriverError)

    def afresh(action, n):
        backend.plans.clear()
        with monkeypatch.context() as patch:
            patch.setattr(backend, "_kernels", backend._build)
            return disturb(action, n)

    assert survive(name, afresh)


def test_a_failed_write_leaves_no_trace_in_a_gradient(native, monkeypatch):
    w = gt.asarray(np.ones(N), requires_grad=True)
    x = w * 2
    with failing(monkeypatch, native._backend.commands, "observer", None), pytest.raises(gt.DriverError):
        x[:5] = 0
    x.sum().backward()
    assert set(w.grad.tolist()) == {2}


@pytest.mark.parametrize("fault", ["interrupt", "launch", "allocation"])
def test_an_assignment_of_several_rounds_is_whole(monkeypatch, fault):
    monkeypatch.setattr(scatter, "_MAX_RIVALS", N // 3)
    backend = make_device("gpu-shaped")._backend
    disturb = {
        "interrupt": lambda action, n: interrupt(action, 5 * n, (scatter.__name__,)),
        "launch": _driver_fault(monkeypatch, backend.commands, "observer", None, gt.DriverError),
        "allocation": _driver_fault(monkeypatch, backend.pool, "observer", MemoryError, MemoryError),
    }[fault]
    assert survive("assign_by_index-gpu-shaped", disturb)


def test_an_upload_in_chunks_is_whole(monkeypatch):
    for name, value in {"_SNAPSHOT_BYTES": 0, "_STAGED_BYTES": 2 * N, "_LANES": 2, "_CHUNK_BYTES": N}.items():
        monkeypatch.setattr(transfer, name, value)
    transfers = make_device("gpu-shaped")._backend._transfers
    monkeypatch.setitem(vars(transfers), "_lanes", transfer.Transfers._lanes.func(transfers))
    assert (
        survive(
            "upload-gpu-shaped", lambda action, n: interrupt(action, n, (transfer.__name__, threads.__name__))
        )
        > 10
    )
    assert survive("upload-gpu-shaped", _driver_fault(monkeypatch, cl, "enqueue_copy", None, ())) > 3
