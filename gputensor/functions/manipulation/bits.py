"""Packing bits into bytes, and unpacking them. Eight elements are handled at once, as one 64-bit word."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.core.rounding import ceil_div
from gputensor.dispatch.operands import ArrayLike, as_tensor
from gputensor.dispatch.registry import implements
from gputensor.tensor.buffer import TensorBuffer

_EACH_BYTE = 0x0101010101010101
# Words whose byte number i has only the bit that element i of eight is packed into.
_BITS = {"big": 0x0102040810204080, "little": 0x8040201008040201}


def _lines(a: TensorBuffer, axis: int | None) -> tuple[Any, int]:
    """The array with the axis last, and where that axis belongs."""
    lines: Any = a.reshape(-1) if axis is None or not a.ndim else a
    axis = normalize_axis_index(axis or 0, lines.ndim)
    return np.moveaxis(lines, axis, -1), axis


def _bits(bitorder: str) -> int:
    if bitorder not in _BITS:
        raise ValueError("'order' must be either 'little' or 'big'")
    return _BITS[bitorder]


def _fitted(lines: Any, length: int) -> Any:
    """Lines cut to a length, or extended to it with zeros."""
    if length <= lines.shape[-1]:
        return lines if length == lines.shape[-1] else lines[..., :length]
    return np.pad(lines, [(0, 0)] * (lines.ndim - 1) + [(0, length - lines.shape[-1])])


@implements(np.packbits)
def packbits(a: ArrayLike, /, axis: int | None = None, bitorder: str = "big") -> TensorBuffer:
    """Bytes whose bits say which elements are not zero."""
    lines, axis = _lines(as_tensor(a), axis)
    if lines.dtype.kind not in "biu":
        raise TypeError("Expected an input array of integer or boolean data type")
    # A bool may be stored as any byte, and the products below need 0 or 1.
    flags = _fitted(lines != 0, ceil_div(lines.shape[-1], 8) * 8)
    if flags._view.offset % 8 or not flags._view.layout.contiguous:
        flags = flags.copy()
    # The second product adds all eight bytes up in the highest.
    packed = (flags.view(np.uint64) * 0xFF & _bits(bitorder)) * _EACH_BYTE >> 56
    return np.moveaxis(packed, -1, axis).astype(np.uint8, "C")


@implements(np.unpackbits)
def unpackbits(
    a: ArrayLike, /, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> TensorBuffer:
    """The bits of bytes, one to an element."""
    lines, axis = _lines(as_tensor(a), axis)
    if lines.dtype != np.uint8:
        raise TypeError("Expected an input array of unsigned byte data type")
    total = 8 * lines.shape[-1]
    wanted = total if count is None else operator.index(count)
    if wanted < -total:
        raise ValueError("-count larger than number of elements")
    # Adding 0x7F carries into the top of each byte that has kept its bit.
    spread = lines.astype(np.uint64, "C") * _EACH_BYTE & _bits(bitorder)
    bits = (spread + 0x7F * _EACH_BYTE >> 7 & _EACH_BYTE).view(np.uint8)
    result = np.moveaxis(_fitted(bits, wanted + total if wanted < 0 else wanted), -1, axis)
    return result if result._view.layout.contiguous else result.copy()
