"""Dask over chunks that are TensorBuffers: in this process, on a cluster, and streaming from disk."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
from dask.sizeof import sizeof
from dask.tokenize import tokenize
from distributed import Client, LocalCluster, wait
from support import assert_equal, kernels_run, sample

import gputensor as gt

VALUES = sample((24, 16), np.float64)

CASES = {
    "elementwise": lambda a: np.exp(a) * 2 + a,
    "reductions": lambda a: a.std(axis=0) - a.mean(),
    "nanstd": da.nanstd,
    "argmax": lambda a: a.argmax(axis=0),
    "topk": lambda a: a.topk(3),
    "argtopk": lambda a: a.argtopk(-3),
    "transpose and rechunk": lambda a: a.T.rechunk((5, 24)),
    "fft": lambda a: da.fft.rfft(a.rechunk({1: -1})),
    "percentile": lambda a: da.percentile(a[:, 0], [10, 50]),
    "matmul": lambda a: a @ a.T,
    "dot": lambda a: da.dot(a, a.T),
    "map_overlap": lambda a: a.map_overlap(lambda chunk: chunk + np.roll(chunk, 1, 0), 1, "reflect"),
    "take": lambda a: a[[5, 20, 1]],
}
ON_THE_CLUSTER = ("elementwise", "reductions", "topk", "transpose and rechunk", "fft")


def chunked(values=VALUES):
    return da.from_array(values, chunks=8)


def expected(name):
    return CASES[name](chunked()).compute(scheduler="sync")


@pytest.mark.parametrize("name", CASES)
def test_chunks_stay_on_the_device(name):
    graph = CASES[name](chunked(gt.asarray(VALUES)))
    with gt.profile() as profile:
        got = graph.compute(scheduler="sync")
    assert isinstance(graph._meta, gt.TensorBuffer) and isinstance(got, gt.TensorBuffer)
    assert kernels_run(profile) and profile.bytes_to_host < VALUES.nbytes / 2
    assert_equal(got, expected(name), atol=1e-12)


def test_a_tensor_is_an_operand_on_either_side():
    x = gt.asarray(VALUES)
    assert_equal((x * chunked() + x).compute(scheduler="threads"), VALUES * VALUES + VALUES)


def test_store_and_the_way_back_to_numpy():
    graph, targets = chunked(gt.asarray(VALUES)), [np.zeros_like(VALUES), gt.zeros(VALUES.shape)]
    da.store([graph, graph], targets, scheduler="threads")
    back = graph.to_backend("numpy").compute(scheduler="threads")
    assert type(back) is np.ndarray
    for each in (*targets, back):
        np.testing.assert_array_equal(np.asarray(each), VALUES)


def test_graphs_over_numpy_keep_its_chunks():
    graph = da.fft.fft(chunked().argmax(axis=0).rechunk(-1))
    assert type(graph._meta) is type(graph.compute(scheduler="sync")) is np.ndarray


def test_a_token_follows_the_values_and_the_device():
    x = gt.asarray(VALUES)
    before = tokenize(x, ensure_deterministic=True)
    assert before == tokenize(x.copy())
    others = [VALUES, x.to_device("host"), x.reshape(16, 24), x.view(np.int64)]
    assert before not in map(tokenize, others)
    x[3, 3] = 0
    assert tokenize(x) != before


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a[::2], lambda a: np.broadcast_to(a, (9, 24, 16))])
def test_sizeof_is_numpys(view):
    assert sizeof(view(gt.asarray(VALUES))) == sizeof(view(VALUES))


@contextmanager
def cluster_on_loopback(**options):
    with (
        # A cluster sets OMP_NUM_THREADS=1 in this process too, which would keep later tests to one thread.
        mock.patch.dict(os.environ),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address=None,
            # Even with no dashboard it serves health checks, by default on a fixed port.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            **options,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_workers_that_share_a_process_cannot_be_pinned():
    with cluster_on_loopback(processes=False) as client, pytest.raises(ValueError, match="processes=True"):
        gt.pin_workers(client)


def test_a_cluster_of_two_processes(tmp_path):
    """One test, because the cluster takes seconds to start."""
    # Only a pin moves a worker off the host.
    settings = {"GPUTENSOR_DEVICE": "host", "GPUTENSOR_MIN_DEVICE_SIZE": "0", "GPUTENSOR_FALLBACK": "raise"}
    # The sampling profiler would only use up processor time.
    quiet = {"distributed.worker.profile.enabled": False, "temporary-directory": str(tmp_path)}
    with dask.config.set(quiet), cluster_on_loopback(processes=True, env=settings) as client:
        check_pinning(client)
        check_graphs(client)
        check_a_killed_worker(client, tmp_path / "killed")


def check_pinning(client):
    with pytest.raises(gt.DeviceError, match="opencl:99"):
        gt.pin_workers(client, "opencl:99")
    with pytest.raises(ValueError, match="empty"):
        gt.pin_workers(client, [])
    assert set(gt.pin_workers(client).values()) == {"host"}
    device = gt.default_device()
    pinned = gt.pin_workers(client, [device, "host"])
    assert sorted(pinned.values()) == ["host", device]
    for address, name in pinned.items():
        sent = client.submit(lambda x: str(x.device), gt.ones(3), workers=address, pure=False)
        assert sent.result() == name
    assert list(gt.pin_workers(client, device).values()) == [device, device]


def check_graphs(client):
    placed = chunked().map_blocks(gt.asarray).persist()
    wait(placed)
    for name in ON_THE_CLUSTER:
        assert_equal(CASES[name](placed).compute(), expected(name), atol=1e-12)
    assert_equal(placed.rechunk((-1, 3), method="p2p").compute(), VALUES)
    held = client.run(lambda dask_worker: (len(dask_worker.data), gt.memory_pool().used))
    assert all(chunks and device_bytes for chunks, device_bytes in held.values())


def check_a_killed_worker(client, marker):
    def die_once(chunk):
        """The first worker to get here dies, and the chunks on its device go with it."""
        with suppress(FileExistsError):
            marker.touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    before = client.nthreads().keys()
    spectra = da.fft.rfft(chunked(VALUES + 1).map_blocks(gt.asarray).rechunk({1: -1}))
    graph = spectra.map_blocks(die_once, meta=spectra._meta)
    assert_equal(graph.compute(), np.fft.rfft(VALUES + 1), atol=1e-12)
    client.wait_for_workers(2, timeout=120)
    (replacement,) = client.nthreads().keys() - before
    assert (
        client.submit(lambda: str(gt.default_device()), workers=replacement).result() == gt.default_device()
    )


def test_the_example_streams_ten_times_its_cap(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "stream_from_disk.py"
    command = [sys.executable, "-P", example, "--cap", "24", "--folder", tmp_path]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    size, peak = (float(re.search(rf"{name}: +([\d.]+) MB", run.stdout)[1]) for name in ("file", "peak"))
    assert 0 < peak < 24 <= size / 10
    assert "streaming: 100%" in run.stderr
    assert not list(tmp_path.iterdir())


def test_threads_may_allocate_and_upload_at_once(native):
    """A driver can crash on this, depending on how the pool makes it commit a new buffer."""
    values = sample((8 * 300, 1024))
    graph = da.from_array(values, chunks=(300, -1)).map_blocks(lambda c: np.asarray(gt.asarray(c) + 1))
    for _ in range(10):
        gt.memory_pool().release()
        np.testing.assert_array_equal(graph.compute(scheduler="threads", num_workers=4), values + 1)
