"""Values stay right, and memory stays bounded, while storages move and threads share them."""

import collections
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from support import assert_equal, make_device, sample

import gputensor as gt
from gputensor.backends.opencl.runtime import programs
from gputensor.engine import liveness


@pytest.fixture
def restless(cl_device, monkeypatch):
    """A device whose storages go home at the slightest excuse, with threads that switch very often."""
    gt.config.min_device_size = 100
    monkeypatch.setattr(cl_device._backend, "patience", min(cl_device._backend.patience, 2))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def test_threads_that_each_own_a_row_of_one_array_lose_no_write(restless):
    def work(a, row):
        total = 0
        for step in range(60):
            a[row, step] = step
            before = a[row] + 1
            a[row, 100:104] += 1
            np.add(a[row, 110:114], 2, out=a[row, 110:114])
            a[row, 120:124].fill(step)
            a[row] += 1
            a[row, 130] = a[row, step] + a[row, 130]
            total += int(np.asarray(before).sum())
        return total

    want, got = np.zeros((4, 200), np.int64), gt.zeros((4, 200), np.int64)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, [got] * 4, range(4))) == [work(want, row) for row in range(4)]
    assert_equal(got, want)


@pytest.mark.parametrize("streak", range(4))
def test_a_result_is_safe_if_its_input_goes_home_during_the_call(monkeypatch, streak):
    device = make_device("gpu-shaped")
    x = gt.asarray(np.arange(10, 20), device=device)
    gt.config.min_device_size = 100
    monkeypatch.setattr(device._backend, "patience", streak)
    monkeypatch.setattr(device._backend, "small_streak", 0)
    results = np.divmod(x, 3)
    x[0] = 0
    x += 1
    assert_equal(results, np.divmod(np.arange(10, 20), 3))


def test_many_elements_are_copied_together(native):
    a = sample(1000)
    x = gt.asarray(a)
    with gt.profile() as profile:
        elements = [x[i] for i in range(1000)]
        x[:] = np.zeros_like(a)
        assert_equal(np.stack(elements), a)
    assert profile.launches < 30
    assert (elements[3], elements[999]) == (a[3], a[999])


def test_small_pending_values_do_not_keep_every_large_input_alive(native, request):
    request.addfinalizer(partial(liveness.allow_orphans, liveness.allow_orphans(8000)))
    history, frames = [], []
    for step in range(40):
        frame = gt.asarray(np.full(1000, step, np.float32))
        frames.append(weakref.ref(frame.storage))
        history.append(frame[5])
    assert sum(frame() is not None for frame in frames) < 10
    assert history == list(range(40))


def test_a_program_that_is_swapped_for_its_binary_runs(native, monkeypatch, tmp_path):
    monkeypatch.setattr(programs, "_MAX_FROM_SOURCE", 0)
    monkeypatch.setenv("GPUTENSOR_CACHE_DIR", str(tmp_path))
    a = sample(50, np.int16)
    with gt.profile() as profile:
        assert_equal(~(-(~gt.asarray(a))), ~(-(~a)))
    assert profile.compiles == 1


def _objects(items):
    array = np.empty(len(items), object)
    for place, item in enumerate(items):
        array[place] = item
    return array


@pytest.mark.parametrize("limit", [0, 100])
@pytest.mark.parametrize("container", [collections.deque, collections.UserList, _objects])
def test_arrays_may_come_in_any_sequence(device, limit, container):
    gt.config.min_device_size, a = limit, sample(4)
    for join in (np.stack, np.concatenate):
        np.testing.assert_array_equal(np.asarray(join(container([gt.asarray(a)] * 2))), join([a, a]))


def test_freeing_releases_host_memory_too(native):
    gt.config.min_device_size = 100
    x = gt.asarray(np.ones(10))
    memory = weakref.ref(x.storage.host_owner)
    x.free()
    assert memory() is None


def test_a_detached_copy_that_is_rewritten_keeps_its_value(native):
    a, b = gt.arange(100.0), gt.arange(100.0) * 10
    gt.synchronize(a, b)
    copies = [a[k : k + 1].copy() for k in range(8)]
    a += 1
    copies[0][...] = b[5:6]
    b += 1000
    assert [each.item() for each in copies] == [50, *range(1, 8)]


def test_a_fallback_that_overwrites_a_saved_value_keeps_the_gradient_right(native):
    gt.config.min_device_size, gt.config.fallback = 100, "allow"
    values = np.linspace(1, 2, 1000)
    w, c = gt.ones(1000, requires_grad=True), gt.asarray(values) + 0
    loss = (w * c).sum()
    c += np.ones(1000, np.longdouble)
    loss.backward()
    np.testing.assert_array_equal(w.grad, values)
    np.testing.assert_allclose(c, values + 1)
