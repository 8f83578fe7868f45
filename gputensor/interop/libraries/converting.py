"""Handing ndarrays to those of a library's helpers that go wrong on anything else."""

import functools
from types import ModuleType
from typing import Any

from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.scalars import in_numpy


def _converted(value: Any) -> Any:
    if type(value) is slice:
        return slice(in_numpy(value.start), in_numpy(value.stop), in_numpy(value.step))
    return in_numpy(value)


def convert_arguments(module: ModuleType, name: str) -> None:
    """Have a module's function get NumPy's own arrays and scalars in place of ours, in slices too."""
    helper = getattr(module, name)

    @functools.wraps(helper)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        for each in args:
            if type(each) is TensorBuffer or type(each) is slice:
                return helper(*map(_converted, args), **kwargs)
        return helper(*args, **kwargs)

    setattr(module, name, wrapper)
