"""`ufunc.reduce`, and the reductions that are one fold or one search for an extreme."""

import math
import operator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.autograd.algebra import untracked
from gputensor.autograd.rules import differentiable
from gputensor.core.dtypes import BOOL, FLOAT32, INT64, DType
from gputensor.core.errors import NoKernel
from gputensor.core.ops import UFUNCS
from gputensor.core.reduction import ReductionKind, identity, reduction_of
from gputensor.core.sizes import CACHE_SIZE
from gputensor.dispatch.operands import (
    NO_VALUE,
    ArrayLike,
    Axes,
    Out,
    as_mask,
    as_tensor,
    axes_of,
    check_cast,
    device_dtype,
    home_of,
    own,
    positions,
)
from gputensor.dispatch.registry import implements
from gputensor.dispatch.results import deliver
from gputensor.engine import graph
from gputensor.engine.aliases import Shape
from gputensor.engine.layout import contiguous, reshaped
from gputensor.engine.storage import View
from gputensor.tensor.buffer import TensorBuffer

# Associative and commutative, so any order of combining will do.
_REORDERABLE = frozenset(
    {
        np.add,
        np.multiply,
        np.maximum,
        np.minimum,
        np.fmax,
        np.fmin,
        np.gcd,
        np.hypot,
        np.logaddexp,
        np.logaddexp2,
    }
    | {np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor}
)


def reduced_axes(axis: Axes, a: TensorBuffer) -> tuple[int, ...]:
    """A reduction's `axis` argument. NumPy takes integers and tuples, and axis 0 or -1 of a 0-d array."""
    if axis is None:
        return tuple(range(a.ndim))
    if isinstance(axis, tuple):
        return axes_of(axis, a.ndim)
    if isinstance(axis, (bool, np.bool_)):
        raise TypeError("axis must be an integer or a tuple of integers, not a bool")
    axis, ndim = operator.index(axis), a.ndim  # type: ignore[arg-type]
    return () if not ndim and axis in (0, -1) else (normalize_axis_index(axis, ndim),)


@lru_cache(CACHE_SIZE)
def result_shape(shape: Shape, axes: tuple[int, ...], keepdims: Any) -> Shape:
    if keepdims is not NO_VALUE and keepdims:
        return tuple(1 if axis in axes else n for axis, n in enumerate(shape))
    return tuple(n for axis, n in enumerate(shape) if axis not in axes)


def run_reduction(
    kind: ReductionKind,
    ufunc: np.ufunc,
    a: TensorBuffer,
    axes: tuple[int, ...],
    keepdims: Any,
    dtype: DType,
    divisor: Any = None,
) -> TensorBuffer:
    """The primitive under every reduction: `a`, which is not empty, reduced in `dtype`."""
    view, shape = a._view, result_shape(a.shape, axes, keepdims)
    if not axes:
        view, axes = view.strided((*a.shape, 1), (*view.layout.strides, 0)), (a.ndim,)
    result = graph.reduce(reduction_of(kind, UFUNCS[ufunc][0], dtype), view, axes, divisor)
    return own(View(result.storage, result.dtype, reshaped(result.layout, shape) or contiguous(shape)))


@lru_cache(CACHE_SIZE)
def _loop_dtype(ufunc: np.ufunc, operand: DType, dtype: DType | None, out: DType | None) -> DType:
    options: dict[str, Any] = {} if dtype is None else {"signature": (dtype, None, None)}
    dtypes = ufunc.resolve_dtypes((out, operand, None), reduction=True, casting="unsafe", **options)
    if len(set(dtypes)) > 1 and dtypes[0] != BOOL:
        raise NoKernel
    return device_dtype(dtypes[0])


def refuse_narrow_out(out: Out, dtype: DType) -> None:
    """Leave a reduction to NumPy if `out` would change values of this dtype by more than rounding.

    NumPy keeps its running results in `out`, and so casts them many times, as its buffers happen to fill.
    """
    if not isinstance(out, (TensorBuffer, np.ndarray)):
        return
    if not np.can_cast(dtype, out.dtype, "same_kind" if out.dtype.kind in "fc" else "safe"):
        raise NoKernel


