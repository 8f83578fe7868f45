"""Small arrays that a filter takes as constants: weights, footprints and structures."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputensor.autograd.rules import is_tracked
from gputensor.core.dtypes import SUPPORTED, DType
from gputensor.dispatch.operands import ArrayLike, as_tensor
from gputensor.engine import recording
from gputensor.engine.aliases import Shape
from gputensor.engine.recipes import repeatable
from gputensor.tensor.buffer import TensorBuffer

#: An ndarray holds constants, which are uploaded once and then found by their values.
Weights = TensorBuffer | NDArray[Any]

# More weights than this take longer to look up than to upload.
_MAX_CONSTANTS = 1 << 14
# A function keeps thousands of keys, so an array in one has at most this many elements.
_MAX_IN_KEY = 256
_PARAMETERS = ("weights", "footprint", "structure", "structure1", "structure2", "in2", "matrix", "offset")


def _is_at_hand(tensor: TensorBuffer) -> bool:
    """Whether it can be read with no wait for a device, and no gradient or replay would miss it."""
    return tensor._view.storage.is_on_host and not is_tracked(tensor) and not recording.current()


def as_weights(weights: ArrayLike) -> Weights:
    """Weights as an ndarray, if they can be constants."""
    tensor = as_tensor(weights)
    if isinstance(weights, TensorBuffer):
        return tensor.download() if tensor.size <= _MAX_CONSTANTS and _is_at_hand(tensor) else tensor
    is_constant = tensor.size <= _MAX_CONSTANTS and tensor._view.storage.is_on_host and not is_tracked(tensor)
    return np.asarray(weights) if is_constant else tensor


class _Values(NamedTuple):
    """An array in a form that a recipe's key can hold."""

    data: bytes
    dtype: DType
    shape: Shape


def _frozen(value: Any) -> Any:
    if isinstance(value, TensorBuffer) and value.size <= _MAX_IN_KEY and _is_at_hand(value):
        value = value.download()
    if type(value) is np.ndarray and value.size <= _MAX_IN_KEY and value.dtype in SUPPORTED:
        return _Values(value.tobytes(), value.dtype, value.shape)
    return value


def _thawed(value: Any) -> Any:
    return np.frombuffer(value.data, value.dtype).reshape(value.shape) if type(value) is _Values else value


def repeatable_filter(function: Callable[..., Any]) -> Callable[..., Any]:
    """`repeatable`, which then has recipes too for weights or a structure in host memory, by their values."""
    names = list(inspect.signature(function).parameters)
    places = [place for place, name in enumerate(names) if name in _PARAMETERS]

    @repeatable
    def run(*args: Any, **kwargs: Any) -> Any:
        return function(*map(_thawed, args), **{name: _thawed(value) for name, value in kwargs.items()})

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not (args and isinstance(args[0], TensorBuffer)):
            return function(*args, **kwargs)
        given = [_frozen(value) if place in places else value for place, value in enumerate(args)]
        return run(
            *given,
            **{name: _frozen(value) if name in _PARAMETERS else value for name, value in kwargs.items()},
        )

    return call
