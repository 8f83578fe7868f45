"""Windows that slide over a batch of images: what convolution and pooling share."""

import math
import operator
from typing import Any

from gputensor.autograd.rules import differentiable
from gputensor.backends.primitives.windows import Pair, Windows, fold_windows
from gputensor.dispatch.operands import ArrayLike, home_of, own
from gputensor.engine import graph
from gputensor.engine.storage import View
from gputensor.engine.trace import step
from gputensor.engine.work import Work
from gputensor.nn.arguments import floating
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.formats import TO_NHWC, AxisLayout, as_axis_layout

#: One number for both the rows and the columns, or one for each.
Sizes = int | tuple[int, int]

_ONES = (1, 1)


def pair(name: str, value: Any, least: int) -> Pair:
    """A size argument as a number for the rows and one for the columns."""
    try:
        both = tuple(
            map(
                operator.index,
                value if getattr(value, "ndim", isinstance(value, (tuple, list))) else [value] * 2,
            )
        )
    except TypeError:
        raise TypeError(f"{name} must be an integer or a pair of them, not {value!r}") from None
    if len(both) != 2 or min(both) < least:
        raise ValueError(f"{name} must be an integer or a pair of them, of at least {least}, not {value!r}")
    return both


def layout_of(x: TensorBuffer, layout: AxisLayout | None) -> AxisLayout:
    """What the axes of a batch of images mean: `layout` if that is given, else its tag."""
    layout = x.layout if layout is None else as_axis_layout(layout)
    if x.ndim != len(layout):
        raise ValueError(
            f"x must be a batch of images with the four axes {layout}, but it has shape {x.shape}"
        )
    return layout


def windows_of(
    x: TensorBuffer, layout: AxisLayout, size: Pair, stride: Sizes, padding: Sizes | str
) -> Windows:
    """Every window that fits in the padded images."""
    axis, steps = layout.index("H"), pair("stride", stride, 1)
    image = x.shape[axis : axis + 2]
    if not isinstance(padding, str):
        extra = tuple(2 * each for each in pair("padding", padding, 0))
    elif padding == "valid" or (padding == "same" and steps == _ONES):
        extra = tuple(n - 1 if padding == "same" else 0 for n in size)
    else:
        raise ValueError(f"padding must be numbers, 'valid', or with a stride of 1 'same', not {padding!r}")
    count = tuple((n + e - k) // step + 1 for n, e, k, step in zip(image, extra, size, steps, strict=True))
    if min(*count, *image, *size) < 1:
        raise ValueError(
            f"no window of size {size} fits in images of size {image} with padding {padding!r}; "
            f"x has shape {x.shape}, read as {layout}"
        )
    return Windows(axis, image, count, size, steps, tuple(each // 2 for each in extra))


def with_window_axes(view: View, windows: Windows, size: Pair) -> View:
    """A value for each window, repeated along the two axes of a window of this size."""
    end, shape, strides = windows.axis + 2, view.shape, view.layout.strides
    return view.strided((*shape[:end], *size, *shape[end:]), (*strides[:end], 0, 0, *strides[end:]))


def _folded(values: TensorBuffer, view: View, windows: Windows) -> TensorBuffer:
    shape = windows.replace_axes(view.shape, windows.image, 4)
    if not view.size:
        return own(graph.fill(view.dtype.type(0), shape, home_of(values)))
    return own(_fold_windows(view, windows, shape))


@step
def _fold_windows(view: View, windows: Windows, shape: tuple[int, ...]) -> View:
    with Work(view, size=view.size // math.prod(windows.grid) * math.prod(windows.image)) as work:
        image = work.empty(shape, view.dtype)
        fold_windows(work.backend, work.fused(view), windows, image)
    return image


def sliding(x: TensorBuffer, windows: Windows) -> TensorBuffer:
    """A view of every window, of `x` itself or of a copy that is padded with zeros. It has no gradient."""
    axis, image, count, size, stride, before = windows
    extent = tuple((n - 1) * step + k for n, step, k in zip(count, stride, size, strict=True))
    if any(before) or any(map(operator.gt, extent, image)):
        # Padding is a fold of windows that are single pixels.
        pixels = Windows(axis, extent, image, _ONES, _ONES, tuple(-each for each in before))
        x = _folded(x, with_window_axes(x._view, pixels, _ONES), pixels)
    strides = x.element_strides
    within = strides[axis : axis + 2]
    steps = (*map(operator.mul, within, stride), *within)
    return x._derive(
        x._view.strided(windows.replace_axes(x.shape, count + size), windows.replace_axes(strides, steps))
    )


@differentiable("im2col")
def unfold(x: TensorBuffer, windows: Windows) -> TensorBuffer:
    """A copy of every window."""
    return own(graph.copy(sliding(x, windows)._view, order=None))


@differentiable("col2im")
def fold(values: Any, windows: Windows) -> TensorBuffer:
    """The images whose pixels are the sums of the windows' values that lie on them."""
    return _folded(values, values._view, windows)


unfold.gradient("x")(lambda g, windows: fold(g, windows))
fold.gradient("values")(lambda g, windows: unfold(g, windows))


def im2col(
    x: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    *,
    layout: AxisLayout = "NHWC",
) -> TensorBuffer:
    """Each window of NHWC images as a row: a matrix of shape (N * out_h * out_w, kh * kw * C).

    `x` is read as NHWC whatever its tag, unless `layout` says "NCHW". The padding is zeros.
    """
    (x,) = floating(x)
    if layout_of(x, layout) == "NCHW":
        x = x.transpose(TO_NHWC)
    patches = unfold(x, windows_of(x, "NHWC", pair("kernel_size", kernel_size, 1), stride, padding))
    return patches.reshape(math.prod(patches.shape[:3]), math.prod(patches.shape[3:]))
