"""Stencils: each result is a weighted sum, the mean or an extreme of a window that slides over an image.

An image is a real array of any rank. Nothing is empty, and a result is new and C-contiguous.
"""

import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.backends.primitives.boundary import CONSTANT, extended
from gputensor.core.dtypes import FLOAT64, INT64, UINT64, DType
from gputensor.core.rounding import ceil_div
from gputensor.engine.aliases import Shape
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View

# The folds. The first five are weighted sums, in the orders in which SciPy adds. `filters/stencil.cl` has
# the same numbers.
#: All the terms, in order.
SUM = 0
#: In order, but without those whose weight is NaN, or within the epsilon of float64 of zero.
SPARING_SUM = 1
#: The last term, then the rest in order.
LAST_FIRST_SUM = 2
#: The middle term. Then each weight before it, times the sum or the difference of its element and the
#: element as far from the other end.
SYMMETRIC_SUM, ANTISYMMETRIC_SUM = 3, 4
#: Of a window along one axis, from a running sum, in which an infinity or a NaN stays for the rest of the
#: line. For results that are floats, a GPU may start the sum afresh anywhere.
MEAN = 5
#: These pass over NaN.
MINIMUM, MAXIMUM = 6, 7

# The host works on about this many results at a time, so that its temporaries stay in the cache.
_HOST_BLOCK = 1 << 15


class Window(NamedTuple):
    """Result `i` has the elements from `i - before` on, along each axis."""

    shape: Shape
    before: tuple[int, ...]
    #: How the image is extended: see `boundary.py`.
    mode: int
    #: A bool for each place in the window, which says whether it counts. None is all of them.
    footprint: bytes | None = None

    def places(self) -> tuple[NDArray[Any], ...]:
        """The coordinates of the places that count, in C order."""
        if self.footprint is None:
            return np.unravel_index(np.arange(math.prod(self.shape)), self.shape)
        return np.frombuffer(self.footprint, bool).reshape(self.shape).nonzero()

    def taps(self) -> int:
        """How many places count."""
        return math.prod(self.shape) if self.footprint is None else self.footprint.count(1)

    def moves_along(self, image: Shape, result: Shape) -> list[int]:
        """The axes along which a result takes more than the element at its own index."""
        sizes = zip(self.shape, self.before, image, result, strict=True)
        return [
            axis for axis, (size, before, n, count) in enumerate(sizes) if size > 1 or before or n != count
        ]


def casts(source: DType, target: DType) -> tuple[DType, ...]:
    """The dtypes through which `astype` gives what a cast in C does on x86-64, also out of range."""
    return (INT64, target) if source.kind == "f" and target == np.uint32 else (target,)


def cast(values: Any, dtype: DType) -> Any:
    """An ndarray or a NumPy scalar, cast in that way."""
    with np.errstate(all="ignore"):
        for each in casts(values.dtype, dtype):
            values = values.astype(each, copy=False)
    return values


def weights_from(packed: bytes, fold: int, dtype: DType) -> NDArray[Any]:
    """Weights that are packed as float64, or for a sum of integers as uint64."""
    return np.frombuffer(packed, UINT64 if fold == SUM and dtype.kind == "u" else FLOAT64)


def _extended_along(
    values: NDArray[Any], axis: int, window: Window, first: int, count: int, cval: np.generic
) -> Any:
    """The elements that the windows of `count` results, from `first` on, reach along an axis."""
    reach = np.arange(first, first + count + window.shape[axis] - 1) - window.before[axis]
    sources = extended(reach, values.shape[axis], window.mode)
    key: tuple[Any, ...] = (*[slice(None)] * axis, sources)
    values = values[key].astype(cval.dtype, copy=False)
    if window.mode == CONSTANT:
        np.moveaxis(values, axis, 0)[sources < 0] = cval
    return values


