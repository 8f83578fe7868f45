"""Which calls to NumPy's generators run as kernels, with NumPy's exact numbers and its state afterwards.

Each function here has the parameters of the method that it is named after, and returns a `_Request`. Whatever
is unusual or wrong raises `Uncertain`, before the state has changed. NumPy then draws it, or reports it.
"""

import math
import operator
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gputensor.autograd.rules import is_tracked
from gputensor.backends.primitives.streams import Method, Sampler
from gputensor.core.config import config
from gputensor.core.device import Device
from gputensor.core.dtypes import FLOAT32, FLOAT64
from gputensor.dispatch.operands import own
from gputensor.engine import savings, thrift
from gputensor.engine.evaluate import fetch
from gputensor.engine.layout import contiguous
from gputensor.engine.route import runs_on_host
from gputensor.engine.storage import View
from gputensor.functions.creation.destination import Destination
from gputensor.functions.random.bit_streams import drawn
from gputensor.functions.random.ziggurat import Uncertain, layers_of
from gputensor.tensor.buffer import TensorBuffer

# Both are multiples of `min_device_size`. A draw under 2**18 values does not repay its launches and waits.
_LEAST_DRAW = 4
# A sampler takes about as long to compile as NumPy takes over 2**24 values. So it stays with NumPy until the
# program has asked for that many. That changes neither the bits nor where they end up.
_WORTH_COMPILING = 256
# A check takes this many values from this seed, among which each ziggurat has some from its tail.
_CHECK_SIZE, _CHECK_SEED = 1 << 14, 1
_INTEGERS = (int, np.integer)
_ACCOUNT = thrift.Account()

#: For each kind of sampler, how many values large draws have asked for.
_asked: Counter[Any] = Counter()
#: For each kind of sampler and back end, whether the kernels have given the installed NumPy's numbers.
_verdicts: dict[Any, bool] = {}
#: Large draws take turns, so that two threads with one generator do not both work out the same values.
_turn = threading.RLock()


class _Request(NamedTuple):
    sampler: Sampler
    size: Any
    out: Any = None
    #: The offset and the scale, where either is an array. The sampler then has neither.
    arrays: tuple[Any, ...] = ()
    #: Whether NumPy allows a negative scale.
    may_flip: bool = False


def _real(value: Any) -> Any:
    """A parameter as a float or an array of float64."""
    if type(value) in (list, tuple):
        value = np.asarray(value)
    if type(value) in (np.ndarray, TensorBuffer) or isinstance(value, np.generic):
        if not np.can_cast(value.dtype, FLOAT64) or is_tracked(value):
            raise Uncertain
        return value.astype(FLOAT64, copy=False) if value.ndim else float(value)
    if type(value) not in (float, int):
        raise Uncertain
    return float(value)


def _floats(method: Method, size: Any, dtype: Any = FLOAT64, out: Any = None) -> _Request:
    if (dtype := np.dtype(dtype)) not in (FLOAT32, FLOAT64):
        raise Uncertain
    # Adding -0.0 changes nothing, where adding 0.0 would change a -0.0.
    return _Request(Sampler(method, 8 * dtype.itemsize, dtype, -0.0, 1.0), size, out=out)


def _stretched(method: Method, offset: Any, scale: Any, size: Any, may_flip: bool = False) -> _Request:
    request = _floats(method, size)._replace(may_flip=may_flip)
    if type(offset) is type(scale) is float:
        return request._replace(sampler=request.sampler._replace(offset=offset, scale=scale))
    return request._replace(arrays=(offset, scale))


def _has_plain_parameters(request: _Request) -> bool:
    """Whether NumPy accepts them, and they can make no NaN, whose bits might differ on a device."""
    if request.sampler.dtype.kind != "f":
        return True
    offset, scale = request.arrays or (request.sampler.offset, request.sampler.scale)
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(offset).all() and np.isfinite(scale).all()
        return bool(is_finite and (request.may_flip or not np.signbit(scale).any()))


def _bounded(low: Any, high: Any, size: Any, dtype: Any, endpoint: bool, method: Method) -> _Request:
    low, high = (0, low) if high is None else (low, high)
    if not all(isinstance(each, _INTEGERS) or getattr(each, "shape", None) == () for each in (low, high)):
        raise Uncertain  # with arrays of bounds, each value reads the stream in its own way
    low, high, dtype = operator.index(low), operator.index(high) - (not endpoint), np.dtype(dtype)
    if dtype.kind not in "biu" or not dtype.isnative:
        raise Uncertain
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not least <= low < high <= most:
        raise Uncertain
    reach, offset = high - low, low % 2**64
    bits = 1 if dtype.kind == "b" else min(8 * dtype.itemsize, 32 if reach < 2**32 else 64)
    if method is Method.MASKED or reach == 2**bits - 1:
        return _Request(Sampler(Method.MASKED, bits, dtype, offset, 2 ** reach.bit_length() - 1, reach), size)
    return _Request(Sampler(method, bits, dtype, offset, reach + 1, 2**bits % (reach + 1)), size)


