"""Times FFT-heavy Dask graphs on NumPy's chunks and on ours, on one cluster of two worker processes.

Both start from NumPy chunks in the workers' memory, and end with NumPy chunks there, so ours pays for every
upload and download. Both may use all the cores.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, wait

import gputensor as gt
from benchmarks import report
from benchmarks.libraries import check

LENGTH = 8192
WORKERS = 2
# Two for each of 16 threads. Fewer would leave NumPy's cores idle.
CHUNKS = 32
REPEATS = 3
RESPONSES = np.fft.rfft(np.random.default_rng(1).standard_normal((8, 256), np.float32), LENGTH)


def matched_filters(signals: da.Array) -> da.Array:
    """Each signal's best correlation with each of 8 templates: 9 FFTs, and a small result."""
    return da.fft.irfft(da.fft.rfft(signals[:, None]) * RESPONSES.conj()).max(axis=2)


def one_filter(signals: da.Array) -> da.Array:
    """Each signal, filtered: 2 FFTs, and a result as large as the input."""
    return da.fft.irfft(da.fft.rfft(signals) * RESPONSES[0])


def timed(job: Callable[[da.Array], da.Array], signals: da.Array, place: Any) -> tuple[float, Any]:
    """The median seconds after a first run, and some rows from each chunk of the last result."""
    seconds = []
    for run in range(1 + REPEATS):
        start = time.perf_counter()
        # A name for each run keeps the scheduler from reusing what an earlier one left behind.
        placed = signals.map_blocks(place, meta=place(signals._meta), name=f"placed-{job.__name__}-{run}")
        result = job(placed).map_blocks(np.asarray, meta=signals._meta).persist()
        wait(result)
        seconds.append(time.perf_counter() - start)
        sample = result[::61].compute()
        del result
    return statistics.median(seconds[1:]), sample


def _forbid_fallbacks() -> None:
    gt.config.fallback = "raise"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", type=int, help="of 8,192 float32: 32,768 on a GPU and 4,096 on a CPU by default"
    )
    parser.add_argument(
        "--write", action="store_true", help="rewrite this device's table in docs/performance.md"
    )
    options = parser.parse_args()
    device, threads = gt.default_device(), max(CPU_COUNT // WORKERS, 1)
    kind = "gpu" if device.kind == "gpu" else "cpu"
    rows = options.rows or (32_768 if kind == "gpu" else 4096)
    times = {}
    with (
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=threads,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        ) as cluster,
        Client(cluster) as client,
    ):
        gt.pin_workers(client, device)
        client.run(_forbid_fallbacks)
        shape, chunks = (rows, LENGTH), (-(-rows // CHUNKS), LENGTH)
        signals = da.random.default_rng(0).standard_normal(shape, dtype=np.float32, chunks=chunks).persist()
        wait(signals)
        for job in (matched_filters, one_filter):
            (theirs, want), (ours, got) = (timed(job, signals, place) for place in (np.asarray, gt.asarray))
            check([got], [want], 1e-5)
            times[job.__name__] = ours * 1e3, theirs * 1e3
    text = (
        f"Measured on {device.name}, with Dask {dask.__version__}: {WORKERS} workers of {threads} "
        f"thread{'s' * (threads > 1)}, and {signals.nbytes / 1e6:,.0f} MB of float32 signals.\n\n"
        f"{report.speed_ups(['Graph', 'Speed-up', 'Ours, ms', 'NumPy'], times)}"
    )
    print(text)
    if options.write:
        report.replace_section(f"dask {kind}", text)


if __name__ == "__main__":
    main()
