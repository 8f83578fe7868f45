"""New arrays of one value, or of a pattern of ones and zeros. On a device they are pending, and fuse."""

import math
import operator
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from gputensor.core.dtypes import BOOL, INT64, SUPPORTED, DType, as_dtype, is_supported, named_dtype
from gputensor.core.ops import WHERE
from gputensor.dispatch.operands import ArrayLike, apply, cast, own
from gputensor.engine import graph, placement
from gputensor.engine.aliases import Shape
from gputensor.functions.creation.conversion import asarray
from gputensor.functions.creation.destination import Destination, adopt_new, is_small_shape
from gputensor.functions.creation.keywords import Extras, creation, split_extras
from gputensor.functions.indexing.basic_indexing import assigned_value
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.formats import as_shape, format_order, fortran_order, order_letter, storage_order

#: Axes from slowest to fastest, or None for C order.
_Axes = tuple[int, ...] | None


def _filled(numpy: Any, value: Any, shape: Shape, dtype: DType, axes: _Axes, to: Destination) -> Any:
    """An array of a value, or with None of undefined contents. `numpy(shape, dtype)` makes the same."""
    if to.memory_format is not None:
        axes = format_order(to.memory_format, shape)
    if to.leaves_to_numpy(math.prod(shape), dtype):
        if axes is None:
            return to.adopt(numpy(shape, dtype), dtype=dtype)
        if dtype not in SUPPORTED:
            return numpy([shape[axis] for axis in axes], dtype).transpose(np.argsort(axes))
    if value is None:
        return to.finish(own(graph.empty(shape, dtype, to.home, axes)))
    return to.finish(own(graph.fill(dtype.type(value), shape, to.home, axes)))


def _full(value: ArrayLike, shape: Shape, dtype: DType | None, axes: _Axes, to: Destination) -> Any:
    if not isinstance(value, TensorBuffer):
        value = np.full(() if np.isscalar(value) else np.shape(value), value, dtype)
    dtype = value.dtype if dtype is None else dtype
    if dtype not in SUPPORTED:
        result = _filled(np.empty, None, shape, dtype, axes, to)
        result[...] = np.asarray(value)
        return result
    if isinstance(value, np.ndarray) and not value.ndim:
        return _filled(lambda shape, _: np.full(shape, value), value[()], shape, dtype, axes, to)
    to.check_fits(math.prod(shape), dtype)
    source = asarray(value, device=to.device)
    view: Any = assigned_value(source, source, len(shape))
    return to.finish(own(cast(view.broadcast_to(shape), dtype, axes)))


def _new(shape: Any, dtype: Any, order: Any) -> tuple[Shape, Any, _Axes]:
    shape = as_shape(shape)
    axes = None if order == "C" or order_letter(order, "C") == "C" else fortran_order(len(shape))
    return shape, named_dtype(dtype), axes


def _uniform(numpy: Any, value: Any, shape: Any, dtype: Any, order: Any, extras: Extras) -> Any:
    if not extras and is_small_shape(shape):
        return adopt_new(numpy(shape, dtype, order))
    return _filled(numpy, value, *_new(shape, dtype, order), Destination(**extras))


def _like(a: ArrayLike, dtype: Any, order: Any, shape: Any) -> tuple[Shape, DType, _Axes]:
    """The shape, dtype and order of axes of an array modelled on a TensorBuffer."""
    layout = a._view.layout
    letter = order_letter(order, "K", layout)
    shape = layout.shape if shape is None else as_shape(shape)
    if len(shape) == len(layout.shape):
        axes = storage_order(letter, layout)
    else:
        axes = fortran_order(len(shape)) if letter == "F" else None
    return shape, a.dtype if dtype is None else named_dtype(dtype), axes


@creation(np.empty)
def empty(shape: Any, dtype: Any = None, order: Any = "C", **extras: Unpack[Extras]) -> Any:
    """An array with undefined contents."""
    return _uniform(np.empty, None, shape, dtype, order, extras)


@creation(np.zeros)
def zeros(shape: Any, dtype: Any = None, order: Any = "C", **extras: Unpack[Extras]) -> Any:
    """An array of zeros."""
    return _uniform(np.zeros, 0, shape, dtype, order, extras)


@creation(np.ones)
def ones(shape: Any, dtype: Any = None, order: Any = "C", **extras: Unpack[Extras]) -> Any:
    """An array of ones."""
    return _uniform(np.ones, 1, shape, dtype, order, extras)


@creation(np.full)
def full(
    shape: Any, fill_value: ArrayLike, dtype: Any = None, order: Any = "C", **extras: Unpack[Extras]
) -> Any:
    """An array of one value, or of an array broadcast to the shape."""
    if not extras and isinstance(fill_value, (int, float, complex, np.number)) and is_small_shape(shape):
        return adopt_new(np.full(shape, fill_value, dtype, order))
    shape, resolved, axes = _new(shape, dtype, order)
    return _full(
        fill_value, shape, None if dtype is None else resolved, axes, Destination(fill_value, **extras)
    )


