"""Giving the kernels' results the form of SciPy's own: a list or a tuple, and each matrix by rows or columns.

The order in memory decides whether a later `ravel` or `reshape` is a view, and whether `overwrite_a` writes.
The forms vary with a call's options and with SciPy's release. So SciPy is shown a tiny call like it, once.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from gputensor.tensor.buffer import TensorBuffer

_SIDE = 3
#: The arguments that are a factor and what goes with it, and that second part for a tiny factor.
_PAIRS = {"lu_and_piv": np.arange(_SIDE, dtype=np.int32), "c_and_lower": False}
_MATRICES = ("a", "A", "ab", "b", *_PAIRS)
#: The options that bear on the form. Each is a string, a truth value or a small integer.
_OPTIONS = (
    *("assume_a", "compute_uv", "driver", "eigvals_only", "full_matrices", "lower", "mode"),
    *("return_rank", "trans", "transposed", "type"),
)


class _Operand(NamedTuple):
    #: 1 for a vector, 2 for a matrix and 3 for any stack.
    rank: int
    is_by_columns: bool

    def tiny(self) -> Any:
        """An operand like it that every function takes, since its matrices are positive definite."""
        if self.rank < 2:
            return np.ones(_SIDE)
        matrices = np.ones((2, _SIDE, _SIDE)[-self.rank :]) + np.diag(np.arange(_SIDE) + 2.0)
        return matrices.mT if self.is_by_columns else matrices


def _is_by_columns(a: Any) -> bool:
    return np.ndim(a) > 1 and hasattr(a, "strides") and abs(a.strides[-2]) < abs(a.strides[-1])


@cache
def _example(name: str, operands: tuple[tuple[str, _Operand], ...], options: tuple[Any, ...]) -> Any:
    """What SciPy's function returns for tiny operands."""
    given = {key: (each.tiny(), _PAIRS[key]) if key in _PAIRS else each.tiny() for key, each in operands}
    bands = {"l_and_u": (1, 1)} if name == "solve_banded" else {}
    return getattr(scipy.linalg, name)(**given, **bands, **dict(options))


def _like(example: Any, result: Any, operands: list[Any]) -> Any:
    """A result that has overwritten one of the `operands` stays there."""
    if isinstance(result, tuple) and isinstance(example, (tuple, list)):
        return type(example)(_like(*pair, operands) for pair in zip(example, result, strict=True))
    if not isinstance(result, TensorBuffer) or min(result.ndim, np.ndim(example)) < 2:
        return result
    if any(result is each for each in operands):
        return result
    if _is_by_columns(example):
        return result if result.mT.flags.c_contiguous else result.mT.copy().mT
    return result if result.flags.c_contiguous else result.copy()


def in_scipys_form(name: str, given: dict[str, Any], result: Any) -> Any:
    """The result of the function of this name, which kernels have made from the arguments `given`."""
    if name == "norm" or not (isinstance(result, tuple) or np.ndim(result) > 1):
        return result
    arrays = [(key, each[0] if key in _PAIRS else each) for key, each in given.items() if key in _MATRICES]
    operands = [(key, _Operand(min(np.ndim(x), 3), _is_by_columns(x))) for key, x in arrays if x is not None]
    options = [
        (key, each if each is None or isinstance(each, (str, bool)) else int(each))
        for key, each in given.items()
        if key in _OPTIONS
    ]
    return _like(_example(name, tuple(operands), tuple(options)), result, [x for _, x in arrays])
