"""A FIR filter that changes the rate of samples: upsampling, convolution and downsampling in one."""

import numpy as np

from gputensor.backends.base import Backend, Primitive
from gputensor.engine.storage import View


@Primitive
def polyphase(backend: Backend, lines: View, phases: View, down: int, first: int, target: View) -> None:
    """Set `target[line, m]` to a row of `phases`, dotted with the window of the line that ends at `i`.

    With `up` rows, `i` and the row are the quotient and the remainder of `first + m * down` by `up`. Terms
    outside the line are left out, and `first` may be negative. All are matrices whose rows have no gaps, and
    have one dtype: real or complex, in single or double precision. None is empty.
    """
    x, taps, result = lines.array(), phases.array(), target.array()
    (up, count), n = taps.shape, x.shape[1]
    ends, rows = np.divmod(first + np.arange(result.shape[1]) * down, up)
    result[...] = 0
    with np.errstate(all="ignore"):
        for back in range(count):
            inside = slice(*np.searchsorted(ends, (back, n + back)))
            result[:, inside] += x[:, ends[inside] - back] * taps[rows[inside], count - 1 - back]
