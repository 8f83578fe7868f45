"""The recorded fallback: a call that has no kernel runs in NumPy, and says so."""

import warnings
from collections.abc import Callable
from typing import Any

from gputensor.core import profiling
from gputensor.core.config import Default, config
from gputensor.core.device import Device
from gputensor.core.errors import FallbackError, FallbackWarning, NoGradient
from gputensor.core.origins import caller_level
from gputensor.engine import recording
from gputensor.engine.hosted import arrays_in, run
from gputensor.engine.route import route
from gputensor.engine.storage import HOST_DEVICE, View
from gputensor.engine.tape import is_tracked
from gputensor.tensor.buffer import TensorBuffer

# A fallback on fewer elements than this takes about a millisecond, which is not worth a warning.
_WARNING_SIZE = 1 << 16
# A threshold under this says that the user wants kernels, whatever they cost.
_LEAST_FOR_CHOICE = 1024
_warned: set[str] = set()


def may_leave_cpu(views: list[View], work: int, home: Device | None = HOST_DEVICE) -> bool:
    """Whether this work would run on the host, or on a CPU whose memory a library can use as it is."""
    backend = route(views, work, home)
    if backend.device.kind == "host":
        return True
    return backend.works_in_place and config.min_device_size >= _LEAST_FOR_CHOICE and not recording.current()


def fall_back(
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    home: Device | None = HOST_DEVICE,
) -> Any:
    """`run` a call that has no kernel, record it, and warn or raise as `config.fallback` says."""
    if any(isinstance(each, TensorBuffer) and is_tracked(each._view) for each in arrays_in((args, kwargs))):
        raise NoGradient(f"{name} (which runs in NumPy on the host)")
    recording.refuse(f"{name}, which falls back to NumPy for these arguments", "Move it out of the block.")
    if config.fallback == "raise":
        raise FallbackError(
            f"{name} has no kernel for these arguments, and config.fallback is 'raise'. Set it to 'allow' to "
            "run such calls in NumPy, or call it on np.asarray(x)."
        )
    profiling.count_fallback(name)
    if config.fallback == "warn" and name not in _warned:
        tensors = [each for each in arrays_in((args, kwargs)) if isinstance(each, TensorBuffer)]
        # A program that was written for NumPy expects no warning of ours, and may make any an error.
        tensors = [each for each in tensors if not (each._is_drop_in and type(config.fallback) is Default)]
        if any(each.size >= _WARNING_SIZE and each._view.storage.backend is not None for each in tensors):
            _warned.add(name)
            message = f"{name} has no kernel for these arguments, so it ran in NumPy, with a copy "
            message += "to the host and back"
            warnings.warn(message, FallbackWarning, stacklevel=caller_level())
    return run(function, args, kwargs, home)
