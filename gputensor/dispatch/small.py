"""Calls whose operands are small and all have mirrors (see `tensor/mirror.py`): to NumPy and back."""

from typing import Any

import numpy as np

from gputensor.backends.host import HOST
from gputensor.core.config import config
from gputensor.core.dtypes import SUPPORTED
from gputensor.dispatch import hosted
from gputensor.lazy.placement import HOST_DEVICE, joint_home
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.mirror import NUMBERS, product_size

#: What `call` returns when it has not made the call.
DECLINED = object()

_SETTINGS = NUMBERS | {str, type(None), type, *map(type, SUPPORTED)}
# A longer list is data, and NumPy should be the only one to walk over it.
_MAX_ITEMS = 64
_ndarray, _fresh = np.ndarray, TensorBuffer._fresh
_PRODUCTS = (np.matmul, np.dot, np.ndarray.dot)


def _stays_small(function: Any, arrays: list[Any], limit: int) -> bool:
    """For operands whose sizes multiply to more than the limit: whether the result cannot."""
    if function in _PRODUCTS and len(arrays) == 2:
        return product_size(*arrays) < limit
    if type(function) is np.ufunc and function.signature:
        return False
    is_elementwise = type(function) is np.ufunc or function is np.where
    return is_elementwise and len({x.shape for x in arrays if x.ndim}) == 1


def _lower(values: Any, tensors: list[Any], arrays: list[Any]) -> list[Any] | None:
    """The values with mirrors in place of TensorBuffers, noting each array, or None if one has no mirror."""
    lowered = []
    for value in values:
        kind = type(value)
        if kind is TensorBuffer:
            array, storage, memory, _ = value._mirror
            if storage.host is not memory:
                return None
            tensors.append(value)
            arrays.append(value := array)
        elif kind is _ndarray and not value.dtype.hasobject:  # objects may be TensorBuffers
            tensors.append(value)
            arrays.append(value)
        elif kind not in _SETTINGS:
            if (kind is not tuple and kind is not list) or len(value) > _MAX_ITEMS:
                return None
            if (items := _lower(value, tensors, arrays)) is None:
                return None
            value = kind(items)
        lowered.append(value)
    return lowered


def _is_part(result: Any, array: Any) -> bool:
    """Whether a result that has a base is a view of the array's memory."""
    return result.base is array or result.base is array.base


def _kept(tensor: Any, array: Any) -> Any:
    """An argument that NumPy may have written to, as `array`, while another thread moved its storage."""
    if type(tensor) is TensorBuffer and tensor._writeable:
        mirror, storage, memory, _ = tensor._mirror
        if storage.host is not memory or mirror is not array:
            tensor._write_again(..., array)
    return tensor


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], may_grow: bool) -> Any:
    """NumPy's result, wrapped, or DECLINED. `may_grow` says that it could be far larger than any operand."""
    tensors, arrays = [], []  # type: list[Any], list[Any]
    lowered = _lower(args, tensors, arrays)
    if lowered is None:
        return DECLINED
    if kwargs and not _SETTINGS.issuperset(map(type, kwargs.values())):
        if (values := _lower(kwargs.values(), tensors, arrays)) is None:
            return DECLINED
        kwargs = dict(zip(kwargs, values, strict=True))
    home, limit, product, small = HOST_DEVICE, config.min_device_size, 1, True  # type: Any, int, int, bool
    for tensor in tensors:
        if type(tensor) is TensorBuffer:
            tensor, _, _, its_home = tensor._mirror
            if its_home is not home:
                home = its_home if home is HOST_DEVICE else joint_home(home, its_home)
        product *= (size := tensor.size) or 1
        if size >= limit:
            small = False
    if home is not HOST_DEVICE and not (
        small and (product < limit or not may_grow or _stays_small(function, arrays, limit))
    ):
        return DECLINED
    if not small and type(function) is np.ufunc and not function.signature and "out" not in kwargs:
        HOST.check_size(np.broadcast(*arrays).size)

    result = function(*lowered, **kwargs)
    if type(result) is _ndarray:
        for tensor, array in zip(tensors, arrays):  # noqa: B905 (`strict` costs 0.1 µs)
            if result is array:
                return _kept(tensor, array) if "out" in kwargs else tensor
        if result.base is None:
            if result.dtype not in SUPPORTED:
                return result
            if (flags := result.flags).forc and flags.writeable:
                return _fresh(result, home)
        elif (
            arrays
            and result.dtype == arrays[0].dtype
            and type(tensors[0]) is TensorBuffer
            and _is_part(result, arrays[0])
        ):
            if (mirror := tensors[0]._mirror)[0] is not arrays[0]:
                return DECLINED  # another thread moved it; making a view changed nothing, so start again
            part = tensors[0]._part(result, mirror)
            if not result.flags.writeable:
                part._writeable = False
            return part
    elif type(result) in NUMBERS:
        return _fresh(result, home) if isinstance(result, np.generic) else result
    elif result is None and tensors:  # as from `fill` and `copyto`
        _kept(tensors[0], arrays[0])
    return hosted.lift(result, tensors, arrays, home)
