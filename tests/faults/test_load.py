"""Long programs and large arrays. Work is counted, never timed. `make test-load` runs the full lengths."""

import gc
import linecache
import sys
import tracemalloc
from contextlib import contextmanager
from functools import _lru_cache_wrapper
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from injection import long
from support import sample

import gputensor as gt
from gputensor.backends.opencl.runtime import commands


@contextmanager
def counting():
    """Count the lines of Python that run, the launches, and the most device memory that is added."""
    cost, pool, before = SimpleNamespace(lines=0), gt.memory_pool(), sys.gettrace()

    def count(frame, event, arg):
        cost.lines += 1
        return count

    gc.collect()
    pool.reset_peak()
    start = pool.used
    with gt.profile() as profile:
        sys.settrace(count)
        try:
            yield cost
        finally:
            sys.settrace(before)
    cost.launches, cost.bytes = profile.launches, pool.peak - start
    cost.transferred = profile.bytes_to_host + profile.bytes_to_device


def _chain(x, n):
    for _ in range(n):
        x = x + 1
    return x


def _chain_kept_alive(x, n):
    values = [x]
    for _ in range(n):
        values.append(values[-1] + 1)
    return values[n // 3] + values[-1]


def _chain_of_writes(x, n):
    x, history = x.copy(), []
    for _ in range(n // 2):
        history.append(x + 1)
        x += 1
    return history[n // 3] + x


def _chain_of_views(x, n):
    for _ in range(n // 2):
        x = x[::-1] + 1
    return x


def _sum_of_arrays(x, n):
    return sum([x + k for k in range(n // 50)])


def _sum_of_a_stack(x, n):
    return np.sum(np.stack([x + k for k in range(n // 50)]), axis=0)


@pytest.mark.parametrize(
    ("program", "scale"),
    [
        (_chain, 1),
        (_chain_kept_alive, 1),
        long(_chain_of_writes, 1),
        long(_chain_of_views, 1),
        (_sum_of_arrays, 25),
        long(_sum_of_a_stack, 25),
    ],
)
@pytest.mark.parametrize("n", [1200, long(50_000)])
def test_twice_the_operations_take_twice_the_work(native, program, scale, n):
    a, costs = np.arange(64), []
    n = n * scale if n < 50_000 else n
    for length in (n // 2, n):
        x = gt.asarray(a)
        program(x, min(length, 1200 * scale)).download()  # compile
        with counting() as cost:
            result = program(x, length).download()
        np.testing.assert_array_equal(result, program(a, length))
        costs.append(cost)
    half, whole = costs
    assert whole.lines < 2.6 * half.lines and whole.launches <= 3 * half.launches


def _step(x, i, shapes):
    """A little of everything, with a new scalar each time, and one of so many shapes."""
    n = 100 + i % shapes
    part = x[:n] * (i + 0.5) + gt.asarray(np.ones(n, np.float32))
    part[1:] += part[:-1]
    x[-1] = part.max() * 0
    # Often enough that the masks' caches are full by the 50,000th step, where measuring starts.
    return part[part > 0] if i % 8 == 0 else float(part[i % 100])


def _resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * 4096


def test_memory_is_flat_while_scalars_change(native):
    x, pool, marks = gt.asarray(sample(200)), gt.memory_pool(), []
    for start in range(0, 720, 240):
        for i in range(start, start + 240):
            _step(x, i, 40)
        gt.synchronize()
        gc.collect()
        marks.append((pool.used, sys.getallocatedblocks()))
    (_, _), (used, blocks), (used_later, blocks_later) = marks
    assert used_later == used and blocks_later - blocks < 200  # under one object for each step


@pytest.mark.load
def test_memory_is_flat_over_100_000_shapes_and_scalars(native):
    x, pool, marks = gt.asarray(sample(100_100)), gt.memory_pool(), []
    for i in range(100_000):
        _step(x, i * 7919, 100_000)
        if i in (49_999, 99_999):
            gc.collect()
            marks.append(np.array([pool.used + pool.idle, sys.getallocatedblocks(), _resident_bytes()]))
    print(marks)
    assert np.all(marks[1] - marks[0] < [4 << 20, 10_000, 16 << 20]), marks


def test_a_program_that_never_reads_runs_only_so_far_ahead(native, monkeypatch):
    monkeypatch.setattr(commands, "MAX_AHEAD", 8)
    monkeypatch.setattr(native._backend.commands, "countdown", 0)
    x, events = gt.asarray(np.zeros(1 << 18, np.float32)), []
    monkeypatch.setattr(
        native._backend.commands, "observer", lambda *_: events.append(cl.enqueue_marker(native.queue))
    )
    for _ in range(100):
        np.sin(x, out=x)
        assert sum(event.command_execution_status > 0 for event in events) <= 2 * 9
    assert len(events) == 100


# The most device memory that each may add, in units of its float32 input.
COMMON = {
    "formula": (lambda x: np.tanh(x) * x + 1, 1),
    "sum": (np.sum, 0.1),
    "column sums": (lambda x: x.reshape(-1, 50).sum(axis=0), 0.1),
    "transpose": (lambda x: x.reshape(-1, 50).T.copy(), 1),
    "scan": (np.cumsum, 1.1),
    "sort": (np.sort, 3.2),
    "matmul": (lambda x: x.reshape(-1, 50).T @ x.reshape(-1, 50), 0.5),
    "gather": (lambda x: x[gt.arange(x.size)[::-1]], 1.1),
    "mask": (lambda x: x[x > 0], 0.7),
}
OTHERS = {
    "topk": (lambda x: gt.topk(x, 10), 0.25),
    "fft": (lambda x: np.fft.rfft(x.reshape(-1, 50)), 1.1),
    "argsort": (np.argsort, 6),
    "unique": (np.unique, 4.2),
    "median": (np.median, 3.2),
    "histogram": (lambda x: np.histogram(x, 100), 1.1),
    "add.at": (lambda x: np.add.at(gt.zeros(100, np.float32), gt.arange(x.size) % 100, x), 0.5),
    "searchsorted": (lambda x: np.searchsorted(np.sort(x), x), 3.2),
    "isin": (lambda x: np.isin(x, x[::2]), 5),
    "convolve": (lambda x: np.convolve(x, x[:9]), 2.2),
    "concatenate": (lambda x: np.concatenate([x, x]), 2),
    "repeat": (lambda x: np.repeat(x, 2), 2),
    "nonzero": (np.nonzero, 2.2),
    "variance": (np.var, 0.1),
    "softmax": (lambda x: (e := np.exp(x.reshape(-1, 50))) / e.sum(axis=1, keepdims=True), 1.1),
    "long fft": (np.fft.fft, 4.5),
    "random": (lambda x: gt.randn(x.size, dtype=np.float32, seed=0), 1),
}


def _assert_scales(function, copies, n):
    costs = []
    for size in (n, 10 * n):
        x = gt.asarray(sample(size))
        gt.synchronize(function(x))  # compile
        x += 0
        tracemalloc.start()
        with counting() as cost:
            gt.synchronize(function(x))
        cost.host_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        costs.append(cost)
    usual, large = costs
    assert large.bytes <= 1.07 * copies * x.nbytes + (1 << 20)
    assert large.launches <= 2 * usual.launches + 4 and large.lines <= 3 * usual.lines + 2000
    assert large.transferred <= usual.transferred + x.nbytes / 100
    # A CPU's new buffers are host memory too.
    assert large.host_bytes <= large.bytes + (1 << 20)


@pytest.mark.parametrize("name", COMMON)
def test_ten_times_the_size_takes_no_more_steps_and_few_copies(native, name):
    _assert_scales(*COMMON[name], 100_000)


@pytest.mark.load
@pytest.mark.parametrize("name", COMMON | OTHERS)
def test_so_does_ten_times_a_large_size(cl_device, name):
    _assert_scales(*(COMMON | OTHERS)[name], 500_000)


def test_no_cache_without_a_bound_grows_with_sizes_or_scalars(native):
    def sizes_after(n):
        x = gt.asarray(sample(50 * n)) * n
        gt.synchronize([function(x) for function, _ in COMMON.values()], x**n)
        caches = [each for each in gc.get_objects() if type(each) is _lru_cache_wrapper]
        ours = [each for each in caches if str(each.__module__).startswith("gputensor")]
        return {each: each.cache_info().currsize for each in ours if each.cache_info().maxsize is None}

    gc.unfreeze()  # `get_objects` leaves out what conftest.py froze
    assert sizes_after(2000) == sizes_after(2004) != {}


def test_a_new_kernel_leaves_nothing_behind_in_pyopencl(native):
    x = gt.asarray(sample(9))
    before = set(linecache.cache)
    with gt.CommandBuffer():
        x += 1
    assert not [name for name in set(linecache.cache) - before if "pyopencl" in name]
