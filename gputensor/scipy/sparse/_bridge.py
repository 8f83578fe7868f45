"""Handing a call on our sparse matrices to SciPy, and deciding when to.

Each of our classes is a subclass of SciPy's, with the same attributes, but its arrays are ours. For a call:

1. Each of our matrices gets a *twin* of SciPy's class, over the ndarrays that a fallback makes of its arrays.
2. SciPy's function runs on the twins. What it writes to their arrays reaches ours, as in any fallback.
3. Each matrix takes over its twin's attributes, which SciPy may have replaced, and any new matrix in one of
   our formats becomes ours.
"""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import scipy.sparse

from gputensor.autograd.rules import is_tracked
from gputensor.core.device import Device
from gputensor.core.dtypes import SUPPORTED
from gputensor.core.errors import NoGradient, NoKernel
from gputensor.dispatch.fallback import fall_back, may_leave_cpu
from gputensor.dispatch.operands import device_of
from gputensor.engine import hosted
from gputensor.engine.calls import is_left_to_numpy
from gputensor.engine.marks import as_drop_in
from gputensor.engine.route import is_small, route
from gputensor.engine.storage import HOST_DEVICE
from gputensor.functions.creation.conversion import array
from gputensor.scipy._mirroring import IMPLEMENTATIONS, Declined, mirror
from gputensor.tensor.buffer import TensorBuffer

# The attributes that hold an array, or for `coords` a tuple of them.
_ARRAYS = frozenset(("data", "indices", "indptr", "coords"))
# Matrices lie no deeper than this in a call's arguments, as in `block_array([[a, b], [c, d]])`.
_MAX_DEPTH = 4

#: Our class for each of SciPy's.
OURS: dict[type, Any] = {}


class LeftToScipy(NoKernel):
    """The operands are in host memory, and SciPy is the quickest way. That is no fallback."""


def _uploaded(value: Any, beside: Iterable[Any]) -> Any:
    if type(value) is tuple:
        return tuple(_uploaded(each, beside) for each in value)
    if type(value) is np.ndarray and value.dtype in SUPPORTED:
        ours = [each for each in hosted.arrays_in(list(beside)) if isinstance(each, TensorBuffer)]
        return array(value, device=device_of(*ours) if ours else None, requires_grad=False)
    return value


class Bridged:
    """A matrix with our arrays in it."""

    #: SciPy's class, of which this is a subclass.
    _theirs: ClassVar[type]
    #: So an array of ours leaves `array @ matrix` to the matrix.
    _takes_tensor_buffers = True
    data: Any

    if TYPE_CHECKING:  # the rest comes from SciPy's class

        def __getattr__(self, name: str) -> Any: ...

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, _uploaded(value, vars(self).values()) if name in _ARRAYS else value)

    def _take_over(self, state: dict[str, Any]) -> None:
        """Replace all its attributes."""
        arrays = {name: _uploaded(state[name], state.values()) for name in _ARRAYS & state.keys()}
        object.__setattr__(self, "__dict__", state | arrays)

    def __getstate__(self) -> dict[str, Any]:
        """Only the attributes that SciPy's class has, so that a pickle holds none of our own."""
        return {name: value for name, value in vars(self).items() if name != "_products_made"}

    __setstate__ = _take_over

    def download(self) -> Any:
        """A copy of it as SciPy's own class, in host memory."""
        return twin(self._theirs, hosted.replacing_arrays(self.__getstate__(), _copied_out))

    get = download


def _copied_out(values: Any) -> Any:
    return values.download() if isinstance(values, TensorBuffer) else values.copy()


def twin(kind: type, state: dict[str, Any]) -> Any:
    """A matrix with these attributes, which are not checked."""
    matrix: Any = object.__new__(kind)
    vars(matrix).update(state)
    return matrix


def is_scipy_nearer(arrays: Iterable[TensorBuffer], work: int = 0, home: Device | None = HOST_DEVICE) -> bool:
    """Whether work on these arrays would run on the host, or on a CPU whose memory SciPy can use as it is."""
    return may_leave_cpu([each._view for each in arrays], work, home)


def require_kernels(
    arrays: list[Any], work: int, *, gains_on_cpu: bool, home: Device | None = HOST_DEVICE
) -> None:
    """Raise `NoKernel` unless this much work on some arrays is for us, and not for SciPy."""
    if not all(type(each) is TensorBuffer for each in arrays):
        raise NoKernel
    if is_tracked(*arrays):
        return
    views = [each._view for each in arrays]
    if is_small(work) and all(view.storage.backend is None for view in views):
        raise LeftToScipy
    if gains_on_cpu and not is_small(work) and not any(view.storage.is_pinned("lent") for view in views):
        if route(views, work, home).device.kind == "host":
            raise LeftToScipy
    elif is_scipy_nearer(arrays, work, home):
        raise LeftToScipy


