"""The largest, smallest or mean pixel of each window."""

import math
from typing import Any

import numpy as np

from gputensor.autograd.rules import differentiable
from gputensor.backends.primitives.windows import Windows, window_extremes
from gputensor.dispatch.operands import ArrayLike, as_tensor, own
from gputensor.engine.storage import View
from gputensor.engine.trace import step
from gputensor.engine.work import Work
from gputensor.nn.arguments import counting, floating, layer, tagged
from gputensor.nn.windows import Sizes, fold, layout_of, pair, sliding, windows_of
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.formats import AxisLayout


def _spread(x: Any, windows: Windows) -> Any:
    """A value for each window, with axes to broadcast over that window."""
    return np.expand_dims(x, (windows.axis + 2, windows.axis + 3))


@step
def _find_extremes(x: View, windows: Windows, largest: bool) -> tuple[View, View]:
    shape = windows.replace_axes(x.shape, windows.grid)
    with Work(x) as work:
        values, places = (
            work.empty(shape, x.dtype),
            work.empty(shape, np.min_scalar_type(math.prod(windows.size))),
        )
        if x.size:
            window_extremes(work.backend, work.fused(x), windows, largest, values, places)
    return values, places


def _extremes(x: TensorBuffer, windows: Windows, largest: bool) -> tuple[TensorBuffer, TensorBuffer]:
    values, places = _find_extremes(x._view, windows, largest)
    return own(values), own(places)


def _to_winners(g: Any, result: Any, windows: Windows) -> TensorBuffer:
    inner = (1,) * (g.ndim - windows.axis - 2)
    places = counting(math.prod(windows.size), g).reshape(*windows.size, *inner)
    return fold(np.where(_spread(result[1], windows) == places, _spread(g, windows), 0), windows)


_maxima, _minima = differentiable("max_pool2d")(_extremes), differentiable("min_pool2d")(_extremes)
_maxima.gradient("x")(_to_winners)
_minima.gradient("x")(_to_winners)


@differentiable("avg_pool2d")
def _means(x: TensorBuffer, windows: Windows) -> TensorBuffer:
    return as_tensor(sliding(x, windows).mean((windows.axis + 2, windows.axis + 3)))


@_means.gradient("x")
def _(g: Any, windows: Windows) -> TensorBuffer:
    shares = _spread(g / math.prod(windows.size), windows)
    return fold(np.broadcast_to(shares, windows.replace_axes(g.shape, windows.grid + windows.size)), windows)


def _arguments(
    x: ArrayLike, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, layout: AxisLayout | None
) -> tuple[TensorBuffer, Windows, AxisLayout]:
    (x,), size = floating(x), pair("kernel_size", kernel_size, 1)
    if any(2 * each > n for each, n in zip(pair("padding", padding, 0), size, strict=True)):
        raise ValueError(f"padding must be at most half of kernel_size {kernel_size}, not {padding}")
    layout = layout_of(x, layout)
    return x, windows_of(x, layout, size, kernel_size if stride is None else stride, padding), layout


@layer
def max_pool2d(
    x: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    *,
    layout: AxisLayout | None = None,
) -> TensorBuffer:
    """The largest pixel of each window. The padding never wins, and the first of equals gets the gradient.

    `stride` is `kernel_size` by default. `layout`, "NCHW" or "NHWC", is `x.layout` by default.
    """
    x, windows, layout = _arguments(x, kernel_size, stride, padding, layout)
    return tagged(_maxima(x, windows, True)[0], layout)


@layer
def min_pool2d(
    x: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    *,
    layout: AxisLayout | None = None,
) -> TensorBuffer:
    """The smallest pixel of each window. The rest is as for `max_pool2d`."""
    x, windows, layout = _arguments(x, kernel_size, stride, padding, layout)
    return tagged(_minima(x, windows, False)[0], layout)


@layer
def avg_pool2d(
    x: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    *,
    layout: AxisLayout | None = None,
) -> TensorBuffer:
    """The mean of each window, in which the padding counts as zeros. The arguments are `max_pool2d`'s."""
    x, windows, layout = _arguments(x, kernel_size, stride, padding, layout)
    return tagged(_means(x, windows), layout)
