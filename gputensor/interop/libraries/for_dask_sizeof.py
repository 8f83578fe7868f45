"""The bytes that Dask counts for a chunk, when it decides what to move and what to spill."""

import math

from dask.sizeof import sizeof

from gputensor.tensor.buffer import TensorBuffer


@sizeof.register(TensorBuffer)
def _sizeof(x: TensorBuffer) -> int:
    """As for an ndarray, a broadcast axis counts once."""
    lengths = (n if stride else min(n, 1) for n, stride in zip(x.shape, x.element_strides, strict=True))
    return math.prod(lengths) * x.itemsize
