"""The commonest draws from NumPy's legacy stream, made on the host in under half of NumPy's time.

Each function has the parameters of the method that it is named after. It gives NumPy's numbers, and leaves
its state. Whatever is unusual or wrong raises `_Unusual`, before the state has changed, and is left to NumPy.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.engine.marks import LEAST_DRAW
from gputensor.engine.twister import Stream

_INTEGERS = (int, np.int64)
_REALS = (*_INTEGERS, float, np.float64)
_LONG = np.dtype("long")
# NumPy allows weights whose sum is within 1.5e-8 of 1. A plain sum of this many is wrong by less than 2e-9.
_SURELY_ONE, _MOST_WEIGHTS = 1e-8, 1 << 24


class _Unusual(Exception):
    pass


def _new(size: Any, dtype: Any = float) -> NDArray[Any]:
    shape = size if type(size) in (tuple, list) else (size,)
    if not all(type(n) in _INTEGERS and n > 0 for n in shape) or math.prod(map(int, shape)) < LEAST_DRAW:
        raise _Unusual
    return np.empty(shape, dtype)


def _real(value: Any) -> float:
    if type(value) not in _REALS or not math.isfinite(value):
        raise _Unusual
    return float(value)


def _uniform(generator: Any, /, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> NDArray[Any]:
    offset, scale, values = _real(low), _real(_real(high) - _real(low)), _new(size)
    Stream(generator._bit_generator).uniform(values, offset, scale)
    return values


def _normal(generator: Any, /, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> NDArray[Any]:
    loc, scale, values = _real(loc), _real(scale), _new(size)
    if math.copysign(1, scale) < 0:
        raise _Unusual
    stream, flat, one = Stream(generator._bit_generator), values.reshape(-1), np.random.RandomState.normal
    # NumPy keeps the second of a pair for its next call. So it draws the ends, until it has none in hand.
    position, flat[0] = stream.position, one(generator, loc, scale)
    if stream.position != position:
        flat = flat[1:]
        flat[0] = one(generator, loc, scale)
    stream.normal_pairs(flat[1:], loc, scale)
    if not flat.size % 2:
        flat[-1] = one(generator, loc, scale)
    return values


def _randint(generator: Any, /, low: Any, high: Any = None, size: Any = None) -> NDArray[Any]:
    low, high = (0, low) if high is None else (low, high)
    if type(low) not in _INTEGERS or type(high) not in _INTEGERS or _LONG.itemsize != 8:
        raise _Unusual
    least, reach = int(low), int(high) - int(low) - 1
    if not (0 < reach < 1 << 32 and abs(least) < 1 << 62):
        raise _Unusual
    values = _new(size, _LONG)
    Stream(generator._bit_generator).integers(values, least, reach)
    return values


def _shuffle(generator: Any, /, x: Any) -> NDArray[Any]:
    if type(x) is not np.ndarray or x.ndim != 1 or not LEAST_DRAW <= x.size < 1 << 32:
        raise _Unusual
    if not (x.flags.carray and x.itemsize == 8 and x.dtype.kind in "iufc"):
        raise _Unusual
    Stream(generator._bit_generator).shuffle(x)
    return x


def _permutation(generator: Any, /, x: Any) -> NDArray[Any]:
    if type(x) is int and LEAST_DRAW <= x < 1 << 32:
        return _shuffle(generator, np.arange(x, dtype=_LONG))
    raise _Unusual


def _weighted(generator: Any, count: int, size: Any, p: Any) -> Any:
    """Most of NumPy's time goes to checking the weights, by a compensated sum."""
    if type(p) is not np.ndarray or (p.dtype, p.shape) != (float, (count,)) or not 0 < count <= _MOST_WEIGHTS:
        raise _Unusual
    if not (size is None or (type(size) is int and size > 0)) or not 0 <= p[p.argmin()] <= p[p.argmax()] <= 1:
        raise _Unusual
    ends = p.cumsum()
    if abs(ends[-1] - 1) > _SURELY_ONE:
        raise _Unusual
    ends /= ends[-1]
    picks = ends.searchsorted(np.random.RandomState.random_sample(generator, size), "right")
    return int(picks) if size is None else picks.astype(_LONG, copy=False)


def _choice(generator: Any, /, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
    if type(a) not in (int, list, range, np.ndarray) or replace is not True:
        raise _Unusual
    items = None if type(a) is int else np.asarray(a)
    if items is not None and items.ndim != 1:
        raise _Unusual
    count = a if items is None else len(items)
    picks = _randint(generator, count, None, size) if p is None else _weighted(generator, count, size, p)
    return picks if items is None else items[picks]


#: Each function, and where it takes its size. None means that all its arguments are the size.
HOST_DRAWS: dict[str, tuple[Callable[..., Any], int | None]] = {
    # Adding -0.0 changes nothing, where adding 0.0 would change a -0.0.
    "randn": (lambda generator, /, *shape: _normal(generator, -0.0, 1.0, shape), None),
    "standard_normal": (lambda generator, /, size=None: _normal(generator, -0.0, 1.0, size), 0),
    "normal": (_normal, 2),
    "rand": (lambda generator, /, *shape: _uniform(generator, size=shape), None),
    "random": (lambda generator, /, size=None: _uniform(generator, size=size), 0),
    "random_sample": (lambda generator, /, size=None: _uniform(generator, size=size), 0),
    "uniform": (_uniform, 2),
    "randint": (_randint, 2),
    "permutation": (_permutation, 0),
    "shuffle": (_shuffle, 0),
    "choice": (_choice, 1),
}


@cache
def _matches_numpy() -> bool:
    """Compare short streams with the installed NumPy's, which a release or a compiler may have changed."""
    ours, theirs = np.random.RandomState(1), np.random.RandomState(1)
    stream, state = Stream(ours._bit_generator), ours._bit_generator.state["state"]
    if (stream.key, stream.position) != (state["key"].tobytes(), state["pos"]):  # so nothing may write to it
        return False
    # The products and the sums both round, so that a fused multiply-add would show.
    calls = {"uniform": (0.3, 1.7), "normal": (0.3, 1.7), "randint": (-3, 700), "permutation": ()}
    weights = np.arange(7) / 21
    if not np.array_equal(_choice(ours, 7, 99, p=weights), theirs.choice(7, 99, p=weights)):
        return False
    return all(
        HOST_DRAWS[name][0](ours, *args, LEAST_DRAW).tobytes()
        == getattr(theirs, name)(*args, LEAST_DRAW).tobytes()
        for name, args in calls.items()
    )


def draw_on_host(name: str, generator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What a `RandomState`'s method returns, or the array that it has shuffled. None leaves it to NumPy."""
    if type(generator._bit_generator) is not np.random.MT19937 or not _matches_numpy():
        return None
    try:
        return HOST_DRAWS[name][0](generator, *args, **kwargs)
    except (_Unusual, TypeError, OverflowError):
        return None
