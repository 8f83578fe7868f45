"""Sending a script's calls of SciPy to `gputensor.scipy`, when their work is large.

Loading one of our modules takes about a tenth of a second, and only that module can weigh a call well. So a
part of SciPy keeps its calls until they may have taken twice that long, by the generous rates here.
"""

import functools
import importlib
import sys
from collections import Counter
from types import FunctionType, MethodType, ModuleType
from typing import Any

from gputensor.core import profiling
from gputensor.engine import hooks, hosted
from gputensor.engine.thrift import is_in_force

#: For each of our modules, the parts of SciPy that it has functions from, and the nanoseconds that such a
#: function may take for each element of our arrays.
_RATES = {
    "fft": {"fft": 20},
    "interpolate": {"interpolate": 100},
    "linalg": {"linalg": 100},
    "ndimage": {"ndimage._filters": 200, "ndimage._interpolation": 200, "ndimage": 50},
    "signal": {"signal": 50},
    "sparse.linalg": {"sparse.linalg": 5000},
    "spatial.distance": {"spatial.distance": 5000},
}
_PARTS = {f"scipy.{part}.": (ours, rate) for ours, parts in _RATES.items() for part, rate in parts.items()}
_WORTH_LOADING = 2e8
# An older SciPy has other arguments, dtypes and methods than the ones that we follow, so it keeps its calls.
_OLDEST_SCIPY = (1, 17)

_spent = Counter[str]()
_loaded: set[str] = set()


def is_transform(kind: type) -> bool:
    """Whether it is the type of the functions in `scipy.fft`, which dispatch to a back end."""
    return kind.__module__ == "uarray"


@functools.cache
def _part_of(module: str) -> tuple[str, int] | None:
    """For a function in this module, our module that may have it, and its rate."""
    part = next((part for start, part in _PARTS.items() if f"{module}.".startswith(start)), None)
    if part is None or tuple(map(int, sys.modules["scipy"].__version__.split(".")[:2])) < _OLDEST_SCIPY:
        return None
    return part


def _is_loaded(module: str, nanoseconds: float) -> bool:
    """Load our module if that is due, now that a call may take this long."""
    if module in _loaded:
        return True
    name = f"gputensor.scipy.{module}"
    if name not in sys.modules:
        _spent[module] += int(nanoseconds)
        if is_in_force() and _spent[module] < _WORTH_LOADING:
            return False
    importlib.import_module(name)  # which waits if another thread is loading it
    _loaded.add(module)
    return True


@functools.cache
def _mirroring() -> ModuleType:
    """The module that lists our implementations. It is slow to load, and an `import` is slow to repeat."""
    return importlib.import_module("gputensor.scipy._mirroring")


def _mirrored(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], elements: float) -> Any:
    if type(function) is functools.partial:
        function, args, kwargs = function.func, (*function.args, *args), function.keywords | kwargs
    if type(function) is MethodType:
        function, args = function.__func__, (function.__self__, *args)
    elif type(function) is not FunctionType and not is_transform(type(function)):  # such as a spline
        function, args = type(function).__call__, (function, *args)
    part = _part_of(str(getattr(function, "__module__", "")))
    if part is None or not _is_loaded(part[0], part[1] * elements):
        return NotImplemented
    if (ours := _mirroring().IMPLEMENTATIONS.get(function)) is None:
        return NotImplemented
    result, declined = ours.attempt(args, kwargs, hosted.arrays_in((args, kwargs))), _mirroring().Declined
    if result is declined.NO_KERNEL:
        profiling.count_fallback(f"scipy.{part[0]}.{function.__qualname__}")
    return NotImplemented if type(result) is declined else result


hooks.mirrored = _mirrored
