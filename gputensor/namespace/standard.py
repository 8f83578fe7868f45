"""What the Array API standard asks of a namespace, where NumPy's own names would not do.

SciPy and scikit-learn give NumPy's arrays to a wrapper that closes its gaps, and take ours as they come.
Each function here accepts all that NumPy's does, with the same meaning.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from gputensor.backends.discovery import devices
from gputensor.core.device import Device, DeviceLike, default_device, requested, resolve
from gputensor.dispatch.operands import ArrayLike
from gputensor.functions.sorting.ordering import mirrored
from gputensor.namespace.wrapping import named_after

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
        return devices() if __array_api_version__ < "2025" else tuple(devices())

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, Any]:
        """The dtypes that creation functions give. They are NumPy's, on every device."""
        requested(device)
        return dict(np.__array_namespace_info__().default_dtypes())

    def dtypes(self, *, device: DeviceLike = None, kind: Any = None) -> dict[str, Any]:
        """The standard's dtypes that a device computes in, by name. `kind` is as in `isdtype`."""
        names, has_float64 = np.__array_namespace_info__().dtypes(kind=kind), _has_float64(device)
        return {name: np.dtype(name) for name in names if has_float64 or name not in _DOUBLES}


def _with_descending(numpy: Any, returns_values: bool) -> Callable[..., Any]:
    """`np.sort` or `np.argsort` with the keyword `descending`, if NumPy's lacks it."""
    signature = inspect.signature(numpy)
    if "descending" in signature.parameters:
        return numpy  # type: ignore[no-any-return]

    def function(a: ArrayLike, *args: Any, descending: bool = False, **kwargs: Any) -> Any:
        if not descending:
            return numpy(a, *args, **kwargs)
        result = numpy(mirrored(a if hasattr(a, "dtype") else np.asarray(a), True), *args, **kwargs)
        return mirrored(result, returns_values)

    keyword = inspect.signature(function).parameters["descending"].replace(annotation=signature.empty)
    function.__signature__ = signature.replace(parameters=[*signature.parameters.values(), keyword])  # type: ignore[attr-defined]
    return named_after(numpy, function)  # type: ignore[no-any-return]


sort, argsort = _with_descending(np.sort, True), _with_descending(np.argsort, False)


def clip(a: ArrayLike, min: Any = None, max: Any = None, *args: Any, **kwargs: Any) -> Any:
    """The values limited to an interval, as in NumPy. Either bound may be left out."""
    if "a_min" in kwargs or "a_max" in kwargs:
        if (min is not None and "a_min" in kwargs) or max is not None:
            raise ValueError("give the bounds as min and max, or as a_min and a_max, but not both")
        min, max = kwargs.pop("a_min", min), kwargs.pop("a_max", None)
    return np.clip(a, min, max, *args, **kwargs)


def unique_values(x: ArrayLike, /) -> Any:
    """The distinct values, sorted. NumPy leaves their order open, but scikit-learn relies on it."""
    return np.unique(x, equal_nan=False)
