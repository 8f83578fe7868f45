"""Matrix products, at full precision in every library."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.row import Body, Row, normal, side

Shapes = Callable[[int], tuple[tuple[int, ...], tuple[int, ...]]]


def _through_float32(xp: Any, a: Any, b: Any) -> Any:
    """NumPy has no BLAS for float16, and its own loop would take minutes."""
    return (a.astype("float32") @ b.astype("float32")).astype("float16")


def _row(name: str, dtype: str, shapes: Shapes, left: Body = lambda a: a) -> Row:
    def inputs(n: int) -> tuple[Any, ...]:
        drawn = np.promote_types(dtype, "float32")
        return tuple(
            normal(each, drawn, skip).astype(dtype, copy=False) for skip, each in enumerate(shapes(n))
        )

    rtol = {"float16": 2e-3, "float32": 1e-4}.get(dtype, 1e-12)
    special: dict[str, Body | None] = {"numpy": _through_float32} if dtype == "float16" else {}
    return Row(f"{name}, {dtype}", inputs, lambda xp, a, b: left(a) @ b, special, rtol)


def _square(n: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return (side(n // 8),) * 2, (side(n // 8),) * 2


def _odd(n: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    length = side(n // 8) * 3 // 4
    return (length - 71, length + 5), (length + 5, length + 39)


def _shrinking(xp: Any, a: Any) -> Any:
    return [a[:, i] @ a[:, i:] for i in range(0, a.shape[1], a.shape[1] // 64)]


ROWS = [
    _row("square", "float32", _square),
    _row("square", "float64", _square),
    _row("square", "float16", _square),
    _row("square", "complex128", lambda n: _square(n // 4)),
    _row("odd sides", "float16", _odd),
    _row("odd sides", "float32", _odd),
    _row("odd sides", "float64", _odd),
    _row("batches of 64 x 64", "float32", lambda n: ((n // 8192, 64, 64),) * 2),
    _row("batches of 3 x 3", "float64", lambda n: ((n // 36, 3, 3),) * 2),
    _row("tall by 256 x 16", "float32", lambda n: ((n // 256, 256), (256, 16))),
    _row("transposed tall by thin", "float64", lambda n: ((n // 256, 128), (n // 256, 6)), lambda a: a.T),
    _row("matrix by vector", "float32", lambda n: ((side(n), side(n)), (side(n),))),
    _row("transposed by vector", "float64", lambda n: ((side(n // 2),) * 2, (side(n // 2),)), lambda a: a.T),
    Row(
        "by its own transpose, float64",
        lambda n: (normal(_square(n)[0], "f8"),),
        lambda xp, a: a.T @ a,
        rtol=1e-12,
    ),
    Row(
        "shrinking by vector, float64", lambda n: (normal(_square(n // 8)[0], "f8"),), _shrinking, rtol=1e-12
    ),
]
