"""Which NumPy calls run on the device, and by what function."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gputensor.dispatch import host_ways, quick_ways  # noqa: F401 (an entry looks for its own)
from gputensor.engine.calls import FUNCTIONS, Entry
from gputensor.engine.recipes import repeatable

F = TypeVar("F", bound=Callable[..., Any])


_OWNERS: dict[Any, str] = {}
#: Keyed by a ufunc method's name. Each takes the ufunc first, and `out` as NumPy passes it: a tuple.
UFUNC_METHODS: dict[str, Entry] = {}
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
    *keys: Any,
    shortcut: bool = True,
    broadcasts: bool = False,
    on_host: bool = True,
    creates: bool = False,
    work: Callable[..., float] | None = None,
) -> Callable[[F], F]:
    """Register a function with NumPy's signature as the implementation of these keys.

    Where the router leaves the work to the host, NumPy's own function runs in its place. The work is taken
    to be the size of the largest operand, unless:

    - `shortcut=False`: the function only makes a view, or its result can be far larger than its operands. The
      product of their sizes is then the bound. If it `broadcasts` them and they have one shape, that is.
    - `work` estimates it, from the same arguments.
    - `on_host=False`: NumPy's own never runs, since it would treat an array's memory differently.

    `creates` marks one that takes `like=` and `device=`.
    The function is made `repeatable`, so its arguments alone must decide what it does.
    """

    def register(function: F) -> F:
        for key in keys:
            table: Any = UFUNC_METHODS if isinstance(key, str) else FUNCTIONS
            # A module runs again if Ctrl-C has ended its first import.
            owner = getattr(function, "func", function).__module__
            assert _OWNERS.setdefault(key, owner) == owner, f"{key} is implemented twice"
            may_grow = creates or broadcasts or not shortcut
            # One that makes arrays, or that must see their memory, depends on more than a recipe's key.
            body = function if creates or not on_host else repeatable(function)
            table[key] = Entry(key, body, creates, may_grow, broadcasts, not on_host, work)
        return function

    return register