def _matrices_in(value: Any, depth: int = 0) -> Iterator[Any]:
    if scipy.sparse.issparse(value):
        yield value
    elif type(value) is list and value and np.isscalar(value[0]):  # a list of numbers may be very long
        return
    elif depth < _MAX_DEPTH and type(value) in (list, tuple, dict):
        for item in value.values() if type(value) is dict else value:
            yield from _matrices_in(item, depth + 1)


def _replacing(value: Any, replacements: dict[int, Any], depth: int = 0) -> Any:
    """A value with the matrices in it replaced, by their ids."""
    if id(value) in replacements:
        return replacements[id(value)]
    if next(_matrices_in(value, depth), None) is None or scipy.sparse.issparse(value):
        return value
    if type(value) is dict:
        return {key: _replacing(item, replacements, depth + 1) for key, item in value.items()}
    return type(value)(_replacing(item, replacements, depth + 1) for item in value)


def in_scipy(
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    is_fallback: bool = True,
    home: Device | None = HOST_DEVICE,
) -> Any:
    """Call one of SciPy's functions, with twins in place of our matrices. On large ones that is recorded."""
    matrices = list({id(each): each for each in _matrices_in((args, kwargs))}.values())
    ours = [each for each in matrices if isinstance(each, Bridged)]
    # A result that shares the memory of one of SciPy's own matrices must be seen to do so.
    foreign = [each for m in matrices if not isinstance(m, Bridged) for each in vars(m).values()]
    foreign = [each for each in foreign if isinstance(each, (np.ndarray, tuple))]
    twins: list[Any] = []

    def run(states: list[dict[str, Any]], _: Any, args: Any, kwargs: Any) -> Any:
        twins.extend(twin(each._theirs, state) for each, state in zip(ours, states, strict=True))
        args, kwargs = _replacing((args, kwargs), dict(zip(map(id, ours), twins, strict=True)))
        result = function(*args, **kwargs)
        known = {id(each) for each in (*matrices, *twins)}
        made = {
            id(each): each for each in _matrices_in(result) if type(each) in OURS and id(each) not in known
        }
        twins.extend(made.values())
        return result, [list(vars(each).values()) for each in twins]

    operands = ([dict(vars(each)) for each in ours], foreign, args, kwargs)
    arrays = [each for each in hosted.arrays_in(operands) if isinstance(each, TensorBuffer)]
    try:
        if is_fallback and arrays and not is_left_to_numpy(operands):
            result, states = fall_back(name, run, operands, {}, home)
        else:
            result, states = hosted.run(run, operands, {}, home)
    except NoGradient as lost:
        lost.call = name
        raise
    if arrays and all(each._is_drop_in for each in arrays):
        result, states = as_drop_in((result, states))
    ours += [object.__new__(OURS[type(each)]) for each in twins[len(ours) :]]
    for matrix, theirs, values in zip(ours, twins, states, strict=True):
        matrix._take_over(dict(zip(vars(theirs), values, strict=True)))
    return _replacing(result, dict(zip(map(id, twins), ours, strict=True)))


def _taking_matrices(
    name: str, theirs: Callable[..., Any], mirrored: Callable[..., Any]
) -> Callable[..., Any]:
    @functools.wraps(mirrored)
    def function(*args: Any, **kwargs: Any) -> Any:
        ours = [each for each in _matrices_in((args, kwargs)) if isinstance(each, Bridged)]
        if not ours:
            return mirrored(*args, **kwargs)
        result = Declined.NO_KERNEL
        if theirs in IMPLEMENTATIONS:
            held = hosted.arrays_in([vars(each) for each in ours])
            arrays = hosted.arrays_in((args, kwargs)) + held
            if type(result := IMPLEMENTATIONS[theirs].attempt(args, kwargs, arrays)) is not Declined:
                return result
        return in_scipy(name, theirs, args, kwargs, is_fallback=result is Declined.NO_KERNEL)

    return function


def mirror_with_matrices(module: str, theirs: ModuleType) -> None:
    """`mirror`, for a module whose functions may be given our matrices."""
    mirror(module, theirs)
    names = vars(sys.modules[module])
    for name in theirs.__all__:
        if name.startswith("issp"):  # such as `issparse`, which only asks about a class
            names[name] = getattr(theirs, name)
        elif callable(names[name]) and not isinstance(names[name], type):
            names[name] = _taking_matrices(f"{theirs.__name__}.{name}", getattr(theirs, name), names[name])
            names[name].__module__, names[name].__qualname__ = module, name  # for pickle
