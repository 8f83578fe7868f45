"""Registering an implementation that is array code, with no primitive of its own.

The router weighs each of its steps by its elements, however long SciPy takes over them. Where it would leave
those steps to NumPy, SciPy's own function is faster.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from gputensor.engine import hosted
from gputensor.engine.route import is_small
from gputensor.engine.tape import any_tracked
from gputensor.scipy._mirroring import BAD_ARGUMENTS, Declined, F, implements
from gputensor.tensor.buffer import TensorBuffer

# Our nanoseconds to copy and check an element of a table.
_TABLE_COST = 2
# Copying no more elements than this costs less than bringing the other operands back from a device.
_SMALL_TABLE = 1 << 15


class Size(NamedTuple):
    """How much work a call is."""

    elements: int
    #: SciPy's nanoseconds for each.
    rate: float
    #: The elements of the tables in host memory that each call of ours must copy.
    copied: int = 0
    #: As for `implements`.
    least_on_cpu: int = 0

    @property
    def cost(self) -> float:
        return max(self.elements * self.rate - self.copied * _TABLE_COST, 0)


def composed(*keys: Any, size: Callable[..., Size], compiles: int) -> Callable[[F], F]:
    """`implements`, with a function of a call's arguments that gives its size."""

    def is_for_scipy(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        try:
            work = size(*args, **kwargs)
        except BAD_ARGUMENTS:
            return False  # the call itself will say what is wrong with its arguments
        is_mostly_copying = not work.cost and work.copied > _SMALL_TABLE
        if not (is_mostly_copying or is_small(work.elements)):
            return False
        ours = [each for each in hosted.arrays_in((args, kwargs)) if isinstance(each, TensorBuffer)]
        is_at_hand = all(each._view.storage.backend is None for each in ours)
        return (is_mostly_copying or is_at_hand) and not any_tracked(*ours)

    def register(function: F) -> F:
        @functools.wraps(function)
        def chosen(*args: Any, **kwargs: Any) -> Any:
            return Declined.SMALL if is_for_scipy(args, kwargs) else function(*args, **kwargs)

        implements(
            *keys,
            cost=lambda *args, **kwargs: size(*args, **kwargs).cost,
            compiles=compiles,
            least_on_cpu=lambda *args, **kwargs: size(*args, **kwargs).least_on_cpu,
        )(chosen)
        return function

    return register
