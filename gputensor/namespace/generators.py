"""NumPy's generators, with its exact numbers as TensorBuffers. Kernels make some large draws."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.autograd.rules import is_tracked
from gputensor.core.config import config
from gputensor.core.device import requested
from gputensor.core.origins import expects_numpy
from gputensor.dispatch.results import check_writeable
from gputensor.engine import hosted, recording
from gputensor.engine.boundary import find_tag
from gputensor.engine.calls import is_left_to_numpy
from gputensor.engine.marks import LEAST_DRAW, as_drop_in
from gputensor.engine.recording import recordings
from gputensor.engine.route import is_small
from gputensor.engine.single_draws import DrawingMethod
from gputensor.functions.creation.destination import adopt_new
from gputensor.functions.random.host_draws import HOST_DRAWS, draw_on_host
from gputensor.functions.random.numpy_draws import DRAWS, draw_in_kernels, may_be_large
from gputensor.namespace import wrapping
from gputensor.namespace.wrapping import StandIn, lowered, named_after
from gputensor.replay.redraws import redrawn
from gputensor.tensor.buffer import TensorBuffer

_MODULE = "gputensor.random"
#: The methods that draw no array.
_UNCHANGED = frozenset(("bytes", "get_state", "seed", "set_state", "spawn"))
#: The generator behind NumPy's functions, and those of them that are not named after its methods.
_GLOBAL = np.random.mtrand._rand
_ALIASES = {"ranf": "random_sample", "sample": "random_sample"}
#: The types of arguments that are plainly no array, which spares a small draw the search for one.
_NUMBERS = frozenset((int, float))
_PLAIN = _NUMBERS | {tuple, str, type}
#: For the methods that can draw one number, how many parameters come before the size.
_PARAMETERS = {
    name: count
    for count, names in enumerate(
        (
            "rand randn random random_sample standard_cauchy standard_exponential standard_normal",
            "chisquare exponential geometric logseries pareto poisson power rayleigh standard_gamma "
            "standard_t weibull zipf",
            "beta binomial f gamma gumbel integers laplace logistic lognormal negative_binomial "
            "noncentral_chisquare normal randint uniform vonmises wald",
            "hypergeometric noncentral_f triangular",
        )
    )
    for name in names.split()
}


def _has_rows(x: Any) -> bool:
    return isinstance(x, TensorBuffer) and x.ndim > 0


def _draw(numpy: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if recordings and recording.current():
        return redrawn(requested(), numpy, *lowered(args), **lowered(kwargs))
    return wrapping.call(numpy, args, kwargs)


def _generator_of(numpy: Any) -> Any:
    """The generator behind one of NumPy's bound methods, or None for a user's subclass, which may differ."""
    generator = getattr(numpy, "__self__", None) or _GLOBAL
    return generator if generator is _GLOBAL or "stands_for" in vars(type(generator)) else None


def _faster(name: str, numpy: Any) -> Any:
    """NumPy's bound method, but for what `host_draws` can do sooner."""
    if not isinstance(generator := _generator_of(numpy), np.random.RandomState):
        return numpy

    def draw(*args: Any, **kwargs: Any) -> Any:
        made = draw_on_host(name, generator, args, kwargs)
        return numpy(*args, **kwargs) if made is None else None if name == "shuffle" else made

    return draw


