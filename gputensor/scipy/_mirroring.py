"""Offering one of SciPy's modules as one of ours.

Each function keeps SciPy's signature and documentation. A call takes the first way that applies:

1. It has none of our arrays: it is SciPy's own.
2. The router leaves its work to the host, or a CPU's kernels would lose: SciPy's function runs, over the
   arrays' own memory.
3. Our implementation runs.
4. There is none, or it raises `NoKernel`, or the call meets one of SciPy's quirks (`_quirks.py`): SciPy's
   function runs, as a recorded fallback.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from types import ModuleType
from typing import Any, TypeVar

import gputensor.functions.everything  # noqa: F401
from gputensor.core.device import requested
from gputensor.core.errors import NoGradient, NoKernel
from gputensor.core.gradient_mode import internal, setting
from gputensor.dispatch.fallback import fall_back, may_leave_cpu
from gputensor.engine import hosted, recording, thrift
from gputensor.engine.calls import is_left_to_numpy
from gputensor.engine.marks import as_drop_in
from gputensor.engine.route import is_small, runs_on_host
from gputensor.engine.savings import MAY_HAVE_GPU
from gputensor.engine.storage import HOST_DEVICE, View
from gputensor.engine.tape import is_tracked
from gputensor.scipy._quirks import Quirk
from gputensor.tensor.buffer import TensorBuffer

F = TypeVar("F", bound=Callable[..., Any])
Cost = float | Callable[..., float]

# The router counts work in elements. This much of SciPy's time counts as one, so that the least large work
# takes SciPy about as long as our functions spend in Python.
_NANOSECONDS_PER_ELEMENT = 4
# The share of SciPy's time that thrift takes a kernel to save.
_SAVED_SHARE = 0.7
#: What a function that only looks at a call's arguments may raise if they are wrong.
BAD_ARGUMENTS = ArithmeticError, AttributeError, LookupError, TypeError, ValueError

_signature_of = functools.cache(inspect.signature)


class Declined(Enum):
    """Why a call is left to SciPy."""

    SMALL = "the router leaves its work to the host"
    NO_KERNEL = "no kernel takes these arguments"


class FasterInSciPy(Exception):
    """An implementation has found, before it wrote anything, that its kernels would lose on this CPU."""


class _CallbackError(Exception):
    """Carries an error from a user's function past the handler that would start the call again in SciPy."""


def call_back(callback: Callable[..., Any], *args: Any) -> None:
    """Call a user's function from an implementation."""
    try:
        callback(*args)
    except (FloatingPointError, RuntimeWarning) as error:
        raise _CallbackError(error) from None


def _estimate(
    function: Callable[..., float], args: tuple[Any, ...], kwargs: dict[str, Any], default: float
) -> float:
    try:
        return min(float(function(*args, **kwargs)), 1e18)
    except BAD_ARGUMENTS:
        return default  # the call itself will say what is wrong with its arguments


