"""About how long SciPy takes over a call of `scipy.linalg`, where kernels could save some of that."""

import math
from typing import Any

from gputensor.engine import savings
from gputensor.engine.hosted import arrays_in
from gputensor.engine.matrix_sizes import BIG_STACK, CPU_SIDE

# All in nanoseconds: for each matrix of a stack, which SciPy mostly takes in a Python loop, for each element,
# and for each term of an elimination.
_MATRIX, _ELEMENT, _TERM = 2000, 2, 0.01
# How many eliminations a function is worth.
_WEIGHTS = {"inv": 3, "qr": 6, "expm": 20} | dict.fromkeys(
    ("eigh", "eigvalsh", "lstsq", "pinv", "svd", "svdvals"), 20
)
# These take a factor, or bands, and only substitute.
_SUBSTITUTING = ("cho_solve", "lu_solve", "solve_banded", "solve_triangular")
# A CPU has no kernel for these.
_ONLY_IN_BLOCKS = ("cho_factor", "lstsq", "lu_factor", "lu_solve", "solve_banded")
# The kernels of a call that factorises no large matrix, with those of its products and its checks.
_FEW_COMPILES = 8


def compiles_of(name: str) -> int:
    """About how many kernels a first call builds. A factorisation has as many as one of NumPy's."""
    if name == "norm" or name in _SUBSTITUTING:
        return _FEW_COMPILES
    return savings.COMPILES.get("solve", _FEW_COMPILES)


def cost_of(name: str, /, *args: Any, **kwargs: Any) -> float:
    """It is 0 where a device would only call SciPy itself, or would gain nothing on it."""
    a, *others = arrays = arrays_in((args, kwargs))
    if name == "norm":
        return _ELEMENT * a.size
    *batch, m, n = a.shape
    count = math.prod(batch)
    if not savings.is_bound_for_gpu(arrays, needs_doubles=a.dtype.char not in "fF"):
        is_for_kernels = count >= BIG_STACK and m == n <= CPU_SIDE and name not in _ONLY_IN_BLOCKS
        return count * _MATRIX if is_for_kernels else 0
    if name in _SUBSTITUTING:
        return count * _MATRIX + _ELEMENT * a.size + others[-1].size * (3 * _TERM * m + 5 * _ELEMENT)
    return count * _MATRIX + a.size * (_ELEMENT + _TERM * _WEIGHTS.get(name, 1) * min(m, n))
