"""Convolution and correlation of arrays of any rank."""

import math
import warnings
from typing import Any

import numpy as np
import scipy.signal

from gputensor.autograd.algebra import conj, untracked
from gputensor.core.dtypes import INT64, DType, transform_dtype
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import ArrayLike, as_tensor
from gputensor.engine import recording
from gputensor.functions.manipulation.positional import part
from gputensor.scipy._mirroring import implements
from gputensor.scipy._quirks import is_complex_and_not_finite, is_finite
from gputensor.scipy._stencils import beside, correlated
from gputensor.scipy.ndimage._arguments import as_axes
from gputensor.scipy.signal._lines import bulk_cost
from gputensor.scipy.signal._spectral_convolution import convolved_by_fft

#: For some axes, the first result that is wanted of a full convolution, and how many.
_Wanted = dict[int, tuple[int, int]]

# Sums of up to this many terms are made directly where SciPy would use FFTs.
_FEW_TAPS = 100
# Integers up to this size come through an FFT of float64 exactly, by SciPy's reckoning.
_LARGEST_EXACT = 2**52 - 1
_FFT_COST = bulk_cost(30)


def _operands(in1: ArrayLike, in2: ArrayLike, mode: Any) -> tuple[Any, Any]:
    x, y = beside(in1, in2), beside(in2, in1)
    if x.ndim != y.ndim or not (x.ndim and x.size and y.size) or mode not in ("full", "same", "valid"):
        raise NoKernel
    return x, y


