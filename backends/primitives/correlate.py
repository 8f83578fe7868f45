"""Sliding dot products."""

import numpy as np

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View


@Primitive
def correlate(backend: Backend, signal: Formula, taps: Formula, first: int, sums: View) -> None:
    """Set `sums[p, i]` to part `p` of the sum over `k` of `signal[first + i + k] * taps[k]`.

    Terms outside the signal are left out, and `first` may be negative. How the terms are shared among the
    parts is open: several let more of a device work on few, long sums. `sums` is contiguous. All have one
    dtype, which is uint32, uint64, float32, float64 or complex, and none is empty.
    """
    weights, result = evaluate(taps), sums.array()
    start = first + weights.size - 1
    result[0] = np.convolve(evaluate(signal), weights[::-1])[start : start + result.shape[1]]
    result[1:] = 0
