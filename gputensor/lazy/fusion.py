"""Flattening pending values into one formula, and deciding which must be computed on their own first."""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from gputensor.core import layout as layouts
from gputensor.core.dtypes import INT64, DType
from gputensor.core.formula import (
    APPLY,
    GATHER,
    LOAD,
    NARROW_LIMIT,
    POSITION,
    REDUCE,
    SCALAR,
    Formula,
    Step,
    Structure,
    is_wide,
)
from gputensor.core.layout import CACHE_SIZE, Layout, Shape
from gputensor.core.node import Node, Operand, Source
from gputensor.core.operation import Loop, loop_of
from gputensor.core.ops import COPY
from gputensor.core.reduction import Reduction
from gputensor.core.storage import TensorStorage, View
from gputensor.lazy.pending import reach
from gputensor.lazy.placement import localize

# Recording keeps graphs small, but a value that is read through several views is repeated for each.
MAX_STEPS = 192
# A GPU thread holds a vector of every leaf in registers.
MAX_LEAVES = 28
# Each reduction in a kernel is another pass over the row.
MAX_ROW_REDUCTIONS = 4
# A value that this many kernels have each worked out is stored by the next that needs it.
MAX_USES = 3
# Below this many elements, repeating a costly operation is cheaper than another launch.
_WORTH_A_LAUNCH = 1 << 16
# A value that takes no more than this to work out is not stored, if it is much larger than its inputs.
_CHEAP_WEIGHT = 12

_POSITION, _GATHER = Source.POSITION, Source.GATHER


@lru_cache(CACHE_SIZE)
def row_geometry(layout: Layout, row_rank: int) -> tuple[int, int, int]:
    """For a reduction of the last axes: how many rows, their length, and how many lie interleaved."""
    split = len(layout.shape) - row_rank
    axes = [(abs(stride), n) for stride, n in zip(layout.canonical.strides, layout.shape, strict=True)]
    fastest = min((stride for stride, _ in axes[split:] if stride), default=0)
    interleaved = math.prod(n for stride, n in axes[:split] if 0 < stride < fastest)
    return math.prod(layout.shape[:split]), math.prod(layout.shape[split:]), interleaved


@lru_cache(CACHE_SIZE)
def _row_rank(layout: Layout, rows: int, length: int) -> int | None:
    """How many last axes repeat each of `rows` values `length` times, if that is all that the layout does."""
    shape, strides = layout.shape, layout.canonical.strides
    for split in range(len(shape)):
        if math.prod(shape[split:]) == length and not any(strides[split:]):
            kept = layouts.layout_of(shape[:split], strides[:split])
            return len(shape) - split if kept.contiguous and kept.size == rows else None
    return None


def _worth_storing(storage: TensorStorage, node: Node) -> bool:
    inputs = sum(each.nbytes for each in reach(node.inputs) if each.node is None)
    return node.weight > _CHEAP_WEIGHT or 4 * inputs >= storage.nbytes


def _costly(node: Node) -> bool:
    if type(node.op) is Reduction:
        return False
    # What follows a row reduction is worked out once a row, however often it is broadcast.
    ops = [node.op, *(each.node.op for each in reach(node.inputs) if each.node)]
    return any(type(op) is Loop and op.op.costly for op in ops) and not any(
        type(op) is Reduction for op in ops
    )


