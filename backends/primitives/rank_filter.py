"""Rank filters: each result is one of the sorted elements of a window that slides over an image."""

import numpy as np

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.backends.primitives.stencil import Window, in_blocks
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View

# The host sorts the windows of about this many elements at a time.
_AT_ONCE = 1 << 20


@Primitive
def rank_filter(
    backend: Backend, image: Formula, window: Window, rank: int, cval: np.generic, result: View
) -> None:
    """Set each result to the element that has `rank` others before it in its window. NaN sorts last.

    The image, `cval` and the result have one real dtype. The result is new, contiguous, and not empty.
    """
    for terms, block in in_blocks(evaluate(image), window, cval, result.array()):
        step = max(_AT_ONCE // len(terms), 1)
        for start in range(0, block.size, step):
            windows = np.stack([term.flat[start : start + step] for term in terms], 1)
            block.flat[start : start + step] = np.partition(windows, rank)[:, rank]
