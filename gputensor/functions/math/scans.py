"""Running sums and products, and the ufunc methods `accumulate` and `reduceat`."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.autograd.folds import of_accumulation
from gputensor.autograd.rules import differentiable, is_tracked
from gputensor.backends.primitives.scan import reduce_segments, scan
from gputensor.core.dtypes import INT64, DType
from gputensor.core.errors import NoKernel
from gputensor.core.operation import Loop, loop_of
from gputensor.core.ops import UFUNCS
from gputensor.core.sizes import CACHE_SIZE
from gputensor.dispatch.operands import (
    ArrayLike,
    Out,
    as_tensor,
    cast,
    check_cast,
    device_dtype,
    own,
    positions,
)
from gputensor.dispatch.registry import implements
from gputensor.dispatch.results import deliver
from gputensor.engine import trace
from gputensor.engine.aliases import Shape
from gputensor.engine.layout import describe
from gputensor.engine.storage import View
from gputensor.engine.work import Work
from gputensor.tensor.buffer import TensorBuffer

# These may be regrouped, and so run in parallel along a line. Any other walks each line in order.
_ASSOCIATIVE = frozenset(
    [
        *(np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin),
        *(np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
        *(np.logaddexp, np.logaddexp2, np.hypot, np.gcd),
    ]
)


@lru_cache(CACHE_SIZE)
def _resolve(ufunc: np.ufunc, method: str, operand: DType, dtype: DType | None, out: DType | None) -> Loop:
    """The loop that NumPy would run. It raises what NumPy would."""
    indices: tuple[Any, ...] = ([],) if method == "reduceat" else ()
    nothing = np.empty(0, operand)
    if dtype is not None and dtype.kind != "c":
        nothing = nothing.real  # the cast itself gives the ComplexWarning
    if out is None or dtype is not None:
        dtype = getattr(ufunc, method)(nothing, *indices, dtype=dtype).dtype
    else:
        getattr(ufunc, method)(nothing, *indices, out=np.empty(0, np.result_type(out, operand)))
        dtype = ufunc.resolve_dtypes((out, operand, None), reduction=True, casting="unsafe")[0]
    dtype = device_dtype(dtype)
    if ufunc is np.power and dtype.kind == "i":
        raise NoKernel  # a negative exponent is an error, which a kernel cannot raise
    if not UFUNCS[ufunc][0].takes(dtype):
        raise NoKernel
    return loop_of(UFUNCS[ufunc][0], (dtype, dtype), dtype)


def _operand(ufunc: np.ufunc, method: str, a: TensorBuffer, dtype: Any, out: Out) -> tuple[Loop, View]:
    """The loop for a call, and its operand in that loop's dtype."""
    if out is not None and not isinstance(out, (TensorBuffer, np.ndarray)):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    dtype = None if dtype is None else device_dtype(dtype)
    loop = _resolve(ufunc, method, a.dtype, dtype, None if out is None else device_dtype(out.dtype))
    return loop, a._view if a.dtype == loop.dtype else cast(a._view, loop.dtype)


