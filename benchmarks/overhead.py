"""Times what is not a kernel: the host's cost for an operation and a launch, and transfers."""

import argparse
import json
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

import gputensor as gt
from benchmarks.libraries import PEERS, Gputensor, Library


def microseconds(statement: str, **names: Any) -> float:
    """The best of many short batches, since what is measured is far shorter than the machine's noise."""
    return min(timeit.repeat(statement, globals=names, number=20, repeat=200)) / 20 * 1e6


def on_device(library: Library) -> dict[str, float]:
    x = library.place(np.ones(gt.config.min_device_size, np.float32))
    return {
        "one operation, `x * 2`, not waited for": microseconds("x * 2", x=x),
        "one operation, waited for": microseconds("wait(x * 2)", x=x, wait=library.wait),
        "a sum, read on the host": microseconds("float(x.sum())", x=x),
    }


def break_even() -> dict[str, list[float]]:
    """A typical short formula as a kernel and in NumPy, at sizes around the default `min_device_size`."""
    usual, gt.config.min_device_size = gt.config.min_device_size, 0
    times = {}
    for bits in range(12, 19, 2):
        a = np.linspace(0, 1, 1 << bits)
        runs = (gt.asarray(a), gt.synchronize), (a, id)
        formula = "wait(np.sqrt(x * x + 1) - x)"
        times[f"{a.size:,}"] = [microseconds(formula, np=np, x=x, wait=wait) for x, wait in runs]
    gt.config.min_device_size = usual
    return times


def rate(copy: Callable[[], Any], nbytes: int) -> float:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        copy()
        times.append(time.perf_counter() - start)
    return nbytes / min(times[1:]) / 1e9


def transfers(size: int) -> dict[str, list[float]]:
    """GB/s through `gt.asarray` and `download`, and by one OpenCL copy from or to pageable memory."""
    a = np.arange(size, dtype=np.int32)
    x, queue = gt.asarray(a), gt.default_device()._backend.queue
    raw = gt.asarray(a).buffer
    np.testing.assert_array_equal(x.download()[::4099], a[::4099])
    up = (lambda: gt.synchronize(gt.asarray(a))), (lambda: cl.enqueue_copy(queue, raw, a))
    down = (lambda: x.download()), (lambda: cl.enqueue_copy(queue, np.empty_like(a), raw))
    return {
        "upload": [rate(each, a.nbytes) for each in up],
        "download": [rate(each, a.nbytes) for each in down],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="write the measurements here")
    options = parser.parse_args()
    gpu = gt.default_device().kind == "gpu"
    ours, theirs = on_device(Gputensor()), on_device(PEERS["cupy" if gpu else "numpy"]())
    record = {
        "device": {name: [ours[name], theirs[name]] for name in ours},
        "break_even": break_even(),
        "transfers": transfers(1 << (27 if gpu else 23)),
    }
    print(json.dumps(record))
    if options.json:
        options.json.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
