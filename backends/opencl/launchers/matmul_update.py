"""Updating part of a matrix in place by a product, for the launchers of blocked factorisations."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gputensor.backends.opencl.launchers.matmul import Runner, by_kernels
from gputensor.backends.opencl.launchers.matmul_operands import Change, Operand, stored
from gputensor.backends.opencl.launchers.matmul_product import Product
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import GPU_VECTOR_BYTES
from gputensor.core.dtypes import DType
from gputensor.core.operation import loop_of
from gputensor.core.ops import UFUNCS
from gputensor.engine.formula import APPLY, NARROW_LIMIT, Formula, Structure
from gputensor.engine.layout import Layout, layout_of
from gputensor.engine.storage import TensorStorage, View

# Each step of a factorisation has sizes of its own, and one of 8,000 rows has some thousands.
_CACHE_SIZE = 16384

_new = tuple.__new__


class Matrices(NamedTuple):
    """A stack of matrices in a device's memory. It is quicker to cut up than a view, having no layout."""

    storage: TensorStorage
    dtype: DType
    offset: int
    # A tuple has a method of this name, which nothing here needs.
    count: int  # type: ignore[assignment]
    rows: int
    columns: int
    #: The elements from one matrix to the next, from one row to the next, and from one column to the next.
    apart: int
    down: int
    across: int
    conjugated: bool = False

    @staticmethod
    def of(view: View) -> "Matrices":
        """A computed view of two axes, or of three."""
        shape, strides = (1, *view.shape)[-3:], (0, *view.layout.strides)[-3:]
        return _new(Matrices, (view.storage, view.dtype, view.offset, *shape, *strides, False))

    def part(self, top: int, bottom: int, left: int, right: int) -> "Matrices":
        """Some rows and columns of each matrix. The bounds must be in order, and in range."""
        storage, dtype, offset, count, _, _, apart, down, across, conjugated = self
        offset += top * down + left * across
        fields = storage, dtype, offset, count, bottom - top, right - left, apart, down, across, conjugated
        return _new(Matrices, fields)

    @property
    def T(self) -> "Matrices":
        storage, dtype, offset, count, rows, columns, apart, down, across, conjugated = self
        return _new(Matrices, (storage, dtype, offset, count, columns, rows, apart, across, down, conjugated))

    @property
    def H(self) -> "Matrices":
        storage, dtype, offset, count, rows, columns, apart, down, across, conjugated = self
        conjugated = dtype.kind == "c" and not conjugated
        return _new(Matrices, (storage, dtype, offset, count, columns, rows, apart, across, down, conjugated))


#: The fields of `Matrices` from `count` on, which with the dtype decide a plan.
_Form = tuple[int, ...]


def _factor(dtype: DType, layout: Layout, conjugated: int) -> Structure:
    structure = stored(dtype, layout)
    if not conjugated:
        return structure
    conjugate = (APPLY, loop_of(UFUNCS[np.conjugate][0], (dtype,), dtype), 0)
    return structure.replace(steps=(*structure.steps, conjugate), results=(1,))


@lru_cache(_CACHE_SIZE)
def _plan(
    backend: OpenCLBackend,
    dtype: DType,
    c: _Form,
    a: _Form,
    b: _Form,
    aligned: tuple[bool, bool],
    how: tuple[int, int, bool],
    longest_sum: int,
    wide: bool,
) -> tuple[Runner, Structure, Structure, Structure]:
    """The plan, and the structures of the two factors and of the result."""
    (count, rows, columns), inner, (alpha, beta, lower) = c[:3], a[2], how
    if (a[1], *b[1:3]) != (rows, inner, columns) or a[0] not in (1, count) or b[0] not in (1, count):
        raise ValueError(f"matrices of {a[:3]} and {b[:3]} have no product of {c[:3]}")
    if alpha not in (1, -1) or beta not in (0, 1) or c[6]:
        raise ValueError("an update takes an alpha of 1 or -1, a beta of 0 or 1, and no conjugated result")
    out = layout_of(c[:3], c[3:6])
    if inner:
        left = _factor(dtype, layout_of((count, rows, inner), (a[3] * (a[0] > 1), a[4], a[5])), a[6])
        right = _factor(dtype, layout_of((count, columns, inner), (b[3] * (b[0] > 1), b[5], b[4])), b[6])
    else:
        left, right = (Formula.of_scalar(dtype.type(0), (count, n, 1)).structure for n in (rows, columns))
    change = None if how == (1, 0, False) else Change(alpha < 0, bool(beta))
    operands = Operand(left, 1, 1, aligned[0], 0), Operand(right, 1, 1, aligned[1], 1)
    product = Product(backend, *operands, out, wide, change, int(lower), longest_sum)
    if columns == 1 or (rows > 1 and abs(c[4]) < abs(c[5])):  # the kernels store along their columns
        product = product.transposed()
    return by_kernels(product), left, right, stored(dtype, out)


def update(
    backend: OpenCLBackend,
    c: Matrices,
    a: Matrices,
    b: Matrices,
    alpha: int = 1,
    beta: int = 0,
    lower: bool = False,
    longest_sum: int = 0,
) -> None:
    """`c = alpha * a @ b + beta * c`, where `alpha` is 1 or -1, and `beta` is 0 or 1. Needs the lock.

    With a `beta` of 0, what `c` held does not matter. With `lower`, the elements above its diagonal keep
    their values. It may share a buffer with the factors, but no element. A factor with one matrix repeats.
    With a `longest_sum`, which is a multiple of 16, the terms are added up in runs of at most that many.
    """
    storage, dtype, offset, count, rows, columns = c[:6]
    if not (count and rows and columns) or (beta and not a.columns):
        return
    size, first, second = dtype.itemsize, a.storage, b.storage
    aligned = not a.offset * size % GPU_VECTOR_BYTES, not b.offset * size % GPU_VECTOR_BYTES
    wide = max(storage.nbytes, first.nbytes, second.nbytes) >= NARROW_LIMIT * size
    how = alpha, beta, lower
    plan, left, right, old = _plan(backend, dtype, c[3:], a[3:], b[3:], aligned, how, longest_sum, wide)
    targets = [View(storage, dtype, old.layouts[0], offset)]
    if a.columns:
        x = Formula(left, [View(first, dtype, left.layouts[0], a.offset)], [])
        y = Formula(right, [View(second, dtype, right.layouts[0], b.offset)], [])
    else:  # an empty sum is one product of zeros
        x, y = Formula(left, [], [dtype.type(0)]), Formula(right, [], [dtype.type(0)])
    plan(x, y, Formula(old, targets, []), targets)
