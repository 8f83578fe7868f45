"""Launches the kernels of `kernels_cl/matmul/`, or BLAS where that is faster."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.codegen.source import Parts, generic_parts, read, scoped, type_name, type_parts
from gputensor.backends.opencl.launchers import matmul_plan as plans
from gputensor.backends.opencl.launchers.matmul_plan import Sizes
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import GPU_VECTOR_BYTES
from gputensor.backends.primitives.matmul import matmul
from gputensor.core.dtypes import FLOAT16, FLOAT32, DType
from gputensor.core.rounding import ceil_div
from gputensor.engine import layout as layouts
from gputensor.engine.binding import planned
from gputensor.engine.formula import LOAD, Formula, Structure, is_wide
from gputensor.engine.layout import Layout, contiguous, layout_of
from gputensor.engine.plan import Launch, Plan, Slot
from gputensor.engine.queue import Kernel
from gputensor.engine.storage import View

_CACHE_SIZE = 4096
# Sixteen bytes that are only moved, never computed with.
_WORD = np.dtype(np.complex128)

Axes = tuple[int, ...]
Arguments = list[Any]
#: A plan, or something else that is called with the two operands and a list of the one target.
Product = Callable[[Formula, Formula, list[View]], None]


class _Operand(NamedTuple):
    structure: Structure
    batch: Axes
    free: Axes
    inner: Axes
    #: Whether its offset is a whole number of words.
    aligned: bool
    #: Which of the plan's two formulas it is.
    number: int

    def length(self, axes: Axes) -> int:
        return math.prod(self.structure.shape[axis] for axis in axes)

    @property
    def along_inner(self) -> bool:
        """Whether its largest array runs along the inner dimension, and not along the rows or columns."""
        largest = max(self.structure.layouts, key=lambda layout: layout.high - layout.low, default=None)
        strides = largest.canonical.strides if largest else (0,) * len(self.structure.shape)
        inner, free = (
            min((abs(strides[axis]) for axis in axes if strides[axis]), default=math.inf)
            for axes in (self.inner, self.free)
        )
        return inner <= free

    def groups(self, along_inner: bool) -> tuple[Axes, ...]:
        return (self.batch, self.free, self.inner) if along_inner else (self.batch, self.inner, self.free)

    def reader(self, name: str, along_inner: bool, width: int) -> Reader:
        return Reader(self.structure, self.groups(along_inner), width, name)

    def in_words(self) -> Structure | None:
        """The operand as aligned words that run the way its memory does, if it is an array that can be."""
        structure, axes = self.structure, self.groups(self.along_inner)[-1]
        pack = GPU_VECTOR_BYTES // structure.dtype.itemsize
        if (
            structure.steps != ((LOAD, structure.dtype, 0),)
            or pack not in (2, 4)
            or not (axes and self.aligned)
        ):
            return None
        shape, strides = list(structure.shape), list(structure.layouts[0].canonical.strides)
        if strides[axes[-1]] != 1:
            return None
        strides[axes[-1]] = pack
        if any(each % pack for each in (shape[axes[-1]], *strides)):
            return None
        shape[axes[-1]] //= pack
        layout = layout_of(tuple(shape), tuple(stride // pack for stride in strides))
        return structure.replace(shape=layout.shape, steps=((LOAD, _WORD, 0),), layouts=(layout,))


@cache
def _arithmetic(dtype: DType, width: int) -> Parts:
    own = generic_parts("matmul/arithmetic.cl", dtype, width)
    return own if width == 1 else (*_arithmetic(dtype, 1), *own)


def _sum_shared(dtype: DType, sharers: int, stride: int) -> Parts:
    defines = {"VALUE": type_name(dtype), "SHARERS": sharers, "STRIDE": stride}
    return (*_arithmetic(dtype, 1), scoped(read("matmul/sum_shared.cl"), defines))


class _Product:
    """One product's structure. Each method that is named after a kernel makes the launches for it."""

    def __init__(self, backend: OpenCLBackend, a: _Operand, b: _Operand, out: Layout, wide: bool) -> None:
        self.backend, self.a, self.b, self.out, self.wide = backend, a, b, out, wide
        self.sizes = Sizes(a.length(a.batch), a.length(a.free), b.length(b.free), a.length(a.inner))
        self.dtype = a.structure.dtype
        self.summed = FLOAT32 if self.dtype == FLOAT16 else self.dtype
        #: The result's batch, row and column axes.
        self.groups = (a.batch, a.free, tuple(axis + len(a.free) for axis in b.free))
        #: The bytes of partial results that its launches need.
        self.scratch: list[int] = []

    def transposed(self) -> "_Product":
        """The same product with the roles of the operands exchanged."""
        batch, rows, columns = self.groups
        order = (*batch, *columns, *rows)
        out = layout_of(tuple(self.out.shape[i] for i in order), tuple(self.out.strides[i] for i in order))
        return _Product(self.backend, self.b, self.a, out, self.wide)

    def _kernel(self, name: str, parts: Parts, **defines: object) -> Kernel:
        return self.backend.kernel(
            f"matmul/{name}.cl",
            f"matmul_{name}",
            parts,
            wide=self.wide,
            VALUE=type_name(self.summed),
            **defines,
        )

    def _writer(self, span: int, width: int, top: int = 0) -> Writer:
        """The writer of the result or, where the inner dimension is shared out, of the partial results."""
        batches, rows, columns, inner = self.sizes
        if span >= inner:
            return Writer([(self.dtype, self.out)], self.groups, width)
        partial = contiguous((ceil_div(inner, span) * batches, rows - top, columns))
        return Writer([(self.summed, partial)], ((0,), (1,), (2,)), width)

    def _launches(
        self,
        kernel: Kernel,
        grid: tuple[int, int],
        operands: Arguments,
        out: Writer,
        *rest: int,
        top: int = 0,
    ) -> list[Launch]:
        """A launch of the rows from `top` on, followed by the adding up of its shares if it has several.

        `rest` starts with the span of the inner dimension in a share.
        """
        summed, shares, traits = self.summed, ceil_div(self.sizes.inner, rest[0]), self.backend.traits
        if shares == 1:
            return [Launch(kernel, *grid, *operands, *out.slots, *self.sizes, *rest)]
        first = top * self.sizes.columns
        size = self.out.size - first
        sharers = 16 if traits.gpu_shaped and shares >= 32 else 1
        stride = min(plans.GROUP_SIZE, traits.max_group_size) // sharers
        total = Writer([(self.dtype, self.out)], (tuple(range(len(self.out.shape))),))
        parts = (*total.parts, *_sum_shared(summed, sharers, stride))
        add = self._kernel("shares", parts, SHARERS=sharers, STRIDE=stride)
        partial = Slot.scratch(len(self.scratch))
        self.scratch.append(shares * size * summed.itemsize)
        return [
            Launch(kernel, *grid, *operands, partial, -first, *out.sizes, *self.sizes, *rest),
            Launch(add, ceil_div(size, stride), stride * sharers, partial, *total.slots, first, size, shares),
        ]

    def plan(self, launches: list[Launch]) -> Plan:
        return Plan(self.backend, launches, self.scratch)

    def _slots(self, a: Reader, b: Reader) -> Arguments:
        return [*a.slots(self.a.number), *b.slots(self.b.number)]

    def _slab(self, name: str, operand: _Operand, side: int, tile: plans.Tile) -> tuple[Parts, Arguments]:
        """The source that moves an operand's slabs for `tiled.cl`, and its launch arguments."""
        along_inner = operand.along_inner
        words = operand.in_words() if self.backend.traits.has_float64 else None
        reader = (operand._replace(structure=words) if words else operand).reader(name, along_inner, 1)
        pack = GPU_VECTOR_BYTES // self.dtype.itemsize if words else 1
        slots = reader.slots(operand.number)
        if words:
            slots[1] = Slot.leaf_offset(operand.number, 0, pack)
        defines = {
            "X": name,
            "SIDE": side,
            "PITCH": plans.pitch(side),
            "DEPTH": tile.depth,
            "THREADS": tile.threads,
            "ALONG_INNER": along_inner,
            "PACK": pack,
            "VALUE": type_name(self.summed),
        }
        return (*reader.parts, scoped(read("matmul/operand.cl"), defines)), slots

    def _stage(self, tile: plans.Tile, top: int, bottom: int, span: int) -> list[Launch]:
        summed = self.summed
        longest = 1 if summed.kind == "c" else min(GPU_VECTOR_BYTES // summed.itemsize, 4)
        row_run, column_run = min(tile.own_rows, longest), min(tile.own_columns, longest)
        (a_parts, a), (b_parts, b) = (
            self._slab("A", self.a, tile.rows, tile),
            self._slab("B", self.b, tile.columns, tile),
        )
        writer = self._writer(span, column_run, top)
        types = (*_arithmetic(summed, 1), *type_parts(summed, row_run), *type_parts(summed, column_run))
        kernel = self._kernel(
            "tiled",
            (*types, *a_parts, *b_parts, *writer.parts),
            **{name.upper(): value for name, value in tile._asdict().items()},
            THREADS=tile.threads,
            A_PITCH=plans.pitch(tile.rows),
            B_PITCH=plans.pitch(tile.columns),
            ROW_RUN=row_run,
            COLUMN_RUN=column_run,
            ROW_VECTOR=type_name(summed, row_run),
            COLUMN_VECTOR=type_name(summed, column_run),
        )
        tiles = plans.count(self.sizes._replace(rows=bottom - top), tile.rows, tile.columns)
        grid = tiles * ceil_div(self.sizes.inner, span), tile.threads
        return self._launches(kernel, grid, a + b, writer, span, top, bottom, top=top)

    def tiled(self) -> Plan:
        tile = plans.tile(self.backend.traits, self.sizes, self.summed)
        stages = plans.stages(self.backend.traits, self.sizes, tile, self.summed)
        return self.plan([launch for each in stages for launch in self._stage(tile, *each)])

    def blocked(self) -> Plan:
        block = plans.block(self.sizes, self.summed, self.a.along_inner)
        extents = plans.block_extents(block, self.sizes)
        blocks = plans.count(self.sizes, *extents)
        span = plans.span(self.backend.traits, self.sizes.inner, blocks, 2 * block.depth)
        a, b = self.a.reader("A", self.a.along_inner, block.width), self.b.reader("B", False, block.width)
        writer = self._writer(span, block.width)
        kernel = self._kernel(
            "blocked",
            (*_arithmetic(self.summed, block.width), *a.parts, *b.parts, *writer.parts),
            **{name.upper(): value for name, value in block._asdict().items()},
            VECTORS=type_name(self.summed, block.width),
            A_ALONG_INNER=self.a.along_inner,
            B_ALONG_INNER=self.b.along_inner,
        )
        groups = blocks * ceil_div(self.sizes.inner, span)
        return self.plan(self._launches(kernel, (groups, 1), self._slots(a, b), writer, span, *extents))

    def streamed(self) -> Plan:
        batches, rows, columns, inner = self.sizes
        width = plans.cpu_width(self.summed)
        block_columns = plans.even(ceil_div(columns, width), plans.STREAMED_SUMS // rows) * width
        blocks = batches * ceil_div(columns, block_columns)
        span = min(plans.span(self.backend.traits, inner, blocks, 128), plans.LONGEST_SUM)
        a, b, writer = (
            self.a.reader("A", True, 1),
            self.b.reader("B", False, width),
            self._writer(span, width),
        )
        kernel = self._kernel(
            "streamed",
            (*_arithmetic(self.summed, width), *a.parts, *b.parts, *writer.parts),
            VECTORS=type_name(self.summed, width),
            WIDTH=width,
            SUMS=plans.STREAMED_SUMS,
            ROWS=rows,
        )
        groups = blocks * ceil_div(inner, span)
        return self.plan(self._launches(kernel, (groups, 1), self._slots(a, b), writer, span, block_columns))

    def by_vectors(self) -> Plan:
        """One of the CPU's two kernels whose vectors run along the columns."""
        few = self.sizes.rows <= plans.STREAMED_ROWS and not self.b.along_inner
        return self.streamed() if few else self.blocked()

    def dots(self, patch: plans.Patch) -> Plan:
        traits, patches = self.backend.traits, plans.count(self.sizes, patch.rows, patch.columns)
        span = plans.span(
            traits,
            self.sizes.inner,
            patches,
            max(16 * patch.sharers, 1024),
            plans.THREADS_PER_UNIT // patch.sharers,
        )
        span = min(span, plans.LONGEST_SUM * patch.sharers * patch.width)
        patches *= ceil_div(self.sizes.inner, span)
        run = plans.run(traits, patch, min(span, self.sizes.inner))
        threads = min(plans.GROUP_SIZE, traits.max_group_size) if traits.gpu_shaped else 1
        a, b = self.a.reader("A", True, patch.width), self.b.reader("B", True, patch.width)
        writer = self._writer(span, 1)
        sums = (*_arithmetic(self.summed, patch.width), *_sum_shared(self.summed, patch.sharers, 1))
        kernel = self._kernel(
            "dots",
            (*sums, *a.parts, *b.parts, *writer.parts),
            **{name.upper(): value for name, value in patch._asdict().items()},
            VECTORS=type_name(self.summed, patch.width),
            THREADS=threads,
        )
        groups = ceil_div(patches, run * threads // patch.sharers)
        return self.plan(
            self._launches(kernel, (groups, threads), self._slots(a, b), writer, span, patches, run)
        )

    def blas(self) -> Product | None:
        """NumPy's product in place on the buffers, if it is the faster and can read them as they are."""
        _, rows, columns, inner = self.sizes
        if not plans.prefers_blas(self.backend.traits, self.sizes, self.dtype):
            return None
        batch = self.out.shape[: len(self.a.batch)]
        shapes = ((*batch, rows, inner), (*batch, columns, inner), (*batch, rows, columns))
        if any(each.structure.steps != ((LOAD, self.dtype, 0),) for each in (self.a, self.b)):
            return None
        given = (self.a.structure.layouts[0], self.b.structure.layouts[0], self.out)
        stacks = [layouts.reshaped(layout, shape) for layout, shape in zip(given, shapes, strict=True)]
        if not all(stack and _suits_blas(stack) for stack in stacks):
            return None

        def launch(left: Formula, right: Formula, targets: list[View]) -> None:
            views = (left.leaves[0], right.leaves[0], *targets)
            matrices = [view.strided(x.shape, x.strides) for view, x in zip(views, stacks, strict=True) if x]
            self.backend.run_in_place("matmul_blas", matrices, lambda a, b, out: np.matmul(a, b.mT, out=out))

        return launch


def _suits_blas(stack: Layout) -> bool:
    (rows, columns), (down, across) = stack.shape[-2:], stack.strides[-2:]
    return (across == 1 and down >= columns) or (down == 1 and across >= rows)


@lru_cache(_CACHE_SIZE)
def _plan(
    backend: OpenCLBackend,
    structures: tuple[Structure, Structure],
    aligned: tuple[bool, bool],
    out: Layout,
    batch_rank: int,
    inner_rank: int,
    wide: bool,
) -> Product:
    operands = []
    for number, structure in enumerate(structures):
        axes, split = tuple(range(len(structure.shape))), len(structure.shape) - inner_rank
        operands.append(
            _Operand(
                structure, axes[:batch_rank], axes[batch_rank:split], axes[split:], aligned[number], number
            )
        )
    a, b = operands
    product = _Product(backend, a, b, out, wide or any(each.wide for each in structures))
    traits, sizes, summed = backend.traits, product.sizes, product.summed
    larger = a if sizes.rows >= sizes.columns else b
    if launch := product.blas():
        return launch
    if patch := plans.patch(traits, sizes, summed, larger.along_inner):
        return product.dots(patch)
    if traits.gpu_shaped:
        return product.tiled()
    if plans.transposes(sizes, summed, a.along_inner):
        return product.transposed().by_vectors()
    return product.by_vectors()


def _is_aligned(formula: Formula) -> bool:
    view = formula.view
    return view is not None and view.offset * view.dtype.itemsize % GPU_VECTOR_BYTES == 0


@matmul.opencl
@planned
def _matmul(
    backend: OpenCLBackend, a: Formula, b: Formula, out: View, batch_rank: int, inner_rank: int
) -> None:
    structures, aligned = (a.structure, b.structure), (_is_aligned(a), _is_aligned(b))
    _plan(backend, structures, aligned, out.layout, batch_rank, inner_rank, is_wide(out))(a, b, [out])