def _in_order(
    ufunc: np.ufunc, a: TensorBuffer, axes: tuple[int, ...], dtype: DType, keepdims: Any
) -> TensorBuffer:
    """An operation such as subtraction must meet the values in order: its reduction ends a scan."""
    if len(axes) != 1 or not a.size:
        raise NoKernel
    last = ufunc.accumulate(a, axes[0], dtype)[(slice(None),) * axes[0] + (slice(-1, None),)]
    return own(graph.copy(last.reshape(result_shape(a.shape, axes, keepdims))._view))  # type: ignore[attr-defined]


@differentiable("reduce")
def _of_nothing(a: TensorBuffer, neutral: Any, shape: Shape) -> TensorBuffer:
    """The reduction of an empty array, which is tracked if that is."""
    return own(graph.fill(neutral, shape, home_of(a)))


_of_nothing.gradient("a")(lambda: None)


def _initial_value(initial: Any, a: TensorBuffer) -> Any:
    """An `initial` argument as a 0-d array of `a`'s dtype."""
    first = np.empty_like(a, shape=()) if isinstance(initial, TensorBuffer) else np.empty((), a.dtype)
    first[()] = initial
    return first


def _may_be_minus_zero(first: Any) -> bool:
    """Whether a sum may start from -0.0. With None it starts from its first term."""
    if not isinstance(first, np.ndarray):
        return True
    return bool(np.any([np.signbit(part) & (part == 0) for part in _parts(first)]))


def _parts(value: Any) -> tuple[Any, ...]:
    return (np.real(value), np.imag(value)) if np.iscomplexobj(value) else (value,)


def _with_signed_zeros(total: Any, a: TensorBuffer, axes: tuple[int, ...], keepdims: Any) -> TensorBuffer:
    """The sums of `a`, with -0.0 where every term is -0.0. A kernel starts from +0.0, which hides that."""
    zeros = np.empty_like(untracked(total))
    for zero, terms in zip(_parts(zeros), _parts(untracked(a)), strict=True):
        plus = zero.dtype.type(0)
        zero[...] = np.where(all(np.signbit(terms), axes, keepdims=keepdims), plus, -plus)
    return as_tensor(-(zeros - total))  # which changes no other value, and no gradient


@implements("reduce")
def reduce(
    ufunc: np.ufunc,
    array: ArrayLike,
    axis: Axes = 0,
    dtype: Any = None,
    out: Out = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: ArrayLike = True,
) -> Any:
    """`ufunc.reduce`."""
    a, target = as_tensor(array), out[0] if isinstance(out, tuple) else out
    axes, masked = reduced_axes(axis, a), where is not True and where is not NO_VALUE
    if ufunc.nin != 2 or ufunc.nout != 1:
        raise ValueError("reduce only supported for binary functions with one result")
    given = None if dtype is None else device_dtype(dtype)
    dtype = _loop_dtype(ufunc, a.dtype, given, getattr(target, "dtype", None))
    refuse_narrow_out(target, dtype)
    has_initial = initial is not NO_VALUE and initial is not None
    if ufunc not in _REORDERABLE:
        if masked or has_initial:
            raise NoKernel
        return deliver(_in_order(ufunc, a, axes, dtype, keepdims), out, "unsafe")

    if not has_initial and (ufunc.identity is None or initial is None):
        if masked:
            raise ValueError(
                f"reduction operation '{ufunc.__name__}' does not have an identity, so to use a where mask "
                "one has to specify 'initial'"
            )
        if not a.size and not math.prod(a.shape[each] for each in axes):
            raise ValueError(f"zero-size array to reduction operation {ufunc.__name__} which has no identity")
    if a.dtype != dtype:
        a = as_tensor(a, dtype)
    first = _initial_value(initial, a) if has_initial else None
    is_signed = (
        ufunc is np.add and dtype.kind in "fc" and initial is not NO_VALUE and _may_be_minus_zero(first)
    )
    neutral = identity(UFUNCS[ufunc][0], dtype)
    if masked:
        a = np.where(as_mask(where, a.shape), a, -neutral if is_signed else neutral)  # type: ignore[assignment]
    if a.size:
        # As in NumPy, float16 sums and products are rounded once, at the end.
        working = FLOAT32 if dtype.char == "e" and ufunc in (np.add, np.multiply) else dtype
        if has_initial and ufunc is np.multiply and dtype.kind in "fc":
            # It is the first factor: the product of the others alone might overflow.
            starts = positions(tuple(n if axis in axes else 1 for axis, n in enumerate(a.shape)), a) == 0
            a, has_initial = np.where(starts, as_tensor(a, working) * first, a), False  # type: ignore[assignment]
        result = as_tensor(run_reduction("fold", ufunc, a, axes, keepdims, working), dtype)
    else:
        result = _of_nothing(a, neutral, result_shape(a.shape, axes, keepdims))
    if is_signed:
        result = _with_signed_zeros(result, a, axes, keepdims)
    if has_initial:
        result = as_tensor(ufunc(first, result))  # type: ignore[arg-type]
    return deliver(result, out, "unsafe")


