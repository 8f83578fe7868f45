"""Boolean masks, gathers and scatters.

gputensor remembers a mask's count and an index array's range until the array changes. So that no row gains
from that, each makes its mask in the timed call, or takes its indices through `_unseen`.
"""

from typing import Any

import numpy as np

from benchmarks.row import Row, normal


def _indices(count: int | tuple[int, ...], length: int, dtype: str = "int64") -> np.ndarray:
    return np.random.default_rng(1).integers(0, length, count, dtype=np.dtype(dtype))


def _unseen(array: Any) -> Any:
    if hasattr(array, "storage_offset") and not callable(array.storage):
        array.storage.notes = None
    return array


def _add_at(xp: Any, index: Any, values: Any) -> Any:
    sums = xp.zeros_like(values[:100_000])
    xp.add.at(sums, _unseen(index), values)
    return sums


# A result whose shape depends on the data cannot be compiled by jax.jit.
_NO_JAX: dict[str, Any] = {"jax": None}

ROWS = [
    Row("mask, half", lambda n: (normal(n),), lambda xp, x: x[x > 0], _NO_JAX),
    Row("mask, 1%, float64", lambda n: (normal(n - 3, "float64"),), lambda xp, x: x[x > 2.33], _NO_JAX),
    Row("mask of rows", lambda n: (normal((n // 100, 100)),), lambda xp, x: x[x[:, 0] > 0], _NO_JAX),
    Row(
        "flatnonzero",
        lambda n: (normal(n),),
        lambda xp, x: xp.flatnonzero(x > 1),
        {**_NO_JAX, "torch": lambda xp, x: xp.nonzero(x > 1)[:, 0]},
    ),
    Row("gather, random", lambda n: (normal(n), _indices(n, n)), lambda xp, x, i: x[_unseen(i)]),
    Row(
        "gather, small table",
        lambda n: (normal(1000), _indices(n, 1000, "int32")),
        lambda xp, x, i: x[_unseen(i)],
    ),
    Row(
        "gather, rows of 768",
        lambda n: (normal((n // 3072, 768)), _indices(n // 768, n // 3072)),
        lambda xp, x, i: x[_unseen(i)],
    ),
    Row(
        "gather, rows of 3",
        lambda n: (normal((n // 300, 3)), _indices(n // 3, n // 300)),
        lambda xp, x, i: x[_unseen(i)],
    ),
    Row(
        "gather, columns",
        lambda n: (normal((n // 2000, 2000)), _indices(2000, 2000)),
        lambda xp, x, i: x[:, _unseen(i)],
    ),
    Row(
        "add.at, 100,000 sums",
        lambda n: (_indices(n // 4, 100_000), normal(n // 4)),
        _add_at,
        {
            "torch": lambda xp, i, x: xp.zeros_like(x[:100_000]).index_add_(0, i, x),
            "jax": lambda xp, i, x: xp.zeros_like(x[:100_000]).at[i].add(x),
        },
    ),
]
