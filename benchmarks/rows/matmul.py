"""Matrix products, at full precision in every library."""

from collections.abc import Callable
from typing import Any

from benchmarks.row import Body, Row, normal, side

Shapes = Callable[[int], tuple[tuple[int, ...], tuple[int, ...]]]


def _row(name: str, dtype: str, shapes: Shapes, left: Body = lambda a: a) -> Row:
    def inputs(n: int) -> tuple[Any, ...]:
        first, second = shapes(n)
        return normal(first, dtype), normal(second, dtype, skip=1)

    rtol = 1e-4 if dtype == "float32" else 1e-12
    return Row(f"{name}, {dtype}", inputs, lambda xp, a, b: left(a) @ b, rtol=rtol)


def _square(n: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return (side(n // 8),) * 2, (side(n // 8),) * 2


def _odd(n: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    length = side(n // 8) * 3 // 4
    return (length - 71, length + 5), (length + 5, length + 39)


ROWS = [
    _row("square", "float32", _square),
    _row("square", "float64", _square),
    _row("odd sides", "float32", _odd),
    _row("odd sides", "float64", _odd),
    _row("batches of 64 x 64", "float32", lambda n: ((n // 8192, 64, 64),) * 2),
    _row("batches of 3 x 3", "float64", lambda n: ((n // 36, 3, 3),) * 2),
    _row("tall by 256 x 16", "float32", lambda n: ((n // 256, 256), (256, 16))),
    _row("transposed tall by thin", "float64", lambda n: ((n // 256, 128), (n // 256, 6)), lambda a: a.T),
    _row("matrix by vector", "float32", lambda n: ((side(n), side(n)), (side(n),))),
    _row("transposed by vector", "float64", lambda n: ((side(n // 2),) * 2, (side(n // 2),)), lambda a: a.T),
]
