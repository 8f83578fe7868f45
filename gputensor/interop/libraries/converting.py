"""Handing ndarrays to those of a library's functions that go wrong on anything else."""

import functools
import os
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.scalars import in_numpy

# A list of up to this many items is searched for our arrays. A longer one is data, and not a list of arrays.
_LONGEST_SEARCHED = 32


def copied(value: Any) -> Any:
    """A value with a copy, in NumPy's types, in place of one of our arrays or scalars, in a slice too."""
    if type(value) is slice:
        return slice(in_numpy(value.start), in_numpy(value.stop), in_numpy(value.step))
    return in_numpy(value)


def lent(value: Any) -> Any:
    """One of our arrays as an ndarray over its own memory, or a scalar as NumPy's. The rest pass through."""
    if type(value) is not TensorBuffer:
        return value
    return value._in_numpy() if value._scalar else np.asarray(value)


def convert_arguments(module: ModuleType, name: str, convert: Callable[[Any], Any] = copied) -> None:
    """Have a module's internal function get NumPy's own arrays and scalars in place of ours."""
    helper = getattr(module, name)

    @functools.wraps(helper)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        for each in args:
            if type(each) is TensorBuffer or type(each) is slice:
                return helper(*map(convert, args), **kwargs)
        return helper(*args, **kwargs)

    setattr(module, name, wrapper)


def _lent_in_list(value: Any) -> Any:
    if type(value) is list and len(value) <= _LONGEST_SEARCHED and TensorBuffer in map(type, value):
        return [*map(lent, value)]
    return lent(value)


def lending(function: Any) -> Any:
    """A library's public function, which now gets an ndarray over the memory of each of our arrays.

    The wrapper takes the function's globals and folder, so that it passes for the library's own code. The
    library then still blames its warnings on the user's line, and the runner still converts all arguments.
    """
    convert, kinds = _lent_in_list, (TensorBuffer, list)

    def wrapper(*args: Any, **kwargs: Any) -> Any:  # it cannot use this module's globals
        for each in (*args, *kwargs.values()) if kwargs else args:
            if type(each) in kinds:
                args, kwargs = tuple(map(convert, args)), {key: convert(kwargs[key]) for key in kwargs}
                break
        return function(*args, **kwargs)

    file = os.path.join(os.path.dirname(function.__code__.co_filename), "<gputensor>")
    code = wrapper.__code__.replace(co_filename=file)
    return functools.wraps(function)(FunctionType(code, function.__globals__, closure=wrapper.__closure__))


def _isinstance(value: Any, kinds: Any) -> bool:
    if type(value) is TensorBuffer and not value._scalar:
        return issubclass(np.ndarray, kinds)
    return isinstance(value, kinds)


def count_as_ndarrays(module: ModuleType) -> None:
    """Have `isinstance(x, ndarray)` hold for our arrays within one module.

    Its functions stay the same objects, so this also reaches those that the user has imported already.
    """
    vars(module)["isinstance"] = _isinstance
