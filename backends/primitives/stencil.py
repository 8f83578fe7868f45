"""Stencils: each result is a weighted sum, the mean or an extreme of a window that slides over an image.

An image is a real array of any rank. Nothing is empty, and a result is new and C-contiguous.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.backends.primitives.boundary import CONSTANT, extended
from gputensor.core.dtypes import FLOAT64, INT64, UINT64, DType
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


def shifted(image: NDArray[Any], window: Window, cval: np.generic, shape: Shape) -> Iterator[NDArray[Any]]:
    """For each place in the window, the element that each result has there, in the dtype of `cval`."""
    padded = image.astype(cval.dtype, copy=False)
    for axis in window.moves_along(image.shape, shape):
        reach = np.arange(shape[axis] + window.shape[axis] - 1) - window.before[axis]
        sources = extended(reach, image.shape[axis], window.mode)
        padded = padded.take(sources, axis)
        if window.mode == CONSTANT:
            np.moveaxis(padded, axis, 0)[sources < 0] = cval
    for place in zip(*window.places(), strict=True):
        yield padded[tuple(slice(start, start + count) for start, count in zip(place, shape, strict=True))]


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


def _running_sums(terms: list[NDArray[Any]], axis: int) -> NDArray[Any]:
    lines = [np.moveaxis(term, axis, 0) for term in terms]
    steps = np.concatenate([sum(each[:1] for each in lines), lines[-1][1:] - lines[0][:-1]])
    return np.moveaxis(np.cumsum(steps, 0, out=steps), 0, axis)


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
    terms, dtype = list(shifted(evaluate(image), window, cval, result.shape)), cval.dtype
    given = weights_from(weights, fold, dtype) if isinstance(weights, bytes) else weights and weights.array()
    values: Any = given
    with np.errstate(all="ignore"):
        if fold < MEAN:
            total = _weighted_sum(terms, values.ravel().astype(dtype), fold)
        elif fold == MEAN:
            total = _running_sums(terms, window.shape.index(len(terms))) / dtype.type(len(terms))
        else:
            extreme = np.fmin if fold == MINIMUM else np.fmax
            total = terms[0] if values is None else terms[0] + values[:1]
            for k in range(1, len(terms)):
                total = extreme(total, terms[k] if values is None else terms[k] + cast(values[k], dtype))
    result.array()[...] = cast(total, result.dtype)
