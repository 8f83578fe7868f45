"""Objects whose `__array__` method returns a TensorBuffer, which NumPy refuses.

A class that was written for NumPy returns one as soon as its module's `np` is gputensor.
"""

from typing import Any

import numpy as np

from gputensor.tensor.buffer import TensorBuffer

_ARRAYS = (TensorBuffer, np.ndarray, np.generic)


class HandedOver(Exception):
    """Carries the TensorBuffer that an `__array__` method returned out through NumPy's conversion."""

    def __init__(self, tensor: TensorBuffer) -> None:
        self.tensor = tensor


class _Watched:
    """Stands in for an object, so that NumPy calls its `__array__` with the usual arguments, only once."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        result = self._source.__array__(*args, **kwargs)
        if isinstance(result, TensorBuffer):
            raise HandedOver(result)
        return result


def _uses_array_method(value: Any) -> bool:
    """Whether NumPy converts it through `__array__`. It would prefer the array interface."""
    kind = type(value)
    if not hasattr(kind, "__array__") or isinstance(value, _ARRAYS):
        return False
    return not (hasattr(kind, "__array_interface__") or hasattr(kind, "__array_struct__"))


def watched(value: Any) -> Any:
    """What to give to `np.array` for a value. The call raises HandedOver where NumPy would refuse ours."""
    return _Watched(value) if _uses_array_method(value) else value


def _unwrapped(value: Any, found: list[TensorBuffer]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_unwrapped(item, found) for item in value)
    if type(value) is dict:
        return {key: _unwrapped(item, found) for key, item in value.items()}
    if _uses_array_method(value) and isinstance(array := value.__array__(), TensorBuffer):
        found.append(array)
        return array
    return value


def mended(error: ValueError, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """If NumPy has refused such an object, the arguments to try again with: each one's array in its place.

    For any other error it is None.
    """
    if "__array__ method not producing an array" not in str(error):
        return None
    found: list[TensorBuffer] = []
    arguments = _unwrapped((args, kwargs), found)
    return arguments if found else None
