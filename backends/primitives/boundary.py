"""How an array is extended past its ends. `kernels_cl/boundary.cl` has the same numbers.

NEAREST   a a a | a b c d | d d d
WRAP      b c d | a b c d | a b c
REFLECT   c b a | a b c d | d c b
MIRROR    d c b | a b c d | c b a
CONSTANT  k k k | a b c d | k k k
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

NEAREST, WRAP, REFLECT, MIRROR, CONSTANT = range(5)


def extended(index: NDArray[Any], length: int, mode: int) -> NDArray[Any]:
    """The element that stands at each index, however far outside it is. The constant's is -1."""
    if mode == CONSTANT:
        return np.where((index >= 0) & (index < length), index, -1)
    if mode == NEAREST or length == 1:
        return np.clip(index, 0, length - 1)
    period = {WRAP: length, REFLECT: 2 * length, MIRROR: 2 * length - 2}[mode]
    turn = index % period
    return np.where(turn < length, turn, period - turn - (mode == REFLECT))
