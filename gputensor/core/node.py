"""The recipe of a pending storage."""

from enum import Enum
from typing import Any

import numpy as np

from gputensor.core.layout import Layout
from gputensor.core.operation import Loop
from gputensor.core.reduction import Reduction
from gputensor.core.storage import View

Operand = View | np.generic

#: The `epoch` of a node that writes and moves cannot miss.
WATCHED = 1 << 62


class Source(Enum):
    """Values that come from an address, not from arithmetic."""

    POSITION = "each element is its own flat index; there are no inputs"
    GATHER = "the inputs are a table's first element, and how far past it each element lies"


class Node:
    """An operation whose result will fill a storage, in the C-contiguous `layout`.

    The inputs of an elementwise node are scalars, and views of that same shape. A reduction has a view
    with the reduced axes appended to that shape, and perhaps a scalar divisor.
    """

    __slots__ = ("epoch", "inputs", "layout", "op", "uses", "weight")

    def __init__(
        self,
        op: Loop | Reduction | Source,
        inputs: tuple[Any, ...],
        layout: Layout,
        weight: int,
        epoch: int = WATCHED,
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.layout = layout
        #: An upper bound on the pending operations that it takes in, its own included.
        self.weight = weight
        #: How many kernels have worked it out without storing it.
        self.uses = 0
        #: Until it has an owner, `pending.epoch` when the oldest part of it without one was recorded.
        self.epoch = epoch
