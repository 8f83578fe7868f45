"""Loops that use no arrays. As a script, it prints each one's result and best time. See `runner.py`."""

import functools
import json
import math
import timeit
from collections.abc import Callable
from typing import Any

from pytools import is_single_valued

COUNT = 200_000


def _add(a: int, b: int) -> int:
    return a + b


def _passing_on(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return wrapper


def _calling(function: Callable[[int, int], int]) -> int:
    total = 0
    for k in range(COUNT):
        total = function(total, k)
    return total


class _Counter:
    def __init__(self) -> None:
        self.total = 0

    def add(self, amount: int) -> None:
        self.total += amount


def _methods() -> int:
    counter = _Counter()
    for k in range(COUNT):
        counter.add(k)
    return counter.total


def _containers() -> int:
    counts: dict[int, int] = {}
    items = []
    for k in range(COUNT):
        items.append(k % 97)
        counts[items[-1]] = counts.get(items[-1], 0) + 1
    return len(counts)


def _library() -> int:
    return sum(is_single_valued((k, 5)) for k in range(COUNT))


LOOPS: dict[str, Callable[[], Any]] = {
    "arithmetic and `math`": lambda: sum(math.sqrt(k) * 2 + abs(k - 5) for k in range(COUNT)),
    "lists and dicts": _containers,
    "calls of a function": lambda: _calling(_add),
    "calls of a method": _methods,
    "calls through a decorator": lambda: _calling(_passing_on(_add)),
    "calls through `functools.partial`": lambda: _calling(functools.partial(_add)),
    "calls into an installed library": _library,
}

if __name__ == "__main__":
    print(json.dumps({name: (loop(), min(timeit.repeat(loop, number=1))) for name, loop in LOOPS.items()}))
