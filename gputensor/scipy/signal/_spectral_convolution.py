"""Convolution by FFTs, in overlapping blocks wherever that is cheaper (Stockham's "overlap-save", 1966).

Short transforms stay in a cache or in local memory, and a few lengths of block serve every size of input.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gputensor.autograd.rules import is_tracked
from gputensor.core.rounding import ceil_div
from gputensor.dispatch.operands import own
from gputensor.engine.recipes import repeatable
from gputensor.engine.work import Work
from gputensor.functions.fft.transforms import transform
from gputensor.functions.manipulation.positional import part, replaced

# A whole line is padded to one of these times a power of two. They are few, as each length has its kernels.
_STEPS = (4, 5, 6, 7)
# Shorter blocks would leave a device's vectors part empty.
_SHORTEST_BLOCK = 64
# The longest transforms that every device makes in one pass: along the last axis, and along another.
_ONE_PASS = 8192, 1024
# What a pass over memory costs, in stages of radix two.
_PASS_COST = 12


class _Axis(NamedTuple):
    """The part of a full convolution that is wanted along one axis, and how it is cut up."""

    number: int
    start: int
    results: int
    #: The length of the transforms.
    length: int
    #: The results that each block gives, or 0 if the axis is transformed whole.
    hop: int


@lru_cache(1024)
def _cut(n: int, taps: int, start: int, count: int, is_last: bool) -> tuple[int, int]:
    """The cheapest length and hop. What wraps around a whole transform must miss the wanted results."""

    def cost(option: tuple[int, int]) -> float:
        length, hop = option
        passes = 1 if length <= _ONE_PASS[not is_last] else 2 + is_last
        return (ceil_div(count, hop) if hop else 1) * length * (math.log2(length) + _PASS_COST * (passes + 1))

    least = max(start + count, n + taps - 1 - start, n, taps)
    whole = min(step << (ceil_div(least, step) - 1).bit_length() for step in _STEPS)
    whole += whole % 2  # a real transform of even length takes half the work
    blocks = [1 << bits for bits in range(whole.bit_length() - 1) if 1 << bits >= max(taps, _SHORTEST_BLOCK)]
    return min([(whole, 0), *((length, length - taps + 1) for length in blocks)], key=cost)


def _in_blocks(x: Any, taps: Any, axes: list[_Axis]) -> tuple[Any, Any]:
    """Each axis that is cut up becomes two: its blocks, and the places in a block. The taps are one block."""
    widths, cut = [(0, 0)] * x.ndim, [each for each in axes if each.hop]
    for axis, start, count, length, hop in cut:
        first = start - (length - hop)
        end = first + (ceil_div(count, hop) - 1) * hop + length
        widths[axis] = max(-first, 0), max(end - x.shape[axis], 0)
        x = part(x, axis, max(first, 0), end)
    x = np.pad(x, widths) if any(map(any, widths)) else x
    for axis, _, _, length, hop in cut[::-1]:
        windows: Any = sliding_window_view(x, length, axis)
        windows = part(windows, axis, None, None, hop)
        x = np.moveaxis(windows, -1, axis + 1)
        taps = np.expand_dims(taps, axis)
    return x, taps


def _spectrum(x: Any, steps: Sequence[tuple[int, int]]) -> Any:
    for number, (axis, length) in enumerate(steps):
        kind: Any = "fft" if number or x.dtype.kind == "c" else "rfft"
        x = transform(kind, x, length, axis, None, spent=number > 0 and not is_tracked(x))
    return x


def _pieces(axis: _Axis) -> list[tuple[slice, tuple[slice, ...]]]:
    """Slices of the result, each with its place among the transforms: the full blocks, and the last one."""
    _, start, count, length, hop = axis
    if not hop:
        return [(slice(None), (slice(start, start + count),))]
    (full, rest), overlap = divmod(count, hop), length - hop
    pieces = [(slice(full * hop), (slice(full), slice(overlap, None)))] * bool(full)
    return [
        *pieces,
        *[(slice(full * hop, None), (slice(full, None), slice(overlap, overlap + rest)))] * bool(rest),
    ]


def convolved_by_fft(x: Any, taps: Any, wanted: dict[int, tuple[int, int]], spreads_nan: bool) -> Any:
    """A part of the full convolution of two arrays of one inexact dtype: a start and a count for some axes.

    The arrays broadcast along the others. With `spreads_nan`, a value that is not finite spoils every result,
    as it does in one large transform, and not only those of its own block.
    """
    if math.prod(taps.shape[axis] for axis in wanted) > math.prod(x.shape[axis] for axis in wanted):
        x, taps = taps, x
    last = max(wanted)
    axes = [
        _Axis(axis, *part, *_cut(x.shape[axis], taps.shape[axis], *part, axis == last))
        for axis, part in sorted(wanted.items())
    ]
    if not is_tracked(x, taps):  # a recipe needs them both on the device
        with Work(x._view, taps._view, size=x.size) as work:
            taps = own(work.computed(taps._view))
    return _convolved(x, taps, axes, spreads_nan and any(each.hop for each in axes))


@repeatable
def _convolved(x: Any, taps: Any, axes: list[_Axis], spreads_nan: bool) -> Any:
    shape = tuple(map(max, x.shape, taps.shape))
    for each in axes:
        shape = replaced(shape, each.number, each.results)
    shifts = itertools.accumulate(bool(each.hop) for each in axes)
    steps = [(each.number + shift, each.length) for each, shift in zip(axes, shifts, strict=True)]
    y, taps = _in_blocks(x, taps, axes)
    taps = _spectrum(taps, steps[::-1])
    y = _spectrum(y, steps[::-1]) * taps
    del taps  # its memory is free once the product has been read
    for number, (axis, length) in enumerate(steps, 1):
        kind: Any = "ifft" if number < len(steps) or x.dtype.kind == "c" else "irfft"
        y = transform(kind, y, length, axis, None, spent=number > 1 and not is_tracked(y))
    if spreads_nan:
        is_finite = np.isfinite(x).all(tuple(each.number for each in axes), keepdims=True)
        new_axes = tuple(axis for each, (axis, _) in zip(axes, steps, strict=True) if each.hop)
        is_finite = np.expand_dims(is_finite, new_axes)

    nan = complex(np.nan, np.nan) if x.dtype.kind == "c" else np.nan
    result = np.empty_like(y, shape=shape, order="C")
    everything = [(slice(None), (slice(None),))]
    pieces = {each.number: _pieces(each) for each in axes}
    for chosen in itertools.product(*(pieces.get(axis, everything) for axis in range(len(shape)))):
        values = y[tuple(each for _, source in chosen for each in source)]
        values = np.where(is_finite, values, nan) if spreads_nan else values
        result[tuple(target for target, _ in chosen)].reshape(values.shape, copy=False)[...] = values
    return result