def _wanted(x: Any, y: Any, mode: str, axes: Any) -> _Wanted:
    lengths = {axis: (x.shape[axis], y.shape[axis]) for axis in axes}
    if mode == "full":
        return {axis: (0, n + k - 1) for axis, (n, k) in lengths.items()}
    if mode == "same":
        return {axis: ((k - 1) // 2, n) for axis, (n, k) in lengths.items()}
    if any(n < k for n, k in lengths.values()) and any(n > k for n, k in lengths.values()):
        raise NoKernel
    return {axis: (min(n, k) - 1, abs(n - k) + 1) for axis, (n, k) in lengths.items()}


def _by_fft(in1: ArrayLike, in2: ArrayLike, mode: Any, axes: Any, spreads_nan: bool) -> Any:
    x, y = _operands(in1, in2, mode)
    if not (given := as_axes(axes, x.ndim)):
        raise NoKernel
    # Where either has one element, a convolution is a product that broadcasts.
    wanted = _wanted(x, y, mode, [axis for axis in given if 1 not in (x.shape[axis], y.shape[axis])])
    for axis, (n, k) in enumerate(zip(x.shape, y.shape, strict=True)):
        if axis not in wanted and n != k and 1 not in (n, k):
            raise NoKernel
        if mode == "same" and n == 1:
            y = part(y, axis, (k - 1) // 2, (k + 1) // 2)
    if not wanted:
        return x * y
    dtype = np.promote_types(transform_dtype(x.dtype), transform_dtype(y.dtype))
    return convolved_by_fft(as_tensor(x, dtype), as_tensor(y, dtype), wanted, spreads_nan)


@implements(scipy.signal.fftconvolve, cost=_FFT_COST, compiles=16)
def fftconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Any = None) -> Any:
    """Convolve two arrays by FFTs."""
    return _by_fft(in1, in2, mode, axes, spreads_nan=True)


@implements(scipy.signal.oaconvolve, cost=bulk_cost(12), compiles=16, least_on_cpu=1 << 20)
def oaconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Any = None) -> Any:
    """Convolve two arrays by FFTs of blocks."""
    x, y = _operands(in1, in2, mode)
    result = _by_fft(x, y, mode, axes, spreads_nan=False)
    if not (recording.current() or is_finite(x, y)):  # a NaN spoils its block, and SciPy has other blocks
        raise NoKernel
    return result


def _directly(x: Any, y: Any, mode: Any, wanted: _Wanted) -> Any:
    dtype = np.result_type(x.dtype, y.dtype)
    if x.ndim == 1 and (mode != "same" or x.size >= y.size):
        return np.convolve(x, y, mode)
    if dtype.char in "?e":
        raise NoKernel
    if x.ndim == 1:
        ((start, count),) = wanted.values()
        return np.convolve(x, y)[start : start + count]
    x, y = (y, x) if y.size > x.size else (x, y)
    before = tuple(y.shape[axis] - 1 - start for axis, (start, _) in wanted.items())
    shape = tuple(count for _, count in wanted.values())
    return correlated(as_tensor(x, dtype), as_tensor(np.flip(y), dtype), before, shape)


def _scipys_method(x: Any, y: Any, mode: str) -> str:
    """SciPy's choice for these shapes, which decides how far a NaN spreads."""
    if x.dtype.kind == y.dtype.kind == "b":
        return "direct"
    blanks = (np.broadcast_to(0.0, each.shape) for each in (x, y))
    return scipy.signal.choose_conv_method(*blanks, mode)  # type: ignore[no-any-return]


def _is_too_large(x: Any, y: Any) -> bool:
    """Whether there are integers whose sums an FFT might not get exactly."""
    if x.dtype.kind not in "iu" and y.dtype.kind not in "iu":
        return False
    largest = [float(np.max(np.abs(untracked(each)))) for each in (x, y)]
    if not math.isfinite(sum(largest)):
        raise NoKernel
    return math.prod(map(int, largest)) * min(x.size, y.size) > _LARGEST_EXACT  # type: ignore[no-any-return]


def _as_integers(sums: Any, dtype: DType) -> Any:
    """SciPy's cast wraps only what the processor can convert. Beyond that it warns, and gives rubbish."""
    sums = np.round(sums)
    if np.max(np.abs(sums)) >= 2.0 ** (63 if dtype.itemsize == 8 else 31):
        raise NoKernel
    return sums.astype(INT64).astype(dtype, copy=False)


def _convolution_cost(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> float:
    small, large = sorted((np.size(in1), np.size(in2)))
    direct = (large - small + 1 if mode == "valid" else large) * small * (0.2 if np.ndim(in1) == 1 else 10)
    spectral = _FFT_COST(in1, in2)
    return {"direct": direct, "fft": spectral}.get(method, min(direct, spectral))


@implements(
    scipy.signal.convolve,
    cost=_convolution_cost,
    compiles=8,
    quirks=[is_complex_and_not_finite("in1", "in2")],
)
def convolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Any:
    """Convolve two arrays, directly or by FFTs."""
    x, y = _operands(in1, in2, mode)
    wanted, dtype = _wanted(x, y, mode, range(x.ndim)), np.result_type(x.dtype, y.dtype)
    if method == "auto":
        is_short = min(x.size, y.size) <= _FEW_TAPS and (dtype.char in "fdFD" or dtype.itemsize == 8)
        is_direct = (
            _scipys_method(x, y, mode) == "direct" or (is_short and is_finite(x, y)) or _is_too_large(x, y)
        )
        method = "direct" if is_direct else "fft"
    if method == "direct":
        return _directly(x, y, mode, wanted)
    if method != "fft" or dtype.kind == "b":
        raise NoKernel
    result = fftconvolve(x, y, mode)
    if dtype.kind in "iu":
        return _as_integers(result, dtype)
    if not np.isfinite(untracked(result)[(0,) * result.ndim]):
        message = "Use of fft convolution on input with NAN or inf results in NAN or inf output."
        warnings.warn(f"{message} Consider using method='direct' instead.", RuntimeWarning, stacklevel=2)
    return result.astype(dtype, copy=False)


@implements(
    scipy.signal.correlate,
    cost=_convolution_cost,
    compiles=8,
    quirks=[is_complex_and_not_finite("in1", "in2")],
)
def correlate(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Any:
    """The cross-correlation of two arrays."""
    x, y = _operands(in1, in2, mode)
    return convolve(x, conj(np.flip(y)), mode, method)
