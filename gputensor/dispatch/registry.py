"""Which NumPy calls run on the device, and by what function."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])


class NoKernel(Exception):
    """Raised by an implementation, before it writes anything, to have NumPy run this call as a fallback."""


class Entry(NamedTuple):
    function: Callable[..., Any]
    shortcut: bool
    creates: bool
    result_size: Callable[..., int] | None = None


#: Keyed by a NumPy function, a generalised ufunc, an unbound ndarray method, or `operator.getitem`.
FUNCTIONS: dict[Any, Entry] = {}
#: Keyed by a ufunc method's name. Each takes the ufunc first, and `out` as NumPy passes it: a tuple.
UFUNC_METHODS: dict[str, Entry] = {}
#: For a ufunc whose kernel depends on an operand's value: `rule(loop, operands)` gives those to use instead.
REWRITES: dict[Any, Callable[[Any, list[Any]], tuple[Any, list[Any]]]] = {}
#: Each is shown a ufunc of another library's, and may add a kernel for it to `core.ops.UFUNCS`.
UFUNC_FINDERS: list[Callable[[np.ufunc], None]] = []
#: These return indices, counts, truth values or text, so they may read a tracked array in any way.
WITHOUT_GRADIENT = {
    *(np.argsort, np.argpartition, np.lexsort, np.searchsorted, np.digitize, np.isin),
    *(np.argmin, np.argmax, np.nanargmin, np.nanargmax),
    *(np.nonzero, np.flatnonzero, np.argwhere, np.count_nonzero),
    *(np.all, np.any, np.isclose, np.allclose, np.array_equal, np.array_equiv),
    *(np.array2string, np.array_repr, np.array_str),
    *(np.linalg.matrix_rank, np.min_scalar_type),
}


def implements(
    *keys: Any, shortcut: bool = True, creates: bool = False, result_size: Callable[..., int] | None = None
) -> Callable[[F], F]:
    """Register a function with NumPy's signature as the implementation of these keys.

    When every operand is small and in host memory, or on the host device, NumPy's own function runs in its
    place. Set `shortcut=False` where that is wrong or slow: a function that only makes a view, or whose
    result can be far larger than its operands. `creates` marks one that takes `like=` and `device=`.
    `result_size` estimates, from the same arguments, a result that they can make large out of small operands.
    """

    def register(function: F) -> F:
        for key in keys:
            table = UFUNC_METHODS if isinstance(key, str) else FUNCTIONS
            assert key not in table, f"{key} is implemented twice"
            table[key] = Entry(function, shortcut and not creates, creates, result_size)
        return function

    return register
