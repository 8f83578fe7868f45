"""Sorts. Each peer uses its default kind, which for NumPy is the fastest; ours is always stable."""

from typing import Any

import numpy as np

from benchmarks.row import Row, normal, side


def _sort(name: str, inputs: Any, axis: int = -1) -> Row:
    special = {"torch": lambda torch, x: torch.sort(x, axis).values}
    return Row(f"sort, {name}", inputs, lambda xp, x: xp.sort(x, axis), special, rtol=0)


def _argsort(name: str, inputs: Any) -> Row:
    return Row(f"argsort, {name}", inputs, lambda xp, x: xp.argsort(x, -1), rtol=0)


def _distinct(n: int, dtype: str) -> np.ndarray:
    """Positive values in a scrambled order and without ties, so that every library finds one order."""
    bits = np.arange(n, dtype=np.uint32) * np.uint32(0x9E3779B1) & np.uint32((1 << 29) - 1)
    bits = (bits ^ bits >> 15) * np.uint32(0x85EBCA6B) & np.uint32((1 << 29) - 1)
    return (bits + np.uint32(1 << 29)).view(np.float32) if dtype == "float32" else bits.astype(dtype)


ROWS = [
    _sort("one row", lambda n: (normal(n),)),
    _sort("one row, odd size, float64", lambda n: (normal(n - 3, "float64"),)),
    _sort("one row, int32", lambda n: (_distinct(n, "int32"),)),
    _sort("rows of 50,257", lambda n: (normal((n // 50257, 50257)),)),
    _sort("rows of 1,000", lambda n: (normal((n // 1000, 1000)),)),
    _sort("first axis", lambda n: (normal((side(n), side(n))),), 0),
    _argsort("one row", lambda n: (_distinct(n, "float32"),)),
    _argsort("one row, float64", lambda n: (normal(n, "float64"),)),
    _argsort("one row, int64 under 2^29", lambda n: (_distinct(n, "int64"),)),
    _argsort("rows of 128", lambda n: (_distinct(n, "float32").reshape(-1, 128),)),
]
