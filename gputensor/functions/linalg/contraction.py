"""Summing the product of two arrays over the axes that they share: what every product comes down to."""

import math
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gputensor.autograd.algebra import conj
from gputensor.autograd.rules import differentiable, is_tracked
from gputensor.backends.primitives.matmul import matmul
from gputensor.core.dtypes import FLOAT16, FLOAT32, DType
from gputensor.core.sizes import CACHE_SIZE
from gputensor.dispatch.operands import as_tensor, cast, home_of, own
from gputensor.engine import graph
from gputensor.engine.aliases import Shape
from gputensor.engine.formula import Formula
from gputensor.engine.layout import Layout, contiguous, layout_of, transposed
from gputensor.engine.route import runs_on_host
from gputensor.engine.storage import View
from gputensor.engine.trace import step
from gputensor.engine.work import Work
from gputensor.tensor.buffer import TensorBuffer

#: A name for each axis of an array.
Labels = tuple[Hashable, ...]

# A pending operand is worked out as it is loaded if the other has at most this many rows or columns, since
# it is then loaded about once. Beyond that the arithmetic dominates, and a pass to store it costs little.
_FUSED_SIDE = 32
# Matrices with no more results than this gain little from sharing loads.
_FEW_RESULTS = 64


class _Geometry(NamedTuple):
    """The operands as (batch, rows, inner) and (batch, columns, inner), without their axes of length 1."""

    left: Layout
    right: Layout
    #: The result as (batch, rows, columns), and as it is returned.
    target: Layout
    result: Layout
    batch_rank: int
    inner_rank: int
    rows: int
    columns: int
    #: Whether the second operand gives the rows.
    swapped: bool
    #: Whether a formula and a reduction do the job better than a matrix product.
    as_formula: bool


def _plain_geometry(a: Layout, b: Layout) -> _Geometry:
    """`_geometry` of `a @ b` for a matrix and a vector or matrix, whose axes all have a stride."""
    rows, columns = a.shape[:-1], b.shape[1:]
    result, right = contiguous(rows + columns), transposed(b, (1, 0)) if columns else b
    if not columns:
        return _Geometry(right, a, result, result, 0, 1, 1, rows[0], True, False)
    return _Geometry(a, right, result, result, 0, 1, rows[0] if rows else 1, columns[0], False, False)


@lru_cache(CACHE_SIZE)
def _geometry(a: Layout, a_labels: Labels, b: Layout, b_labels: Labels, labels: Labels) -> _Geometry:
    # The commonest products take a short way, since their shapes may change in each round of a loop.
    is_plain = 0 < a.ndim <= 2 and 0 < b.ndim <= 2 and labels and labels == a_labels[:-1] + b_labels[1:]
    if is_plain and a_labels[-1] == b_labels[0] and all(a.canonical.strides + b.canonical.strides):
        return _plain_geometry(a, b)
    lengths = dict(zip(a_labels, a.shape, strict=True))
    lengths.update(
        (label, n) for label, n in zip(b_labels, b.shape, strict=True) if n != 1 or label not in lengths
    )
    result = contiguous(tuple(lengths[label] for label in labels))
    left, right, target = (
        dict.fromkeys(lengths, 0) | dict(zip(names, layout.canonical.strides, strict=True))
        for names, layout in ((a_labels, a), (b_labels, b), (labels, result))
    )
    kept = [label for label in labels if lengths[label] != 1]
    larger = left if a.high - a.low >= b.high - b.low else right
    inner = [label for label in lengths if label not in labels and lengths[label] != 1]
    inner.sort(key=lambda label: -abs(larger[label]))
    # The columns are written fastest, so they should end with the result's last axis.
    swapped = bool(kept) and not right[kept[-1]]
    if swapped:
        left, right = right, left
    # An axis along which one operand repeats is no batch: it only gives the other more rows or columns.
    batch = [label for label in kept if left[label] and right[label]]
    rows = [label for label in kept if not right[label]]
    columns = [label for label in kept if right[label] and not left[label]]

    def seen(strides: dict[Hashable, int], order: list[Hashable]) -> Layout:
        return layout_of(tuple(lengths[label] for label in order), tuple(strides[label] for label in order))

    height, width = (math.prod(lengths[label] for label in group) for group in (rows, columns))
    fastest = min(kept + inner, key=lambda label: abs(larger[label]) or math.inf, default=None)
    return _Geometry(
        seen(left, batch + rows + inner),
        seen(right, batch + columns + inner),
        seen(target, batch + rows + columns),
        result,
        len(batch),
        len(inner),
        height,
        width,
        swapped,
        not inner or height == width == 1 or (fastest in batch and height * width <= _FEW_RESULTS),
    )


def _typed(tensor: TensorBuffer, dtype: DType) -> TensorBuffer:
    """`astype`, of the distinct elements only: a broadcast operand stays one."""
    view = tensor._view
    if view.dtype == dtype:
        return tensor
    strides = view.layout.strides
    distinct = tuple(n if stride else min(n, 1) for n, stride in zip(view.shape, strides, strict=True))
    typed = own(cast(view.strided(distinct, strides), dtype))
    return typed._derive(typed._view.broadcast_to(view.shape))


