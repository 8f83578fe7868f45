"""How a module describes the calls that `Algorithms` makes."""

from collections.abc import Callable
from typing import NamedTuple

#: For float64 results that round otherwise than SciPy's, as a share of the largest.
ROUNDING = 1e-10


class Call(NamedTuple):
    #: It takes SciPy or our mirror of it, and the operands. It returns an array or a tuple of them.
    function: Callable
    #: Each operand is a matrix of small whole numbers.
    shapes: list[tuple[int, int]]
    dtype: str = "d"
    tolerance: float = 0


def by_name(*makers):
    """Each takes a program's `pick`, and returns a `Call` with random parameters."""
    return {maker.__name__: maker for maker in makers}
