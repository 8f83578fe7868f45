"""The discrete cosine and sine transforms of types 1 to 4, as `scipy.fft` defines them.

Each is one FFT between two elementwise steps. Types 2 to 4 first put the even samples in order and the odd ones
in reverse, as in Makhoul, "A fast cosine transform in one and two dimensions" (1980). Their sine transforms are
the cosine ones with one side reversed, and every other sign changed on the other. Short lines take a matrix.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.core.dtypes import DType, transform_dtype
from gputensor.dispatch.operands import as_tensor, positions
from gputensor.functions.fft.transforms import by_pairs
from gputensor.tensor.buffer import TensorBuffer

# Up to this length, a product with the transform's matrix is quicker than three passes.
_LONGEST_MATRIX = 32
# Longer tables of factors are worked out on the device, and not kept.
_LONGEST_KEPT = 1 << 14
_ROOT_2 = math.sqrt(2)


def _factors(k: Any, dtype: DType, scale: float, step: float, first: float) -> Any:
    angles = k.astype(dtype) * (step * math.pi) + first * math.pi
    return scale * np.cos(angles) + 1j * scale * np.sin(angles)


@lru_cache(64)
def _kept_factors(count: int, dtype: DType, scale: float, step: float, first: float) -> NDArray[Any]:
    exact = _factors(np.arange(count), np.dtype(float), scale, step, first)
    return exact.astype(np.result_type(dtype, 1j))  # type: ignore[no-any-return]


def _turns(x: Any, count: int, scale: float, step: float, first: float = 0.0) -> Any:
    """`scale * exp(i pi (first + k * step))` for `count` values of k, in the precision of `x`."""
    if count <= _LONGEST_KEPT:
        return _kept_factors(count, x.dtype, scale, step, first)
    return _factors(positions((count,), x), x.dtype, scale, step, first)


def _joined(like: Any, first: Any, second: Any) -> Any:
    lines = np.empty_like(like)
    lines[..., : first.shape[-1]], lines[..., first.shape[-1] :] = first, second
    return lines


def _dealt(x: Any, negates: bool) -> Any:
    """The even samples, and then the odd ones in reverse."""
    odd = x[..., 1::2][..., ::-1]
    return _joined(x, x[..., ::2], -odd if negates else odd)


def _interleaved(like: Any, even: Any, odd: Any) -> Any:
    lines = np.empty_like(like)
    lines[..., ::2], lines[..., 1::2] = even, odd
    return lines


def _end_scaled(x: Any, place: int, factor: float) -> Any:
    return np.where(positions(x.shape[-1:], x) == place, x * factor, x)


def _type_1(x: Any, is_sine: bool, scale: float, orthogonalize: bool) -> Any:
    n = x.shape[-1]
    if is_sine:
        spectrum = np.fft.rfft(x, 2 * (n + 1))[..., 1:-1]
        return (spectrum * _turns(x, n, -2 * scale, -1 / (n + 1), -1 / (n + 1))).imag.copy("K")
    inner = _ROOT_2 if orthogonalize else 2
    y = np.fft.rfft(by_pairs(x, 2 * (n - 1), x.ndim - 1, inner), 2 * (n - 1)).real * scale
    return by_pairs(y, 2 * (n - 1), x.ndim - 1, 2 / inner) if orthogonalize else y


def _type_2(x: Any, is_sine: bool, scale: float, orthogonalize: bool) -> Any:
    n = x.shape[-1]
    half = np.fft.rfft(_dealt(x, is_sine)) * _turns(x, n // 2 + 1, 2 * scale, -0.5 / n)
    low, high = _end_scaled(half.real, 0, 1 / _ROOT_2) if orthogonalize else half.real, -half.imag[..., 1 : (n + 1) // 2]
    return _joined(x, high, low[..., ::-1]) if is_sine else _joined(x, low, high[..., ::-1])


def _type_3(x: Any, is_sine: bool, scale: float, orthogonalize: bool) -> Any:
    n = x.shape[-1]
    half, given = n // 2 + 1, x[..., ::-1] if is_sine else x
    low = _end_scaled(given[..., :half], 0, _ROOT_2) if orthogonalize else given[..., :half]
    spectrum = np.empty_like(x, np.result_type(x.dtype, 1j), shape=low.shape)
    turns = _turns(x, half, scale, 0.5 / n)
    spectrum[..., :1] = low[..., :1] * scale
    spectrum[..., 1:] = (low[..., 1:] - 1j * given[..., :-half:-1]) * turns[1:]
    dealt = np.fft.irfft(spectrum, n, norm="forward")
    odd = dealt[..., : (n - 1) // 2 : -1]
    return _interleaved(x, dealt[..., : (n + 1) // 2], -odd if is_sine else odd)


def _type_4(x: Any, is_sine: bool, scale: float, orthogonalize: bool) -> Any:
    n, given = x.shape[-1], x[..., ::-1] if is_sine else x
    if n % 2:
        spectrum = np.fft.fft(_dealt(given, True) * _turns(x, n, 1.0, -1 / n))
        y = (spectrum * _turns(x, n, 2 * scale, -0.5 / n, -0.25 / n)).real
        return np.where(positions((n,), x) % 2 == 1, -y, y) if is_sine else y.copy("K")
    pairs = (given[..., ::2] + 1j * given[..., ::-2]) * _turns(x, n // 2, 1.0, -1 / n, -0.25 / n)
    spectrum = np.fft.fft(pairs) * _turns(x, n // 2, 2 * scale, -1 / n)
    odd = spectrum.imag[..., ::-1]
    return _interleaved(x, spectrum.real, odd if is_sine else -odd)


_TYPES: dict[int, Callable[[Any, bool, float, bool], Any]] = {1: _type_1, 2: _type_2, 3: _type_3, 4: _type_4}


@lru_cache(64)
def _matrix(n: int, dtype: DType, type: int, is_sine: bool, scale: float, orthogonalize: bool) -> NDArray[Any]:
    """A row for each sample."""
    rows = _TYPES[type](as_tensor(np.eye(n)), is_sine, scale, orthogonalize)
    return np.array(rows, dtype)


def _along_last(x: Any, type: int, is_sine: bool, scale: float, orthogonalize: bool) -> Any:
    if x.shape[-1] <= _LONGEST_MATRIX:
        return x @ _matrix(x.shape[-1], x.dtype, type, is_sine, scale, orthogonalize)
    return _TYPES[type](x, is_sine, scale, orthogonalize)


def cosine_transform(
    a: TensorBuffer, type: int, is_sine: bool, lengths: list[int], axes: list[int], norm: str, orthogonalize: bool
) -> Any:
    """A forward transform of these lengths along these axes, which are all valid. `norm` is as for `np.fft`."""
    x: Any = as_tensor(a, transform_dtype(a.dtype))
    if x.dtype.kind == "c":
        parts = [cosine_transform(each, type, is_sine, lengths, axes, norm, orthogonalize) for each in (x.real, x.imag)]
        result = np.empty_like(parts[0], x.dtype)
        result.real[...], result.imag[...] = parts
        return result
    for n, axis in zip(lengths, axes, strict=True):
        lines = np.moveaxis(x, axis, -1)[..., :n]
        if lines.shape[-1] < n:
            lines = np.pad(lines, [*[(0, 0)] * (x.ndim - 1), (0, n - lines.shape[-1])])
        period = 2 * (n + (type == 1) * (1 if is_sine else -1))
        scale = {"backward": 1.0, "ortho": period**-0.5, "forward": 1 / period}[norm]
        x = np.moveaxis(_along_last(lines, type, is_sine, scale, orthogonalize), -1, axis)
    return x
