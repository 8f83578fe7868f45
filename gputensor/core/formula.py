"""A formula: pending values flattened into straight-line steps, which is what a back end runs."""

import math
from typing import Any, NamedTuple

import numpy as np

from gputensor.core.dtypes import DType
from gputensor.core.layout import Layout, Shape
from gputensor.core.storage import View

# A step is a plain tuple, (kind, what, *arguments), because steps are built and hashed at every launch.
LOAD = 0  # (LOAD, dtype, leaf)
SCALAR = 1  # (SCALAR, dtype, scalar)
APPLY = 2  # (APPLY, loop, *steps)
POSITION = 3  # (POSITION, dtype, leaf): the leaf's address, not what is stored there
GATHER = 4  # (GATHER, dtype, leaf, step): the element that lies `step` past the leaf's first
REDUCE = 5  # (REDUCE, reduction, step[, divisor step]): over the row axes, and broadcast back along them
Step = tuple[Any, ...]

# Addresses below this fit 32 bits, with room for a work-group that overshoots the end.
NARROW_LIMIT = (1 << 31) - (1 << 24)
# A storage of fewer elements is narrow even if they are complex128 and a view counts their bytes.
_NARROW_AS_BYTES = NARROW_LIMIT // 16


def step_dtype(step: Step) -> DType:
    dtype: DType = step[1].dtype if step[0] in (APPLY, REDUCE) else step[1]
    return dtype


def step_arguments(step: Step) -> Step:
    """The earlier steps that a step uses."""
    return step[2:] if step[0] in (APPLY, REDUCE) else step[3:]


class Structure(NamedTuple):
    """All of a formula but its buffers, offsets and scalars: the key for a cached launch plan."""

    shape: Shape
    steps: tuple[Step, ...]
    results: tuple[int, ...]
    layouts: tuple[Layout, ...]
    #: How many trailing axes the REDUCE steps run over.
    row_rank: int
    #: How many rows lie interleaved in memory: 1 where each row is a run of its own.
    interleaved: int
    #: Whether some address needs 64 bits.
    wide: bool

    @property
    def dtype(self) -> DType:
        """The dtype of the first result."""
        return step_dtype(self.steps[self.results[0]])


def is_wide(view: View) -> bool:
    """Whether walking a view, or anything else in its storage, needs 64-bit addresses."""
    if view.layout.size >= NARROW_LIMIT:
        return True
    return view.storage.size >= _NARROW_AS_BYTES and view.storage.nbytes >= NARROW_LIMIT * view.dtype.itemsize


class Formula:
    """Steps over `leaves`, which are views of computed memory in the formula's shape, and `scalars`."""

    __slots__ = ("leaves", "scalars", "structure")

    def __init__(self, structure: Structure, leaves: list[View], scalars: list[np.generic]) -> None:
        self.structure = structure
        self.leaves = leaves
        self.scalars = scalars

    @classmethod
    def of(cls, view: View) -> "Formula":
        """The formula that just reads a computed view."""
        steps = ((LOAD, view.dtype, 0),)
        return cls(Structure(view.layout.shape, steps, (0,), (view.layout,), 0, 1, is_wide(view)), [view], [])

    @classmethod
    def of_scalar(cls, value: np.generic, shape: Shape) -> "Formula":
        """The formula that has one value throughout."""
        steps = ((SCALAR, value.dtype, 0),)
        return cls(Structure(shape, steps, (0,), (), 0, 1, math.prod(shape) >= NARROW_LIMIT), [], [value])

    @property
    def shape(self) -> Shape:
        return self.structure.shape

    @property
    def dtype(self) -> DType:
        """The dtype of the first result."""
        return self.structure.dtype

    @property
    def view(self) -> View | None:
        """The view that it reads, if that is all that it does."""
        steps = self.structure.steps
        return self.leaves[0] if len(steps) == 1 and steps[0][0] == LOAD else None
