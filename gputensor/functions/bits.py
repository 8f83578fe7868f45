"""Packing bits into bytes, and unpacking them."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.functions.operands import ArrayLike, as_tensor
from gputensor.functions.positional import coordinate, part, replaced, reshaped
from gputensor.functions.registry import implements
from gputensor.tensor.buffer import TensorBuffer


def _line(a: TensorBuffer, axis: int | None) -> tuple[TensorBuffer, int]:
    a = a.reshape(-1) if axis is None or not a.ndim else a
    return a, normalize_axis_index(axis or 0, a.ndim)


def _shift(bit: Any, bitorder: str) -> Any:
    """How far from a byte's lowest bit its bit number `bit` lies."""
    if bitorder not in ("big", "little"):
        raise ValueError("'order' must be either 'little' or 'big'")
    return 7 - bit if bitorder == "big" else bit


def _fitted(a: TensorBuffer, axis: int, length: int) -> TensorBuffer:
    """An axis cut to a length, or extended to it with zeros."""
    if length <= a.shape[axis]:
        return part(a, axis, None, length)
    return np.pad(a, [(0, length - n if other == axis else 0) for other, n in enumerate(a.shape)])


@implements(np.packbits)
def packbits(a: ArrayLike, /, axis: int | None = None, bitorder: str = "big") -> TensorBuffer:
    """Bytes whose bits say which elements are not zero."""
    a, axis = _line(as_tensor(a), axis)
    if a.dtype.kind not in "biu":
        raise TypeError("Expected an input array of integer or boolean data type")
    flags = _fitted(as_tensor(a, np.bool_), axis, -(-a.shape[axis] // 8) * 8)
    bits = [part(flags, axis, bit, None, 8) * np.uint8(1 << _shift(bit, bitorder)) for bit in range(8)]
    return sum(bits[1:], bits[0])


@implements(np.unpackbits)
def unpackbits(
    a: ArrayLike, /, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> TensorBuffer:
    """The bits of bytes, one to an element."""
    a, axis = _line(as_tensor(a), axis)
    if a.dtype != np.uint8:
        raise TypeError("Expected an input array of unsigned byte data type")
    total = 8 * a.shape[axis]
    wanted = total if count is None else operator.index(count)
    if wanted < -total:
        raise ValueError("-count larger than number of elements")
    numbers = coordinate((*a.shape[: axis + 1], 8, *a.shape[axis + 1 :]), axis + 1, a).astype(np.uint8)
    bits = (a[(*[slice(None)] * (axis + 1), None)] >> _shift(numbers, bitorder)) & 1
    bits = reshaped(bits._view, replaced(a.shape, axis, total))
    if count is None:
        return bits
    fitted = _fitted(bits, axis, wanted + total if wanted < 0 else wanted)
    return reshaped(fitted._view, fitted.shape)
