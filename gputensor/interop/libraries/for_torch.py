"""`torch.asarray` takes any buffer but an ndarray for raw bytes, so it would lose our shape and dtype."""

import functools
from typing import Any

import torch

from gputensor.interop.libraries.converting import lent

_asarray = torch.asarray


class _AsArray:
    """It equals the original, which PyTorch looks for in a set when it applies a default device."""

    def __call__(self, obj: Any, *args: Any, **kwargs: Any) -> Any:
        return _asarray(lent(obj), *args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return other is self or other is _asarray

    def __hash__(self) -> int:
        return hash(_asarray)

    def __reduce__(self) -> str:
        return "asarray"


torch.asarray = functools.update_wrapper(_AsArray(), _asarray)
