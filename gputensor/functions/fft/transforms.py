"""Discrete Fourier transforms: `np.fft`."""

import math
import operator
from collections.abc import Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gputensor.autograd.rules import differentiable, is_tracked
from gputensor.backends.primitives import fft as primitive
from gputensor.backends.primitives.fft import Kind, Transform
from gputensor.core.device import DeviceLike, requested
from gputensor.core.dtypes import FLOAT32, DType, named_dtype, real_dtype
from gputensor.dispatch.operands import ArrayLike, Axes, Out, as_tensor, cast, home_of, own, positions
from gputensor.dispatch.registry import implements
from gputensor.dispatch.results import deliver
from gputensor.engine import graph, hosted, trace
from gputensor.engine.aliases import Shape
from gputensor.engine.storage import View
from gputensor.engine.trace import warn
from gputensor.engine.work import Work
from gputensor.functions.manipulation.positional import along, part
from gputensor.tensor.buffer import TensorBuffer

Norm = str | None
Sizes = Sequence[int] | None

_SWAPPED = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _swapped(norm: Norm) -> str:
    """The normalisation that does for a forward transform what `norm` does for an inverse one."""
    if norm not in _SWAPPED:
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    return _SWAPPED[norm]


class _Call(NamedTuple):
    """A transform's arguments, checked and worked out."""

    step: Transform
    scale: float
    shape: Shape
    size: int
    #: The dtypes that its kernel reads and writes, and that of its result.
    reads: DType
    writes: DType
    returns: DType


def _scale(n: int, norm: str, real: DType) -> float:
    """The factor of a forward transform, rounded as NumPy rounds it."""
    if norm == "backward":
        return 1.0
    return float(np.reciprocal(np.sqrt(n, dtype=real) if norm == "ortho" else n, dtype=real))


@lru_cache(1024)
def _call(kind: Kind, shape: Shape, given: DType, n: int | None, axis: int, norm: Norm) -> _Call:
    if n is None:
        n = 2 * (shape[axis] - 1) if kind == "irfft" else shape[axis]
    if n < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
    inverse_norm = _swapped(norm)
    step = Transform(kind, n, normalize_axis_index(axis, len(shape)))
    if kind == "rfft" and given.kind == "c":
        raise TypeError(f"a real FFT takes real input, not {given}; use fft, or pass the real part")
    real = np.result_type(real_dtype(given), 1.0)
    working, complex_ = np.result_type(real, FLOAT32), np.result_type(real, 1j)
    scale = _scale(n, inverse_norm if step.inverse else norm or "backward", real)
    shape = (*shape[: step.axis], step.outputs, *shape[step.axis + 1 :])
    reads = complex_ if kind == "irfft" or given.kind == "c" else working
    writes, returns = (working, real) if kind == "irfft" else (complex_, complex_)
    return _Call(step, scale, shape, math.prod(shape), reads, writes, returns)


#: While it is a list, that gains the object which keeps each transform's kernels and tables.
kept_plans: ContextVar[list[object] | None] = ContextVar("fft_plans", default=None)


@trace.step
def _transformed(source: View, call: _Call, is_spent: bool) -> View:
    with Work(source, size=call.size) as work:
        # Across rows, a CPU's cache follows one array well enough, but not all that a formula reads.
        is_across = work.backend.works_in_place and abs(source.layout.strides[call.step.axis]) > 1
        formula = work.fused(source, absorbs=not is_across)
        reusable = is_spent and source.storage.node is None and formula.view is source
        target = source if reusable else work.empty(call.shape, call.writes, source.layout.order)
        plan = primitive.fft(work.backend, formula, target, call.step, call.scale)
    if (plans := kept_plans.get()) is not None:
        plans.append(plan)
    return target


@differentiable("fft")
def transform(
    kind: Kind, a: TensorBuffer, n: int | None, axis: int, norm: Norm, *, spent: bool = False
) -> TensorBuffer:
    """One transform along one axis.

    A `spent` operand is an earlier result that nothing else holds, which this one may overwrite.
    """
    view = a._view
    layout = view.layout
    length = None if n is None else operator.index(n)
    call = _call(kind, layout.shape, view.dtype, length, operator.index(axis), norm)
    if not layout.size:
        return own(graph.fill(call.returns.type(0), call.shape, home_of(a), layout.order))
    source = view if view.dtype == call.reads else as_tensor(a, call.reads)._view
    target = _transformed(source, call, spent and (layout.shape, view.dtype) == (call.shape, call.writes))
    return own(target if call.writes == call.returns else cast(target, call.returns))


_ADJOINTS: dict[Kind, Kind] = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}


def by_pairs(half: Any, n: int, axis: int, factor: float) -> Any:
    """Half of a spectrum of `n` bins, with a factor on each bin that also stands for its mirror image."""
    bins = along(positions((half.shape[axis],), half), axis, half.ndim)
    return np.where((bins == 0) | (2 * bins == n), half, half * factor)