class Fusion:
    """One attempt at a kernel. If `blockers` is not empty, compute those and try again.

    `outputs` are pending storages that the kernel will store, and so must work out whatever it costs.
    `rows` says whether it may take in reductions of its rows.
    """

    _row_rank, _interleaved = 0, 1
    # A reduction's order of arithmetic follows from its dtype, and a kernel has only one order.
    _row_dtype: DType | None = None

    def __init__(self, shape: Shape, outputs: Collection[TensorStorage] = (), rows: bool = False) -> None:
        self.blockers: list[TensorStorage] = []
        #: For each pending storage taken in, how many views of it were.
        self.absorbed: dict[TensorStorage, int] = {}
        self._shape, self._outputs = shape, outputs
        self._size = math.prod(shape)
        self._reductions_left = MAX_ROW_REDUCTIONS if rows else 0
        # What only an output uses has been worked out as often as that output, and needs no storing.
        self._uses_allowed = MAX_USES
        for storage in outputs:
            if storage.node:
                self._uses_allowed = max(self._uses_allowed, storage.node.uses + 1)
        self._steps: list[Step] = []
        self._results: list[int] = []
        self._leaves: list[View] = []
        self._scalars: list[np.generic] = []
        self._known: dict[Any, int] = {}

    def add(self, operand: Operand, dtype: DType) -> None:
        """Make an operand of the kernel's shape, cast to `dtype`, the next result."""
        self._run([operand])
        if operand.dtype != dtype:
            self._steps.append((APPLY, loop_of(COPY, (dtype,), dtype), self._results.pop()))
            self._results.append(len(self._steps) - 1)

    def add_reduction(self, node: Node) -> None:
        """Make a reduction, whose input has the kernel's shape, the result."""
        self._row_rank = len(self._shape) - len(node.layout.shape)
        self._row_dtype = node.op.operand  # type: ignore[union-attr]
        self._interleaved = row_geometry(node.inputs[0].layout, self._row_rank)[2]
        self._run([(None, (REDUCE, node.op), len(node.inputs)), *reversed(node.inputs)])

    def _run(self, stack: list[Any]) -> None:
        """A post-order walk. Each operand leaves its step on `values`; a tuple turns some into a new step."""
        steps, values, known, scalars = self._steps, self._results, self._known, self._scalars
        while stack:
            item = stack.pop()
            kind = type(item)
            if kind is tuple:
                key, head, count = item
                step = head + tuple(values[-count:])
                del values[-count:]
            elif kind is not View:
                key, step = None, (SCALAR, item.dtype, len(scalars))
                scalars.append(item)
            else:
                key = (item.storage, item.layout.canonical, item.offset, item.dtype)
                if key in known:
                    values.append(known[key])
                    continue
                node = item.storage.node
                if node is not None and node.op is _POSITION and item.dtype == INT64:
                    step = (POSITION, INT64, self._leaf(item))
                elif node is None or (inputs := self._absorb(item, node)) is None:
                    step = (LOAD, item.dtype, self._load(item))
                elif len(steps) > MAX_STEPS:
                    values.append(0)  # too large: `formula` will say so
                    return
                elif node.op is _GATHER:
                    stack += ((key, (GATHER, item.dtype, self._load(inputs[0])), 1), inputs[1])
                    continue
                else:
                    stack.append((key, (APPLY if type(node.op) is Loop else REDUCE, node.op), len(inputs)))
                    stack += inputs[::-1]
                    continue
            known[key] = number = len(steps)
            values.append(number)
            steps.append(step)

    def _leaf(self, view: View) -> int:
        self._leaves.append(view)
        return len(self._leaves) - 1

    def _load(self, view: View) -> int:
        if view.storage.node is not None:
            self.blockers.append(view.storage)
        elif view.storage.backend is None:  # it went home while only an unfinished call was reading it
            localize(view, view.storage.device._backend)
        return self._leaf(view)

    def _absorb(self, view: View, node: Node) -> Sequence[Any] | None:
        """The node's inputs as this view sees them, or None if it is better, or only, read from memory."""
        storage = view.storage
        if view.dtype is not storage.dtype and view.dtype != storage.dtype:
            return None
        views = self.absorbed.get(storage, 0) + 1
        if storage not in self._outputs:
            if node.uses >= self._uses_allowed and _worth_storing(storage, node):
                return None
            work = views * self._size
            if work > 2 * storage.size and work > _WORTH_A_LAUNCH and _costly(node):
                return None
        inputs: Sequence[Any] | None
        if type(node.op) is Reduction:
            inputs = self._absorb_rows(view, node)
        elif view.layout.canonical is node.layout.canonical:
            inputs = node.inputs
        else:
            inputs = _seen_through(view, node)
        if inputs is not None:
            self.absorbed[storage] = views
        return inputs

    def _absorb_rows(self, view: View, node: Node) -> Sequence[Any] | None:
        source, rows = node.inputs[0], node.layout.size
        length = source.layout.size // rows
        rank = _row_rank(view.layout, rows, length) if self._reductions_left else None
        if rank is None or (self._row_rank and math.prod(self._shape[-self._row_rank :]) != length):
            return None
        aligned, dtype = source.reshape(self._shape), node.op.operand  # type: ignore[union-attr]
        if aligned is None or (self._row_rank and dtype != self._row_dtype):
            return None
        self._row_dtype = dtype
        self._reductions_left -= 1
        self._row_rank = self._row_rank or rank
        return (aligned, *node.inputs[1:])

    def formula(self, argument_bytes: int) -> Formula | None:
        """The formula, or None if there are blockers, which a formula too large for one kernel now has."""
        leaves, rank = self._leaves, len(self._shape)
        wide = self._size >= NARROW_LIMIT or any(map(is_wide, leaves))
        index_bytes = 8 if wide else 4
        needed = len(leaves) * (8 + index_bytes * (1 + rank)) + 3 * index_bytes * rank
        if needed + 16 * len(self._scalars) > argument_bytes:
            needed += sum(max(scalar.itemsize, 8) for scalar in self._scalars)
        if len(self._steps) > MAX_STEPS or len(leaves) > MAX_LEAVES or needed > argument_bytes:
            self.blockers = self.blockers or self._cut()
        if self.blockers:
            return None
        for storage in self.absorbed:
            storage.node.uses += 1  # type: ignore[union-attr]
        steps, results, seen = (
            tuple(self._steps),
            tuple(self._results),
            tuple([leaf.layout for leaf in leaves]),
        )
        structure = Structure(self._shape, steps, results, seen, self._row_rank, self._interleaved, wide)
        return Formula(structure, leaves, self._scalars)

    def _cut(self) -> list[TensorStorage]:
        """What to compute first: a value that is repeated, else the one that best halves the work."""
        weights = {storage: storage.node.weight for storage in self.absorbed if storage.node}
        inner = [storage for storage in weights if storage not in self._outputs]
        if not inner:
            return list(self._outputs)[:1] if len(self._results) > 1 else []
        repeated = [storage for storage in inner if self.absorbed[storage] > 1]
        half = max(weights.values()) / 2
        return [repeated[0] if repeated else min(inner, key=lambda storage: abs(weights[storage] - half))]


