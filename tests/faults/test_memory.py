"""The pool, its limit, and running out of memory."""

import gc
import itertools
import resource

import numpy as np
import pyopencl as cl
import pytest
from injection import assert_in_order, failing, long
from support import assert_equal, sample

import gputensor as gt
from gputensor.backends.opencl.runtime import drivers

N = 1 << 14
A = sample(N)
BYTES = A.nbytes


@pytest.fixture
def pool(cl_device):
    """The default device's pool, with nothing idle. Its limit is put back afterwards."""
    gc.collect()
    pool = gt.memory_pool()
    limit = pool.limit
    pool.release()
    yield pool
    pool.limit = limit


def test_the_pool_can_be_seen_and_released(pool):
    start = pool.used
    pool.reset_peak()
    x = gt.asarray(A)
    pending = x + 1
    assert (pool.used - start, pool.idle) == (BYTES, 0)
    gt.synchronize(pending)
    del x
    assert (pool.used - start, pool.idle, pool.peak - start) == (BYTES, BYTES, 2 * BYTES)
    pool.release()
    assert pool.idle == 0 and f"used={pool.used:_}" in repr(pool)
    assert_equal(pending, A + 1)


@pytest.mark.parametrize(
    ("given", "nbytes"), [(10**9, 10**9), (2e9, 2 * 10**9), ("512MB", 512 * 10**6), ("1.5 GiB", 3 << 29)]
)
def test_a_limit_is_a_number_or_a_size(pool, given, nbytes):
    everything, pool.limit = pool.limit, given
    assert pool.limit == gt.memory_pool(pool.device).limit == nbytes
    pool.limit = None
    assert pool.limit == everything


@pytest.mark.parametrize("limit", [0, -1, True, "", "lots", "5 XB", float("nan"), float("inf"), [1]])
def test_a_bad_limit_is_refused(native, limit):
    with pytest.raises(ValueError, match="the memory limit cannot be"):
        gt.memory_pool().limit = limit


def test_the_environment_sets_a_limit_as_a_device_starts(native, monkeypatch):
    arguments = "another", native.kind, native.context.devices[0]
    monkeypatch.setenv("GPUTENSOR_MEMORY_LIMIT", "1kB")
    assert gt.memory_pool(drivers.start(*arguments)).limit == 1000
    monkeypatch.setenv("GPUTENSOR_MEMORY_LIMIT", "plenty")
    with pytest.raises(ValueError, match="GPUTENSOR_MEMORY_LIMIT cannot be 'plenty'"):
        drivers.start(*arguments)


def test_the_host_has_no_pool():
    pool = gt.memory_pool("host")
    pool.limit = 1
    pool.release()
    assert (pool.used, pool.idle, pool.peak, pool.limit) == (0, 0, 0, 0)


def test_running_out_gives_the_sizes_and_spoils_nothing(pool):
    pool.limit = pool.used + 3 * BYTES
    held = [gt.asarray(A + k) for k in range(3)]
    message = f"{BYTES:,} bytes, with {pool.used:,} in use and a limit of {pool.limit:,}"
    with pytest.raises(MemoryError, match=message):
        gt.asarray(A)
    doubled = held[0] * 2
    for blocked in (doubled.download, lambda: held[0].fill(0)):
        with pytest.raises(MemoryError):
            blocked()
    held.pop().free()
    assert_equal([*held, doubled], [A, A + 1, A * 2])


