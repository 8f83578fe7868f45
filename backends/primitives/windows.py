"""Windows that slide over images: adding them back up, and finding the extreme of each.

An image has the axes (*outer, rows, columns, *inner), and its windows have
(*outer, window rows, window columns, rows of a window, columns of a window, *inner).
Values are floats, nothing is empty, and targets are new and C-contiguous.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.core.dtypes import FLOAT32
from gputensor.core.rounding import ceil_div
from gputensor.engine.aliases import Shape
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View

#: A number for the rows, and one for the columns.
Pair = tuple[int, ...]


class Windows(NamedTuple):
    """Where the windows lie. Window `k` starts at `k * stride - before`, and may reach outside the image."""

    #: The axis of the image's rows.
    axis: int
    image: Pair
    #: How many windows there are, down and across.
    grid: Pair
    size: Pair
    stride: Pair
    before: Pair

    def replace_axes(self, shape: Shape, middle: Shape, replaced: int = 2) -> Shape:
        """A shape or strides with other axes between the outer ones and the inner ones."""
        return (*shape[: self.axis], *middle, *shape[self.axis + replaced :])


def _places(windows: Windows) -> Iterator[tuple[Any, Any, Any]]:
    """Each place in a window, with keys for the windows that have it inside the image, and for its pixels."""

    def along(image: int, count: int, size: int, stride: int, before: int) -> Iterator[tuple[Any, ...]]:
        for place in range(size):
            first = max(ceil_div(before - place, stride), 0)
            end = min(ceil_div(image + before - place, stride), count)
            if first < end:
                pixel = first * stride + place - before
                yield place, slice(first, end), slice(pixel, pixel + (end - first) * stride, stride)

    outer = (slice(None),) * windows.axis
    for both in itertools.product(*map(along, *windows[1:])):
        place, which, pixels = zip(*both, strict=True)
        yield place, outer + which, outer + pixels


@Primitive
def fold_windows(backend: Backend, values: Formula, windows: Windows, image: View) -> None:
    """Set each pixel to the sum of the windows' values that lie on it, or 0. float16 sums as float32."""
    source, total = evaluate(values), np.zeros(image.shape, np.promote_types(image.dtype, FLOAT32))
    for place, which, pixels in _places(windows):
        total[pixels] += source[which + place]
    image.array()[...] = total


@Primitive
def window_extremes(
    backend: Backend, image: Formula, windows: Windows, largest: bool, values: View, places: View
) -> None:
    """The largest or smallest pixel of each window, and its flat place in that window, an unsigned integer.

    Every window has a pixel of the image. The first NaN wins, or else the first of equals.
    """
    source, best, chosen = evaluate(image), values.array(), places.array()
    best[...], empty = 0, np.ones(best.shape, bool)
    for (row, column), which, pixels in _places(windows):
        new, old = source[pixels], best[which]
        wins = empty[which] | (~(new <= old if largest else new >= old) & (old == old))
        best[which] = np.where(wins, new, old)
        chosen[which] = np.where(wins, row * windows.size[1] + column, chosen[which])
        empty[which] = False
