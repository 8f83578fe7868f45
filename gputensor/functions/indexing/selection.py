"""The elements that integer index arrays pick out: a gather to read them, and a scatter to write them."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gputensor.autograd import gathers as gradients
from gputensor.autograd.rules import is_tracked, reduction_rule
from gputensor.backends.primitives.scatter import scatter, scatter_fold
from gputensor.backends.primitives.take_rows import take_rows
from gputensor.core.device import Device
from gputensor.core.dtypes import INT32, INT64, DType
from gputensor.core.gradient_mode import no_grad
from gputensor.core.operation import Loop, Op, loop_of
from gputensor.core.ops import ADD, UFUNCS
from gputensor.dispatch.operands import as_tensor, home_of, own
from gputensor.engine import graph, placement, trace
from gputensor.engine import layout as layouts
from gputensor.engine.aliases import Operand, Shape
from gputensor.engine.formula import NARROW_LIMIT, is_wide
from gputensor.engine.layout import describe, may_repeat
from gputensor.engine.storage import View
from gputensor.engine.work import Work
from gputensor.functions.indexing.basic_indexing import without_leading_ones
from gputensor.functions.indexing.bounds import Unchecked, check_bounds_or_defer, is_deferred, needs_read_back
from gputensor.functions.indexing.masks import device_positions
from gputensor.replay.deferred_bounds import clamped, none_of, where

# From this length on, a row fills whole vectors and cache lines.
_LONG_ROW_BYTES = 256

# From `d`, the address of index `a` on an axis of length `b` and stride `c`.
_ADDRESS = Op(
    "address",
    lambda a, b, c, d: d + np.where(a < 0, a + b, a) * c,
    {"i": "d + (a < (S)0 ? a + b : a) * c"},
)
# The index on an axis of length `c` and flat stride `b`, for flat index `a` into `d` elements.
_DIGIT = Op(
    "digit", lambda a, b, c, d: a % d // b % c, {"i": "CONVERT(long, (a < (S)0 ? a + d : a) / b % c)"}
)


class Index(NamedTuple):
    """Integers for one axis of a table. Negative ones count from its end."""

    values: View
    length: int
    stride: int


def with_trailing_axes(view: View, count: int) -> View:
    """A view with `count` more axes of length 1."""
    return view.strided(view.shape + (1,) * count, view.layout.strides + (0,) * count) if count else view


def digit(flat: View, shape: Shape, axis: int) -> View:
    """The index along one axis of a shape, for flat indices that are in range."""
    sizes = math.prod(shape[axis + 1 :]), shape[axis], math.prod(shape)
    dtype = INT32 if sizes[2] < NARROW_LIMIT else INT64
    loop = loop_of(_DIGIT, (dtype,) * 4, INT64)
    return graph.elementwise(loop, [flat, *(dtype.type(max(size, 1)) for size in sizes)])


def unravelled(flat: View, shape: Shape, strides: tuple[int, ...]) -> list[Index]:
    """Flat, C-order indices into some axes, as indices into as few axes as the strides allow."""
    lengths, (steps,) = layouts.collapse(shape, [strides])
    if len(lengths) <= 1:
        return [Index(flat, math.prod(lengths), steps[0] if steps else 0)]
    return [Index(digit(flat, lengths, axis), lengths[axis], step) for axis, step in enumerate(steps)]


@trace.step
def _take_rows(table: View, index: View, shape: Shape) -> View:
    with Work(table, index) as work:
        result = work.empty(shape, table.dtype)
        take_rows(work.backend, work.computed(table), work.fused(index), result)
    return result


@trace.step
def _scatter(rows: View, index: View, values: View, loop: Loop | None, is_plain: bool) -> None:
    with Work(rows, index, values, writes=rows) as work:
        operands = work.backend, work.target(rows), work.fused(index), work.fused(values)
        if loop:
            scatter_fold(*operands, loop)
        else:
            scatter(*operands, is_plain)


class Pick(NamedTuple):
    """Elements of a table, by arrays of indices."""

    #: The axes that are not indexed, where every index is zero.
    rest: View
    indices: list[Index]
    #: The shape that the indices broadcast to, and how many of the other axes come before it.
    index_shape: Shape
    place: int = 0
    #: Whether the indices are known to name no element twice.
    distinct: bool = False
    #: Those of the indices that may be out of range. Reading and writing check them.
    unchecked: Sequence[Unchecked] = ()

    @property
    def shape(self) -> Shape:
        rest = self.rest.shape
        return (*rest[: self.place], *self.index_shape, *rest[self.place :])

    @property
    def home(self) -> Device | None:
        return placement.home_of((self.rest, *(index.values for index in self.indices)))

    def _addresses(self, start: Operand, step: int, trailing: int, dtype: DType) -> View:
        """`start` plus each index times its stride over `step`, with `trailing` more axes to broadcast."""
        home, loop = self.home, loop_of(_ADDRESS, (dtype,) * 4, dtype)
        for values, length, stride in self.indices:
            operands = (
                with_trailing_axes(values, trailing),
                dtype.type(length),
                dtype.type(stride // step),
                start,
            )
            start = graph.elementwise(loop, operands, order=None, home=home)
        assert type(start) is View
        return start

    def _takes_long_rows(self) -> bool:
        """Whether to copy whole rows at once, so that the wait to check their indices is not an idle one."""
        layout = self.rest.layout
        if len(self.indices) != 1 or self.place or not self.unchecked or not layout.contiguous:
            return False
        index, length, _ = self.unchecked[0]
        return (
            length > 0
            and layout.size * self.rest.dtype.itemsize >= _LONG_ROW_BYTES
            and needs_read_back(index, length, is_hint=True)
        )

    def _rows(self) -> View:
        rest, ((index, length, stride),) = self.rest, self.indices
        return _take_rows(
            rest.strided((length, *rest.shape), (stride, *rest.layout.strides)), index, self.shape
        )

    def _clamped(self) -> "Pick":
        """The nearest elements that exist, for indices whose check is deferred."""
        indices = [
            each._replace(values=clamped(each.values, -each.length, each.length)) for each in self.indices
        ]
        return self._replace(indices=indices, unchecked=())

    def _write_if(self, allowed: View, value: Operand, loop: Loop | None) -> None:
        """`write`, if a boolean on the device is true. Otherwise the elements end up as they were."""
        dtype = self.rest.dtype
        if loop is None:
            return self.write(where(allowed, self._fitted(value), self.read(), dtype))
        if loop.op in UFUNCS[np.add] and loop.dtype == dtype and dtype.kind != "c":
            return self.write(where(allowed, self._fitted(value), dtype.type(-0.0), dtype), loop)
        before = own(self.read())  # it needs an owner to outlast the write
        self.write(value, loop)
        self.write(where(allowed, self.read(), before._view, dtype))

    def read(self) -> View:
        """The elements, as a new storage. It is a pending gather, unless they are long rows."""
        if not is_tracked(self.rest) or 0 in self.shape:
            return self._read()
        with no_grad():
            values = self._read()
        is_unsafe = any(is_deferred(index, length) for index, length, _ in self.unchecked)
        return gradients.taken(*(self._clamped() if is_unsafe else self)._on_line(), lambda: values)

    def _read(self) -> View:
        rows = self._rows() if self._takes_long_rows() else None
        failures = check_bounds_or_defer(self.unchecked)
        if rows is not None:
            return rows
        if failures:
            return self._clamped().read()
        rest, shape, place = self.rest, self.shape, self.place
        if 0 in shape:
            return graph.copy(rest.strided(shape, (0,) * len(shape)), order=None, home=self.home)
        layout = rest.layout
        narrow = not is_wide(rest) and all(max(n, abs(step)) < NARROW_LIMIT for _, n, step in self.indices)
        dtype = INT32 if narrow else INT64
        start: Operand = dtype.type(0)
        if layout.size > 1:
            strides = (*layout.strides[:place], *(0,) * len(self.index_shape), *layout.strides[place:])
            span = device_positions(layout.high - layout.low + 1, rest)
            start = span.strided(shape, strides, -layout.low)
        distances = self._addresses(start, 1, len(layout.shape) - place, dtype).broadcast_to(shape)
        return graph.gather(rest.strided((), (), layout.low), distances)

    def _by_element(self) -> "Pick":
        """The same elements, with an index for every axis."""
        rest, place, rank = self.rest, self.place, len(self.shape)
        trailing = len(rest.shape) - place
        indices = [
            index._replace(values=with_trailing_axes(index.values, trailing)) for index in self.indices
        ]
        for axis, (length, stride) in enumerate(zip(rest.shape, rest.layout.strides, strict=True)):
            after = rank - 1 - axis - (len(self.index_shape) if axis >= place else 0)
            indices.append(Index(with_trailing_axes(device_positions(length, rest), after), length, stride))
        return Pick(rest.strided((), ()), indices, self.shape, unchecked=self.unchecked)

    def _fitted(self, value: Operand) -> Operand:
        """A value that broadcasts to the elements. It raises ValueError for any other."""
        shape = self.shape
        value = without_leading_ones(value, len(shape))
        try:
            if type(value) is View:
                value.broadcast_to(shape)
        except ValueError:
            raise ValueError(
                f"shape mismatch: value array of shape {describe(value.shape)} could not be broadcast to "
                f"indexing result of shape {describe(shape)}"
            ) from None
        return value

    def _conformed(self, value: Operand, dtype: DType) -> View:
        """A value in the shape of the picked elements, with the axes of the indices first."""
        shape, rank, value = self.shape, len(self.index_shape), self._fitted(value)
        if not isinstance(value, View):
            value = graph.fill(dtype.type(value), shape, self.home)
        value = (value if value.dtype == dtype else graph.copy(value, dtype)).broadcast_to(shape)
        moved = range(self.place, self.place + rank)
        return value.transpose((*moved, *(axis for axis in range(len(shape)) if axis not in moved)))

    def _may_repeat(self) -> bool:
        """Whether different places in the table may be one element."""
        lengths, strides = [index[1] for index in self.indices], [index[2] for index in self.indices]
        rest = self.rest.layout
        return may_repeat(layouts.layout_of((*lengths, *rest.shape), (*strides, *rest.strides)))

    def _merged(self) -> tuple[View, View]:
        """The table with one indexed axis, which steps through every place where a row could start.

        Returns that, and the index into it.
        """
        rest = self.rest
        indexed = layouts.layout_of(
            [index[1] for index in self.indices], [index[2] for index in self.indices]
        )
        step = math.gcd(*indexed.canonical.strides) or 1
        count = (indexed.high - indexed.low) // step + 1
        rows = rest.strided((count, *rest.shape), (step, *rest.layout.strides), indexed.low)
        index = self._addresses(np.int64(-indexed.low // step), step, 0, INT64)
        return rows, index.broadcast_to(self.index_shape)

    def _on_line(self) -> tuple[View, View, gradients.Locate]:
        """The line of memory that the table spans, an index of its own, and how that picks from a line."""
        rows, index = self._merged()
        layout, distinct = rows.layout, self.distinct and not self._may_repeat()
        line = rows.strided((layout.high - layout.low + 1,), (1,), layout.low)
        return line, index, partial(_located, layout, self.place, distinct)

    def write(self, value: Operand, loop: Loop | None = None) -> None:
        """Assign a value to the elements, or with a loop, combine it with each as often as that is picked."""
        rest = self.rest
        if (rest.shape or self.distinct) and self._may_repeat():
            return self._by_element().write(value, loop)
        values = self._conformed(value, loop.inputs[-1] if loop else rest.dtype)
        failures = check_bounds_or_defer(self.unchecked)
        if not values.size:
            return
        if failures:
            return self._clamped()._write_if(none_of(failures), value, loop)
        if is_tracked(rest, value):
            return gradients.write(*self._replace(place=0)._on_line(), values, loop)
        rows, index = self._merged()
        alike = value.size == 1 or not any(values.layout.canonical.strides[: len(index.shape)])
        _scatter(rows, index, values, loop, self.distinct or alike)


def _located(rows: layouts.Layout, place: int, distinct: bool, line: View, index: View) -> Pick:
    (unit,) = line.layout.strides
    step, *strides = (stride * unit for stride in rows.strides)
    rest = line.strided(rows.shape[1:], tuple(strides), -rows.low * unit)
    return Pick(rest, [Index(index, rows.shape[0], step)], index.shape, place, distinct)


def flat_pick(table: View, flat: View) -> Pick:
    """The elements at flat, C-order indices."""
    return Pick(table.strided((), ()), unravelled(flat, table.shape, table.layout.strides), flat.shape)


@reduction_rule("gather")
def _of_gather(g: Any, distances: Any, first: int, shape: Shape) -> Any:
    """The distances were in range, so nothing is read back to check them."""
    total = own(graph.fill(g.dtype.type(0), shape, home_of(g, distances)))
    places = as_tensor(as_tensor(distances, INT64) + first)
    flat_pick(total._view, places._view).write(g._view, loop_of(ADD, (g.dtype,) * 2, g.dtype))
    return total