def aligned(tensor: TensorBuffer, names: Labels, labels: Labels) -> TensorBuffer:
    """A view with an axis for each label. Those that the tensor lacks have length 1."""
    if names == labels:
        return tensor
    axes = dict(zip(names, zip(tensor.shape, tensor._view.layout.strides, strict=True), strict=True))
    found = [axes.get(label, (1, 0)) for label in labels]
    view = tensor._view.strided(tuple(n for n, _ in found), tuple(stride for _, stride in found))
    return tensor._derive(view)


def sum_over(tensor: TensorBuffer, axes: tuple[int, ...]) -> TensorBuffer:
    """A sum that keeps the dtype, so that integers wrap and bool gives "or"."""
    return as_tensor(np.add.reduce(tensor, axes, tensor.dtype)) if axes else tensor


def _by_formula(
    a: TensorBuffer, a_labels: Labels, b: TensorBuffer, b_labels: Labels, labels: Labels
) -> TensorBuffer:
    every = tuple(dict.fromkeys((*labels, *a_labels, *b_labels)))
    dtype, inner = a.dtype, tuple(range(len(labels), len(every)))
    summed = FLOAT32 if dtype == FLOAT16 else dtype
    product = as_tensor(
        aligned(_typed(a, summed), a_labels, every) * aligned(_typed(b, summed), b_labels, every)
    )
    return as_tensor(sum_over(product, inner), dtype)


def _argument_bytes(formula: Formula) -> int:
    """No less than a kernel's arguments for a formula take up."""
    rank = len(formula.shape)
    return len(formula.leaves) * (16 + 8 * rank) + 24 * rank + 16 * len(formula.scalars)


def _formulas(work: Work, geometry: _Geometry, left: View, right: View) -> list[Formula]:
    formulas = [
        work.fused(left, geometry.columns <= _FUSED_SIDE),
        work.fused(right, geometry.rows <= _FUSED_SIDE),
    ]
    pending = left.storage.node or right.storage.node
    if pending and sum(map(_argument_bytes, formulas)) > work.backend.argument_bytes:
        return [work.fused(left, False), work.fused(right, False)]
    return formulas


@step
def _multiplied(left: View, right: View, geometry: _Geometry) -> View:
    with Work(left, right, size=geometry.result.size) as work:
        out = work.empty(geometry.result, left.dtype)
        x, y = _formulas(work, geometry, left, right)
        target = View(out.storage, out.dtype, geometry.target)
        matmul(work.backend, x, y, target, geometry.batch_rank, geometry.inner_rank)
    return out


@differentiable("matmul")
def contract(
    a: TensorBuffer, a_labels: Labels, b: TensorBuffer, b_labels: Labels, labels: Labels, dtype: DType
) -> TensorBuffer:
    """The product of two arrays in `dtype`, summed over every label that is not among `labels`.

    No operand repeats a label. Axes of one label have one length, or length 1. The result is new.
    """
    a, b = _typed(a, dtype), _typed(b, dtype)
    geometry = _geometry(a._view.layout, a_labels, b._view.layout, b_labels, labels)
    result = geometry.result
    if not (a._view.layout.size and b._view.layout.size):
        return own(graph.fill(dtype.type(0), result.shape, home_of(a, b)))
    if geometry.as_formula and not stays_on_host(result.shape, a, b):
        return _by_formula(a, a_labels, b, b_labels, labels)
    first, second = (b._view, a._view) if geometry.swapped else (a._view, b._view)
    left = View(first.storage, dtype, geometry.left, first.offset)
    right = View(second.storage, dtype, geometry.right, second.offset)
    return own(_multiplied(left, right, geometry))


def _of_operand(g: Any, labels: Labels, other: Any, others: Labels, layout: Layout, names: Labels) -> Any:
    """One product, which also sums over every axis that the operand was broadcast along.

    It is stored as the operand is, so that of a transposed view needs no pass to turn it back.
    """
    axes = [axis for axis in layout.order or range(len(names)) if layout.shape[axis] != 1]
    kept = tuple(names[axis] for axis in axes if names[axis] in labels + others)
    return aligned(contract(g, labels, as_tensor(conj(other)), others, kept, g.dtype), kept, names)


@contract.gradient("a")
def _(g: Any, layout: Layout, a_labels: Labels, b: Any, b_labels: Labels, labels: Labels) -> Any:
    return _of_operand(g, labels, b, b_labels, layout, a_labels)


@contract.gradient("b")
def _(g: Any, layout: Layout, a: Any, a_labels: Labels, b_labels: Labels, labels: Labels) -> Any:
    return _of_operand(g, labels, a, a_labels, layout, b_labels)


def in_order(result: TensorBuffer, order: Any, *operands: TensorBuffer) -> TensorBuffer:
    """A new result, stored as an `order` argument asks."""
    if order is None or order in ("K", "k"):
        return result
    if order not in ("C", "F", "A", "c", "f", "a"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    fortran = order in "Ff" or (order in "Aa" and all(each.flags.f_contiguous for each in operands))
    if result.flags.f_contiguous if fortran else result.flags.c_contiguous:
        return result
    return own(graph.copy(result._view, order=tuple(range(result.ndim))[::-1] if fortran else None))


def stays_on_host(shape: Shape, *operands: TensorBuffer, out: Any = None) -> bool:
    """Whether a result of this shape, which may be far larger than its operands, is left to NumPy."""
    return not is_tracked(out, *operands) and runs_on_host(
        [each._view for each in operands], math.prod(shape)
    )
