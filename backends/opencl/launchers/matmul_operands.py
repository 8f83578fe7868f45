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
from gputensor.engine.layout import Layout, layout_of, reshaped
from gputensor.engine.plan import Slot

#: Sixteen bytes that are only moved, never computed with.
WORD = np.dtype(np.complex128)
# Which of a plan's formulas has the values that the result held before an update.
_OLD = 2

Axes = tuple[int, ...]
Arguments = list[Any]


class Change(NamedTuple):
    """How a product updates its result. These are the arguments that `result.cl` describes."""

    negates: bool
    adds: bool


class Guard(NamedTuple):
    """A launch does its work only if a flag on the device has this value."""

    flag: Slot
    wanted: int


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

    def as_lines(self) -> tuple[int, int] | None:
        """If it is stored as matrices of gapless lines: the distances between matrices and between lines."""
        layout = reshaped(self.structure.layouts[0], self.lengths) if is_stored(self.structure) else None
        if layout is None:
            return None
        apart, down, across = layout.canonical.strides
        pitch, step = (down, across) if self.along_inner else (across, down)
        return (apart, pitch) if step == 1 else None

    def groups(self, along_inner: bool) -> Groups:
        return (self.batch, self.free, self.inner) if along_inner else (self.batch, self.inner, self.free)

    def reader(self, name: str, along_inner: bool, width: int) -> Reader:
        return Reader(self.structure, self.groups(along_inner), width, name)

    def in_words(self) -> Structure | None:
        """The operand as aligned words that run the way its memory does, if it is an array that can be."""
        structure, axes = self.structure, self.groups(self.along_inner)[-1]
        pack = GPU_VECTOR_BYTES // structure.dtype.itemsize
        if not (self.aligned and is_stored(structure) and pack in (2, 4)):
            return None
        layout = as_words(structure.layouts[0], axes, pack)
        return layout and stored(WORD, layout, structure.wide)


def as_words(layout: Layout, axes: Axes, pack: int) -> Layout | None:
    """The same memory as words of `pack` elements along the last of these axes, if it is whole words."""
    shape, strides = list(layout.shape), list(layout.canonical.strides)
    if not axes or strides[axes[-1]] != 1:
        return None
    strides[axes[-1]] = pack
    if math.gcd(shape[axes[-1]], *strides) % pack:
        return None
    shape[axes[-1]] //= pack
    return layout_of(shape, [stride // pack for stride in strides])


def is_stored(structure: Structure) -> bool:
    """Whether a formula only reads an array."""
    steps = structure.steps
    return len(steps) == 1 and steps[0][0] == LOAD


def stored(dtype: DType, layout: Layout, wide: bool = False) -> Structure:
    """The structure of a formula that only reads an array."""
    return Structure(layout.shape, ((LOAD, dtype, 0),), (0,), (layout,), 0, 1, wide)


@cache
def arithmetic(dtype: DType, width: int) -> Parts:
    own = generic_parts("matmul/arithmetic.cl", dtype, width)
    return own if width == 1 else (*arithmetic(dtype, 1), *own)


@cache
def _result_parts(is_guarded: bool, is_triangular: bool, dtype: DType | None, width: int) -> Parts:
    """`result.cl`, for an update of old values of this dtype, or with None for a plain store."""
    text = read("matmul/result.cl")
    defines = {"GUARDED": is_guarded, "TRIANGULAR": is_triangular, "UPDATES": dtype is not None}
    if dtype is None:
        return (scoped(text, defines),)
    return (*arithmetic(dtype, width), scoped(text, defines | type_defines(dtype, width)))


def result(
    dtype: DType,
    layout: Layout,
    groups: Groups,
    width: int,
    guard: Guard | None = None,
    triangle: int = 0,
    change: Change | None = None,
    old_width: int = 1,
) -> tuple[Parts, Arguments]:
    """The source of `RESULT_PARAMS` and its macros, and a plan's arguments for it."""
    writer, is_guarded = Writer(((dtype, layout),), groups, width), guard is not None
    arguments = [*writer.slots, *(guard or ())]
    if change is None:
        parts = writer.parts + _result_parts(is_guarded, bool(triangle), None, 1)
        return parts, [*arguments, triangle] if triangle else arguments
    old = Reader(stored(dtype, layout), groups, old_width, "OLD")
    parts = writer.parts + old.parts + _result_parts(is_guarded, True, dtype, old_width)
    return parts, [*arguments, triangle, *old.slots(_OLD), *change]