@transform.gradient("a")
def _(g: Any, kind: Kind, n: int | None, axis: int, norm: Norm, shape: Shape) -> Any:
    """The adjoint transform, cropped where the input was padded, and padded where that was cropped."""
    axis = operator.index(axis) % len(shape)
    n = g.shape[axis] if kind != "rfft" else shape[axis] if n is None else operator.index(n)
    g = by_pairs(g, n, axis, 0.5) if kind == "rfft" else g
    g = transform(_ADJOINTS[kind], g, n, axis, _swapped(norm))
    g = part(by_pairs(g, n, axis, 2) if kind == "irfft" else g, axis, None, shape[axis])
    missing = [(0, length - kept) for length, kept in zip(shape, g.shape, strict=True)]
    return g if g.shape == shape else np.pad(g, missing)


def _deliver(result: TensorBuffer, out: Out, axis: int) -> Any:
    """As `deliver`, but like NumPy's transforms it broadcasts along the other axes."""
    if out is None:
        return result
    if isinstance(out, (TensorBuffer, np.ndarray)) and out.shape != result.shape:
        if out.ndim != result.ndim or out.shape[axis] != result.shape[axis]:
            raise ValueError("output array has wrong shape.")
        result = result._derive(result._view.broadcast_to(out.shape))
    return deliver(result, out)


def _along(kind: Kind, a: ArrayLike, n: int | None, axis: int, norm: Norm, out: Out) -> Any:
    return _deliver(transform(kind, as_tensor(a), n, axis, norm), out, axis)


def _padded_size(a: TensorBuffer, n: Any = None, *others: Any, s: Any = None, **keywords: Any) -> int:
    """About how many elements `n` or `s` pads the input to, taking those to be for the last axes."""
    lengths = s if n is None else n
    lengths = lengths if isinstance(lengths, (tuple, list)) else (lengths,)
    if not all(isinstance(each, (int, np.integer)) for each in lengths):
        return 0
    return math.prod(a.shape[: -len(lengths)]) * math.prod(map(int, lengths))


@implements(np.fft.fft, work=_padded_size)
def fft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: Out = None) -> Any:
    """The discrete Fourier transform along an axis."""
    return _along("fft", a, n, axis, norm, out)


@implements(np.fft.ifft, work=_padded_size)
def ifft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: Out = None) -> Any:
    """The inverse of `fft`."""
    return _along("ifft", a, n, axis, norm, out)


@implements(np.fft.rfft, work=_padded_size)
def rfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: Out = None) -> Any:
    """The non-negative frequencies of real input, along an axis."""
    return _along("rfft", a, n, axis, norm, out)


@implements(np.fft.irfft, work=_padded_size)
def irfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: Out = None) -> Any:
    """The inverse of `rfft`."""
    return _along("irfft", a, n, axis, norm, out)


@implements(np.fft.hfft, work=_padded_size)
def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: Out = None) -> Any:
    """The real spectrum of a Hermitian signal, given its first half."""
    a = as_tensor(a)
    return irfft(np.conjugate(a) if a.dtype.kind == "c" else a, n, axis, _swapped(norm), out)


@implements(np.fft.ihfft, work=_padded_size)
def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None, out: Out = None) -> Any:
    """The inverse of `hfft`."""
    spectrum: Any = np.conjugate(rfft(a, n, axis, _swapped(norm)))
    return _deliver(spectrum, out, axis)


def _sizes(shape: Shape, s: Any, axes: Any, half: bool = False) -> list[tuple[Any, int]]:
    """Each length with its axis. With `half`, the last axis holds half of a Hermitian spectrum."""
    if axes is None:
        if s is not None:
            message = "`axes` should not be `None` if `s` is not `None` (Deprecated in NumPy 2.0)"
            warn(message, DeprecationWarning, stacklevel=2)
        axes = range(-len(shape if s is None else list(s)), 0)
    sizes = [shape[axis] for axis in axes] if s is None else list(s)
    if len(sizes) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    if half and s is None and sizes:
        sizes[-1] = 2 * (sizes[-1] - 1)
    if None in sizes:
        message = "Passing an array containing `None` values to `s` is deprecated in NumPy 2.0"
        warn(message, DeprecationWarning, stacklevel=2)
    return [(shape[axis] if n == -1 else n, axis) for n, axis in zip(sizes, axes, strict=True)]


def _in_turn(a: TensorBuffer, steps: list[tuple[Kind, tuple[Any, int]]], norm: Norm, out: Out) -> Any:
    if not steps:
        return a
    for number, (kind, (n, axis)) in enumerate(steps):
        a = transform(kind, a, n, axis, norm, spent=number > 0 and not is_tracked(a))
    return _deliver(a, out, axis)


