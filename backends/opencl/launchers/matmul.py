"""Launches the kernels of `kernels_cl/matmul/`, or BLAS where that is faster."""

from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from gputensor.backends.opencl.codegen.fuser import Reader
from gputensor.backends.opencl.codegen.source import Parts, read, scoped, type_name, type_parts
from gputensor.backends.opencl.launchers import matmul_plan as plans
from gputensor.backends.opencl.launchers.matmul_operands import Arguments, Change, Operand, arithmetic, result
from gputensor.backends.opencl.launchers.matmul_plan import Sizes
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import GPU_VECTOR_BYTES
from gputensor.backends.primitives.matmul import matmul
from gputensor.core.dtypes import FLOAT16, FLOAT32, DType
from gputensor.core.rounding import ceil_div
from gputensor.engine import layout as layouts
from gputensor.engine.binding import planned
from gputensor.engine.formula import Formula, Structure, is_wide
from gputensor.engine.layout import Layout, contiguous
from gputensor.engine.plan import Launch, Plan, Slot
from gputensor.engine.queue import Kernel
from gputensor.engine.storage import View

_CACHE_SIZE = 4096
_PARTIAL_GROUPS = ((0,), (1,), (2,))

#: A plan, or something else that is called with the two operands and a list of the one target.
Runner = Callable[[Formula, Formula, list[View]], None]

_type_name = cache(type_name)


@cache
def _sum_shared(dtype: DType, sharers: int, stride: int) -> Parts:
    defines = {"VALUE": type_name(dtype), "SHARERS": sharers, "STRIDE": stride}
    return (*arithmetic(dtype, 1), scoped(read("matmul/sum_shared.cl"), defines))


@cache
def _slab_source(name: str, side: int, tile: plans.Tile, along_inner: bool, pack: int, summed: DType) -> str:
    defines = {
        "X": name,
        "SIDE": side,
        "PITCH": plans.pitch(side),
        "DEPTH": tile.depth,
        "THREADS": tile.threads,
        "ALONG_INNER": along_inner,
        "PACK": pack,
        "VALUE": type_name(summed),
    }
    return scoped(read("matmul/operand.cl"), defines)


