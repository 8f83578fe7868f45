"""Boolean masks: counting one, and moving the elements that it selects to or from a dense run."""

from typing import NamedTuple

import numpy as np

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.core.dtypes import BOOL, INT64
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View


class Packed(NamedTuple):
    """A mask's values in C order, as they were when it was packed."""

    #: How many are true, as an int64 with no axes.
    total: View
    #: The rest, in the back end's own format.
    parts: tuple[View, ...]


@Primitive
def pack(backend: Backend, mask: Formula) -> Packed:
    """Get a bool formula that is not empty ready for `compress` and `expand`."""
    total, flags = backend.empty((), INT64), backend.empty(mask.shape, BOOL)
    flags.array()[...] = evaluate(mask)
    total.array()[...] = np.count_nonzero(flags.array())
    return Packed(total, (flags,))


@Primitive
def compress(backend: Backend, mask: Packed, source: Formula, target: View) -> None:
    """`target[:] = source[mask]`, for a source of the mask's size and the target's dtype."""
    target.array()[...] = evaluate(source)[mask.parts[0].array().reshape(source.shape)]


@Primitive
def expand(backend: Backend, mask: Packed, source: Formula, target: View) -> None:
    """`target[mask] = source`, for a target of the mask's size and the source's dtype, apart from it.

    The source has one axis, no longer than the target's size. Values that are left over are ignored.
    """
    target.array()[mask.parts[0].array().reshape(target.shape)] = evaluate(source)[: mask.total.array()]
