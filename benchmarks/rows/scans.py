"""Running sums."""

from typing import Any

import numpy as np

from benchmarks.row import Row, normal, side


def _cumsum(name: str, inputs: Any, axis: int, rtol: float = 1e-3) -> Row:
    # NumPy adds in order, so its own float32 sums drift by more than the usual tolerance.
    return Row(f"cumsum, {name}", inputs, lambda xp, x: xp.cumsum(x, axis), rtol=rtol)


ROWS = [
    _cumsum("one row", lambda n: (normal(n),), 0),
    _cumsum("one row, odd size, float64", lambda n: (normal(n - 3, "float64"),), 0, 1e-9),
    _cumsum("one row, int64", lambda n: ((normal(n) * 1000).astype(np.int64),), 0, 0),
    _cumsum("rows of 50,257", lambda n: (normal((n // 50257, 50257)),), 1),
    _cumsum("rows of 1,000", lambda n: (normal((n // 1000, 1000)),), 1),
    _cumsum("rows of 16", lambda n: (normal((n // 16, 16)),), 1),
    _cumsum("first axis", lambda n: (normal((side(n), side(n))),), 0),
    Row("cumsum of squares", lambda n: (normal(n, "float64"),), lambda xp, x: xp.cumsum(x * x, 0), rtol=1e-9),
]