def test_idle_buffers_garbage_and_tables_give_way(pool):
    start = pool.used
    np.histogram(gt.asarray(A[:64]), np.linspace(-1, 1, 5) ** 3)
    assert pool.used > start
    pool.limit = start + 2 * BYTES
    gc.disable()
    try:
        gt.asarray(A[: N // 2])
        cycle = [gt.asarray(A)]
        cycle.append(cycle)
        del cycle
        assert_equal(gt.asarray(np.tile(A, 2)), np.tile(A, 2))
    finally:
        gc.enable()


def test_a_driver_that_refuses_a_buffer_is_asked_again(pool, monkeypatch):
    with failing(monkeypatch, cl, "Buffer", 0, cl.MemoryError) as failures:
        x = gt.asarray(A)
    with failing(monkeypatch, cl, "Buffer", None, cl.MemoryError), pytest.raises(MemoryError):
        gt.asarray(A)
    assert failures
    assert_equal(x, A)


def _several(x):
    values = [x + 1, x[::2] * 2, x.reshape(-1, 8).sum(axis=0)]
    return values[: 3 if isinstance(x, np.ndarray) else gt.synchronize(values)]


PRIMITIVES = {
    "several pending values": _several,
    "sort": lambda x: np.argsort(x, stable=True),
    "scan": lambda x: np.cumsum(x),
    "topk": lambda x: gt.topk(x, 100).indices + np.zeros(100, int),
    "fft": lambda x: np.fft.fft(x[:1009]),
    "matmul": lambda x: x.reshape(4, -1) @ x.reshape(-1, 4),
    "mask": lambda x: x[x > 0],
}


@pytest.mark.parametrize(
    "name", [long(name) if name in ("sort", "topk", "fft") else name for name in PRIMITIVES]
)
def test_a_primitive_may_run_out_at_any_allocation(pool, monkeypatch, name):
    a = np.round(A * 4)
    x, want = gt.asarray(a), PRIMITIVES[name](a)
    pool.release()
    start = pool.used
    for n in itertools.count():
        with failing(monkeypatch, pool._pool, "observer", n, MemoryError) as failures:
            try:
                got = PRIMITIVES[name](x)
                got = [each.download() for each in got] if type(got) is list else got.download()
            except MemoryError:
                got = None
        assert_in_order(pool.device)
        assert_equal(x, a)
        x += 0  # which drops what it knows about itself
        pool.release()
        assert pool.used == start
        if not failures:
            break
    assert n
    for mine, theirs in zip(got, want, strict=True) if type(got) is list else [(got, want)]:
        np.testing.assert_allclose(mine, np.asarray(theirs), atol=1e-2)


def test_a_value_that_cannot_be_stored_stops_nothing_else(pool):
    x, other = gt.asarray(A), gt.asarray(A)
    pool.limit = pool.used + 4 * BYTES
    too_large = x[:, None] * other[:16]
    many = [other[:16] + k for k in range(300)]
    del many
    gt.config.min_device_size = 1000
    assert [float(x[k]) for k in range(80)] == A[:80].tolist()
    with pytest.raises(MemoryError):
        gt.synchronize(too_large)
    pool.limit = None
    assert_equal(too_large, A[:, None] * A[:16])


@pytest.mark.parametrize(
    "step", [lambda total, x: total + x.reshape(-1), long(lambda total, x: total + x.max(axis=1).repeat(64))]
)
def test_pending_values_do_not_keep_a_stream_of_inputs_past_the_limit(pool, step):
    pool.limit = pool.used + 7 * BYTES
    got, want = gt.asarray(A), A
    for k in range(30):
        chunk = (A + k).reshape(-1, 64)
        got, want = step(got, gt.asarray(chunk)), step(want, chunk)
    assert_equal(got, want)


SIDE = 1 << 21
HUGE = {
    "ones": lambda x: gt.ones(1 << 42),
    "zeros": lambda x: gt.zeros((SIDE, SIDE)),
    "empty": lambda x: gt.empty(1 << 42),
    "full": lambda x: gt.full((SIDE, SIDE), x),
    "eye": lambda x: gt.eye(SIDE),
    "arange": lambda x: gt.arange(1 << 42),
    "linspace": lambda x: gt.linspace(0, 1, 1 << 42),
    "rand": lambda x: gt.rand(1 << 42),
    "normal": lambda x: gt.random.DeviceGenerator(0).normal(size=(SIDE, SIDE)),
    "permutation": lambda x: gt.random.DeviceGenerator(0).permutation(1 << 42),
    "broadcast": lambda x: x[:, None] + x,
    "comparison": lambda x: x[:, None] < x,
    "where": lambda x: np.where(x[:, None], x, 0),
    "outer": lambda x: np.outer(x, x),
    "ufunc.outer": lambda x: np.add.outer(x, x),
    "matmul": lambda x: x[:, None] @ x[None],
    "einsum": lambda x: np.einsum("i,j", x, x),
    "kron": lambda x: np.kron(x, x),
    "tile": lambda x: np.tile(x, SIDE),
    "repeat": lambda x: np.repeat(x, SIDE),
    "diag": lambda x: np.diag(x),
    "pad": lambda x: np.pad(x, 1 << 42),
    "meshgrid": lambda x: np.meshgrid(x, x),
    "copy": lambda x: np.broadcast_to(x, (SIDE, SIDE)).copy(),
    "download": lambda x: np.broadcast_to(x, (SIDE, SIDE)).download(),
    "fft": lambda x: np.fft.fft(x, 1 << 42),
    "take": lambda x: x[None][gt.zeros(SIDE, np.int8)],
    "bincount": lambda x: np.bincount(gt.asarray([1 << 42])),
}


# For these, NumPy asks the system for the memory, and reports its refusal.
LEFT_TO_NUMPY = {
    "host": [
        "permutation",
        "where",
        "ufunc.outer",
        "matmul",
        "pad",
        "download",
        "fft",
        "take",
        "bincount",
    ],
    "native": [],
}


@pytest.fixture
def no_overcommit():
    """On some systems NumPy would be granted terabytes, and fill the machine."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    if before[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (3 << 40, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.parametrize("where", ["host", "native"])
@pytest.mark.parametrize("name", HUGE)
def test_a_huge_result_is_refused_at_the_call(native, no_overcommit, where, name):
    with gt.use_device(native if where == "native" else where):
        x = gt.ones(SIDE, np.float32)
        with pytest.raises(MemoryError, match=None if name in LEFT_TO_NUMPY[where] else "Dask"):
            HUGE[name](x)
        assert x[5] == 1


def test_a_formula_past_the_largest_buffer_is_refused_only_when_it_must_be_stored(native):
    line = gt.arange(1 << 19, dtype=np.float32)
    differences = line[:, None] - line
    assert differences[5, :3].sum() == 12
    with pytest.raises(MemoryError, match="Dask"):
        gt.synchronize(differences)


def test_the_largest_buffer_is_named_with_a_way_out(native):
    largest = native._backend.traits.max_buffer_bytes
    column = np.broadcast_to(gt.ones(1), (largest // 8 + 1,))
    for make in (
        lambda: gt.ones(column.size),
        lambda: gt.empty(column.size),
        lambda: gt.synchronize(-column),
    ):
        with pytest.raises(MemoryError, match=f"largest buffer on this device is {largest:,} bytes.*Dask"):
            make()
