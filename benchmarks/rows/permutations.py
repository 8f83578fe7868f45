"""Copies with the axes in another order, alone and fused with a formula."""

from typing import Any

import numpy as np

from benchmarks.row import Row, normal, side


def _permutation(name: str, inputs: Any, axes: tuple[int, ...]) -> Row:
    return Row(
        name,
        lambda n: (inputs(n),),
        lambda xp, x: xp.transpose(x, axes).copy(),
        {"torch": lambda xp, x: x.permute(axes).contiguous()},
    )


def _images(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


ROWS = [
    _permutation("square", lambda n: normal((side(n), side(n))), (1, 0)),
    _permutation("square, odd, float64", lambda n: normal((side(n) - 1, side(n) - 3), "float64"), (1, 0)),
    _permutation("tall and thin", lambda n: normal((n // 20, 20)), (1, 0)),
    _permutation("NHWC to NCHW", lambda n: normal((n // (224 * 224 * 3), 224, 224, 3)), (0, 3, 1, 2)),
    _permutation("NCHW to NHWC", lambda n: normal((n // (224 * 224 * 3), 3, 224, 224)), (0, 2, 3, 1)),
    _permutation("NHWC to NCHW, uint8", lambda n: _images((n // (480 * 640 * 3), 480, 640, 3)), (0, 3, 1, 2)),
    _permutation("5-D", lambda n: normal((n // (31 * 24 * 17 * 40), 31, 24, 17, 40)), (4, 2, 0, 3, 1)),
    Row("a + a.T", lambda n: (normal((side(n), side(n))),), lambda xp, x: x + x.T),
]