class Product:
    """One product's structure. Each method that is named after a kernel makes the launches for it."""

    def __init__(
        self, backend: OpenCLBackend, a: Operand, b: Operand, out: Layout, wide: bool, change: Change | None
    ) -> None:
        self.backend, self.a, self.b, self.out, self.change = backend, a, b, out, change
        self.wide = wide or a.structure.wide or b.structure.wide
        batches, rows, inner = a.lengths
        self.sizes = Sizes(batches, rows, b.lengths[1], inner)
        self.dtype = a.structure.dtype
        self.summed = FLOAT32 if self.dtype == FLOAT16 else self.dtype
        #: The result's batch, row and column axes.
        self.groups = (a.batch, a.free, tuple(range(len(a.batch) + len(a.free), out.ndim)))
        #: The bytes of partial results that its launches need.
        self.scratch: list[int] = []

    def transposed(self) -> "Product":
        """The same product with the roles of the operands exchanged."""
        batch, rows, columns = self.groups
        out = layouts.transposed(self.out, (*batch, *columns, *rows))
        change = self.change and self.change._replace(triangle=-self.change.triangle)
        return Product(self.backend, self.b, self.a, out, self.wide, change)

    def _kernel(self, name: str, parts: Parts, **defines: object) -> Kernel:
        return self.backend.kernel(
            f"matmul/{name}.cl",
            f"matmul_{name}",
            parts,
            wide=self.wide,
            VALUE=_type_name(self.summed),
            **defines,
        )

    def _result(self, span: int, width: int, top: int = 0, old_width: int = 0) -> tuple[Parts, Arguments]:
        """How a kernel stores the result or, where the inner dimension is shared out, partial results."""
        batches, rows, columns, inner = self.sizes
        if span >= inner:
            return result(self.dtype, self.out, self.groups, width, self.change, old_width or width)
        partial = contiguous((ceil_div(inner, span) * batches, rows - top, columns))
        parts, arguments = result(self.summed, partial, _PARTIAL_GROUPS, width, None, width)
        return parts, [Slot.scratch(len(self.scratch)), -top * columns, *arguments[2:]]

    def _launches(
        self, kernel: Kernel, grid: tuple[int, int], arguments: Arguments, *rest: int, top: int = 0
    ) -> list[Launch]:
        """A launch of the rows from `top` on, followed by the adding up of its shares if it has several.

        `rest` starts with the span of the inner dimension in a share.
        """
        _, rows, columns, inner = self.sizes
        launch, shares = Launch(kernel, *grid, *arguments, *self.sizes, *rest), ceil_div(inner, rest[0])
        if shares == 1:
            return [launch]
        traits, first = self.backend.traits, top * columns
        size = self.out.size - first
        sharers = 16 if traits.gpu_shaped and shares >= 32 else 1
        stride = min(plans.GROUP_SIZE, traits.max_group_size) // sharers
        parts, total = self._result(inner, 1)
        parts += _sum_shared(self.summed, sharers, stride)
        add = self._kernel("shares", parts, SHARERS=sharers, STRIDE=stride)
        partial = Slot.scratch(len(self.scratch))
        self.scratch.append(shares * size * self.summed.itemsize)
        grid = ceil_div(size, stride), stride * sharers
        return [launch, Launch(add, *grid, partial, *total, rows, columns, first, size, shares)]

    def _plan(self, launches: list[Launch]) -> Plan:
        return Plan(self.backend, launches, self.scratch)

    def _slots(self, a: Reader, b: Reader) -> Arguments:
        return a.slots(self.a.number) + b.slots(self.b.number)

    def _slab(self, name: str, operand: Operand, side: int, tile: plans.Tile) -> tuple[Parts, Arguments]:
        """The source that moves an operand's slabs for `tiled.cl`, and its launch arguments."""
        along_inner = operand.along_inner
        words = operand.in_words() if self.backend.traits.has_float64 else None
        reader = Reader(words or operand.structure, operand.groups(along_inner), 1, name)
        pack = GPU_VECTOR_BYTES // self.dtype.itemsize if words else 1
        slots = reader.slots(operand.number)
        if words:
            slots[1] = Slot.leaf_offset(operand.number, 0, pack)
        return (*reader.parts, _slab_source(name, side, tile, along_inner, pack, self.summed)), slots

    def _stage(self, tile: plans.Tile, top: int, bottom: int, span: int) -> list[Launch]:
        summed = self.summed
        longest = 1 if summed.kind == "c" else min(GPU_VECTOR_BYTES // summed.itemsize, 4)
        row_run, column_run = min(tile.own_rows, longest), min(tile.own_columns, longest)
        a_parts, a = self._slab("A", self.a, tile.rows, tile)
        b_parts, b = self._slab("B", self.b, tile.columns, tile)
        out_parts, out = self._result(span, column_run, top, old_width=1)
        types = (*arithmetic(summed, 1), *type_parts(summed, row_run), *type_parts(summed, column_run))
        kernel = self._kernel(
            "tiled",
            (*types, *a_parts, *b_parts, *out_parts),
            ROWS=tile.rows,
            COLUMNS=tile.columns,
            DEPTH=tile.depth,
            OWN_ROWS=tile.own_rows,
            OWN_COLUMNS=tile.own_columns,
            MMA=tile.mma,
            THREADS=tile.threads,
            A_PITCH=plans.pitch(tile.rows),
            B_PITCH=plans.pitch(tile.columns),
            ROW_RUN=row_run,
            COLUMN_RUN=column_run,
            ROW_VECTOR=_type_name(summed, row_run),
            COLUMN_VECTOR=_type_name(summed, column_run),
        )
        batches, _, columns, inner = self.sizes
        tiles = batches * ceil_div(bottom - top, tile.rows) * ceil_div(columns, tile.columns)
        grid = tiles * ceil_div(inner, span), tile.threads
        return self._launches(kernel, grid, a + b + out, span, top, bottom, top=top)

    def tiled(self) -> Plan:
        traits, is_triangle = self.backend.traits, bool(self.change and self.change.triangle)
        tile = plans.tile(traits, self.sizes, self.summed)
        stages = plans.stages(traits, self.sizes, tile, self.summed, is_triangle)
        return self._plan([launch for each in stages for launch in self._stage(tile, *each)])

    def blocked(self) -> Plan:
        block = plans.block(self.sizes, self.summed, self.a.along_inner)
        extents = plans.block_extents(block, self.sizes)
        blocks = plans.count(self.sizes, *extents)
        span = plans.span(self.backend.traits, self.sizes.inner, blocks, 2 * block.depth)
        a, b = self.a.reader("A", self.a.along_inner, block.width), self.b.reader("B", False, block.width)
        out_parts, out = self._result(span, block.width)
        kernel = self._kernel(
            "blocked",
            (*arithmetic(self.summed, block.width), *a.parts, *b.parts, *out_parts),
            **{name.upper(): value for name, value in block._asdict().items()},
            VECTORS=_type_name(self.summed, block.width),
            A_ALONG_INNER=self.a.along_inner,
            B_ALONG_INNER=self.b.along_inner,
        )
        groups = blocks * ceil_div(self.sizes.inner, span)
        return self._plan(self._launches(kernel, (groups, 1), self._slots(a, b) + out, span, *extents))

    def streamed(self) -> Plan:
        batches, rows, columns, inner = self.sizes
        width = plans.cpu_width(self.summed)
        block_columns = plans.even(ceil_div(columns, width), plans.STREAMED_SUMS // rows) * width
        blocks = batches * ceil_div(columns, block_columns)
        span = min(plans.span(self.backend.traits, inner, blocks, 128), plans.LONGEST_SUM)
        a, b = self.a.reader("A", True, 1), self.b.reader("B", False, width)
        out_parts, out = self._result(span, width)
        kernel = self._kernel(
            "streamed",
            (*arithmetic(self.summed, width), *a.parts, *b.parts, *out_parts),
            VECTORS=_type_name(self.summed, width),
            WIDTH=width,
            SUMS=plans.STREAMED_SUMS,
            ROWS=rows,
        )
        groups = blocks * ceil_div(inner, span)
        return self._plan(self._launches(kernel, (groups, 1), self._slots(a, b) + out, span, block_columns))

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
        out_parts, out = self._result(span, 1)
        sums = (*arithmetic(self.summed, patch.width), *_sum_shared(self.summed, patch.sharers, 1))
        kernel = self._kernel(
            "dots",
            (*sums, *a.parts, *b.parts, *out_parts),
            ROWS=patch.rows,
            COLUMNS=patch.columns,
            SHARERS=patch.sharers,
            WIDTH=patch.width,
            VECTORS=_type_name(self.summed, patch.width),
            THREADS=threads,
        )
        grid = ceil_div(patches, run * threads // patch.sharers), threads
        return self._plan(self._launches(kernel, grid, self._slots(a, b) + out, span, patches, run))

    def blas(self) -> Runner | None:
        """NumPy's product in place on the buffers, if it is the faster and can read them as they are."""
        _, rows, columns, inner = self.sizes
        if not plans.prefers_blas(self.backend.traits, self.sizes, self.dtype):
            return None
        batch = self.out.shape[: len(self.a.batch)]
        shapes = ((*batch, rows, inner), (*batch, columns, inner), (*batch, rows, columns))
        if not (self.a.is_stored and self.b.is_stored):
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

    def by_kernels(self) -> Plan:
        """The launches of whichever kernel suits the device and the sizes."""
        traits, sizes = self.backend.traits, self.sizes
        larger = self.a if sizes.rows >= sizes.columns else self.b
        if patch := plans.patch(traits, sizes, self.summed, larger.along_inner):
            return self.dots(patch)
        if traits.gpu_shaped:
            return self.tiled()
        if plans.transposes(sizes, self.summed, self.a.along_inner):
            return self.transposed().by_vectors()
        return self.by_vectors()


def _suits_blas(stack: Layout) -> bool:
    (rows, columns), (down, across) = stack.shape[-2:], stack.strides[-2:]
    return (across == 1 and down >= columns) or (down == 1 and across >= rows)


@lru_cache(_CACHE_SIZE)
def _runner(
    backend: OpenCLBackend,
    structures: tuple[Structure, Structure],
    aligned: tuple[bool, bool],
    out: Layout,
    batch_rank: int,
    inner_rank: int,
    wide: bool,
) -> Runner:
    a = Operand(structures[0], batch_rank, inner_rank, aligned[0], 0)
    b = Operand(structures[1], batch_rank, inner_rank, aligned[1], 1)
    product = Product(backend, a, b, out, wide, None)
    return product.blas() or product.by_kernels()


def _is_aligned(formula: Formula) -> bool:
    view = formula.view
    return view is not None and view.offset * view.dtype.itemsize % GPU_VECTOR_BYTES == 0


@matmul.opencl
@planned
def _matmul(
    backend: OpenCLBackend, a: Formula, b: Formula, out: View, batch_rank: int, inner_rank: int
) -> None:
    structures, aligned = (a.structure, b.structure), (_is_aligned(a), _is_aligned(b))
    _runner(backend, structures, aligned, out.layout, batch_rank, inner_rank, is_wide(out))(a, b, [out])
