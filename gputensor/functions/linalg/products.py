"""Products of vectors and tensors: dot and its relatives, outer, kron, cross and trace."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gputensor.core import numpy_release
from gputensor.dispatch.operands import ArrayLike, Out, as_tensor, home_of, own, positions
from gputensor.dispatch.registry import implements
from gputensor.dispatch.results import deliver
from gputensor.engine import graph, hosted
from gputensor.engine.layout import describe
from gputensor.engine.quick_math import product_work
from gputensor.engine.trace import warn
from gputensor.functions.linalg.contraction import aligned, contract, stays_on_host
from gputensor.tensor.buffer import TensorBuffer

# Later versions refuse the cross product of vectors with two components.
_PLANE_VECTORS = not numpy_release.is_at_least("2.5")


def _shape(
    a: TensorBuffer, a_axes: tuple[int, ...], b: TensorBuffer, b_axes: tuple[int, ...]
) -> tuple[int, ...]:
    """The shape that is left once these axes are summed over in pairs."""
    if [a.shape[axis] for axis in a_axes] != [b.shape[axis] for axis in b_axes]:
        raise ValueError(
            f"shapes {describe(a.shape)} and {describe(b.shape)} not aligned: axes {a_axes} of the first "
            f"must have the lengths of axes {b_axes} of the second"
        )
    return tuple(
        n for x, axes in ((a, a_axes), (b, b_axes)) for axis, n in enumerate(x.shape) if axis not in axes
    )


def _sum_pairs(
    a: TensorBuffer, a_axes: tuple[int, ...], b: TensorBuffer, b_axes: tuple[int, ...]
) -> TensorBuffer:
    paired = dict(zip(b_axes, a_axes, strict=True))
    first, second = tuple(range(a.ndim)), tuple(paired.get(axis, a.ndim + axis) for axis in range(b.ndim))
    kept = tuple(label for label in first + second if label not in a_axes)
    return contract(a, first, b, second, kept, np.promote_types(a.dtype, b.dtype))


@implements(np.dot, shortcut=False, work=product_work)
def dot(a: ArrayLike, b: ArrayLike, out: Out = None) -> Any:
    """The sum of products over the last axis of `a` and the last but one of `b`."""
    x, y = as_tensor(a), as_tensor(b)
    first, second = ((x.ndim - 1,), (max(y.ndim - 2, 0),)) if x.ndim and y.ndim else ((), ())
    # NumPy might be given a contiguous copy of a strided `out`, and would accept that.
    if stays_on_host(_shape(x, first, y, second), x, y, out=out) and getattr(out, "is_contiguous", True):
        return hosted.run(np.dot, (a, b, out), {})
    result = _sum_pairs(x, first, y, second)
    if hasattr(out, "flags") and not (
        out.dtype == result.dtype and out.flags.c_contiguous and out.flags.writeable
    ):
        raise ValueError("output array is not acceptable (must have the right datatype, and be a C-Array)")
    return deliver(result, out)


@implements(np.inner, shortcut=False)
def inner(a: ArrayLike, b: ArrayLike, /) -> Any:
    """The sum of products over the last axis of each."""
    x, y = as_tensor(a), as_tensor(b)
    first, second = ((x.ndim - 1,), (y.ndim - 1,)) if x.ndim and y.ndim else ((), ())
    if stays_on_host(_shape(x, first, y, second), x, y):
        return hosted.run(np.inner, (a, b), {})
    return deliver(_sum_pairs(x, first, y, second))


@implements(np.vdot)
def vdot(a: ArrayLike, b: ArrayLike, /) -> Any:
    """The dot product of two flattened arrays, the first conjugated."""
    a, b = as_tensor(a), as_tensor(b)
    if a.shape != b.shape:
        a, b = a.reshape(a.size), b.reshape(a.size)
    axes = tuple(range(a.ndim))
    return deliver(_sum_pairs(as_tensor(np.conjugate(a)) if a.dtype.kind == "c" else a, axes, b, axes))


@implements(np.tensordot, shortcut=False)
def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> TensorBuffer:
    """The sum of products over pairs of axes: those listed, or the last of `a` and the first of `b`."""
    a, b = as_tensor(a), as_tensor(b)
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    first, second = (tuple(x) if np.iterable(x) else (x,) for x in (first, second))
    if len(first) != len(second):
        raise ValueError("shape-mismatch for sum")
    first, second = normalize_axis_tuple(first, a.ndim), normalize_axis_tuple(second, b.ndim)
    _shape(a, first, b, second)
    result = _sum_pairs(a, first, b, second)._view
    # A sum over every axis may have come back as NumPy's scalar, which has no device.
    return own(result if result.shape else graph.copy(result, home=home_of(a, b)))


@implements(np.outer, shortcut=False)
def outer(a: ArrayLike, b: ArrayLike, out: Out = None) -> Any:
    """The product of each element of `a` with each of `b`, as a matrix."""
    a, b = as_tensor(a), as_tensor(b)
    return np.multiply(a.reshape(a.size, 1), b.reshape(1, b.size), out=out)


@implements(np.kron, shortcut=False)
def kron(a: ArrayLike, b: ArrayLike) -> Any:
    """The Kronecker product: a block of `b`'s shape for each element of `a`."""
    x, y = as_tensor(a), as_tensor(b)
    if not (x.ndim and y.ndim):
        return np.multiply(x, y)
    rank = max(x.ndim, y.ndim)
    every = tuple(range(2 * rank))
    blocks = np.multiply(
        aligned(x, every[0::2][-x.ndim :], every), aligned(y, every[1::2][-y.ndim :], every), order="C"
    )
    return blocks.reshape(tuple(map(operator.mul, blocks.shape[0::2], blocks.shape[1::2])))


