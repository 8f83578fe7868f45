"""The discrete cosine and sine transforms of types 1 to 4, as `scipy.fft` defines them.

Each is one FFT between two weighted gathers. The first fuses into the FFT's loads, and the second into
whatever reads the result. Types 2 and 3, and type 4 of an odd length, put the even samples in order and the
odd ones in reverse, as in Makhoul, "A fast cosine transform in one and two dimensions" (1980). Their sine
transforms are the cosine ones with one side reversed, and every other sign changed on the other. Short lines
take a matrix instead.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.base import TABLE_CACHES, Backend
from gputensor.backends.primitives.fft import Kind
from gputensor.core.dtypes import FLOAT64, INT32, DType, transform_dtype
from gputensor.dispatch.operands import as_tensor, own, positions
from gputensor.engine import recording
from gputensor.engine.lock import lock
from gputensor.engine.recipes import repeatable
from gputensor.engine.route import route
from gputensor.functions.fft.transforms import transform
from gputensor.functions.indexing.selection import Index, Pick
from gputensor.functions.manipulation.positional import along, part
from gputensor.functions.math.elementwise import parts_of
from gputensor.tensor.buffer import TensorBuffer

# Up to this length, a product with the transform's matrix is quicker.
_LONGEST_MATRIX = 64
# The tables of a longer line are formulas, which take no memory.
_LONGEST_KEPT = 1 << 15
_ROOT_2 = math.sqrt(2)


class _Request(NamedTuple):
    n: int
    type: int
    is_sine: bool
    scale: float
    orthogonalize: bool


class _Gather(NamedTuple):
    """The elements of a line at some places, each times a weight. None is every place, or a weight of 1."""

    places: Any
    weights: Any


class _Method(NamedTuple):
    #: What is added up to make the FFT's input.
    inputs: list[_Gather]
    kind: Kind
    length: int
    #: The result is the real part of this.
    output: _Gather


def _turns(numerators: Any, denominator: int, real: DType) -> Any:
    """`exp(i pi numerators / denominator)`."""
    angles = numerators.astype(real) * (math.pi / denominator)
    return np.cos(angles) + 1j * np.sin(angles)


def _dealt(k: Any, n: int) -> Any:
    """The even places in order, and then the odd ones in reverse."""
    return np.minimum(2 * k, 2 * (n - k) - 1)


def _alternating(k: Any, real: DType) -> Any:
    return (1 - k % 2 * 2).astype(real)


def _root_2_at(is_end: Any, power: int, real: DType) -> Any:
    return np.where(is_end, real.type(_ROOT_2**power), real.type(1))


def _type_1(request: _Request, k: Any, real: DType) -> _Method:
    """The mirror image of a signal only doubles one part of its spectrum, so zeros can stand in its place."""
    n, _, is_sine, scale, orthogonalize = request
    if is_sine:
        output = _Gather(k + 1, _turns(k + 1, -(n + 1), real) * (2j * scale))
        return _Method([_Gather(None, None)], "rfft", 2 * (n + 1), output)
    is_end = (k == 0) | (k == n - 1)
    output = _Gather(None, _root_2_at(is_end, -orthogonalize, real) * (2 * scale))
    return _Method([_Gather(None, _root_2_at(is_end, orthogonalize - 2, real))], "rfft", 2 * (n - 1), output)


def _type_2(request: _Request, k: Any, real: DType) -> _Method:
    n, _, is_sine, scale, orthogonalize = request
    places, bins = _dealt(k, n), n - 1 - k if is_sine else k
    weights = _turns(np.where(2 * bins > n, bins, -bins), 2 * n, real) * _root_2_at(
        bins == 0, -orthogonalize, real
    )
    output = _Gather(np.minimum(bins, n - bins), weights * (2 * scale))
    return _Method([_Gather(places, _alternating(places, real) if is_sine else None)], "rfft", n, output)


def _type_3(request: _Request, k: Any, real: DType) -> _Method:
    """The inverse of a Hermitian spectrum is the Hartley transform of its real part less its imaginary part.

    That takes half the gathers of an inverse FFT, which reads each bin twice.
    """
    n, _, is_sine, scale, orthogonalize = request
    angles = k.astype(real) * (math.pi / (2 * n))
    cosines, sines = np.cos(angles), np.sin(angles)
    mirrored = np.minimum(n - k, n - 1)
    inputs = [
        _Gather(n - 1 - k if is_sine else None, (cosines - sines) * _root_2_at(k == 0, orthogonalize, real)),
        _Gather(n - 1 - mirrored if is_sine else mirrored, (cosines + sines) * (k > 0)),
    ]
    bins = np.where(k % 2 == 0, k // 2, n - 1 - k // 2)
    weights = (1 + 1j * _alternating(k, real)) * scale
    weights = weights * _alternating(k, real) if is_sine else weights
    return _Method(inputs, "rfft", n, _Gather(np.minimum(bins, n - bins), weights))


def _type_4(request: _Request, k: Any, real: DType) -> _Method:
    """An even length takes its samples in pairs, as a complex line of half the length."""
    n, _, is_sine, scale, _ = request
    if n % 2:
        places = _dealt(k, n)
        terms = [(places, _turns(k, -n, real) * _alternating(places, real))]
        bins, weights = None, _turns(2 * k + 1, -4 * n, real)
    else:
        pairs = k[: n // 2]
        factors = _turns(4 * pairs + 1, -4 * n, real)
        terms = [(2 * pairs, factors), (n - 1 - 2 * pairs, factors * 1j)]
        bins = np.where(k % 2 == 0, k, n - 1 - k) // 2
        weights = _turns(bins - k % 2 * (n // 2), -n, real)
    inputs = [_Gather(n - 1 - places if is_sine else places, factors) for places, factors in terms]
    weights = weights * _alternating(k, real) if is_sine else weights
    return _Method(inputs, "fft", n if n % 2 else n // 2, _Gather(bins, weights * (2 * scale)))


def _method(request: _Request, k: Any, real: DType) -> _Method:
    """`k` counts the samples. An ndarray gives tables, and our array gives formulas."""
    return (_type_1, _type_2, _type_3, _type_4)[request.type - 1](request, k, real)


@lru_cache(64)
def _kept_method(request: _Request, real: DType, backend: Backend) -> _Method:
    """With tables in a back end's memory, which are worked out in double precision and rounded once."""

    def table(values: Any) -> Any:
        if values is None:
            return None
        dtype = (
            INT32
            if values.dtype.kind == "i"
            else np.result_type(real, 1j)
            if values.dtype.kind == "c"
            else real
        )
        with recording.acting_for(None):
            view = backend.empty(values.shape, dtype)
            backend.upload(view, values.astype(dtype))
        return own(view)

    inputs, kind, length, output = _method(request, np.arange(request.n), FLOAT64)
    return _Method(
        [_Gather(*map(table, each)) for each in inputs], kind, length, _Gather(*map(table, output))
    )


