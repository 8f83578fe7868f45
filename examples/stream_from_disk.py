"""Find a faint tone in a recording ten times larger than a memory cap, by streaming it from disk with Dask.

The cap covers what the streaming adds to the process: the most by which its resident memory grows, sampled
every millisecond, plus the peak of a GPU's buffers. A CPU's buffers are resident memory already. It leaves
out what is there beforehand, which is printed too: Python, the libraries, the driver and its compiler.
"""

import argparse
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import dask.array as da
import numpy as np
import psutil
from tqdm import tqdm
from tqdm.dask import TqdmCallback

import gputensor as gt

MB = 1_000_000
FRAME = 2048
FRAME_BYTES = FRAME * 4
TONE_BIN = 301
TIMES_THE_CAP = 10
THREADS = 2
# Each thread holds a chunk about six times over: as read, on the device, its spectrum, and the FFT's scratch,
# with the last chunk's buffers idle in the pool. This leaves more than as much again to spare.
CHUNKS_IN_CAP = 32


def record(path: Path, chunks: int, rows: int) -> None:
    """Write frames of noise, with a tone of a hundredth of its power, one chunk at a time."""
    rng = np.random.default_rng(0)
    tone = 0.04 * np.sin(2 * np.pi * TONE_BIN * np.arange(FRAME) / FRAME).astype(np.float32)
    with path.open("wb") as file:
        for _ in tqdm(range(chunks), "writing"):
            (rng.random((rows, FRAME), np.float32) - 0.5 + tone).tofile(file)


def mean_spectrum(path: Path, chunks: int, rows: int) -> da.Array:
    """The mean power at each frequency over the file's first chunks, as a graph that has yet to run."""

    def read(block_id: tuple[int, int]) -> gt.TensorBuffer:
        # Not a memory map, whose pages would stay resident once they had been read.
        values = np.fromfile(path, np.float32, rows * FRAME, offset=block_id[0] * rows * FRAME_BYTES)
        return gt.asarray(values.reshape(rows, FRAME))

    frames = da.map_blocks(read, chunks=((rows,) * chunks, (FRAME,)), meta=gt.empty((0, 0), np.float32))
    power = abs(da.fft.rfft(frames)) ** 2
    # Each chunk leaves the device as one row, so every task runs the same kernels.
    means = power.map_blocks(
        lambda chunk: np.asarray(chunk.mean(axis=0, keepdims=True)),
        chunks=(1, power.shape[1]),
        meta=np.empty((0, 0), np.float32),
    )
    return means.mean(axis=0)


@contextmanager
def measured() -> Iterator[SimpleNamespace]:
    """The resident bytes `before` the block, their greatest growth on the `host`, and the `device`'s peak."""
    pool, process, done = gt.memory_pool(), psutil.Process(), threading.Event()
    pool.release()
    pool.reset_peak()
    memory = SimpleNamespace(before=process.memory_info().rss, host=0)

    def sample() -> None:
        while not done.wait(0.001):
            memory.host = max(memory.host, process.memory_info().rss - memory.before)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield memory
    finally:
        done.set()
        sampler.join()
    memory.device = max(pool.peak, pool.used + pool.idle)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cap", type=int, default=200, metavar="MB", help="the memory cap; 200 by default")
    parser.add_argument(
        "--folder", type=Path, help="where to put the temporary file, in place of the system's"
    )
    options = parser.parse_args()
    if options.cap < 20:
        parser.error("--cap must be at least 20, to leave room for Dask's graph and threads")
    if options.folder and not options.folder.is_dir():
        parser.error(f"{options.folder} is not a folder")
    cap, device = options.cap * MB, gt.default_device()
    rows = cap // CHUNKS_IN_CAP // FRAME_BYTES
    chunks = -(-TIMES_THE_CAP * cap // (rows * FRAME_BYTES))
    gt.config.fallback = "raise"

    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path = Path(folder, "recording.f32")
        record(path, chunks, rows)
        size = path.stat().st_size

        # A short run compiles the kernels, and is small enough for NumPy to check.
        start = np.fromfile(path, np.float32, 2 * rows * FRAME).reshape(-1, FRAME)
        want = (abs(np.fft.rfft(start)) ** 2).mean(axis=0, dtype=np.float64)
        np.testing.assert_allclose(mean_spectrum(path, 2, rows).compute(scheduler="sync"), want, rtol=1e-4)
        del start

        with measured() as memory, TqdmCallback(desc="streaming", tqdm_class=tqdm):
            power = mean_spectrum(path, chunks, rows).compute(scheduler="threads", num_workers=THREADS)
            loudest = int(power.argmax())

    has_own_memory = device.kind not in ("cpu", "host")
    total = memory.host + has_own_memory * memory.device
    print(f"device:          {device.name} ({device})")
    print(f"file:            {size / MB:,.0f} MB in {chunks} chunks, {size / cap:.1f} times the cap")
    print(f"loudest bin:     {loudest}, and the tone was put in bin {TONE_BIN}")
    print(f"resident before: {memory.before / MB:,.1f} MB, not counted")
    print(f"host growth:     {memory.host / MB:,.1f} MB")
    print(f"device buffers:  {memory.device / MB:,.1f} MB{'' if has_own_memory else ', part of the above'}")
    verdict = "under" if total < cap else "OVER"
    print(f"peak:            {total / MB:,.1f} MB, {verdict} the cap of {options.cap} MB")
    raise SystemExit(total >= cap or loudest != TONE_BIN)


if __name__ == "__main__":
    main()
