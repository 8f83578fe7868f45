"""What the Array API standard asks of a namespace, where NumPy's own answer would not describe ours."""

from typing import Any

import numpy as np

from gputensor.backends.discovery import devices
from gputensor.core.device import Device, DeviceLike, default_device, requested, resolve

#: The version of the standard: that of the installed NumPy, whose functions ours are.
__array_api_version__: str = np.__array_api_version__

_DOUBLES = ("float64", "complex128")


def _has_float64(device: DeviceLike) -> bool:
    return bool(resolve(requested(device))._backend.has_float64)


class __array_namespace_info__:
    """The Array API standard's inspection: our devices, and the dtypes that each has."""

    __module__ = "gputensor"

    def capabilities(self) -> dict[str, Any]:
        """Which of the standard's optional features there are: the same as in NumPy."""
        return dict(np.__array_namespace_info__().capabilities())

    def default_device(self) -> Device:
        """The device that new arrays use."""
        return default_device()

    def devices(self) -> Any:
        """Every usable device, best first."""
        return type(np.__array_namespace_info__().devices())(devices())  # a tuple from version 2025.12

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, Any]:
        """The dtypes that creation functions give. They are NumPy's, on every device."""
        requested(device)
        return dict(np.__array_namespace_info__().default_dtypes())

    def dtypes(self, *, device: DeviceLike = None, kind: Any = None) -> dict[str, Any]:
        """The standard's dtypes that a device computes in, by name. `kind` is as in `isdtype`."""
        names, has_float64 = np.__array_namespace_info__().dtypes(kind=kind), _has_float64(device)
        return {name: np.dtype(name) for name in names if has_float64 or name not in _DOUBLES}