@implements(np.sum)
def sum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: Out = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: ArrayLike = True,
) -> Any:
    """Sum along axes."""
    return reduce(np.add, a, axis, dtype, out, keepdims, initial, where)


@implements(np.prod)
def prod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: Out = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: ArrayLike = True,
) -> Any:
    """Product along axes."""
    return reduce(np.multiply, a, axis, dtype, out, keepdims, initial, where)


@implements(np.max, np.amax)
def max(
    a: ArrayLike,
    axis: Axes = None,
    out: Out = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: ArrayLike = True,
) -> Any:
    """Largest value along axes; NaN if there is one."""
    return reduce(np.maximum, a, axis, None, out, keepdims, initial, where)


@implements(np.min, np.amin)
def min(
    a: ArrayLike,
    axis: Axes = None,
    out: Out = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: ArrayLike = True,
) -> Any:
    """Smallest value along axes; NaN if there is one."""
    return reduce(np.minimum, a, axis, None, out, keepdims, initial, where)


@implements(np.any)
def any(
    a: ArrayLike, axis: Axes = None, out: Out = None, keepdims: Any = False, *, where: ArrayLike = True
) -> Any:
    """Whether any value along axes is true."""
    return reduce(np.logical_or, a, axis, BOOL, out, keepdims, NO_VALUE, where)


@implements(np.all)
def all(
    a: ArrayLike, axis: Axes = None, out: Out = None, keepdims: Any = False, *, where: ArrayLike = True
) -> Any:
    """Whether every value along axes is true."""
    return reduce(np.logical_and, a, axis, BOOL, out, keepdims, NO_VALUE, where)


@implements(np.count_nonzero)
def count_nonzero(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """How many values along axes are true."""
    return sum(as_tensor(as_tensor(a), BOOL), axis, INT64, keepdims=keepdims)


@implements(np.ptp)
def ptp(a: ArrayLike, axis: Axes = None, out: Out = None, keepdims: Any = False) -> Any:
    """Range of values along axes."""
    refuse_narrow_out(out, as_tensor(a).dtype)
    return deliver(
        as_tensor(np.subtract(max(a, axis, keepdims=keepdims), min(a, axis, keepdims=keepdims))), out
    )


def _extreme(
    kind: ReductionKind, ufunc: np.ufunc, a: ArrayLike, axis: int | None, out: Out, keepdims: Any
) -> Any:
    a = as_tensor(a)
    axes = reduced_axes(axis if axis is None or type(axis) is bool else operator.index(axis), a)
    if out is not None and not isinstance(out, (TensorBuffer, np.ndarray)):
        raise TypeError("output must be an array")
    if not a.size and not math.prod(a.shape[each] for each in axes):
        raise ValueError(f"attempt to get {kind} of an empty sequence")
    if out is not None:
        check_cast(out.dtype, INT64)
    if not a.size:
        return deliver(
            own(graph.fill(np.int64(0), result_shape(a.shape, axes, keepdims), home_of(a))), out, "unsafe"
        )
    result = run_reduction(kind, ufunc, a, axes, keepdims, a.dtype)
    return deliver(
        result if result._view.layout.contiguous else own(graph.copy(result._view, order=None)),
        out,
        "unsafe",
    )


@implements(np.argmax)
def argmax(a: ArrayLike, axis: int | None = None, out: Out = None, *, keepdims: Any = False) -> Any:
    """Index of the first largest value, or of the first NaN."""
    return _extreme("argmax", np.maximum, a, axis, out, keepdims)


@implements(np.argmin)
def argmin(a: ArrayLike, axis: int | None = None, out: Out = None, *, keepdims: Any = False) -> Any:
    """Index of the first smallest value, or of the first NaN."""
    return _extreme("argmin", np.minimum, a, axis, out, keepdims)
