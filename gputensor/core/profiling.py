"""Counting launches, compiles, transfers and fallbacks."""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from time import perf_counter
from typing import Protocol

# Timings wait here until they are printed. Beyond this many, the oldest, long finished, are read.
_MAX_UNREAD = 4096


class Timing(Protocol):
    def __call__(self) -> float:
        """Wait for a launch, and return its seconds on the device."""


class Profile:
    """What ran inside a `with gt.profile()` block. Printing it gives a table of kernels."""

    def __init__(self) -> None:
        #: How many kernels were launched.
        self.launches = 0
        #: How many programs were compiled.
        self.compiles = 0
        #: The bytes that were copied from a device to the host.
        self.bytes_to_host = 0
        #: The bytes that were copied from the host to a device.
        self.bytes_to_device = 0
        #: The name of each call that had no kernel, and ran on the host.
        self.fallbacks: list[str] = []
        self._calls: Counter[str] = Counter()
        self._seconds: dict[str, float] = {}
        self._unread: deque[tuple[str, Timing]] = deque()

    def _record_launch(self, name: str, timing: Timing) -> None:
        self.launches += 1
        self._calls[name] += 1
        self._unread.append((name, timing))
        self._read_timings(leave=_MAX_UNREAD)

    def _record_compile(self) -> None:
        self.compiles += 1

    def _record_transfer(self, to_host: int, to_device: int) -> None:
        self.bytes_to_host += to_host
        self.bytes_to_device += to_device

    def _record_fallback(self, name: str) -> None:
        self.fallbacks.append(name)

    def _record_wait(self) -> None:
        """The thread is waiting for a device. Only the runner's profile counts that."""

    def _record_preparing(self, seconds: float) -> None:
        """A driver has started, or built or loaded a program. Only the runner's profile counts that."""

    def _device_seconds(self) -> float:
        """Wait for its kernels, and return their time on the device."""
        self._read_timings()
        return sum(self._seconds.values())

    def _read_timings(self, leave: int = 0) -> None:
        while len(self._unread) > leave:
            name, timing = self._unread.popleft()
            self._seconds[name] = self._seconds.get(name, 0.0) + timing()

    def __str__(self) -> str:
        self._read_timings()
        width = max(map(len, ["kernel", *self._calls]))
        lines = [f"{'kernel':<{width}}  launches  device ms"]
        for name, seconds in sorted(self._seconds.items(), key=lambda row: -row[1]):
            lines.append(f"{name:<{width}}  {self._calls[name]:>8}  {seconds * 1e3:>9.3f}")
        lines.append(f"{'total':<{width}}  {self.launches:>8}  {sum(self._seconds.values()) * 1e3:>9.3f}")
        fallbacks = ", ".join(f"{name} ({count})" for name, count in Counter(self.fallbacks).items())
        lines.append(
            f"compiles: {self.compiles}; bytes to device: {self.bytes_to_device:,}; "
            f"bytes to host: {self.bytes_to_host:,}; fallbacks: {fallbacks or 'none'}"
        )
        return "\n".join(lines)


#: The profiles that this thread is counting for.
active: ContextVar[tuple[Profile, ...]] = ContextVar("profiles", default=())
active_profiles = active.get
_is_preparing: ContextVar[bool] = ContextVar("preparing", default=False)


@contextmanager
def recording(new: Profile) -> Iterator[Profile]:
    token = active.set((*active.get(), new))
    try:
        yield new
    finally:
        active.reset(token)


def profile() -> AbstractContextManager[Profile]:
    """Count what this thread runs within the block. A pending value counts where it is computed."""
    return recording(Profile())


def count_launch(name: str, timing: Timing) -> None:
    for each in active.get():
        each._record_launch(name, timing)


def count_compile() -> None:
    for each in active.get():
        each._record_compile()


def count_transfer(to_host: int = 0, to_device: int = 0) -> None:
    for each in active.get():
        each._record_transfer(to_host, to_device)


def count_fallback(name: str) -> None:
    for each in active.get():
        each._record_fallback(name)


def count_wait() -> None:
    for each in active.get():
        each._record_wait()


@contextmanager
def preparing() -> Iterator[None]:
    """Count a block as time spent on getting kernels ready. One within another counts once."""
    profiles, start = () if _is_preparing.get() else active.get(), perf_counter()
    token = _is_preparing.set(True)
    try:
        yield
    finally:
        _is_preparing.reset(token)
        for each in profiles:
            each._record_preparing(perf_counter() - start)
