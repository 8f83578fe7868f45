"""Threads share arrays and get NumPy's answers, and none holds the lock while it waits for the device."""

import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from injection import long
from support import assert_equal, make_device, sample

import gputensor as gt
from gputensor.dispatch.fallback import fall_back
from gputensor.engine import route
from gputensor.engine.lock import lock

THREADS = 8


@pytest.fixture
def hurried():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def _in_another_thread(function):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def _work(a, shared, out, row, steps):
    """Whole-array work, small work and writes, on inputs that all threads read and a row of their output."""
    results = []
    for step in range(steps):
        value = shared[step % len(shared)]
        out[row] = value[row] + step
        earlier = out[row] * 2
        out[row] += a[row]
        out[row, 3] = a[step % THREADS, row] + out[row, 4]
        out[row, 8:12] += 1
        out[row, 16:24].fill(step)
        np.put(out, row * out.shape[1] + 30, step)
        results += [earlier, out[row].copy(), (value - a).sum()]
    return results


@pytest.mark.parametrize(("limit", "steps"), [(100, 4), (10_000, 4), long(0, 100), long(100, 400)])
def test_eight_threads_share_inputs_pending_values_and_one_output(
    cl_device, hurried, monkeypatch, limit, steps
):
    gt.config.min_device_size = limit
    monkeypatch.setattr(cl_device._backend, "patience", min(cl_device._backend.patience, 2))

    def run(convert, mapper):
        a, out = convert(sample((THREADS, 512), np.int32)), convert(np.zeros((THREADS, 512), np.int32))
        shared = [a * k + 1 for k in range(steps)]
        return list(mapper(lambda row: _work(a, shared, out, row, steps), range(THREADS))), out

    with ThreadPoolExecutor(THREADS) as threads:
        assert_equal(run(gt.asarray, threads.map), run(np.array, map))


def test_no_wait_for_the_device_holds_the_lock(cl_device, monkeypatch):
    a = sample((600, 600), np.float64)
    x, y, few = gt.asarray(a), gt.asarray(a), gt.asarray(a[:4, :4])
    large = np.broadcast_to(x, (2, 600, 600)).reshape(1200, 600)
    backend, held = cl_device._backend, []
    wait = backend.commands.wait
    gt.memory_pool().release()  # or an allocation might do it, and wait
    monkeypatch.setattr(backend.commands, "wait", lambda: (held.append(lock.is_owned()), wait()))
    np.asarray(x + 1)
    if backend.works_in_place:
        gt.synchronize(np.sort(x), large @ large.T)
    gt.config.min_device_size = 1000
    for small_work in (lambda: x[0, 0] + 1, lambda: y.__setitem__((0, 0), 1), few.cumsum):
        backend.small_streak = 10**6
        small_work()
    assert x.storage.backend is y.storage.backend is few.storage.backend is None
    assert len(held) >= 4 and not any(held)


@pytest.mark.parametrize("meanwhile", ["write", "upload", "record", "launch", "free"])
def test_a_move_to_the_host_yields_to_what_happens_during_its_wait(cl_device, monkeypatch, meanwhile):
    a, made = sample(1000, np.int32), []
    x, backend = gt.asarray(a), cl_device._backend
    surrender = backend.surrender
    action = {
        "write": lambda: x.__iadd__(1),
        "upload": lambda: x.upload(a + 1),
        "record": lambda: made.append(x * 2),
        "launch": lambda: made.append(np.cumsum(x, dtype=np.int32)),
        "free": x.free,
    }[meanwhile]

    def slowly(storage):
        monkeypatch.undo()
        memory = surrender(storage)
        _in_another_thread(action)
        return memory

    gt.config.min_device_size, backend.small_streak = 100, 10**6
    monkeypatch.setattr(backend, "surrender", slowly)
    assert not route.runs_on_host([x._view.strided((1,), (1,))]) or meanwhile == "free"
    if meanwhile == "free":
        with pytest.raises(gt.FreedBufferError):
            x.download()
    else:
        x[0] = 1000
        assert_equal(x[1:], a[1:] + (not made))
        assert_equal(made, {"record": [a * 2], "launch": [np.cumsum(a, dtype=np.int32)]}.get(meanwhile, []))


@pytest.mark.parametrize("size", [10, 1000])
@pytest.mark.parametrize("mover", [_in_another_thread, lambda function: function()])
def test_a_fallback_keeps_its_write_if_the_array_moves_meanwhile(cl_device, size, mover):
    gt.config.min_device_size, gt.config.fallback = 10_000, "allow"
    x, large = gt.zeros(size), gt.ones((1000, size * 10))
    gt.config.min_device_size = 100

    def fill(part):
        mover(lambda: gt.synchronize(large[:, :size] + x))
        part[...] = 7

    fall_back("fill", fill, (x[:5],), {})
    assert x[:6].tolist() == [7] * 5 + [0]


def test_an_array_that_returns_to_a_gpu_leaves_no_copy_on_the_host():
    device = make_device("gpu-shaped")
    x = gt.asarray(np.zeros(1 << 18), device=device)
    gt.config.min_device_size, device._backend.small_streak = 100, 10**6
    for i in range(3):
        x[i] += 1
    half = x[::2]
    memory = weakref.ref(x.storage.host_owner)
    half += 1
    assert memory() is None
    assert x.shape == (1 << 18,) and x[:4].tolist() == [2, 1, 2, 0]