def _draw_large(owner: type, name: str, numpy: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of a call if kernels can make it, and otherwise None."""
    if (generator := _generator_of(numpy)) is None:
        return None
    like = next((each for each in (*args, *kwargs.values()) if isinstance(each, TensorBuffer)), None)
    made = draw_in_kernels(owner, name, generator._bit_generator, args, kwargs, like)
    return as_drop_in(made) if like is not None and like._is_drop_in else made


def _drawing(owner: type, name: str) -> Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]:
    """`_draw` for one method of `owner`. It tries kernels on a large call, and then `host_draws`."""
    has_kernels = name in DRAWS[owner.__name__]
    is_on_host = owner is np.random.RandomState and name in HOST_DRAWS
    if not (has_kernels or is_on_host):
        return _draw
    place = DRAWS[owner.__name__][name].size_place if has_kernels else HOST_DRAWS[name][1]

    def draw(numpy: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if recordings and recording.current():
            return _draw(numpy, args, kwargs)
        if not kwargs and (not args or (len(args) <= (place or 0) and _NUMBERS.issuperset(map(type, args)))):
            return numpy(*args)  # a single number
        size = args if place is None else args[place] if len(args) > place else kwargs.get("size")
        is_large = (type(size) is not int or size >= config.min_device_size) and may_be_large(
            size, args, kwargs
        )
        if is_large and has_kernels and (made := _draw_large(owner, name, numpy, args, kwargs)) is not None:
            return made
        if is_on_host and (type(size) is not int or size >= LEAST_DRAW):
            numpy = _faster(name, numpy)
        if not (is_large or config.requires_grad) and _PLAIN.issuperset(map(type, (*args, *kwargs.values()))):
            result = numpy(*args, **kwargs)
            return adopt_new(result) if type(result) is np.ndarray else result
        return wrapping.call(numpy, args, kwargs)

    return draw


# Each takes NumPy's bound method first. NumPy draws the indices, so the array itself stays on its device.


def _reordered(shuffle: Any, x: TensorBuffer, axis: int = 0) -> Any:
    axis = normalize_axis_index(axis, x.ndim)
    length = x.shape[axis]

    def order() -> Any:
        shuffle(indices := np.arange(length))
        return indices

    return np.take(x, redrawn(x.device, order) if recording.current() else order(), axis)


def _shuffle(numpy: Any, /, x: Any, *args: Any, **kwargs: Any) -> None:
    if not _has_rows(x):
        recording.refuse("the shuffling of a list or an ndarray", "Shuffle a TensorBuffer instead.")
        return numpy(x, *args, **kwargs)
    if x._writeable and is_left_to_numpy((x,)):
        return hosted.run(_faster("shuffle", numpy) if x.size >= LEAST_DRAW else numpy, (x, *args), kwargs)
    numpy(np.empty((0,) * x.ndim), *args, **kwargs)  # which checks the other arguments, and draws nothing
    check_writeable(x, "array")
    if x.size:
        x[...] = _reordered(numpy, x, *args, **kwargs)


def _permutation(numpy: Any, /, x: Any, *args: Any, **kwargs: Any) -> Any:
    if type(x) is int and x >= LEAST_DRAW and not recordings:
        return _draw(_faster("permutation", numpy), (x, *args), kwargs)
    if not _has_rows(x) or not x.size or (is_small(x.size) and not is_tracked(x)):
        return _draw(numpy, (x, *args), kwargs)
    numpy(np.empty((0,) * x.ndim), *args, **kwargs)
    return _reordered(numpy.__self__.shuffle, x, *args, **kwargs)


def _choice(numpy: Any, /, a: Any, *args: Any, **kwargs: Any) -> Any:
    size = args[0] if args else kwargs.get("size")
    if (
        "p" in kwargs or (size is not None and (type(size) is not int or size >= LEAST_DRAW))
    ) and not recordings:
        numpy = _faster("choice", numpy)
    if not (_has_rows(a) and a.ndim == 1 and a.size and len(args) < 4 and "axis" not in kwargs):
        return _draw(numpy, (a, *args), kwargs)
    if not recordings and is_left_to_numpy((a, args), kwargs):
        return hosted.run(numpy, (a, *args), kwargs)
    picks = _draw(numpy, (a.size, *args), kwargs)
    return np.asarray(a[picks], like=a) if isinstance(picks, TensorBuffer) else a[picks]


_SPECIAL: dict[str, Callable[..., Any]] = {
    "shuffle": _shuffle,
    "permutation": _permutation,
    "choice": _choice,
}


def legacy_functions() -> dict[str, Callable[..., Any]]:
    """Our versions of the functions that draw from NumPy's global generator."""
    names = {*dir(np.random.RandomState), *_ALIASES}.intersection(np.random.__all__) - _UNCHANGED
    return {name: _legacy_function(name) for name in names}


def size_place(name: str) -> int | None:
    """Where one of those takes its size, if we draw it ourselves. -1 means that all its arguments do."""
    if name == "shuffle" or (draw := HOST_DRAWS.get(_ALIASES.get(name, name))) is None:
        return None
    return -1 if draw[1] is None else draw[1]


def _legacy_function(name: str) -> Callable[..., Any]:
    numpy = getattr(np.random, name)
    if special := _SPECIAL.get(name):
        return named_after(numpy, lambda *args, **kwargs: special(numpy, *args, **kwargs), _MODULE)
    draw = _drawing(np.random.RandomState, _ALIASES.get(name, name))
    return named_after(numpy, lambda *args, **kwargs: draw(numpy, args, kwargs), _MODULE)


def _method(owner: type, name: str, finish: Callable[[Any], Any], module: str) -> Callable[..., Any]:
    numpy, special, draw = getattr(owner, name), _SPECIAL.get(name), _drawing(owner, name)

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A library that was handed this generator may pass what it draws to compiled code. And NumPy's
        # methods call each other, in which case the nearest Python frame is ours.
        caller = sys._getframe(1)
        is_for_library = not find_tag(caller.f_code) and expects_numpy(caller.f_globals)
        if is_for_library and not (args and isinstance(args[0], TensorBuffer)):
            return numpy(self, *args, **kwargs)
        bound = numpy.__get__(self)
        result = special(bound, *args, **kwargs) if special else draw(bound, args, kwargs)
        return result if result is kwargs.get("out") else finish(result)

    named_after(numpy, method, module).__qualname__ = f"{owner.__name__}.{name}"
    if name not in _PARAMETERS:
        return method
    return functools.update_wrapper(
        DrawingMethod(numpy, method, _PARAMETERS[name], finish is as_drop_in), method
    )


def drawing_tensors(finish: Callable[[Any], Any], module: str) -> Callable[[Any], Any]:
    """Give a subclass of one of NumPy's generators methods that draw our arrays, and `finish` those."""

    def decorate(cls: Any) -> Any:
        (owner,) = cls.stands_for
        for name, member in vars(owner).items():
            if callable(member) and not name.startswith("_") and name not in _UNCHANGED:
                setattr(cls, name, _method(owner, name, finish, module))
        cls.__module__ = module
        return cls

    return decorate


@drawing_tensors(lambda result: result, _MODULE)
class Generator(np.random.Generator, metaclass=StandIn):
    """`np.random.Generator`. Its arrays are TensorBuffers, except when an installed library draws them."""

    stands_for = (np.random.Generator,)

    def __reduce__(self) -> Any:
        return type(self), (self.bit_generator,), vars(self) or None

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state)


@drawing_tensors(lambda result: result, _MODULE)
class RandomState(np.random.RandomState, metaclass=StandIn):
    """`np.random.RandomState`. Its arrays are TensorBuffers, except when an installed library draws them."""

    stands_for = (np.random.RandomState,)

    def __reduce__(self) -> Any:
        return type(self), *super().__reduce__()[1:]


def default_rng(seed: Any = None) -> Generator:
    """A generator with the numbers of `np.random.default_rng(seed)`."""
    if Generator in type(seed).__mro__:
        return seed
    return Generator(np.random.default_rng(lowered(seed)).bit_generator)