def _seen_through(view: View, node: Node) -> list[Operand] | None:
    inputs: list[Operand] = []
    for operand in node.inputs:
        if type(operand) is View:
            composed = layouts.compose(view.layout, view.offset, operand.layout)
            if composed is None:
                return None
            operand = View(operand.storage, operand.dtype, composed[0], operand.offset + composed[1])
        inputs.append(operand)
    return inputs


def unfused(node: Node) -> Formula | None:
    """The formula of a node whose inputs are all computed, else None. It needs no walk, so it is quicker."""
    leaves, scalars, described, wide = [], [], [], False  # type: list[View], list[Any], list[Any], bool
    for operand in node.inputs:
        if type(operand) is not View:
            scalars.append(operand)
            described += (operand.dtype, None)
        elif operand.storage.node is None and operand.storage.backend is not None:
            leaves.append(operand)
            described += (operand.dtype, operand.layout)
            wide = wide or is_wide(operand)
        else:
            return None
    if not leaves or node.op is _GATHER:
        return None
    return Formula(_one_step(node.op, len(node.layout.shape), wide, *described), leaves, scalars)


def unfused_view(view: View) -> Formula | None:
    """`unfused`, for a view of all of an elementwise value, as on the right of `a += b`."""
    node = view.storage.node
    if node is None or type(node.op) is not Loop or node.uses >= MAX_USES or view.dtype != node.op.dtype:
        return None
    formula = unfused(node) if view.layout.canonical is node.layout.canonical else None
    node.uses += formula is not None
    return formula


@lru_cache(CACHE_SIZE)
def _one_step(op: Loop | Reduction, rank: int, wide: bool, *described: Any) -> Structure:
    """`described` is each operand's dtype, then its layout, or None for a scalar."""
    steps: list[Step] = []
    seen: list[Layout] = []
    for dtype, layout in zip(described[::2], described[1::2], strict=True):
        steps.append((LOAD, dtype, len(seen)) if layout else (SCALAR, dtype, len(steps) - len(seen)))
        seen += [layout] if layout else []
    steps.append((APPLY if type(op) is Loop else REDUCE, op, *range(len(steps))))
    row_rank = len(seen[0].shape) - rank
    interleaved = row_geometry(seen[0], row_rank)[2] if row_rank else 1
    return Structure(seen[0].shape, tuple(steps), (len(steps) - 1,), tuple(seen), row_rank, interleaved, wide)
