"""How the kernels of a matrix product reach its operands and its result."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gputensor.backends.opencl.codegen.addressing import Groups
from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.codegen.source import Parts, generic_parts, read, scoped, type_defines
from gputensor.backends.opencl.runtime.traits import GPU_VECTOR_BYTES
from gputensor.core.dtypes import DType
from gputensor.engine.formula import LOAD, Structure
from gputensor.engine.layout import Layout, layout_of

# Sixteen bytes that are only moved, never computed with.
_WORD = np.dtype(np.complex128)
# Which of a plan's formulas has the values that the result held before an update.
_OLD = 2

Axes = tuple[int, ...]
Arguments = list[Any]


class Change(NamedTuple):
    """How a product updates its result. These are the arguments that `result.cl` describes."""

    negates: bool
    adds: bool
    triangle: int


class Operand:
    """One factor: a formula whose axes are those of the batch, the rows or columns, and the inner ones."""

    __slots__ = ("aligned", "along_inner", "batch", "free", "inner", "lengths", "number", "structure")

    def __init__(
        self, structure: Structure, batch_rank: int, inner_rank: int, aligned: bool, number: int
    ) -> None:
        shape, layouts = structure.shape, structure.layouts
        axes, split = tuple(range(len(shape))), len(shape) - inner_rank
        self.structure = structure
        self.batch, self.free, self.inner = axes[:batch_rank], axes[batch_rank:split], axes[split:]
        self.lengths = (
            math.prod(shape[:batch_rank]),
            math.prod(shape[batch_rank:split]),
            math.prod(shape[split:]),
        )
        #: Whether its offset is a whole number of words.
        self.aligned = aligned
        #: Which of the plan's two formulas it is.
        self.number = number
        #: Whether its largest array runs along the inner dimension, and not along the rows or columns.
        self.along_inner = True
        if layouts:
            largest = layouts[0] if len(layouts) == 1 else max(layouts, key=lambda x: x.high - x.low)
            steps = [abs(stride) or math.inf for stride in largest.canonical.strides]
            self.along_inner = min([math.inf, *steps[split:]]) <= min([math.inf, *steps[batch_rank:split]])

    @property
    def is_stored(self) -> bool:
        """Whether it is an array in memory, with nothing to work out."""
        steps = self.structure.steps
        return len(steps) == 1 and steps[0][0] == LOAD

    def groups(self, along_inner: bool) -> Groups:
        return (self.batch, self.free, self.inner) if along_inner else (self.batch, self.inner, self.free)

    def reader(self, name: str, along_inner: bool, width: int) -> Reader:
        return Reader(self.structure, self.groups(along_inner), width, name)

    def in_words(self) -> Structure | None:
        """The operand as aligned words that run the way its memory does, if it is an array that can be."""
        structure, axes = self.structure, self.groups(self.along_inner)[-1]
        pack = GPU_VECTOR_BYTES // structure.dtype.itemsize
        if not (self.aligned and self.is_stored and axes and pack in (2, 4)):
            return None
        shape, strides = list(structure.shape), list(structure.layouts[0].canonical.strides)
        if strides[axes[-1]] != 1:
            return None
        strides[axes[-1]] = pack
        if math.gcd(shape[axes[-1]], *strides) % pack:
            return None
        shape[axes[-1]] //= pack
        return stored(_WORD, layout_of(shape, [stride // pack for stride in strides]), structure.wide)


def stored(dtype: DType, layout: Layout, wide: bool = False) -> Structure:
    """The structure of a formula that only reads an array."""
    return Structure(layout.shape, ((LOAD, dtype, 0),), (0,), (layout,), 0, 1, wide)


@cache
def arithmetic(dtype: DType, width: int) -> Parts:
    own = generic_parts("matmul/arithmetic.cl", dtype, width)
    return own if width == 1 else (*arithmetic(dtype, 1), *own)


@cache
def _result_parts(dtype: DType | None, width: int) -> Parts:
    """`result.cl`, for an update of old values of this dtype, or with None for a plain store."""
    if dtype is None:
        return (scoped(read("matmul/result.cl"), {"UPDATES": False}),)
    own = scoped(read("matmul/result.cl"), {"UPDATES": True, **type_defines(dtype, width)})
    return (*arithmetic(dtype, width), own)


def result(
    dtype: DType, layout: Layout, groups: Groups, width: int, change: Change | None, old_width: int
) -> tuple[Parts, Arguments]:
    """The source of `RESULT_PARAMS` and its macros, and a plan's arguments for it."""
    writer = Writer(((dtype, layout),), groups, width)
    if change is None:
        return writer.parts + _result_parts(None, 1), writer.slots
    old = Reader(stored(dtype, layout), groups, old_width, "OLD")
    parts = writer.parts + old.parts + _result_parts(dtype, old_width)
    return parts, [*writer.slots, *old.slots(_OLD), *change]
