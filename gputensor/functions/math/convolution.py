"""Convolution and correlation of vectors. As in NumPy the sums are direct, with no FFT."""

import operator
from typing import Any

import numpy as np

from gputensor.autograd.algebra import conj
from gputensor.autograd.rules import differentiable
from gputensor.backends.primitives.correlate import correlate as sliding_sums
from gputensor.core.dtypes import FLOAT32, DType
from gputensor.dispatch.operands import ArrayLike, as_tensor, own
from gputensor.dispatch.registry import implements
from gputensor.engine import graph
from gputensor.engine.work import Work
from gputensor.functions.manipulation.positional import with_rank
from gputensor.tensor.buffer import TensorBuffer

_MODES = ("valid", "same", "full")
# Up to this many results would leave the kernel's tiles all but empty, and are a reduction instead.
_FEW_RESULTS = 32
# The taps are shared out until this many sums are under way, which fills a large GPU, but in parts no
# shorter than this, so that adding the parts up costs next to nothing.
_ENOUGH_SUMS, _SHORTEST_PART = 1 << 20, 1024


def _mode(mode: Any) -> str:
    number = _MODES.index(mode) if mode in _MODES else -1 if isinstance(mode, str) else operator.index(mode)
    if not 0 <= number < len(_MODES):
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    return _MODES[number]


def _accumulator(dtype: DType) -> DType:
    """The dtype of the sums. Unsigned ones wrap around as signed ones do, and floats count booleans."""
    if dtype.kind in "iu":
        return np.dtype(f"u{max(dtype.itemsize, 4)}")
    return np.promote_types(dtype, FLOAT32)


def _slide(signal: TensorBuffer, taps: TensorBuffer, mode: Any) -> TensorBuffer:
    """The dot products of `taps` with windows of a signal that is no shorter."""
    dtype = np.result_type(signal.dtype, taps.dtype)
    signal, taps = (as_tensor(as_tensor(each, dtype), _accumulator(dtype)) for each in (signal, taps))
    overhang = taps.size - 1
    first, count = {
        "valid": (0, signal.size - overhang),
        "same": (-(taps.size // 2), signal.size),
        "full": (-overhang, signal.size + overhang),
    }[_mode(mode)]
    return as_tensor(_sums(signal, taps, first, count), dtype)


@differentiable("correlate")
def _sums(signal: TensorBuffer, taps: TensorBuffer, first: int, count: int) -> TensorBuffer:
    """`count` sliding dot products, from the window at `first` on. Beyond its ends the signal is zero."""
    if not first and count <= min(_FEW_RESULTS, signal.size - taps.size + 1):
        windows = signal._derive(signal._view.strided((count, taps.size), signal._view.layout.strides * 2))
        return as_tensor(np.sum(windows * taps, 1, signal.dtype))
    parts = max(min(_ENOUGH_SUMS // count, taps.size // _SHORTEST_PART), 1)
    with Work(signal._view, taps._view, size=count) as work:
        sums = work.empty((parts, count), signal.dtype)
        sliding_sums(work.backend, work.fused(signal._view), work.fused(taps._view), first, sums)
    return as_tensor(np.sum(own(sums), 0, signal.dtype)) if parts > 1 else own(sums.strided((count,), (1,)))


@_sums.gradient("signal")
def _(g: Any, taps: Any, first: int, shape: tuple[int]) -> Any:
    return _sums(g, conj(taps)[::-1], 1 - taps.size - first, *shape)


@_sums.gradient("taps")
def _(g: Any, signal: Any, first: int, shape: tuple[int]) -> Any:
    return _sums(conj(signal), g, first, *shape)


def _vectors(a: TensorBuffer, v: TensorBuffer) -> tuple[TensorBuffer, TensorBuffer]:
    for name, vector in (("a", a), ("v", v)):
        if vector.ndim != 1 or not vector.size:
            raise ValueError(f"{name} must be a vector that is not empty, but has shape {vector.shape}")
    return a, v


@implements(np.convolve)
def convolve(a: ArrayLike, v: ArrayLike, mode: Any = "full") -> TensorBuffer:
    """The linear convolution of two vectors."""
    a, v = _vectors(*(each._derive(with_rank(each._view, 1)) for each in (as_tensor(a), as_tensor(v))))
    return _slide(v, a[::-1], mode) if v.size > a.size else _slide(a, v[::-1], mode)


@implements(np.correlate)
def correlate(a: ArrayLike, v: ArrayLike, mode: Any = "valid") -> TensorBuffer:
    """The cross-correlation of two vectors."""
    a, v = _vectors(as_tensor(a), as_tensor(v))
    v = np.conj(v) if v.dtype.kind == "c" else v
    return own(graph.copy(_slide(v, a, mode)[::-1]._view)) if v.size > a.size else _slide(a, v, mode)