def _components(vectors: TensorBuffer, axis: int) -> Iterable[TensorBuffer]:
    """Each component of some vectors, with a last axis of length 1."""
    view = vectors._view.transpose((*(each for each in range(vectors.ndim) if each != axis), axis))
    shape, strides = view.shape, view.layout.strides
    return [
        vectors._derive(view.strided((*shape[:-1], 1), strides, i * strides[-1])) for i in range(shape[-1])
    ]


@implements(np.cross, shortcut=False)
def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    """The cross product of vectors with three components."""
    a, b = as_tensor(a), as_tensor(b)
    if axis is not None:
        axisa = axisb = axisc = axis
    if not (a.ndim and b.ndim):
        raise ValueError("At least one array has zero dimension")
    axisa, axisb = normalize_axis_index(axisa, a.ndim, "axisa"), normalize_axis_index(axisb, b.ndim, "axisb")
    lengths = {a.shape[axisa], b.shape[axisb]}
    if not lengths <= ({2, 3} if _PLANE_VECTORS else {3}):
        raise ValueError(
            f"the cross product needs vectors of 3 components, not {a.shape[axisa]} and {b.shape[axisb]}"
        )
    if 2 in lengths:
        message = (
            "Arrays of 2-dimensional vectors are deprecated. Use arrays of 3-dimensional vectors instead."
        )
        warn(message, DeprecationWarning, stacklevel=2)
    u, v = dict(enumerate(_components(a, axisa))), dict(enumerate(_components(b, axisb)))

    def component(i: int, j: int) -> Any:
        if i not in u or j not in v:
            return -(u[j] * v[i])
        return u[i] * v[j] - u[j] * v[i] if j in u and i in v else u[i] * v[j]

    if lengths == {2}:
        return component(0, 1)[..., 0]
    which = positions((3,), a if a.size > b.size else b)
    vectors = np.where(which == 0, component(1, 2), np.where(which == 1, component(2, 0), component(0, 1)))
    return np.moveaxis(vectors, -1, normalize_axis_index(axisc, vectors.ndim, "axisc"))


@implements(np.trace)
def trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Out = None
) -> Any:
    """The sum along a diagonal."""
    return np.sum(np.diagonal(as_tensor(a), offset, axis1, axis2), axis=-1, dtype=dtype, out=out)
