"""Random bits from Philox4x32-10, as operations on positions. `kernels_cl/random.cl` explains them.

The functions here are the kernels' twins in NumPy, which the host runs. Each ends with the operands
`position`, `low`, `high` and `key`: the elements' flat indices, the halves of the counter, and the key.
"""

from collections.abc import Callable
from string import ascii_lowercase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.core.operation import Op

_LOW_HALF = np.uint64(0xFFFFFFFF)
_MULTIPLIERS = np.array([[0xD2511F53], [0xCD9E8D57]], np.uint64)
_KEY_STEPS = np.arange(10, dtype=np.uint32)[:, None, None] * np.array([[0x9E3779B9], [0xBB67AE85]], np.uint32)
# Blocks made at a time, so that ten rounds over them stay in the cache.
_BATCH = 1 << 13


def blocks(numbers: NDArray[np.int64], low: Any, high: Any, key: Any) -> NDArray[np.uint64]:
    """The two halves of each of these blocks, which are counted from the counter."""
    keys = _KEY_STEPS + np.array([[key & _LOW_HALF], [key >> 32]], np.uint32)
    counters = np.empty((numbers.size, 2), "<u8")
    counters[:, 0], counters[:, 1] = numbers.astype(np.uint64) + low, high
    for start in range(0, numbers.size, _BATCH):
        words = counters[start : start + _BATCH].view("<u4").T
        even, odd = np.array(words[::2], np.uint64, order="C"), words[1::2]
        for round_key in keys:
            products = (even * _MULTIPLIERS)[::-1]
            even, odd = (products >> 32) ^ odd ^ round_key, products & _LOW_HALF
        words[::2], words[1::2] = even, odd
    return counters


def _words(itemsize: int, position: NDArray[np.int64], *stream: Any) -> NDArray[Any]:
    """The 4-byte or 8-byte words at these positions of the stream."""
    per_block, dtype = 16 // itemsize, f"<u{itemsize}"
    count = position.max() // per_block + 1
    if count <= position.size:
        return blocks(np.arange(count), *stream).view(dtype).ravel()[position]
    flat = position.ravel()
    words = blocks(flat // per_block, *stream).view(dtype)
    return words[np.arange(flat.size), flat % per_block].reshape(position.shape)


def until_accepted(attempt: Callable[..., tuple[NDArray[Any], NDArray[np.bool_]]], *operands: Any) -> Any:
    """Run `attempt`, which returns values and which of them are rejected, on the rejected until none is."""
    *arrays, low, high, key = operands
    shape = arrays[-1].shape
    arrays = [np.broadcast_to(array, shape).ravel() for array in arrays]
    result, rejected = attempt(*arrays, low, high, key)
    places = np.flatnonzero(rejected)
    while places.size:
        high = high + np.uint64(1)
        result[places], rejected = attempt(*(array[places] for array in arrays), low, high, key)
        places = places[rejected]
    return result.reshape(shape)


def _upper_product(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    if a.itemsize == 4:
        return (a.astype(np.uint64) * b >> 32).astype(np.uint32)
    a0, a1, b0, b1 = a & _LOW_HALF, a >> 32, b & _LOW_HALF, b >> 32
    middle = a1 * b0 + (a0 * b0 >> 32)
    return a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & _LOW_HALF) >> 32)


def _attempt_bounded(span: NDArray[Any], *stream: Any) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    words = _words(span.itemsize, *stream)
    return np.where(span == 0, words, _upper_product(words, span)), words * span < -span % np.maximum(span, 1)


def _bounded(*operands: Any) -> Any:
    return until_accepted(_attempt_bounded, *operands)


def _uniform(unit: Any, *stream: Any) -> Any:
    spare = 8 * unit.itemsize - np.finfo(unit.dtype).nmant - 1
    return unit * (_words(unit.itemsize, *stream) >> spare).astype(unit.dtype)


def _normal(scale: Any, position: NDArray[np.int64], *stream: Any) -> Any:
    pairs = _words(scale.itemsize, np.arange((position.max() | 1) + 1), *stream).reshape(-1, 2)
    fractions = (pairs.astype(scale.dtype) + 0.5) * 2.0 ** (-8 * scale.itemsize)
    radius, angle = np.sqrt(0 - 2 * np.log(fractions[:, 0])), 2 * np.pi * fractions[:, 1]
    return scale * np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).ravel()[position]


def random_op(name: str, twin: Callable[..., Any], kind: str, parameters: int = 1) -> Op:
    """The operation that calls a function of `random.cl` on some parameters and the stream."""
    call = f"F({name})({', '.join(ascii_lowercase[: parameters + 4])})"
    return Op(name, twin, {kind: call}, {kind: "random.cl"}, costly=True)


#: Unsigned integers below a span, or any if that is 0.
BOUNDED = random_op("bounded", _bounded, "u")
#: Whole numbers that fill the significand, times a unit.
UNIFORM = random_op("uniform", _uniform, "f")
#: Normal variates times a scale.
NORMAL = random_op("normal", _normal, "f")