@implements(np.fft.fftn, work=_padded_size)
def fftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: Norm = None, out: Out = None) -> Any:
    """The discrete Fourier transform along several axes, by default all."""
    a = as_tensor(a)
    return _in_turn(a, [("fft", each) for each in _sizes(a.shape, s, axes)[::-1]], norm, out)


@implements(np.fft.ifftn, work=_padded_size)
def ifftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: Norm = None, out: Out = None) -> Any:
    """The inverse of `fftn`."""
    a = as_tensor(a)
    return _in_turn(a, [("ifft", each) for each in _sizes(a.shape, s, axes)[::-1]], norm, out)


@implements(np.fft.rfftn, work=_padded_size)
def rfftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: Norm = None, out: Out = None) -> Any:
    """`fftn` of real input, with only the non-negative frequencies of the last of the axes."""
    a = as_tensor(a)
    sizes = _sizes(a.shape, s, axes)
    if not sizes:  # releases of NumPy differ on this
        return hosted.run(np.fft.rfftn, (a, s, axes, norm, out), {})
    return _in_turn(a, [("rfft", sizes[-1]), *(("fft", each) for each in sizes[-2::-1])], norm, out)


@implements(np.fft.irfftn, work=_padded_size)
def irfftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: Norm = None, out: Out = None) -> Any:
    """The inverse of `rfftn`."""
    a = as_tensor(a)
    sizes = _sizes(a.shape, s, axes, half=True)
    if not sizes:
        return hosted.run(np.fft.irfftn, (a, s, axes, norm, out), {})
    return _in_turn(a, [*(("ifft", each) for each in sizes[:-1]), ("irfft", sizes[-1])], norm, out)


@implements(np.fft.fft2, work=_padded_size)
def fft2(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = None, out: Out = None) -> Any:
    """`fftn`, by default along the last two axes."""
    return fftn(a, s, axes, norm, out)


@implements(np.fft.ifft2, work=_padded_size)
def ifft2(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = None, out: Out = None) -> Any:
    """The inverse of `fft2`."""
    return ifftn(a, s, axes, norm, out)


@implements(np.fft.rfft2, work=_padded_size)
def rfft2(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = None, out: Out = None) -> Any:
    """`rfftn`, by default along the last two axes."""
    return rfftn(a, s, axes, norm, out)


@implements(np.fft.irfft2, work=_padded_size)
def irfft2(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = None, out: Out = None) -> Any:
    """The inverse of `rfft2`."""
    return irfftn(a, s, axes, norm, out)


def _roll_by_half(x: ArrayLike, axes: Any, direction: int) -> Any:
    x = as_tensor(x)
    axes = range(x.ndim) if axes is None else [axes] if isinstance(axes, (int, np.integer)) else axes
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], tuple(axes))


@implements(np.fft.fftshift)
def fftshift(x: ArrayLike, axes: Axes = None) -> Any:
    """Move the zero frequency to the middle."""
    return _roll_by_half(x, axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: ArrayLike, axes: Axes = None) -> Any:
    """The inverse of `fftshift`."""
    return _roll_by_half(x, axes, -1)


def _bins(n: Any, d: Any, device: DeviceLike, half: bool) -> tuple[Any, Any]:
    """The numbers of the frequency bins, counted from 0, and their spacing."""
    if not (isinstance(n, (int, np.integer)) or (isinstance(n, TensorBuffer) and n.dtype.kind in "iu")):
        raise ValueError("n should be an integer")
    spacing, count = 1.0 / (n * d), operator.index(n)
    if count < 0 and not half:
        raise ValueError("negative dimensions are not allowed")
    return own(graph.positions((max(count // 2 + 1, 0) if half else count,), requested(device))), spacing


def _frequencies(values: Any, dtype: Any) -> Any:
    """Apply the `dtype` argument, which the Array API standard has and NumPy lacks."""
    if dtype is not None and named_dtype(dtype).kind != "f":
        raise ValueError(f"frequencies take a real floating dtype, not {named_dtype(dtype)}")
    return values if dtype is None else values.astype(dtype, copy=False)


def fftfreq(n: int, d: Any = 1.0, device: DeviceLike = None, *, dtype: Any = None) -> Any:
    """The frequency of each bin of `fft`, for `n` samples that lie `d` apart."""
    bins, spacing = _bins(n, d, device, half=False)
    return _frequencies(np.where(bins <= (len(bins) - 1) // 2, bins, bins - len(bins)) * spacing, dtype)


def rfftfreq(n: int, d: Any = 1.0, device: DeviceLike = None, *, dtype: Any = None) -> Any:
    """The frequency of each bin of `rfft`, for `n` samples that lie `d` apart."""
    bins, spacing = _bins(n, d, device, half=True)
    return _frequencies(bins * spacing, dtype)