def _one_axis(method: str, axis: Any, ndim: int) -> int:
    if not ndim:
        raise TypeError(f"cannot {method} on a scalar")
    axes = range(ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    if len(axes) != 1:
        raise ValueError(f"{method} does not allow multiple axes")
    return normalize_axis_index(axes[0], ndim)


@trace.step
def _scanned(loop: Loop, source: View, axis: int | None, order: Shape | None) -> View:
    with Work(source, dtype=loop.dtype) as work:
        if axis is None:
            result = work.empty((source.size,), loop.dtype)
            target = result.reshape(source.shape)
            assert target is not None
        else:
            result = target = work.empty(source.shape, loop.dtype, order)
        scan(work.backend, loop, loop.op.numpy in _ASSOCIATIVE, work.fused(source), axis, target)
    return result


def _prefixes(loop: Loop, source: View, axis: int | None, order: Shape | None) -> TensorBuffer:
    return own(_scanned(loop, source, axis, order))


_sums, _folds = differentiable("cumsum")(_prefixes), differentiable("accumulate")(_prefixes)


@_sums.gradient("source")
def _(g: Any, axis: int | None, shape: Shape) -> Any:
    return np.flip(np.cumsum(np.flip(g, axis), axis), axis).reshape(shape)


@_folds.gradient("source")
def _(g: Any, source: Any, result: Any, loop: Loop, axis: int | None) -> Any:
    lines = (each.ravel() if axis is None else each.swapaxes(0, axis) for each in (g, source, result))
    gradient = of_accumulation(loop.op, *lines)
    return gradient.reshape(source.shape) if axis is None else gradient.swapaxes(0, axis)


def _scan(ufunc: np.ufunc, a: TensorBuffer, axis: int | None, dtype: Any, out: Out) -> TensorBuffer:
    """The prefixes along an axis, or with None through the flattened array. `out` only bears on the dtype."""
    loop, source = _operand(ufunc, "accumulate", a, dtype, out)
    return (_sums if ufunc is np.add else _folds)(loop, source, axis, a._view.layout.order)


def _cumulate(ufunc: np.ufunc, a: ArrayLike, axis: int | None, dtype: Any, out: Out) -> Any:
    a = as_tensor(a)
    if axis is not None:
        axis = normalize_axis_index(axis, max(a.ndim, 1))
    return deliver(_scan(ufunc, a, axis if a.ndim else None, dtype, out), out, "unsafe")


@implements("accumulate")
def accumulate(
    ufunc: np.ufunc, array: ArrayLike, axis: Any = 0, dtype: Any = None, out: Out = (None,)
) -> Any:
    """The running result of a binary ufunc along an axis."""
    a, (out,) = as_tensor(array), out
    return deliver(_scan(ufunc, a, _one_axis("accumulate", axis, a.ndim), dtype, out), out, "unsafe")


def _starts(indices: ArrayLike, length: int, name: str) -> View:
    starts = as_tensor(indices, None if hasattr(indices, "dtype") else INT64)
    check_cast(starts.dtype, INT64)
    if starts.ndim != 1:
        raise ValueError(f"the indices must have one axis, but their shape is {describe(starts.shape)}")
    starts = as_tensor(starts, INT64)
    if starts.size and np.any(outside := (starts < 0) | (starts >= length)):
        first = np.asarray(starts)[np.asarray(outside)][0]
        raise IndexError(f"index {first} out-of-bounds in {name}.reduceat [0, {length})")
    return starts._view


def _by_updates(ufunc: Any, a: Any, starts: Any, axis: int) -> Any:
    """`reduceat` as the first element of each stretch, updated with the others. Those two have gradients."""
    others = np.maximum(np.diff(starts, append=a.shape[axis]) - 1, 0)
    stretch: Any = np.repeat(positions(starts.shape, starts), others)
    places = positions(stretch.shape, stretch) + (starts + 1 + others - np.cumsum(others))[stretch]
    result = np.take(a, starts, axis)
    ufunc.at(result, (*[slice(None)] * axis, stretch), np.take(a, places, axis))
    return result


@implements("reduceat")
def reduceat(
    ufunc: np.ufunc,
    array: ArrayLike,
    indices: ArrayLike,
    axis: Any = 0,
    dtype: Any = None,
    out: Out = (None,),
) -> Any:
    """Reduce from each index up to the next. Where the next is no greater, take the one element."""
    a, (out,) = as_tensor(array), out
    axis = _one_axis("reduceat", axis, a.ndim)
    loop, source = _operand(ufunc, "reduceat", a, dtype, out)
    starts = _starts(indices, a.shape[axis], ufunc.__name__)
    if is_tracked(source):
        return deliver(_by_updates(ufunc, own(source), own(starts), axis), out, "unsafe")
    shape: Shape = (*a.shape[:axis], starts.size, *a.shape[axis + 1 :])
    with Work(source, starts, dtype=loop.dtype) as work:
        result = work.empty(shape, loop.dtype, a._view.layout.order)
        bounds = work.contiguous(starts)
        reduce_segments(work.backend, loop, ufunc in _ASSOCIATIVE, work.fused(source), axis, bounds, result)
    return deliver(own(result), out, "unsafe")


@implements(np.cumsum)
def cumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Out = None) -> Any:
    """Running sum along an axis, or through the flattened array."""
    return _cumulate(np.add, a, axis, dtype, out)


@implements(np.cumprod)
def cumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Out = None) -> Any:
    """Running product along an axis, or through the flattened array."""
    return _cumulate(np.multiply, a, axis, dtype, out)


def _without_nan(a: ArrayLike, replacement: int) -> Any:
    a = as_tensor(a)
    return np.where(np.isnan(a), replacement, a) if a.dtype.kind in "fc" else a


@implements(np.nancumsum)
def nancumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Out = None) -> Any:
    """Running sum in which NaN counts as zero."""
    return cumsum(_without_nan(a, 0), axis, dtype, out)


@implements(np.nancumprod)
def nancumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Out = None) -> Any:
    """Running product in which NaN counts as one."""
    return cumprod(_without_nan(a, 1), axis, dtype, out)


def _cumulative(ufunc: np.ufunc, x: ArrayLike, axis: int | None, dtype: Any, out: Out, initial: bool) -> Any:
    x = as_tensor(x)
    if axis is None and x.ndim > 1:
        raise ValueError("For arrays which have more than one dimension ``axis`` argument is required.")
    axis = normalize_axis_index(axis or 0, max(x.ndim, 1))
    result: Any = _scan(ufunc, x, axis if x.ndim else None, dtype, out)
    if initial:
        shape = (*result.shape[:axis], 1, *result.shape[axis + 1 :])
        result = np.concatenate([np.full_like(result, ufunc.identity, shape=shape), result], axis)
    return deliver(result, out, "unsafe")


@implements(np.cumulative_sum)
def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: Out = None,
    include_initial: bool = False,
) -> Any:
    """The array API's running sum, which may start with the empty sum."""
    return _cumulative(np.add, x, axis, dtype, out, include_initial)


@implements(np.cumulative_prod)
def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: Out = None,
    include_initial: bool = False,
) -> Any:
    """The array API's running product, which may start with the empty product."""
    return _cumulative(np.multiply, x, axis, dtype, out, include_initial)
