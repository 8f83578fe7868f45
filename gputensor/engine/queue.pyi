from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, Self, final

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from gputensor.engine.aliases import Grid, KernelArgument

ENTRY_POINTS: Final[tuple[str, ...]]

@final
class Kernel:
    label: str
    @property
    def program(self) -> cl.Program: ...
    @property
    def handle(self) -> cl.Kernel: ...
    @property
    def wide(self) -> bool: ...
    def __init__(self, program: cl.Program, handle: cl.Kernel, label: str, wide: bool) -> None: ...

@disjoint_base
class Queue:
    countdown: int
    batch: int
    snapshots: list[bytearray]
    observer: Callable[..., object] | None
    @property
    def launches(self) -> int: ...
    def __init__(
        self, queue: cl.CommandQueue, addresses: Sequence[int], links: dict[Any, Any], groups_per_launch: int
    ) -> None: ...
    def launch(
        self, kernel: Kernel, groups: Grid, group_size: Grid | None, *args: KernelArgument
    ) -> None: ...
    def prepare(
        self, kernel: Kernel, groups: Grid, group_size: Grid | None, args: Iterable[KernelArgument]
    ) -> Call: ...
    def enqueue(self, call: Call, timed: bool = False) -> int: ...
    def enqueue_all(self, calls: list[Call]) -> None: ...
    def read(self, mem: cl.MemoryObjectHolder, start: int, into: NDArray[np.uint8]) -> None: ...
    def write(
        self, mem: cl.MemoryObjectHolder, start: int, data: NDArray[np.uint8], is_snapshot: bool = False
    ) -> None: ...
    def stop_noting(self) -> None: ...
    def drain(self) -> None: ...
    def forget(self, snapshots: list[bytearray]) -> None: ...

@final
class Call:
    @property
    def kernel(self) -> Kernel: ...
    def __new__(
        cls, kernel: Kernel, groups: Grid, group_size: Grid | None, args: tuple[KernelArgument, ...]
    ) -> Self: ...
