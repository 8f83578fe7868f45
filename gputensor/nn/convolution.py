"""Two-dimensional convolution, as a matrix product that loads windows straight from the images.

That is the implicit GEMM of Chetlur and others, "cuDNN: efficient primitives for deep learning" (2014). The
convolution and its two gradients are one trilinear form, so each has the other two as its own gradients.

The axes are n (image), c and o (input and output channel), y and x (window), i and j (place in a window).
"""

import math
from typing import Any, NamedTuple

from gputensor.autograd.rules import differentiable
from gputensor.backends.primitives.windows import Windows
from gputensor.dispatch.operands import ArrayLike, own
from gputensor.engine import graph
from gputensor.engine.route import localize, route
from gputensor.functions.linalg.contraction import Labels, contract
from gputensor.nn.arguments import check_shape, floating, layer, tagged
from gputensor.nn.windows import Sizes, fold, layout_of, sliding, windows_of
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.formats import AxisLayout

# From this many multiply-adds on, a launch that stores the weights in the windows' order pays for itself.
_WORTH_REORDERING = 1 << 26

_WEIGHT = tuple("ocij")


class _Axes(NamedTuple):
    windows: Labels
    output: Labels
    #: The orders of storage that suit these images, for the weights and for windows that are stored.
    stored_weight: Labels
    stored_windows: Labels


#: By the axis of the images' rows.
_AXES = {
    1: _Axes(*map(tuple, ("nyxijc", "nyxo", "oijc", "nyxijc"))),
    2: _Axes(*map(tuple, ("ncyxij", "noyx", "ocij", "ncijyx"))),
}


def _product(
    a: TensorBuffer, first: Labels, b: TensorBuffer, second: Labels, labels: Labels, stored: Labels
) -> TensorBuffer:
    """`contract`, with the axes of the result stored in another order."""
    result = contract(a, first, b, second, stored, a.dtype)
    return own(result._view.transpose(tuple(map(stored.index, labels))))


def _arranged(weight: TensorBuffer, windows: Windows, images: int) -> TensorBuffer:
    order = tuple(map(_WEIGHT.index, _AXES[windows.axis].stored_weight))
    if weight._view.transpose(order).layout.contiguous:
        return weight
    work = weight.size * images * math.prod(windows.grid)
    return own(graph.copy(weight._view, order=order)) if work >= _WORTH_REORDERING else weight


def _correlate(x: TensorBuffer, weight: TensorBuffer, windows: Windows) -> TensorBuffer:
    axes, weight = _AXES[windows.axis], _arranged(weight, windows, len(x))
    return contract(sliding(x, windows), axes.windows, weight, _WEIGHT, axes.output, x.dtype)


_convolve = differentiable("conv2d")(_correlate)


@differentiable("conv2d_input_gradient")
def _to_input(output: TensorBuffer, weight: TensorBuffer, windows: Windows) -> TensorBuffer:
    axis, image, count, size, stride, before = windows
    if stride == (1, 1):
        back = Windows(
            axis, count, image, size, stride, tuple(k - 1 - n for k, n in zip(size, before, strict=True))
        )
        return _correlate(output, weight[:, :, ::-1, ::-1].swapaxes(0, 1), back)
    # The same with a stride would mostly multiply by zeros. These windows overlap less, so they are stored.
    axes, weight = _AXES[axis], _arranged(weight, windows, len(output))
    return fold(_product(output, axes.output, weight, _WEIGHT, axes.windows, axes.stored_windows), windows)


@differentiable("conv2d_weight_gradient")
def _to_weight(x: TensorBuffer, output: TensorBuffer, windows: Windows) -> TensorBuffer:
    axes = _AXES[windows.axis]
    return _product(output, axes.output, sliding(x, windows), axes.windows, _WEIGHT, axes.stored_weight)


_convolve.gradient("x")(lambda g, weight, windows: _to_input(g, weight, windows))
_convolve.gradient("weight")(lambda g, x, windows: _to_weight(x, g, windows))
_to_input.gradient("output")(lambda g, weight, windows: _convolve(g, weight, windows))
_to_input.gradient("weight")(lambda g, output, windows: _to_weight(g, output, windows))
_to_weight.gradient("x")(lambda g, output, windows: _to_input(output, g, windows))
_to_weight.gradient("output")(lambda g, x, windows: _convolve(x, g, windows))


@layer
def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    *,
    layout: AxisLayout | None = None,
) -> TensorBuffer:
    """The cross-correlation of a batch of images with `weight`, of shape (out, in, kh, kw), plus `bias`.

    `padding` is a number of zeros on each side, "valid" or "same". `layout`, "NCHW" or "NHWC", is `x.layout`
    by default. The result has that layout, and the weight's axes do not depend on it.
    """
    x, weight, bias = floating(x, weight, bias, required=2)
    layout = layout_of(x, layout)
    channels = x.shape[layout.index("C")]
    if weight.ndim != len(_WEIGHT) or weight.shape[1] != channels:
        raise ValueError(
            f"weight must have shape (out, {channels}, kh, kw) for x of shape {x.shape}, read as {layout}, "
            f"but it has shape {weight.shape}"
        )
    check_shape("bias", bias, weight.shape[:1], "a value for each output channel")
    if weight._view.storage.backend is not None and not x._view.storage.is_held_on_host:
        localize(x._view, route([x._view, weight._view]))  # or it would be padded on the host, at each use
    result: Any = _convolve(x, weight, windows_of(x, layout, weight.shape[2:], stride, padding))
    if bias is not None:
        result = result + (bias if layout == "NHWC" else bias[:, None, None])
    return tagged(result, layout)