@dataclass(frozen=True)
class Implementation:
    """Our way to make the calls of one of SciPy's functions. `implements` describes the fields."""

    function: Callable[..., Any]
    cost: Cost
    account: thrift.Account
    least_on_cpu: Cost
    quirks: Sequence[Quirk]

    def attempt(self, args: tuple[Any, ...], kwargs: dict[str, Any], arrays: list[Any]) -> Any:
        """The result of a call, or why it is `Declined`. `arrays` are all those within its arguments."""
        ours = [each for each in arrays if isinstance(each, TensorBuffer)]
        views = [each._view for each in ours]
        cost = self._cost_of(args, kwargs, max((each.size for each in arrays), default=0))
        least = self.least_on_cpu
        least = _estimate(least, args, kwargs, 0) if callable(least) else least
        loses_on_cpu = max((each.nbytes for each in arrays), default=0) < least
        saving = 0 if loses_on_cpu and not MAY_HAVE_GPU else cost * _SAVED_SHARE
        is_drop_in = all(each._is_drop_in for each in ours)
        result = thrift.weighed(
            self.account, saving, views, self._run, views, cost, loses_on_cpu, is_drop_in, args, kwargs
        )
        return as_drop_in(result) if is_drop_in else result

    def _cost_of(self, args: tuple[Any, ...], kwargs: dict[str, Any], largest: int) -> float:
        return _estimate(self.cost, args, kwargs, largest) if callable(self.cost) else self.cost * largest

    def _run(
        self,
        views: list[View],
        cost: float,
        loses_on_cpu: bool,
        is_drop_in: bool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        if not any(map(is_tracked, views)):
            work = int(cost) // _NANOSECONDS_PER_ELEMENT
            is_at_hand = all(view.storage.backend is None for view in views)
            is_for_scipy = may_leave_cpu if loses_on_cpu else runs_on_host
            if (is_at_hand and is_small(work)) or is_for_scipy(
                views, work, HOST_DEVICE if views else requested()
            ):
                return Declined.SMALL
            if is_drop_in and self.quirks and not recording.current() and self._meets_quirk(args, kwargs):
                return Declined.NO_KERNEL
        try:
            with setting(internal, True):  # so that `config.requires_grad` does not track our temporaries
                return self.function(*args, **kwargs)
        except FasterInSciPy:
            return Declined.NO_KERNEL if any(map(is_tracked, views)) else Declined.SMALL
        except _CallbackError as carrier:
            raise carrier.args[0] from carrier.args[0].__cause__
        except (NoKernel, FloatingPointError, RuntimeWarning):  # SciPy's own steps may have no such error
            return Declined.NO_KERNEL
        except TypeError:
            if self._takes(args, kwargs):
                raise
            return Declined.NO_KERNEL  # the arguments are wrong, or this SciPy has some that we lack

    def _meets_quirk(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        try:
            given = _signature_of(self.function).bind(*args, **kwargs).arguments
            with setting(internal, True):
                return any(quirk(given) for quirk in self.quirks)
        except (NoKernel, *BAD_ARGUMENTS):
            return True  # SciPy will say what is wrong with them

    def _takes(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        try:
            _signature_of(self.function).bind(*args, **kwargs)
        except TypeError:
            return False
        return True


#: Keyed by SciPy's function, or by a method as its class has it.
IMPLEMENTATIONS: dict[Any, Implementation] = {}
_CLASSES: dict[type, Any] = {}


def implements(
    *keys: Any,
    cost: Cost = _NANOSECONDS_PER_ELEMENT,
    compiles: int = 2,
    by_shape: bool = False,
    least_on_cpu: Cost = 0,
    quirks: Sequence[Quirk] = (),
) -> Callable[[F], F]:
    """Register a function with SciPy's signature as the implementation of these functions or methods.

    `cost` is about the time that SciPy takes, in nanoseconds: a function of the same arguments, or a number
    for each element of the largest array. `compiles` is about how many kernels a first call builds, or,
    if it is `by_shape`, the first call with each shape. On a CPU, SciPy is faster while the largest array has
    fewer bytes than `least_on_cpu`, and keeps those calls. That too may be a function of the arguments.
    `quirks` find the calls that SciPy must make for a drop-in program to get the answer that it is used to.
    For one of SciPy's classes, this registers the class that stands for it in our module.
    """

    def register(function: F) -> F:
        for key in keys:
            if isinstance(key, type):
                _CLASSES[key] = function
            else:
                account = thrift.Account(compiles, by_shape)
                IMPLEMENTATIONS[key] = Implementation(function, cost, account, least_on_cpu, quirks)
        return function

    return register


def mirrored(name: str, theirs: Callable[..., Any]) -> Callable[..., Any]:
    """SciPy's function or method, called `name` in messages, as one that takes our arrays."""

    @functools.wraps(theirs)
    def function(*args: Any, **kwargs: Any) -> Any:
        arrays = hosted.arrays_in((args, kwargs))
        if not (tensors := [each for each in arrays if isinstance(each, TensorBuffer)]):
            return theirs(*args, **kwargs)
        try:
            if (ours := IMPLEMENTATIONS.get(theirs)) is None:
                result = Declined.SMALL if is_left_to_numpy(args, kwargs) else Declined.NO_KERNEL
            elif type(result := ours.attempt(args, kwargs, arrays)) is not Declined:
                return result
            if result is Declined.SMALL:
                result = hosted.run(theirs, args, kwargs)
            else:
                result = fall_back(name, theirs, args, kwargs)
        except NoGradient as lost:
            lost.call = name
            raise
        return as_drop_in(result) if all(each._is_drop_in for each in tensors) else result

    return function


def mirror(module: str, scipy: ModuleType) -> None:
    """Give our `module` all of SciPy's names, apart from the submodules that it has imported itself."""
    names = vars(sys.modules[module])
    for name in scipy.__all__:
        value = getattr(scipy, name)
        if isinstance(value, type):
            value = _CLASSES.get(value, value)
        elif isinstance(value, ModuleType):
            value = sys.modules.get(f"{module}.{name}", value)
        elif inspect.isfunction(value) or (callable(value) and value in IMPLEMENTATIONS):
            value = mirrored(f"{scipy.__name__}.{name}", value)
            value.__module__, value.__name__, value.__qualname__ = module, name, name  # for pickle
        names[name] = value
    names["__all__"] = list(scipy.__all__)