TABLE_CACHES.append(_kept_method.cache_clear)


def _gathered(x: Any, axis: int, gather: _Gather) -> Any:
    """The places are all in range, so unlike `np.take` this checks nothing."""
    if gather.places is not None:
        shape, strides = x.shape, x._view.layout.strides
        rest = x._view.strided(shape[:axis] + shape[axis + 1 :], strides[:axis] + strides[axis + 1 :])
        index = Index(gather.places._view, shape[axis], strides[axis])
        x = own(Pick(rest, [index], gather.places.shape, axis).read())
    return x if gather.weights is None else x * along(gather.weights, axis, x.ndim)


@repeatable
def _by_fft(x: Any, axis: int, method: _Method) -> Any:
    first, *others = (_gathered(x, axis, each) for each in method.inputs)
    y = _gathered(transform(method.kind, sum(others, first), method.length, axis, None), axis, method.output)
    return parts_of(y)[0]


@lru_cache(64)
def _matrix(request: _Request, real: DType) -> NDArray[Any]:
    """A row for each sample."""
    n, type, is_sine, scale, orthogonalize = request
    shifts = ((1, 1) if is_sine else (0, 0), (0.5, is_sine), (is_sine, 0.5), (0.5, 0.5))[type - 1]
    samples, bins = np.arange(n)[:, None] + shifts[0], np.arange(n) + shifts[1]
    period = n + (type == 1) * (1 if is_sine else -1)
    entries = (np.sin if is_sine else np.cos)(samples * bins % (2 * period) * (np.pi / period)) * (2 * scale)
    entries *= np.where(samples % period == 0, _ROOT_2 ** (orthogonalize - 2), 1)
    entries *= np.where(bins % period == 0, _ROOT_2**-orthogonalize, 1)
    return entries.astype(real)  # type: ignore[no-any-return]


def _along_axis(x: Any, axis: int, request: _Request) -> Any:
    n = request.n
    x = part(x, axis, None, n)
    if n <= _LONGEST_MATRIX:
        return np.moveaxis(np.moveaxis(x, axis, -1) @ _matrix(request, x.dtype)[: x.shape[axis]], -1, axis)
    if x.shape[axis] < n:
        x = np.pad(x, [(0, n - length if each == axis else 0) for each, length in enumerate(x.shape)])
    if n > _LONGEST_KEPT:
        return _by_fft(x, axis, _method(request, positions((n,), x), x.dtype))
    backend = route((x._view,), x.size)
    with lock:
        method = _kept_method(request, x.dtype, backend)
    return _by_fft(x, axis, method)


def cosine_transform(
    a: TensorBuffer,
    type: int,
    is_sine: bool,
    lengths: list[int],
    axes: list[int],
    norm: str,
    orthogonalize: bool,
) -> Any:
    """A forward transform of these lengths along these axes, which are valid. `norm` is as for `np.fft`."""
    x: Any = as_tensor(a, transform_dtype(a.dtype))
    if x.dtype.kind == "c":
        parts = [
            cosine_transform(each, type, is_sine, lengths, axes, norm, orthogonalize)
            for each in (x.real, x.imag)
        ]
        result = np.empty_like(parts[0], x.dtype)
        result.real[...], result.imag[...] = parts
        return result
    for n, axis in zip(lengths, axes, strict=True):
        period = 2 * (n + (type == 1) * (1 if is_sine else -1))
        scale = {"backward": 1.0, "ortho": period**-0.5, "forward": 1 / period}[norm]
        x = _along_axis(x, axis, _Request(n, type, is_sine, scale, orthogonalize))
    return x
