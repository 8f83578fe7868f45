"""Windows that slide over an array, for `ndimage` and `signal`. The linear filters have gradients."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.autograd.rules import differentiable, is_tracked
from gputensor.backends.primitives.boundary import CONSTANT, extended
from gputensor.backends.primitives.rank_filter import rank_filter
from gputensor.backends.primitives.stencil import MEAN, SPARING_SUM, SUM, Window, stencil
from gputensor.core.dtypes import FLOAT32, FLOAT64, UINT64, DType, real_dtype
from gputensor.core.errors import NoKernel
from gputensor.core.sizes import CACHE_SIZE
from gputensor.dispatch.operands import ArrayLike, as_tensor, home_of, own
from gputensor.engine import graph
from gputensor.engine.aliases import Shape
from gputensor.engine.route import route
from gputensor.engine.storage import View
from gputensor.engine.trace import step
from gputensor.engine.work import Work
from gputensor.functions.math.elementwise import from_parts
from gputensor.scipy._constants import Weights, as_weights
from gputensor.tensor.buffer import TensorBuffer

# Each axis that a window moves along takes a kernel nine arguments, and a device may allow only 1,024 bytes.
_MAX_WINDOW_AXES = 8
# The router counts a result as this many elements of work, and one more for each place in its window. So
# what is too large to leave to SciPy is not then left to the host's slower stencil.
_WORK_PER_RESULT = 8
# A rank takes about this many times as long as a sum.
_RANK_WORK = 4


def beside(image: ArrayLike, *others: Any) -> Any:
    """An image that is not ours, moved to the device of the other arguments. It would stay on the host."""
    if isinstance(image, TensorBuffer):
        return image
    tensor, ours = as_tensor(image), [each for each in others if isinstance(each, TensorBuffer)]
    if not ours or is_tracked(tensor):
        return tensor
    return own(graph.settle(np.asarray(image, tensor.dtype), home_of(*ours), copy=True))


@lru_cache(CACHE_SIZE)
def _work_of(image: Shape, window: Window, shape: Shape) -> int:
    if not image or len(window.moves_along(image, shape)) > _MAX_WINDOW_AXES:
        raise NoKernel
    return min(math.prod(shape) * (_WORK_PER_RESULT + math.prod(window.shape)), 1 << 60)


@step
def _fold(
    image: View,
    window: Window,
    fold: int,
    weights: View | bytes | None,
    cval: Any,
    shape: Shape,
    dtype: DType,
    working: DType | None,
) -> View:
    size, operands = (
        _work_of(image.shape, window, shape),
        (image, weights) if type(weights) is View else (image,),
    )
    if working is None:
        may_be_single = dtype == FLOAT32 and np.can_cast(image.dtype, FLOAT32)
        working = FLOAT32 if may_be_single and not route(operands, size).has_fast_float64 else FLOAT64
    if type(weights) is View and (weights.dtype != working or not weights.layout.contiguous):
        weights = graph.copy(weights, working, order=None)
        operands = image, weights
    has_heights = fold > MEAN and weights is not None
    with Work(*operands, size=size, dtype=FLOAT64 if has_heights else working) as work:
        result = work.empty(shape, dtype)
        if result.size:
            weights = work.contiguous(weights) if type(weights) is View else weights
            stencil(work.backend, work.fused(image), window, fold, weights, working.type(cval), result)
    return result


def extremes(
    x: TensorBuffer, window: Window, fold: int, cval: np.generic, dtype: DType, heights: bytes | None = None
) -> TensorBuffer:
    """The minimum or maximum of each window, found in the dtype of `cval`."""
    return own(_fold(x._view, window, fold, heights, cval, x.shape, dtype, cval.dtype))


@step
def _rank(image: View, window: Window, rank: int, cval: np.generic) -> View:
    with Work(image, size=_RANK_WORK * _work_of(image.shape, window, image.shape)) as work:
        result = work.empty(image.shape, image.dtype)
        if result.size:
            rank_filter(work.backend, work.fused(image), window, rank, cval, result)
    return result


def ranked(x: TensorBuffer, window: Window, rank: int, cval: np.generic) -> TensorBuffer:
    """The element of this rank in each window. `cval` has the dtype of `x`."""
    return own(_rank(x._view, window, rank, cval))


@differentiable("stencil")
def sums(
    x: TensorBuffer,
    weights: TensorBuffer | bytes | None,
    window: Window,
    fold: int,
    cval: float,
    counts: Shape,
    dtype: DType,
    working: DType | None,
) -> TensorBuffer:
    """A weighted sum or the mean of each window of a real array, as the primitive `stencil` describes them.

    `counts` is the shape of the result. The arithmetic is in `working`. None is float64, as in SciPy, or
    float32 for such results where float64 is slow.
    """
    given = weights._view if isinstance(weights, TensorBuffer) else weights
    return own(_fold(x._view, window, fold, given, cval, counts, dtype, working))


def _reach(window: Window, axis: int, length: int, count: int) -> NDArray[Any]:
    """The element of an image at each index that the windows reach along an axis."""
    return extended(np.arange(count + window.shape[axis] - 1) - window.before[axis], length, window.mode)


def _folded_back(spread: Any, window: Window, axis: int, length: int) -> Any:
    """The gradient of an image, from that of the image as it was extended along one axis."""
    spread, before = np.moveaxis(spread, axis, 0), window.before[axis]
    low, high = max(before, 0), min(before + length, len(spread))
    total = np.zeros_like(spread, shape=(length, *spread.shape[1:]))
    total[low - before : high - before] = spread[low:high]
    for start, stop in ((0, low), (high, len(spread))):
        if start < stop:
            sources = extended(np.arange(start, stop) - before, length, window.mode)
            np.add.at(total, sources, spread[start:stop])
    return np.moveaxis(total, 0, axis)


@sums.gradient("x")
def _(g: Any, weights: Any, window: Window, fold: int, shape: Shape, working: DType | None) -> Any:
    if isinstance(weights, bytes):
        weights = np.frombuffer(weights, FLOAT64)[::-1].tobytes()
    elif weights is not None:
        weights = np.flip(weights)
    fold, overhang = fold if fold in (MEAN, SPARING_SUM) else SUM, tuple(size - 1 for size in window.shape)
    if window.mode == CONSTANT:
        before = tuple(size - own for size, own in zip(overhang, window.before, strict=True))
        return sums(g, weights, window._replace(before=before), fold, 0.0, shape, g.dtype, working)
    reach = tuple(count + size for count, size in zip(g.shape, overhang, strict=True))
    spread = sums(g, weights, Window(window.shape, overhang, CONSTANT), fold, 0.0, reach, g.dtype, working)
    for axis in window.moves_along(shape, g.shape):
        spread = _folded_back(spread, window, axis, shape[axis])
    return spread


@sums.gradient("weights")
def _(g: Any, x: Any, window: Window, cval: float, shape: Shape) -> Any:
    padded: Any = as_tensor(x, g.dtype)
    for axis in window.moves_along(x.shape, g.shape):
        sources = _reach(window, axis, x.shape[axis], g.shape[axis])
        padded = np.take(padded, np.maximum(sources, 0), axis)
        if window.mode == CONSTANT:
            padded = np.where(sources.reshape(-1, *[1] * (x.ndim - 1 - axis)) < 0, cval, padded)
    windows = padded._derive(padded._view.strided(window.shape + g.shape, padded._view.layout.strides * 2))
    labels = list(range(2 * g.ndim))
    return np.einsum(windows, labels, g, labels[g.ndim :], labels[: g.ndim]).reshape(shape)


def packed(weights: Weights, is_integer: bool = False) -> TensorBuffer | bytes:
    """Real weights as `sums` takes them."""
    if isinstance(weights, TensorBuffer):
        return weights
    return weights.astype(UINT64 if is_integer else FLOAT64).tobytes()


def by_parts(real_filter: Any, x: TensorBuffer, weights: Any, cval: complex, dtype: DType) -> TensorBuffer:
    """A linear filter with a complex result, from calls of `real_filter(x, weights, cval, dtype)`."""
    part = real_dtype(dtype)
    if getattr(weights, "dtype", part).kind != "c":
        real, imaginary = (
            real_filter(x.real, weights, cval.real, part),
            real_filter(x.imag, weights, cval.imag, part),
        )
    else:
        real, imaginary = (
            real_filter(x.real, each, cval.real, part) for each in (weights.real, weights.imag)
        )
        if x.dtype.kind == "c":
            real -= real_filter(x.imag, weights.imag, cval.imag, part)
            imaginary += real_filter(x.imag, weights.real, cval.imag, part)
    return from_parts(real, imaginary)


def correlated(
    x: TensorBuffer,
    weights: ArrayLike,
    before: tuple[int, ...],
    shape: Shape | None = None,
    mode: int = CONSTANT,
    cval: Any = 0,
    dtype: DType | None = None,
) -> TensorBuffer:
    """Result `i` is the sum over `k` of `weights[k] * x[i + k - before]`. Neither operand is empty.

    The arithmetic is in `dtype`, by default that of their product, and integers wrap around.
    """
    weights = as_weights(weights)
    dtype = np.result_type(x.dtype, weights.dtype) if dtype is None else np.dtype(dtype)
    window = Window(weights.shape, tuple(before), mode)

    def real_filter(x: TensorBuffer, weights: Weights, cval: Any, dtype: DType) -> TensorBuffer:
        is_integer = dtype.kind in "iu"
        if is_integer:
            working = np.dtype(f"u{max(dtype.itemsize, 4)}")
            cval = int(cval) % (1 << 8 * working.itemsize)
        else:
            working, cval = np.promote_types(dtype, FLOAT32), float(cval)
        return sums(x, packed(weights, is_integer), window, SUM, cval, shape or x.shape, dtype, working)

    if dtype.kind != "c":
        return real_filter(x, weights, cval, dtype)
    return by_parts(
        real_filter, as_tensor(x, dtype) if complex(cval).imag else x, weights, complex(cval), dtype
    )
