"""Running NumPy's own function on TensorBuffers: for small operands, and as the recorded fallback."""

import warnings
from collections import UserList, deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.core import profiling, recording
from gputensor.core.config import config
from gputensor.core.device import Device
from gputensor.core.dtypes import SUPPORTED
from gputensor.core.errors import FallbackError, FallbackWarning, NoGradient
from gputensor.core.origins import caller_level
from gputensor.core.storage import View, host_memory, locate
from gputensor.dispatch.operands import own
from gputensor.lazy import doubles, placement, residence, writes
from gputensor.lazy.pending import lock
from gputensor.lazy.placement import HOST_DEVICE
from gputensor.tape.watch import is_tracked
from gputensor.tensor.buffer import TensorBuffer

# A fallback on fewer elements than this takes about a millisecond, which is not worth a warning.
_WARNING_SIZE = 1 << 16
_warned: set[str] = set()
_SEQUENCES = (list, tuple, deque, UserList)


def arrays_in(value: Any) -> Iterator[Any]:
    if isinstance(value, (TensorBuffer, np.ndarray)):
        yield value
    elif isinstance(value, (_SEQUENCES, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            if not isinstance(item, (int, float)):
                yield from arrays_in(item)


def is_small(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether the operands are on the host device, or are small and in host memory, if only from now on.

    Size does not matter for float64 in host memory that belongs to a device without it.
    """
    limit = config.min_device_size
    if (
        args
        and type(first := args[0]) is TensorBuffer
        and first._view.storage.backend
        and first.size >= limit
    ):
        return False
    arrays = list(arrays_in((args, kwargs) if kwargs else args))
    views = [array._view for array in arrays if isinstance(array, TensorBuffer)]
    if any(map(is_tracked, views)):
        return False
    if all(view.storage.home is HOST_DEVICE for view in views):
        return True
    if all(array.size < limit for array in arrays):
        return residence.gather_small(views)
    return doubles.leaves_to_numpy(views)


def _rebuild(container: Any, items: list[Any]) -> Any:
    return type(container)(*items) if hasattr(container, "_fields") else type(container)(items)


def replacing_arrays(value: Any, change: Callable[[Any], Any]) -> Any:
    """A value with each array in it changed, within sequences and dicts too."""
    if isinstance(value, (TensorBuffer, np.ndarray)):
        return change(value)
    if isinstance(value, _SEQUENCES) and next(arrays_in(value), None) is not None:
        return _rebuild(value, [replacing_arrays(item, change) for item in value])
    if type(value) is dict:
        return {key: replacing_arrays(item, change) for key, item in value.items()}
    return value


def _bits(array: NDArray[Any]) -> NDArray[Any]:
    return array.ravel("K").view(np.uint8)


class _Call:
    """One call's operands as ndarrays, and the way back from its results."""

    def __init__(self, home: Device | None) -> None:
        self.home = home
        #: False once an operand is one that no kernel can use. What is made from it will often meet it again.
        self.uploads = True
        #: By the id of each array argument: that argument, and what NumPy was given for it.
        self.given: dict[int, tuple[Any, Any]] = {}
        #: What NumPy could change, with its original values, and its storage's host memory if it is that.
        self.watched: list[tuple[TensorBuffer, NDArray[Any], NDArray[Any], NDArray[Any] | None]] = []

    def lower(self, array: Any) -> Any:
        if id(array) not in self.given:
            self.given[id(array)] = array, self._array(array) if isinstance(array, TensorBuffer) else array
        return self.given[id(array)][1]

    def _array(self, tensor: TensorBuffer) -> Any:
        view = tensor._view
        self.home = placement.joint_home(self.home, view.storage.home)
        at_hand = view.storage.backend is None
        if (tape := view.storage.tape) is not None:
            tape.refuse("a call that runs in NumPy")
            if at_hand and tensor._writeable:
                tape.preserve()
        memory = host_memory(view.storage) if at_hand else None
        array = tensor.download() if memory is None else view.over(memory)
        if tensor._scalar:
            return array[()]
        if is_grounded := doubles.is_grounded(view):
            self.uploads = False
        if not tensor._writeable:
            array.flags.writeable = False
        elif not (at_hand and (view.storage.home is HOST_DEVICE or is_grounded or lock._is_owned())):
            self.watched.append((tensor, array, array.copy("K"), memory))  # it may move
        return array

    def write_back(self) -> None:
        for tensor, array, original, memory in self.watched:
            is_apart = memory is None or tensor._view.storage.host is not memory
            if is_apart and not np.array_equal(_bits(array), _bits(original)):
                writes.store(tensor._view, placement.borrow(array))

    def lift(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return TensorBuffer._fresh(value, self.home) if value.dtype in SUPPORTED else value
        if isinstance(value, np.ndarray):
            return self._lift_array(value)
        if isinstance(value, (list, tuple)):
            return _rebuild(value, [self.lift(item) for item in value])
        return value

    def _lift_array(self, array: NDArray[Any]) -> Any:
        for argument, given in self.given.values():
            if array is given:
                return argument
        if type(array) is not np.ndarray or array.dtype not in SUPPORTED:
            return array
        borrowed = False
        for argument, given in self.given.values() if array.base is not None else ():
            if np.may_share_memory(array, given):
                if argument is given:  # a view of the user's own ndarray
                    return array
                borrowed = True
                if isinstance(argument, TensorBuffer) and (view := _locate(array, argument._view)):
                    result = argument._derive(view)
                    result._writeable = array.flags.writeable
                    return result
        result = own(placement.settle(array, self.home, copy=borrowed, upload=self.uploads))
        if not array.flags.writeable:
            result._writeable = False
        return result


def _locate(array: NDArray[Any], parent: View) -> View | None:
    memory = parent.storage.host
    is_inside = memory is not None and array.dtype in SUPPORTED and np.may_share_memory(array, memory)
    return locate(array, parent.storage, memory) if is_inside else None  # type: ignore[arg-type]


def lift(result: Any, args: list[Any], lowered: list[Any], home: Device | None) -> Any:
    """The result of a NumPy call that was given `lowered` in place of `args`, as `run` would return it."""
    call = _Call(home)
    call.given = {
        id(x): (x, given) for x, given in zip(args, lowered, strict=True) if isinstance(given, np.ndarray)
    }
    return call.lift(result)


def run(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    home: Device | None = HOST_DEVICE,
) -> Any:
    """Call a NumPy function on the host. Results become TensorBuffers, and changed operands are updated."""
    call = _Call(home)
    # Arrays that are not lowered, such as those in an array of objects, must not bring the call back here.
    function = getattr(function, "_implementation", function)
    args, kwargs = replacing_arrays((args, kwargs), call.lower)
    try:
        result = function(*args, **kwargs)
    finally:  # NumPy raises a floating-point error after it has written
        call.write_back()
    return call.lift(result)


def run_small(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`run` a call that `is_small`. No other thread may move an operand while NumPy is writing to it."""
    first = next(arrays_in(args or kwargs), None)
    if first is not None and first.size >= config.min_device_size:  # on the host device, so it never moves
        return run(function, args, kwargs)
    with lock:
        return run(function, args, kwargs)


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
        if any(each.size >= _WARNING_SIZE and each._view.storage.backend is not None for each in tensors):
            _warned.add(name)
            message = f"{name} has no kernel for these arguments, so it ran in NumPy, with a copy "
            message += "to the host and back"
            warnings.warn(message, FallbackWarning, stacklevel=caller_level())
    return run(function, args, kwargs, home)
