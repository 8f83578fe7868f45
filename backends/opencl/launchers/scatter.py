"""Launches `scatter/assign.cl` on a GPU, and `scatter/in_order.cl` on a CPU."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.codegen.source import Parts, memory_type
from gputensor.backends.opencl.launchers.walks import (
    CPU_RUN,
    CPU_WIDTH,
    GROUP_SIZE,
    atomic_parts,
    filled,
    flat_groups,
)
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import GPU_VECTOR_BYTES
from gputensor.backends.primitives.scatter import scatter
from gputensor.core.dtypes import DType
from gputensor.core.rounding import ceil_div
from gputensor.core.sizes import CACHE_SIZE
from gputensor.engine.formula import LOAD, POSITION, Formula, Structure, is_wide
from gputensor.engine.layout import Layout
from gputensor.engine.storage import View

# Single elements that a CPU places at once: about as many as it has registers for.
_CPU_BATCH = 8
# A row is read in vectors if it has at least this many, since the last one may be ragged and slow.
_MIN_VECTORS = 2
# Positions that compete for rows at once. This keeps their numbers in 32 bits, and bounds the table.
_MAX_RIVALS = 1 << 28
# A table with an entry for each row is used up to this many rows a position, or this many in all.
_ROWS_PER_POSITION = 4
_SMALL_TABLE = 1 << 20


class Access:
    """A scatter's operands as kernels see them: INDEX by position, and the others with a column too.

    VALUE takes a position. OUT writes the rows, OLD reads them, and AT gives an element's address.
    `width` and `batch` are as in `scatter/in_order.cl`.
    """

    def __init__(
        self, dtype: DType, rows: Layout, index: Structure, values: Structure, width: int, batch: int
    ) -> None:
        rank, row_axes = len(index.shape), ((0,), tuple(range(1, len(rows.shape))))
        value_axes = (tuple(range(rank)), tuple(range(rank, len(values.shape))))
        self.index = Reader(index, flat_groups(index.shape), batch or 1, "INDEX")
        self.value = Reader(
            values, flat_groups(values.shape) if batch else value_axes, batch or width, "VALUE"
        )
        self.out = Writer([(dtype, rows)], row_axes, width)
        self.old, self.at = (
            Reader(Structure(rows.shape, (step,), (0,), (rows,), 0, 1, False), row_axes, width, name)
            for name, step in (("OLD", (LOAD, dtype, 0)), ("AT", (POSITION, np.dtype(np.int64), 0)))
        )
        self.width, self.batch = width, batch
        self.count, self.columns = math.prod(index.shape), math.prod(rows.shape[1:])
        self.parts = (*atomic_parts(), *self.index.parts, *self.value.parts)


_access = lru_cache(CACHE_SIZE)(Access)


class Scatter:
    """One call's operands, with what its kernels have in common."""

    def __init__(
        self, backend: OpenCLBackend, rows: View, index: Formula, values: Formula, vectors: bool = True
    ) -> None:
        width = GPU_VECTOR_BYTES // rows.dtype.itemsize if backend.traits.gpu_shaped else CPU_WIDTH
        if not vectors or rows.size < _MIN_VECTORS * width * rows.shape[0]:
            width = 1
        batch = _CPU_BATCH if rows.size == rows.shape[0] and not backend.traits.gpu_shaped else 0
        self.backend, self.rows, self.index = backend, rows, index
        self.access = access = _access(
            rows.dtype, rows.layout, index.structure, values.structure, width, batch
        )
        self.wide = index.structure.wide or values.structure.wide or is_wide(rows)
        self.group_size = min(GROUP_SIZE, backend.traits.max_group_size)
        #: The arguments for INDEX_PARAMS and VALUE_PARAMS.
        self.inputs = [*access.index.args(index), *access.value.args(values)]

    def old_and_new(self) -> list[Any]:
        """The arguments for OUT_PARAMS and OLD_PARAMS."""
        return [*self.access.out.args(self.rows), *self.access.old.args(Formula.of(self.rows))]

    def in_order(self, any_order: bool, fold: Parts = ()) -> None:
        """Run the CPU's kernel. `fold` is source that defines FOLD."""
        backend, access, rows = self.backend, self.access, self.rows
        parts = (*access.parts, *access.out.parts, *access.old.parts, *fold)
        defines = {"WIDTH": access.width, "BATCH": access.batch, "STORED_OUT": memory_type(rows.dtype)}
        kernel = backend.kernel("scatter/in_order.cl", "scatter_in_order", parts, wide=self.wide, **defines)
        run = ceil_div(CPU_RUN, access.columns) if any_order else access.count
        shared = not any_order and access.width > 1 and access.count * access.columns > CPU_RUN
        backend.launch(
            kernel,
            (ceil_div(access.count, run), backend.traits.compute_units if shared else 1),
            (1, 1),
            *self.inputs,
            *(
                (rows.storage.mem, rows.offset, rows.layout.strides[0])
                if access.batch
                else self.old_and_new()
            ),
            access.count,
            run,
            access.columns,
        )

    def assign(self, any_order: bool) -> None:
        """Run the GPU's kernels for an assignment."""
        try:
            self._assign_in_rounds(any_order)
        except BaseException:
            if not any_order and self.access.count > _MAX_RIVALS:
                self._assign_in_rounds(any_order)  # some may have run, and running them twice does no harm
            raise

    def _assign_in_rounds(self, any_order: bool) -> None:
        backend, access, group_size = self.backend, self.access, self.group_size
        rivals = access.count if any_order else min(access.count, _MAX_RIVALS)
        by_row = self.rows.shape[0] <= max(_ROWS_PER_POSITION * rivals, _SMALL_TABLE)
        bits, vectors = (2 * rivals - 1).bit_length(), ceil_div(access.columns, access.width)
        parts = (*access.parts, *access.out.parts)
        defines = {"WIDTH": access.width, "OWNERS": 0 if any_order else 1 if by_row else 2}
        for first in range(0, access.count, rivals):
            # The last round's table goes back to the pool first, so no later round can run out of memory.
            count, table, owners = min(rivals, access.count - first), [], None
            if not any_order:
                owners = filled(backend, self.rows.shape[0] if by_row else 1 << bits, np.int32(-1))
                table = [owners.storage.mem, bits]
                kernel = backend.kernel("scatter/assign.cl", "claim_rows", parts, wide=self.wide, **defines)
                arguments = *access.index.args(self.index), *table, first, count
                backend.launch(kernel, ceil_div(count, group_size), group_size, *arguments)
            kernel = backend.kernel("scatter/assign.cl", "assign_rows", parts, wide=self.wide, **defines)
            arguments = *self.inputs, *access.out.args(self.rows), *table, first, count, vectors
            backend.launch(kernel, ceil_div(count * vectors, group_size), group_size, *arguments)


@scatter.opencl
def _scatter(backend: OpenCLBackend, rows: View, index: Formula, values: Formula, any_order: bool) -> None:
    call = Scatter(backend, rows, index, values)
    if backend.traits.gpu_shaped:
        call.assign(any_order)
    else:
        call.in_order(any_order)
