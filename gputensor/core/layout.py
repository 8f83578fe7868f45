"""Shapes with strides, and the arithmetic on them. Strides and offsets count elements.

Layouts are interned, so they hash by identity and make cheap cache keys. The intern table is
bounded: `is` may serve as a fast path, but two equal layouts need not be one object.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

Shape = tuple[int, ...]
Strides = tuple[int, ...]

# Far more than the distinct layouts in any loop body, and a few megabytes at most.
CACHE_SIZE = 4096


class Layout:
    """Where each index of a shape lies, relative to the first element. Make one with `layout_of`."""

    __slots__ = ("canonical", "contiguous", "dense", "high", "low", "order", "shape", "size", "strides")

    def __init__(self, shape: Shape, strides: Strides) -> None:
        self.shape = shape = tuple(map(int, shape))
        self.strides = strides = tuple(map(int, strides))
        self.size = math.prod(shape)
        moving = [(n, s) for n, s in zip(shape, strides, strict=True) if n > 1 and self.size]
        #: The lowest and highest position reached.
        self.low = sum((n - 1) * s for n, s in moving if s < 0)
        self.high = sum((n - 1) * s for n, s in moving if s > 0)
        #: C order, with no gaps.
        self.contiguous = _gapless(moving[::-1])
        #: One gapless run in some order of the axes, forwards or backwards.
        self.dense = _gapless(sorted(((n, abs(s)) for n, s in moving), key=lambda axis: axis[1]))
        #: The axes from slowest to fastest in memory, or None where that is C order.
        self.order = memory_order([self])
        #: The same positions, with the meaningless stride of each length-1 axis set to 0.
        cleared = tuple(s if n != 1 else 0 for n, s in zip(shape, strides, strict=True))
        self.canonical: Layout = self if cleared == strides else layout_of(shape, cleared)

    def __repr__(self) -> str:
        return f"Layout(shape={self.shape}, strides={self.strides})"


def _gapless(fastest_first: Sequence[tuple[int, int]]) -> bool:
    expected = 1
    for length, stride in fastest_first:
        if stride != expected:
            return False
        expected *= length
    return True


def memory_order(layouts: Sequence[Layout]) -> tuple[int, ...] | None:
    """NumPy's "K" order for layouts of one shape, slowest axis first; None for C order.

    This is the stable insertion sort of NumPy's iterator: zero strides have no say, and where
    operands disagree C order wins.
    """
    shape = layouts[0].shape
    fastest_first = list(range(len(shape)))[::-1]
    for i in range(1, len(shape)):
        axis, place = fastest_first[i], i
        for j in range(i - 1, -1, -1):
            other = fastest_first[j]
            pairs = [(abs(layout.strides[axis]), abs(layout.strides[other])) for layout in layouts]
            votes = [mine < its for mine, its in pairs if mine and its]
            if votes and shape[axis] != 1 and shape[other] != 1:
                if not all(votes):
                    break
                place = j
        fastest_first.insert(place, fastest_first.pop(i))
    order = tuple(fastest_first[::-1])
    return None if order == tuple(range(len(shape))) else order


@lru_cache(CACHE_SIZE)
def layout_of(shape: Shape, strides: Strides) -> Layout:
    """The interned layout."""
    return Layout(shape, strides)


@lru_cache(CACHE_SIZE)
def contiguous(shape: Shape, order: tuple[int, ...] | None = None) -> Layout:
    """The gapless layout whose axes run from slowest to fastest in `order`, by default C order."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return layout_of(shape, tuple(strides))


@lru_cache(CACHE_SIZE)
def transposed(layout: Layout, axes: tuple[int, ...]) -> Layout:
    """The layout with its axes in the order given."""
    return layout_of(tuple(layout.shape[a] for a in axes), tuple(layout.strides[a] for a in axes))


def describe(shape: Shape) -> str:
    """A shape as NumPy's error messages write it."""
    return str(shape).replace(" ", "")


@lru_cache(CACHE_SIZE)
def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that operands of these shapes broadcast to."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, length in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = length
            elif length not in (1, result[axis]):
                listed = " ".join(map(describe, shapes))
                raise ValueError(f"operands could not be broadcast together with shapes {listed} ")
    return tuple(result)


@lru_cache(CACHE_SIZE)
def broadcast(layout: Layout, shape: Shape) -> Layout:
    """The layout repeated, by zero strides, to fill `shape`."""
    extra = len(shape) - len(layout.shape)
    if extra < 0 or any(n not in (1, m) for n, m in zip(layout.shape, shape[extra:], strict=True)):
        raise ValueError(
            f"could not broadcast input array from shape {describe(layout.shape)} "
            f"into shape {describe(shape)}"
        )
    return layout_of(shape, (0,) * extra + layout.canonical.strides)


def collapse(shape: Shape, strides: Sequence[Strides]) -> tuple[Shape, list[Strides]]:
    """The same C-order walk in the fewest axes, for several operands at once."""
    lengths: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    for axis, length in enumerate(shape):
        if length == 1:
            continue
        if lengths and all(new[-1] == old[axis] * length for new, old in zip(merged, strides, strict=True)):
            length *= lengths.pop()
            for new in merged:
                new.pop()
        lengths.append(length)
        for new, old in zip(merged, strides, strict=True):
            new.append(old[axis])
    return tuple(lengths), [tuple(new) for new in merged]


@lru_cache(CACHE_SIZE)
def reshaped(layout: Layout, shape: Shape) -> Layout | None:
    """The same elements in C order under a shape of equal size, or None if no strides can do that."""
    if layout.contiguous:
        return contiguous(shape)
    lengths, (steps,) = collapse(layout.shape, [layout.strides])
    runs = list(zip(lengths, steps, strict=True))
    strides, left, step = [], 1, 1
    for length in reversed(shape):
        if left == 1 and runs:
            left, step = runs.pop()
        if left % length:
            return None
        strides.append(step)
        left //= length
        step *= length
    return layout_of(shape, tuple(strides[::-1]))


@lru_cache(CACHE_SIZE)
def compose(outer: Layout, offset: int, inner: Layout) -> tuple[Layout, int] | None:
    """Look through one layout at another.

    `outer` and `offset` address a C-contiguous array of `inner`'s shape. The result is the layout
    and offset that reach the same indices of `inner` directly, or None if no strides can.
    """
    lengths, (steps,) = collapse(inner.shape, [inner.strides])

    def digits(position: int) -> list[int]:
        found = []
        for length in reversed(lengths):
            position, digit = divmod(position, length)
            found.append(digit)
        return found[::-1]

    start = digits(offset)
    low, high, strides = list(start), list(start), []
    for length, stride in zip(outer.shape, outer.canonical.strides, strict=True):
        move = [after - before for after, before in zip(digits(offset + stride), start, strict=True)]
        for axis, change in enumerate(move):
            (low if change < 0 else high)[axis] += change * (length - 1)
        strides.append(sum(change * step for change, step in zip(move, steps, strict=True)))
    # The map is linear only if no digit ever carries into its neighbour.
    if any(lo < 0 or hi >= n for lo, hi, n in zip(low, high, lengths, strict=True)):
        return None
    return layout_of(outer.shape, tuple(strides)), sum(d * step for d, step in zip(start, steps, strict=True))
