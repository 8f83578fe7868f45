"""What every operation of `gt.nn` does with its arguments and its result."""

import functools
import math
import numbers
from typing import Any, cast

import numpy as np

from gputensor.core.dtypes import FLOAT16, FLOAT32, FLOAT64, DType
from gputensor.core.gradient_mode import internal, setting
from gputensor.dispatch.operands import ArrayLike, as_tensor, device_of, own, scalar_if_0d
from gputensor.dispatch.registry import F
from gputensor.engine.evaluate import compute_all
from gputensor.engine.lock import lock
from gputensor.engine.recipes import repeatable
from gputensor.engine.storage import View
from gputensor.engine.trace import step
from gputensor.functions.creation.conversion import asarray
from gputensor.functions.indexing.masks import device_positions
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.formats import AxisLayout


def layer(function: F) -> F:
    """Give a public operation recipes, tracked or not. Its arguments alone must decide what it does."""
    repeated = repeatable(function, tracks=True)
    return cast(F, functools.wraps(function)(lambda *args, **kwargs: repeated(*args, **kwargs)))


def tensors(*values: ArrayLike, required: int = 1) -> list[Any]:
    """The values as TensorBuffers, on the device of those that are. Past the `required`, None stays."""
    if any(value is None for value in values[:required]):
        raise TypeError("expected an array, not None")
    given = [value for value in values if isinstance(value, TensorBuffer)]

    def converted(value: ArrayLike) -> TensorBuffer:
        with setting(internal, True):
            array = asarray(value, device=device_of(*given) if given else None)
        if not isinstance(array, TensorBuffer):
            raise TypeError(f"expected an array of numbers, not {type(value).__name__} of {array.dtype}")
        return array

    return [x if x is None or isinstance(x, TensorBuffer) else converted(x) for x in values]


def floating(*values: ArrayLike, required: int = 1) -> list[Any]:
    """`tensors`, cast to the floating dtype that they promote to. Integers alone become float64."""
    first = values[0]
    if type(first) is TensorBuffer and (dtype := first.dtype).kind == "f":
        for each in values:
            if type(each) is not TensorBuffer or each.dtype != dtype:
                break
        else:
            return list(values)
    found = tensors(*values, required=required)
    dtypes = {each.dtype for each in found if each is not None}
    dtype = np.result_type(*dtypes)
    if dtype.kind == "c":
        raise TypeError(f"expected real numbers, not {dtype}")
    dtype = dtype if dtype.kind == "f" else FLOAT64
    return [x if x is None or x.dtype == dtype else tagged(as_tensor(x, dtype), x.layout) for x in found]


def tagged(result: TensorBuffer, layout: AxisLayout) -> TensorBuffer:
    """A new array, with its `layout` set."""
    result.layout = layout
    return result


def working_dtype(dtype: DType) -> DType:
    """The dtype to calculate in. float16 has too little range for a sum, and too few digits for a formula."""
    return FLOAT32 if dtype == FLOAT16 else dtype


def working(x: ArrayLike) -> Any:
    """An array in its working dtype."""
    x = as_tensor(x)
    return as_tensor(x, working_dtype(x.dtype))


def finished(result: ArrayLike, like: TensorBuffer) -> Any:
    """A new result with the dtype of `like`, and its `layout` tag if the rank is the same."""
    result = as_tensor(result, like.dtype)
    if result.ndim == like.ndim:
        result._axis_layout = like._axis_layout
    return scalar_if_0d(result)


def counting(length: int, like: TensorBuffer) -> TensorBuffer:
    """`np.arange(length)`, which takes no memory if `like` is on a device."""
    return own(device_positions(length, like._view))


def compute_together(*arrays: Any) -> None:
    """Compute pending arrays now, in one kernel where they fit."""
    _compute([as_tensor(each)._view for each in arrays])


@step
def _compute(views: list[View]) -> None:
    with lock:
        compute_all([view.storage for view in views])


def number(name: str, value: Any, below: float = math.inf) -> float:
    """A number from 0 up to, but not including, `below`."""
    is_0d = isinstance(value, (TensorBuffer, np.ndarray)) and not value.ndim and value.dtype.kind in "iuf"
    if not (is_0d or isinstance(value, numbers.Real)):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not 0 <= float(value) < below:
        limit = "finite" if below == math.inf else f"less than {below}"
        raise ValueError(f"{name} must be at least 0 and {limit}, not {value}")
    return float(value)


def check_shape(name: str, value: TensorBuffer | None, shape: tuple[int, ...], reason: str) -> None:
    """Raise ValueError unless an argument is None or has this shape."""
    if value is not None and value.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, {reason}, but it has shape {value.shape}")
