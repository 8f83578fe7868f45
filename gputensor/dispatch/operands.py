"""What every function does with its arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gputensor.core.device import BEST, Device, DeviceLike
from gputensor.core.dtypes import BOOL, SUPPORTED, DType, is_supported
from gputensor.core.errors import NoGradient, NoKernel
from gputensor.core.operation import Op, loop_of
from gputensor.dispatch import array_likes
from gputensor.engine import graph, placement
from gputensor.engine.aliases import Operand, Order, Shape
from gputensor.engine.handle import own as own
from gputensor.engine.handle import scalar_if_0d as scalar_if_0d
from gputensor.engine.route import can_do_float64
from gputensor.engine.storage import View
from gputensor.engine.trace import warn
from gputensor.tensor.buffer import TensorBuffer

#: A TensorBuffer, an ndarray, a scalar or nested sequences.
ArrayLike = Any
Axes = int | Sequence[int] | None
#: A TensorBuffer or an ndarray to write the result to, or None.
Out = Any
#: NumPy's own marker for an argument that was left out.
NO_VALUE: Any = np._NoValue  # type: ignore[attr-defined]


def device_dtype(dtype: Any) -> DType:
    """A `dtype` argument as a storage dtype. Any other, or another byte order, makes it a fallback."""
    resolved = np.dtype(dtype)
    if resolved not in SUPPORTED:
        raise NoKernel
    return resolved


def first_tensor(value: Any) -> TensorBuffer | None:
    """The first TensorBuffer in nested lists and tuples, if there is one."""
    if isinstance(value, (list, tuple)):
        return next((found for found in map(first_tensor, value) if found is not None), None)
    return value if isinstance(value, TensorBuffer) else None


def as_tensor(value: ArrayLike, dtype: Any = None) -> TensorBuffer:
    """An operand as a TensorBuffer, cast to `dtype`.

    Anything else is wrapped, on the host and perhaps without a copy, so it is only for reading during
    the call. What a TensorBuffer cannot stand for, such as text or a masked array, makes the call a fallback.
    """
    if isinstance(value, TensorBuffer):
        return value if dtype is None or value.dtype == dtype else own(cast(value._view, device_dtype(dtype)))
    if isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap):
        raise NoKernel
    try:
        array = np.asarray(array_likes.watched(value), dtype)
    except array_likes.HandedOver as handed:
        return as_tensor(handed.tensor, dtype)
    except NoGradient:
        if (like := first_tensor(value)) is None:
            raise
        return np.array(value, dtype, like=like)  # type: ignore[return-value]
    if not is_supported(array.dtype):
        raise NoKernel
    return own(placement.borrow(array))


def as_source(value: ArrayLike) -> TensorBuffer:
    """`as_tensor`, for an operand whose very dtype the result has. So its byte order matters."""
    if isinstance(value, np.ndarray) and not value.dtype.isnative:
        raise NoKernel
    return as_tensor(value)


def check_cast(source: DType, target: DType, casting: Any = "safe") -> None:
    """Raise NumPy's error unless a rule allows a cast."""
    if not np.can_cast(source, target, casting):
        raise TypeError(
            f"Cannot cast array data from {source!r} to {target!r} according to the rule {casting!r}"
        )


def as_mask(where: ArrayLike, shape: Shape) -> TensorBuffer:
    """A `where=` argument, broadcast to `shape`. An array must be boolean already."""
    mask = as_tensor(where, None if isinstance(where, (TensorBuffer, np.ndarray)) else bool)
    check_cast(mask.dtype, BOOL)
    return mask._derive(mask._view.broadcast_to(shape))


def home_of(*tensors: TensorBuffer) -> Device | None:
    """The device that a result of these operands belongs to. None is the best one, not yet looked for."""
    return placement.home_of([tensor._view for tensor in tensors])


def device_of(*tensors: TensorBuffer) -> DeviceLike:
    """The same as a `device=` argument, for a temporary that goes with these operands."""
    return home_of(*tensors) or BEST


def lacks_float64(value: Any) -> bool:
    """Whether this is an array on a device, which float64 work on it would have to leave."""
    backend = value._view.storage.backend if isinstance(value, TensorBuffer) else None
    return backend is not None and not backend.has_float64


def has_no_float64_kernels(value: Any) -> bool:
    """Whether, moreover, NumPy would do that work, since no other device has float64 either."""
    return lacks_float64(value) and not can_do_float64(value._view.storage.backend)


def warn_if_discarding(source: DType, target: DType) -> None:
    if source.kind == "c" and target.kind not in "bc":
        message = "Casting complex values to real discards the imaginary part"
        warn(message, np.exceptions.ComplexWarning, stacklevel=3)


def cast(view: View, dtype: DType, order: Order = "K") -> View:
    """`astype` on a view: always a new storage."""
    warn_if_discarding(view.dtype, dtype)
    return graph.copy(view, dtype, order)


def apply(op: Op, inputs: Sequence[Any], dtype: Any, *operands: ArrayLike) -> TensorBuffer:
    """An operation that is no ufunc, on operands cast to the dtypes `inputs`. It fuses like any other."""
    loop = loop_of(op, tuple(map(np.dtype, inputs)), np.dtype(dtype))
    values: list[Operand] = [
        kind.type(value) if np.isscalar(value) else as_tensor(value)._view
        for value, kind in zip(operands, loop.inputs, strict=True)
    ]
    return own(graph.elementwise(loop, values))


def positions(shape: Shape, like: TensorBuffer) -> TensorBuffer:
    """`np.arange(size).reshape(shape)` on `like`'s device. In a formula it takes no memory."""
    return own(graph.positions(shape, home_of(like)))


def gather(table: TensorBuffer, distances: TensorBuffer) -> TensorBuffer:
    """The elements that lie `distances` past the first of `table`: sums of indices times its strides.

    It fuses like an elementwise operation, and checks nothing: every distance must be in range.
    """
    return own(graph.gather(table._view, distances._view))


def axes_of(axis: Axes, ndim: int) -> tuple[int, ...]:
    """An `axis` argument as distinct, non-negative axes. None is all of them."""
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)  # type: ignore[arg-type]
