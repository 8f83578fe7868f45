"""gputensor and its peers behind one interface, and how a call is timed."""

import os
import statistics
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import gputensor as gt

# Each timing stops at whichever comes first, but always has three calls.
_MAX_CALLS, _MAX_SECONDS = 25, 0.25
# OpenBLAS's threads spin for a while after a call, which would slow whichever library is timed next.
_SETTLE_SECONDS = 0.25


def flatten(result: Any) -> list[Any]:
    return list(result) if isinstance(result, (tuple, list)) else [result]


class Library:
    """NumPy itself; the others override what differs."""

    name = "numpy"
    xp: Any = np

    def place(self, array: np.ndarray) -> Any:
        return array

    def bind(self, body: Callable[..., Any], arguments: list[Any]) -> Callable[[], Any]:
        return partial(body, self.xp, *arguments)

    def wait(self, result: Any) -> None:
        """Return once the result exists."""

    def fetch(self, array: Any) -> np.ndarray:
        return array.download() if hasattr(array, "download") else np.asarray(array)

    def release(self) -> None:
        """Give cached device memory back, for the next library."""

    def peak_bytes(self, call: Callable[[], Any]) -> int:
        """The most memory that a call uses beyond its inputs."""
        tracemalloc.start()
        self.once(call)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    def placed(self, inputs: tuple[Any, ...]) -> list[Any]:
        arguments = [self.place(each) if isinstance(each, np.ndarray) else each for each in inputs]
        self.wait([new for new, old in zip(arguments, inputs, strict=True) if isinstance(old, np.ndarray)])
        return arguments

    def once(self, call: Callable[[], Any]) -> tuple[float, Any]:
        """The wall-clock seconds from a call to its finished result, and that result."""
        start = time.perf_counter()
        result = call()
        self.wait(result)
        return time.perf_counter() - start, result

    def seconds(self, call: Callable[[], Any]) -> float:
        """The median time of a call that has been made before."""
        if gt.default_device().kind != "gpu":
            time.sleep(_SETTLE_SECONDS)
        times = [self.once(call)[0] for _ in range(3)]
        while len(times) < _MAX_CALLS and sum(times) < _MAX_SECONDS:
            times.append(self.once(call)[0])
        return statistics.median(times)


class Gputensor(Library):
    name = "gputensor"

    def place(self, array: np.ndarray) -> Any:
        return gt.asarray(array)

    def wait(self, result: Any) -> None:
        gt.synchronize(result)

    def peak_bytes(self, call: Callable[[], Any]) -> int:
        pool = gt.default_device()._backend.pool
        before = pool.peak_bytes = pool.used
        self.once(call)
        return pool.peak_bytes - before

    def kernel_seconds(self, call: Callable[[], Any]) -> float:
        """The median time that a call's kernels take by the device's own clock, without Python's share."""
        times = []
        for _ in range(3):
            with gt.profile() as profile:
                self.once(call)
            times.append(profile._device_seconds())
        return statistics.median(times)

    def host_seconds(self, call: Callable[[], Any]) -> float:
        """The median time that a call takes on the host: all but its waits for the device."""
        commands, waits, times = gt.default_device()._backend.commands, [], []

        def timed(wait: Callable[..., None], *args: Any) -> None:
            start = time.perf_counter()
            wait(*args)
            waits.append(time.perf_counter() - start)

        names = ("wait", "read", "drain", "catch_up")
        with mock.patch.multiple(
            commands, **{name: partial(timed, getattr(commands, name)) for name in names}
        ):
            for _ in range(5):
                waits.clear()
                times.append(self.once(call)[0] - sum(waits))
        return statistics.median(times)

    def release(self) -> None:
        gt.default_device()._backend.pool.release()


class Cupy(Library):
    name = "cupy"

    def __init__(self) -> None:
        import cupy

        self.xp = cupy

    def place(self, array: np.ndarray) -> Any:
        return self.xp.asarray(array)

    def wait(self, result: Any) -> None:
        self.xp.cuda.runtime.deviceSynchronize()

    def fetch(self, array: Any) -> np.ndarray:
        return self.xp.asnumpy(array)

    def release(self) -> None:
        self.xp.fft.config.get_plan_cache().clear()
        self.xp.get_default_memory_pool().free_all_blocks()

    def peak_bytes(self, call: Callable[[], Any]) -> int:
        pool = self.xp.get_default_memory_pool()
        used = [pool.used_bytes()]

        def allocate(size: int) -> Any:
            memory = pool.malloc(size)
            used.append(pool.used_bytes())
            return memory

        with self.xp.cuda.using_allocator(allocate):
            self.once(call)
        return max(used) - used[0]


class Torch(Library):
    name = "torch"

    def __init__(self) -> None:
        import torch

        self.xp = torch

    def place(self, array: np.ndarray) -> Any:
        return self.xp.from_numpy(array).cuda()

    def wait(self, result: Any) -> None:
        self.xp.cuda.synchronize()

    def fetch(self, array: Any) -> np.ndarray:
        return array.cpu().numpy()

    def release(self) -> None:
        self.xp.cuda.empty_cache()


class Jax(Library):
    name = "jax"

    def __init__(self) -> None:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax

        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_default_matmul_precision", "highest")  # the others do not use TF32 either
        self.jax, self.xp = jax, jax.numpy

    def place(self, array: np.ndarray) -> Any:
        return self.jax.device_put(array)

    def bind(self, body: Callable[..., Any], arguments: list[Any]) -> Callable[[], Any]:
        static = [number for number, each in enumerate(arguments) if not isinstance(each, self.jax.Array)]
        return partial(self.jax.jit(partial(body, self.xp), static_argnums=static), *arguments)

    def wait(self, result: Any) -> None:
        for array in flatten(result):
            array.block_until_ready()


PEERS = {each.name: each for each in (Library, Cupy, Torch, Jax)}


def check(got: list[np.ndarray], want: list[np.ndarray], rtol: float) -> None:
    """Raise unless max|got - want| / max|want| is within `rtol` for each result."""
    for mine, theirs in zip(got, want, strict=True):
        if mine.shape != theirs.shape:
            raise AssertionError(f"shape {mine.shape}, expected {theirs.shape}")
        mine, theirs = np.ravel(mine), np.ravel(theirs)
        error = scale = 0.0
        for at in range(0, mine.size, 1 << 16):  # in pieces that stay in the cache
            a, b = mine[at : at + (1 << 16)], theirs[at : at + (1 << 16)]
            if b.dtype.kind in "fc":
                error, scale = np.maximum(error, np.abs(a - b).max()), np.maximum(scale, np.abs(b).max())
            elif not np.array_equal(a, b):
                raise AssertionError("integer results differ")
        if not error <= rtol * scale:
            raise AssertionError(f"error {error:.3g} on a scale of {scale:.3g}")