def in_blocks(
    image: NDArray[Any], window: Window, cval: np.generic, result: NDArray[Any], uncut: int | None = None
) -> Iterator[tuple[list[NDArray[Any]], NDArray[Any]]]:
    """Each block of a result, after its terms: for each place in the window, the elements that lie there.

    They have the dtype of `cval`. Blocks are not cut along the axis `uncut`.
    """
    long = [axis for axis in range(result.ndim) if axis != uncut and result.shape[axis] > 1]
    cut, places = long[0] if long else 0, np.transpose(window.places()).tolist()
    step = ceil_div(_HOST_BLOCK * result.shape[cut], result.size) if long else result.shape[0]
    others = [axis for axis in window.moves_along(image.shape, result.shape) if axis != cut]
    for first in range(0, result.shape[cut], step):
        block = result[(*[slice(None)] * cut, slice(first, first + step))]
        padded = _extended_along(image, cut, window, first, block.shape[cut], cval)
        for axis in others:
            padded = _extended_along(padded, axis, window, 0, block.shape[axis], cval)
        yield (
            [padded[tuple(map(slice, place, map(operator.add, place, block.shape)))] for place in places],
            block,
        )


def _weighted_sum(terms: list[NDArray[Any]], weights: NDArray[Any], fold: int) -> NDArray[Any]:
    count = len(terms)
    if fold in (SYMMETRIC_SUM, ANTISYMMETRIC_SUM):
        total, pair = (
            terms[count // 2] * weights[count // 2],
            np.add if fold == SYMMETRIC_SUM else np.subtract,
        )
        for k in range(count // 2):
            total += pair(terms[k], terms[-1 - k]) * weights[k]
        return total  # type: ignore[no-any-return]
    total = terms[-1] * weights[-1] if fold == LAST_FIRST_SUM else np.zeros_like(terms[0])
    for k in range(count - (fold == LAST_FIRST_SUM)):
        if fold != SPARING_SUM or abs(weights[k]) > np.finfo(FLOAT64).eps:
            total += terms[k] * weights[k]
    return total  # type: ignore[no-any-return]


def _running_mean(terms: list[NDArray[Any]], axis: int) -> NDArray[Any]:
    if len(terms) == 1:
        return terms[0]
    lines = [np.moveaxis(term, axis, 0) for term in terms]
    steps = np.concatenate([sum(each[:1] for each in lines), lines[-1][1:] - lines[0][:-1]])
    return np.moveaxis(np.cumsum(steps, 0, out=steps), 0, axis) / len(terms)


def _extreme(terms: list[NDArray[Any]], heights: NDArray[Any] | None, extreme: np.ufunc) -> NDArray[Any]:
    total = terms[0] if heights is None else terms[0] + heights[:1]
    for k, term in enumerate(terms[1:], 1):
        total = extreme(total, term if heights is None else term + cast(heights[k], term.dtype))
    return total


@Primitive
def stencil(
    backend: Backend,
    image: Formula,
    window: Window,
    fold: int,
    weights: View | bytes | None,
    cval: np.generic,
    result: View,
) -> None:
    """Fold each window. The arithmetic is in the dtype of `cval`, and each result is `cast` once.

    A sum has a weight for each place that counts: constants as `weights_from` takes them, or a contiguous
    view in that dtype. Only `SUM` takes integers, which are then uint32 or uint64. An extreme may have
    constants too, which are added to the elements. As in SciPy, the first is added in float64, and the
    others are cast.
    """
    values: Any = (
        weights_from(weights, fold, cval.dtype) if isinstance(weights, bytes) else weights and weights.array()
    )
    line = int(np.argmax(window.shape)) if fold == MEAN else None
    for terms, block in in_blocks(evaluate(image), window, cval, result.array(), line):
        with np.errstate(all="ignore"):
            if line is not None:
                total = _running_mean(terms, line)
            elif fold < MEAN:
                total = _weighted_sum(terms, values.ravel().astype(cval.dtype), fold)
            else:
                total = _extreme(terms, values, np.fmin if fold == MINIMUM else np.fmax)
        block[...] = cast(total, result.dtype)