def _random(size: Any = None, dtype: Any = FLOAT64, out: Any = None) -> _Request:
    return _floats(Method.UNIFORM, size, dtype, out)


def _uniform(may_flip: bool, /, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> _Request:
    low, high = _real(low), _real(high)
    return _stretched(Method.UNIFORM, low, high - low, size, may_flip)


def _integers(
    low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: Any = False
) -> _Request:
    return _bounded(low, high, size, dtype, bool(endpoint), Method.SCALED)


def _standard_normal(size: Any = None, dtype: Any = FLOAT64, out: Any = None) -> _Request:
    return _floats(Method.NORMAL, size, dtype, out)


def _normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> _Request:
    return _stretched(Method.NORMAL, _real(loc), _real(scale), size)


def _standard_exponential(
    size: Any = None, dtype: Any = FLOAT64, method: Any = "zig", out: Any = None
) -> _Request:
    if method != "zig":  # the other takes a logarithm for every value
        raise Uncertain
    return _floats(Method.EXPONENTIAL, size, dtype, out)


def _exponential(scale: Any = 1.0, size: Any = None) -> _Request:
    return _stretched(Method.EXPONENTIAL, -0.0, _real(scale), size)


def _random_sample(size: Any = None) -> _Request:
    return _floats(Method.UNIFORM, size)


def _rand(*shape: Any) -> _Request:
    return _floats(Method.UNIFORM, shape)


def _randint(low: Any, high: Any = None, size: Any = None, dtype: Any = "long") -> _Request:
    return _bounded(low, high, size, "long" if dtype is int else dtype, False, Method.MASKED)


class Draw(NamedTuple):
    """One of NumPy's methods that has kernels."""

    request: Callable[..., _Request]
    #: Where `size` is among its arguments. None if they all are the size.
    size_place: int | None
    #: Arguments for its check whose product and sum both round, so that a fused multiply-add would show.
    awkward: tuple[float, ...] = ()


#: By the name of each class, so that this module need not import `numpy.random`.
DRAWS: dict[str, dict[str, Draw]] = {
    "Generator": {
        "random": Draw(_random, 0),
        "uniform": Draw(partial(_uniform, False), 2, (0.3, 1.7)),
        "integers": Draw(_integers, 2),
        "standard_normal": Draw(_standard_normal, 0),
        "normal": Draw(_normal, 2, (0.3, 1.7)),
        "standard_exponential": Draw(_standard_exponential, 0),
        "exponential": Draw(_exponential, 1, (1.7,)),
    },
    "RandomState": {
        "rand": Draw(_rand, None),
        "random": Draw(_random_sample, 0),
        "random_sample": Draw(_random_sample, 0),
        "uniform": Draw(partial(_uniform, True), 2, (0.3, 1.7)),
        "randint": Draw(_randint, 2),
    },
}


def _bit_generator(owner: type) -> Any:
    """The class of bit generator whose stream the kernels make."""
    return np.random.PCG64 if owner is np.random.Generator else np.random.MT19937


def _shape_of(request: _Request) -> tuple[int, ...]:
    size, out, shapes = request.size, request.out, [np.shape(each) for each in request.arrays]
    if size is None:
        shape = np.broadcast_shapes(*shapes) if out is None else out.shape
    else:
        shape = tuple(size) if type(size) in (tuple, list) else (size,)
    if not all(isinstance(n, _INTEGERS) and type(n) is not bool and n > 0 for n in shape):
        raise Uncertain
    if np.broadcast_shapes(shape, *shapes) != shape:
        raise Uncertain
    if out is not None:
        is_fit = out.shape == shape and out.dtype == request.sampler.dtype and out.flags.c_contiguous
        if not (is_fit and out.flags.writeable) or is_tracked(out):
            raise Uncertain
    return tuple(map(int, shape))


def _with_layers(sampler: Sampler) -> Sampler:
    return (
        sampler._replace(layers=layers_of(sampler.method, sampler.dtype)) if sampler.is_ziggurat else sampler
    )


def _matches_numpy(owner: type, name: str, sampler: Sampler, home: Device | None, work: int) -> bool:
    """Compare a short stream with the installed NumPy's, which a release or a compiler may have changed."""
    draw, bits = DRAWS[owner.__name__][name], _bit_generator(owner)(_CHECK_SEED)
    generator, dtype = owner(bits), sampler.dtype
    args: tuple[Any, ...] = (_CHECK_SIZE,) if draw.size_place is None else draw.awkward
    kwargs: dict[str, Any] = {} if draw.size_place is None else {"size": _CHECK_SIZE}
    if dtype.kind != "f":  # a range that has the same kernels, and rejects often if it does at all
        low, eighths = -(2 ** (sampler.unit_bits - 1)) * (dtype.kind == "i"), 8
        if sampler.sifts or sampler.method is Method.SCALED:
            eighths = 5 if sampler.sifts else 4
        args = low, low + (eighths << sampler.unit_bits) // 8
    if dtype != FLOAT64:
        kwargs["dtype"] = dtype
    generator.bytes(4)  # which leaves half a word
    try:
        sampler = _with_layers(draw.request(*args, **kwargs).sampler)
        ours, state = drawn(bits.state, sampler, _CHECK_SIZE, home, work)
    except Uncertain:
        return False
    theirs = getattr(generator, name)(*args, **kwargs)
    return fetch(ours).tobytes() == theirs.tobytes() and _is_same(bits.state, state)


def _is_same(a: Any, b: Any) -> bool:
    if type(a) is dict:
        return all(_is_same(a[key], b[key]) for key in a)
    return np.array_equal(a, b) if type(a) is np.ndarray else bool(a == b)


def _in_kernels(owner: type, name: str, bits: Any, request: _Request, to: Destination, shape: Any) -> Any:
    sampler, count = request.sampler, math.prod(shape)
    kind = owner, sampler.method, sampler.unit_bits, sampler.dtype, sampler.sifts
    _asked[kind] += count
    if _asked[kind] < _WORTH_COMPILING * config.min_device_size:
        raise Uncertain
    if runs_on_host((), count, to.home) or not to.computes_in(FLOAT64) or not _has_plain_parameters(request):
        raise Uncertain
    to.check_fits(count, sampler.dtype)
    if (key := (kind, name, to.home)) not in _verdicts:
        _verdicts[key] = _matches_numpy(owner, name, sampler, to.home, count)
    if not _verdicts[key]:
        raise Uncertain
    # The generator's lock is held to read its state and to replace that, but not between. A CommandBuffer's
    # run draws with the engine's lock held, so to wait for that lock with the generator's could deadlock.
    with _turn:
        with bits.lock:
            before = bits.state
        values, after = drawn(before, _with_layers(sampler), count, to.home, count)
        with bits.lock:
            if not _is_same(bits.state, before):  # another thread has drawn meanwhile
                raise Uncertain
            bits.state = after
    return own(View(values.storage, values.dtype, contiguous(shape)))


def may_be_large(size: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """A quick look at a call's `size`, or else at its arrays, so that a small call loses no time."""
    if type(size) is tuple or type(size) is list:
        count = 1
        for length in size:
            count *= int(length) if isinstance(length, _INTEGERS) else 0
    elif size is None:
        count = 1
        for each in (*args, *kwargs.values()) if kwargs else args:
            if type(each) is TensorBuffer or type(each) is np.ndarray:
                count *= each.size
    else:
        count = int(size) if isinstance(size, _INTEGERS) else 0
    return count > 1 and count >= _LEAST_DRAW * config.min_device_size


def draw_in_kernels(
    owner: type, name: str, bits: Any, args: tuple[Any, ...], kwargs: dict[str, Any], like: Any
) -> TensorBuffer | None:
    """What the method `name` of `owner(bits)` returns, on the device of `like`. None leaves it to NumPy."""
    if type(bits) is not _bit_generator(owner) or config.requires_grad:
        return None
    try:
        with np.errstate(all="ignore"):
            request = DRAWS[owner.__name__][name].request(*args, **kwargs)
        if request.out is not None and type(request.out) is not TensorBuffer:
            return None
        shape = _shape_of(request)
    except (Uncertain, TypeError, ValueError, OverflowError):
        return None
    if math.prod(shape) < _LEAST_DRAW * config.min_device_size:
        return None
    saving = math.prod(shape) * (savings.REJECTING_DRAW if request.sampler.is_ziggurat else savings.DRAW)
    try:
        to = Destination(like=like)
        values: TensorBuffer = thrift.weighed(
            _ACCOUNT, saving, None, _in_kernels, owner, name, bits, request, to, shape
        )
    except Uncertain:
        return None
    if request.out is not None:
        request.out[...] = values
        return request.out
    if request.arrays:
        offset, scale = request.arrays
        with np.errstate(all="ignore"):
            return offset + scale * values
    return values