def _model(a: ArrayLike, dtype: Any, subok: bool, to: Destination) -> Any:
    """A prototype as a TensorBuffer that is good only for its geometry. None if the result stays NumPy's."""
    if isinstance(a, TensorBuffer):
        return a
    a = np.array(a, copy=None, subok=subok)
    if dtype is None and not (a.dtype.isnative or to.swaps_bytes):
        return None
    if type(a) is not np.ndarray or not is_supported(a.dtype if dtype is None else named_dtype(dtype)):
        return None
    # Only the order of the strides matters, unless they are gapless.
    strides = tuple(-(-stride // max(a.itemsize, 1)) for stride in a.strides)
    kind = as_dtype(a.dtype) if dtype is None else BOOL
    return own(placement.borrow(np.empty(0, kind)).strided(a.shape, strides))


def _filled_like(
    numpy: Any, numpy_like: Any, value: Any, a: ArrayLike, options: tuple[Any, ...], extras: Extras
) -> Any:
    dtype, order, subok, shape = options
    to = Destination(a, **extras)
    if (model := _model(a, dtype, subok, to)) is None:
        return numpy_like(a, *options)
    return _filled(numpy, value, *_like(model, dtype, order, shape), to)


@creation(np.empty_like)
def empty_like(
    prototype: ArrayLike,
    /,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    **extras: Unpack[Extras],
) -> Any:
    """An array like another, with undefined contents."""
    return _filled_like(np.empty, np.empty_like, None, prototype, (dtype, order, subok, shape), extras)


@creation(np.zeros_like)
def zeros_like(
    a: ArrayLike,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    **extras: Unpack[Extras],
) -> Any:
    """An array of zeros, like another."""
    return _filled_like(np.zeros, np.zeros_like, 0, a, (dtype, order, subok, shape), extras)


@creation(np.ones_like)
def ones_like(
    a: ArrayLike,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    **extras: Unpack[Extras],
) -> Any:
    """An array of ones, like another."""
    return _filled_like(np.ones, np.ones_like, 1, a, (dtype, order, subok, shape), extras)


@creation(np.full_like)
def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    **extras: Unpack[Extras],
) -> Any:
    """An array of one value, like another."""
    to = Destination(a, **extras)
    if (model := _model(a, dtype, subok, to)) is None:
        return np.full_like(a, fill_value, dtype, order, subok, shape)
    return _full(fill_value, *_like(model, dtype, order, shape), to)


def _coordinate(shape: Shape, axis: int, to: Destination) -> TensorBuffer:
    """The index along one axis, shaped to broadcast against the others."""
    sparse = tuple(length if each == axis else 1 for each, length in enumerate(shape))
    return own(graph.positions(sparse, to.home))


def _band(
    compare: np.ufunc, shape: Shape, k: int, dtype: DType, axes: _Axes, to: Destination
) -> TensorBuffer:
    """Ones where `compare(column - row, k)` holds."""
    k = min(max(k, -shape[0]), shape[1])
    mask = compare(_coordinate(shape, 1, to), _coordinate(shape, 0, to) + k)
    return to.finish(own(cast(mask._view, dtype, axes)))


@creation(np.eye)
def eye(
    N: int, M: int | None = None, k: int = 0, dtype: Any = float, order: Any = "C", **extras: Unpack[Extras]
) -> Any:
    """A matrix with ones on its k-th diagonal."""
    if not extras and type(k) is int and is_small_shape((N, N if M is None else M)):
        return adopt_new(np.eye(N, M, k, dtype, order))
    to, (shape, dtype, axes) = Destination(**extras), _new((N, N if M is None else M), dtype, order)
    if to.leaves_to_numpy(math.prod(shape), dtype):
        return to.adopt(np.eye(shape[0], shape[1], operator.index(k), dtype, order), dtype=dtype)
    return _band(np.equal, shape, operator.index(k), dtype, axes, to)


@creation(np.identity)
def identity(n: int, dtype: Any = None, **extras: Unpack[Extras]) -> Any:
    """The identity matrix."""
    return eye(n, dtype=dtype, **extras)


@creation(np.tri)
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float, **extras: Unpack[Extras]) -> Any:
    """A matrix with ones on and below its k-th diagonal."""
    to, kind = Destination(**extras), named_dtype(dtype)
    given = N, N if M is None else M, k
    rows, columns, k = (x.item() if isinstance(x, (TensorBuffer, np.generic)) else x for x in given)
    shape = rows, columns
    is_plain = all(type(x) is int for x in (*shape, k)) and min(shape) > 0
    if not is_plain or to.leaves_to_numpy(math.prod(shape), kind):
        return to.adopt(np.tri(rows, columns, k, dtype), dtype=dtype)
    return _band(np.less_equal, shape, k, kind, None, to)


@creation()
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False, **extras: Unpack[Extras]) -> Any:
    """Each element's index along each axis of a grid, stacked. With `sparse`, a tuple that broadcasts."""
    to, dtype, grid = Destination(**extras), named_dtype(dtype), as_shape(tuple(dimensions))
    shape = (len(grid), *grid)
    if to.leaves_to_numpy(sum(grid) if sparse else math.prod(shape), dtype):
        made: Any = np.indices(grid, dtype, sparse)  # type: ignore[call-overload]
        return tuple(to.adopt(each, dtype=dtype) for each in made) if sparse else to.adopt(made, dtype=dtype)
    if sparse:
        return tuple(to.finish(_coordinate(grid, axis, to).astype(dtype)) for axis in range(len(grid)))
    which, result = _coordinate(shape, 0, to), _coordinate(shape, 1, to)
    for axis in range(1, len(grid)):
        result = apply(
            WHERE, (BOOL, INT64, INT64), INT64, which == axis, _coordinate(shape, axis + 1, to), result
        )
    return to.finish(own(cast(result._view.broadcast_to(shape), dtype, None)))


@creation(np.fromfunction)
def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    """Call a function on the arrays of each element's index along each axis."""
    to, shape = Destination(**split_extras(kwargs)), as_shape(tuple(shape))
    to.check_fits(math.prod(shape), named_dtype(dtype))
    sparse = indices(shape, dtype, sparse=True, device=to.device)
    result = function(*[np.broadcast_to(index, shape).copy() for index in sparse], **kwargs)
    return to.reuse(result) if isinstance(result, TensorBuffer) else result
