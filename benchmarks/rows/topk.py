"""The k largest of each row, best first. Only values are compared, since libraries differ on ties."""

import importlib
from typing import Any

import numpy as np

from benchmarks.row import Row, normal


def _by_partition(xp: Any, x: Any, k: int) -> Any:
    if k == 1:
        return xp.take_along_axis(x, xp.argmax(x, axis=-1, keepdims=True), -1)
    winners = xp.argpartition(x, x.shape[-1] - k, axis=-1)[..., -k:]
    return xp.sort(xp.take_along_axis(x, winners, -1), axis=-1)[..., ::-1]


def _topk(name: str, inputs: Any, k: int) -> Row:
    def jax(xp: Any, x: Any) -> Any:
        return _by_partition(xp, x, k) if k == 1 else importlib.import_module("jax.lax").top_k(x, k)[0]

    special = {
        "gputensor": lambda xp, x: x.topk(k).values,
        "torch": lambda xp, x: (x.max(-1, keepdim=True) if k == 1 else x.topk(k)).values,
        "jax": jax,
    }
    return Row(f"top {k:,}, {name}", lambda n: (inputs(n),), lambda xp, x: _by_partition(xp, x, k), special)


def _vocabulary(n: int, dtype: str = "float32") -> np.ndarray:
    return normal((n // 50257, 50257), dtype)


ROWS = [
    _topk("one long row", normal, 200),
    _topk("one long row", normal, 4096),
    _topk("one ascending row", lambda n: np.arange(n, dtype=np.float32), 100),
    _topk("rows of 50,257", _vocabulary, 1),
    _topk("rows of 50,257", _vocabulary, 50),
    _topk("rows of 50,257, float64", lambda n: _vocabulary(n, "float64"), 10),
    _topk("rows of 32,000", lambda n: normal((n // 32000, 32000)), 256),
    _topk("constant rows of 32,000", lambda n: np.ones((n // 32000, 32000), np.float32), 40),
    _topk("rows of 50,257", _vocabulary, 4096),
    _topk("rows of 16", lambda n: normal((n // 16, 16)), 2),
    _topk("rows of 128", lambda n: normal((n // 128, 128)), 8),
]
