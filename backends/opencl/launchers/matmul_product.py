"""A matrix product that is being planned: what the launches of all of its kernels have in common."""

from functools import cache

from gputensor.backends.opencl.codegen.source import Parts, read, scoped, type_name
from gputensor.backends.opencl.launchers import matmul_plan as plans
from gputensor.backends.opencl.launchers.matmul_operands import (
    Arguments,
    Change,
    Guard,
    Operand,
    arithmetic,
    result,
)
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.core.dtypes import FLOAT16, FLOAT32, DType
from gputensor.core.rounding import ceil_div
from gputensor.engine.formula import NARROW_LIMIT
from gputensor.engine.layout import Layout, contiguous, transposed
from gputensor.engine.plan import Launch, Slot
from gputensor.engine.queue import Kernel

_PARTIAL_GROUPS = ((0,), (1,), (2,))

#: `type_name`, quickly.
named = cache(type_name)


@cache
def sum_shared(dtype: DType, sharers: int, stride: int) -> Parts:
    defines = {"VALUE": type_name(dtype), "SHARERS": sharers, "STRIDE": stride}
    return (*arithmetic(dtype, 1), scoped(read("matmul/sum_shared.cl"), defines))


class Product:
    """One product's structure, and the launches and scratch buffers that have been planned for it so far."""

    def __init__(
        self,
        backend: OpenCLBackend,
        a: Operand,
        b: Operand,
        out: Layout,
        wide: bool,
        change: Change | None = None,
        triangle: int = 0,
        longest_sum: int = 0,
    ) -> None:
        self.backend, self.traits = backend, backend.traits
        self.a, self.b, self.out, self.change = a, b, out, change
        #: Which part of the result is wanted, as `result.cl` describes.
        self.triangle = triangle
        #: The most terms that `tiled.cl` may add up in order, or 0 if only speed decides that.
        self.longest_sum = longest_sum
        self.wide = wide or a.structure.wide or b.structure.wide
        batches, rows, inner = a.lengths
        self.sizes = plans.Sizes(batches, rows, b.lengths[1], inner)
        self.dtype = a.structure.dtype
        self.summed = FLOAT32 if self.dtype == FLOAT16 else self.dtype
        #: The result's batch, row and column axes.
        self.groups = (a.batch, a.free, tuple(range(len(a.batch) + len(a.free), out.ndim)))
        #: Whether the result is known to have no offset.
        self.starts_buffer = False
        self.start_afresh()

    def start_afresh(self) -> None:
        #: The condition on which the launches that are planned next do their work, if they have one.
        self.guard: Guard | None = None
        self.launches: list[Launch] = []
        self.scratch: list[int] = []

    def transposed(self) -> "Product":
        """The same product with the roles of the operands exchanged, and nothing planned."""
        batch, rows, columns = self.groups
        out = transposed(self.out, (*batch, *columns, *rows))
        return Product(
            self.backend, self.b, self.a, out, self.wide, self.change, -self.triangle, self.longest_sum
        )

    def kernel(self, name: str, parts: Parts, **defines: object) -> Kernel:
        return self.backend.kernel(
            f"matmul/{name}.cl", f"matmul_{name}", parts, wide=self.wide, VALUE=named(self.summed), **defines
        )

    def new_scratch(self, nbytes: int) -> Slot:
        self.scratch.append(nbytes)
        return Slot.scratch(len(self.scratch) - 1)

    def result(self, span: int, width: int, top: int = 0, old_width: int = 0) -> tuple[Parts, Arguments]:
        """How the next kernel stores the result's rows from `top` on, `width` columns at a time.

        If its `span` shares out the inner dimension, it stores partial results. `old_width` is how many
        columns it finishes at a time, if that differs.
        """
        batches, rows, columns, inner = self.sizes
        if span >= inner:
            old_width = old_width or width
            return result(
                self.dtype, self.out, self.groups, width, self.guard, self.triangle, self.change, old_width
            )
        partial = contiguous((ceil_div(inner, span) * batches, rows - top, columns))
        self.wide |= partial.size >= NARROW_LIMIT
        parts, arguments = result(self.summed, partial, _PARTIAL_GROUPS, width, self.guard, self.triangle)
        return parts, [self.new_scratch(partial.size * self.summed.itemsize), -top * columns, *arguments[2:]]

    def launch(
        self, kernel: Kernel, grid: tuple[int, int], arguments: Arguments, *rest: int, top: int = 0
    ) -> None:
        """Plan a launch for the last `result`, followed by the adding up of its shares if it has several.

        `rest` starts with the span of the inner dimension in a share.
        """
        _, rows, columns, inner = self.sizes
        self.launches.append(Launch(kernel, *grid, *arguments, *self.sizes, *rest))
        if (shares := ceil_div(inner, rest[0])) == 1:
            return
        first, partial = top * columns, Slot.scratch(len(self.scratch) - 1)
        size = self.out.size - first
        sharers, stride = plans.adders(self.traits, shares)
        parts, total = self.result(inner, 1)
        parts += sum_shared(self.summed, sharers, stride)
        add = self.kernel("shares", parts, SHARERS=sharers, STRIDE=stride)
        grid = ceil_div(size, stride), stride * sharers
        self.launches.append(Launch(add, *grid, partial, *total, rows, columns, first, size, shares))
