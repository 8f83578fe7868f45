"""Histograms and counts."""

from typing import Any

import numpy as np

from benchmarks.row import Row, normal


def _labels(count: int, bins: int, dtype: str = "int64") -> np.ndarray:
    return np.random.default_rng(2).integers(0, bins, count, dtype=np.dtype(dtype))


def _bincount(bins: int) -> dict[str, Any]:
    """jax.jit must be told the length."""
    return {"jax": lambda xp, *arguments: xp.bincount(*arguments, length=bins)}


# The peers round differently, and move a few values that lie beside an edge.
_BESIDE_EDGES = 1e-3

ROWS = [
    Row(
        "histogram, 256 bins",
        lambda n: (normal(n),),
        lambda xp, x: xp.histogram(x, 256, (-4, 4))[0],
        {"torch": lambda xp, x: xp.histc(x, 256, -4, 4)},
        rtol=_BESIDE_EDGES,
    ),
    Row(
        "histogram, own range, float64",
        lambda n: (normal(n - 3, "float64"),),
        lambda xp, x: xp.histogram(x, 1000)[0],
        {"torch": lambda xp, x: xp.histc(x, 1000)},
        rtol=_BESIDE_EDGES,
    ),
    Row(
        "histogram, uneven edges",
        lambda n: (normal(n), np.linspace(-2, 2, 101, dtype="float32") ** 3),
        lambda xp, x, edges: xp.histogram(x, edges)[0],
        {"torch": None},
        rtol=_BESIDE_EDGES,
    ),
    Row(
        "histogram2d, 64 by 64",
        lambda n: (normal(n // 2), normal(n // 2, skip=7)),
        lambda xp, x, y: xp.histogram2d(x, y, 64, [(-4, 4), (-4, 4)])[0],
        {"torch": None},
        rtol=_BESIDE_EDGES,
    ),
    Row(
        "bincount, bytes",
        lambda n: (_labels(n, 256, "uint8"),),
        lambda xp, x: xp.bincount(x),
        _bincount(256),
    ),
    Row(
        "bincount, 100,000 bins",
        lambda n: (_labels(n, 100_000, "int32"),),
        lambda xp, x: xp.bincount(x),
        _bincount(100_000),
    ),
    Row(
        "bincount, weights, 1,000 bins",
        lambda n: (_labels(n // 2, 1000), normal(n // 2, "float64")),
        lambda xp, x, weights: xp.bincount(x, weights),
        _bincount(1000),
    ),
]
