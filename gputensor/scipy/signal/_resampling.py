"""Changing the rate of samples, and the analytic signal."""

import math
from typing import Any

import numpy as np
import scipy.signal

from gputensor.core.dtypes import FLOAT32, FLOAT64, real_dtype, transform_dtype
from gputensor.core.errors import NoKernel
from gputensor.core.rounding import ceil_div
from gputensor.dispatch.operands import ArrayLike, as_tensor, positions
from gputensor.functions.math.elementwise import from_parts
from gputensor.scipy._mirroring import implements
from gputensor.scipy.ndimage._arguments import as_integer
from gputensor.scipy.signal._fir import resampled
from gputensor.scipy.signal._lines import (
    Parameter,
    bulk_cost,
    designed,
    in_c_order,
    lines_of,
    padded,
    parameter,
    restored,
)
from gputensor.scipy.signal._recursive import filtfilt, lfilter, sosfilt, sosfiltfilt

# SciPy's ways to extend a signal that `np.pad` has too.
_PADS: dict[str, dict[str, Any]] = {
    "edge": {"mode": "edge"},
    "wrap": {"mode": "wrap"},
    "symmetric": {"mode": "symmetric"},
    "reflect": {"mode": "reflect"},
    "antireflect": {"mode": "reflect", "reflect_type": "odd"},
}
_BACKGROUNDS: dict[str, Any] = {"mean": np.mean, "median": np.median, "minimum": np.min, "maximum": np.max}


def _extended(x: Any, mode: Any, cval: Any, before: int, after: int) -> Any:
    n, widths = x.shape[-1], [*[(0, 0)] * (x.ndim - 1), (before, after)]
    if mode == "constant":
        return np.pad(x, widths, constant_values=cval)
    if n < 2:
        raise NoKernel
    if mode in _PADS:
        return np.pad(x, widths, **_PADS[mode])
    real = real_dtype(x.dtype)
    if mode == "antisymmetric":
        signs = 1 - (positions((before + n + after,), x) - before) // n % 2 * 2
        return np.pad(x, widths, "symmetric") * signs.astype(real)
    first, last = x[..., :1], x[..., -1:]
    if mode == "smooth":
        slopes = x[..., 1:2] - first, last - x[..., -2:-1]
    elif mode == "line":
        slopes = ((last - first) / (n - 1),) * 2
    else:
        raise NoKernel
    steps = np.arange(-before, 0, dtype=real), np.arange(1, after + 1, dtype=real)
    return np.concatenate([first + steps[0] * slopes[0], x, last + steps[1] * slopes[1]], -1)


def _upfirdn(
    taps: Parameter, x: Any, up: int, down: int, skipped: int, count: int, mode: Any, cval: Any
) -> Any:
    """`count` of the results of `upfirdn`, after the first `skipped`."""
    if taps.ndim != 1 or not taps.size or not isinstance(mode, str) or not np.isscalar(cval):
        raise NoKernel
    dtype, first = np.result_type(taps.dtype, x.dtype, FLOAT32), skipped * down
    if np.iscomplexobj(cval) and dtype.kind != "c":
        raise NoKernel
    if mode.lower() != "constant" or cval != 0:
        before = ceil_div(len(taps), up) - 1
        after = max((first + (count - 1) * down) // up + 1 - x.shape[-1], 0)
        x, first = _extended(as_tensor(x, dtype), mode.lower(), cval, before, after), first + before * up
    return resampled(x, taps.astype(dtype), up, down, first, count)


def _rates(up: Any, down: Any) -> tuple[int, int]:
    if up != int(up) or down != int(down) or min(up, down) < 1:
        raise NoKernel
    return int(up), int(down)


def _upfirdn_cost(h: Any, x: Any, up: Any = 1, down: Any = 1, *_: Any, **__: Any) -> float:
    return float(np.size(x) * (np.size(h) / 4 + up) / down)


@implements(scipy.signal.upfirdn, cost=_upfirdn_cost)
def upfirdn(
    h: ArrayLike,
    x: ArrayLike,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: Any = 0,
) -> Any:
    """Upsample, filter and downsample along an axis."""
    taps, (lines, axis), (up, down) = parameter(h), lines_of(x, axis, h), _rates(up, down)
    count = ((lines.shape[-1] - 1) * up + taps.size - 1) // down + 1
    return in_c_order(_upfirdn(taps, lines, up, down, 0, count, mode, cval), axis)


def _low_pass(length: int, cutoff: float, window: Any) -> Any:
    return scipy.signal.firwin(length, cutoff, window=window)


@implements(
    scipy.signal.resample_poly, cost=lambda x, up, down, *_, **__: np.size(x) * 14 * max(up / down, 1)
)
def resample_poly(
    x: ArrayLike,
    up: int,
    down: int,
    axis: int = 0,
    window: Any = ("kaiser", 5.0),
    padtype: str = "constant",
    cval: Any = None,
) -> Any:
    """Resample along an axis by a ratio, with a low-pass filter that has no delay."""
    (lines, axis), (up, down) = lines_of(x, axis, window), _rates(up, down)
    if (cval is not None and padtype != "constant") or padtype != str(padtype).lower():
        raise NoKernel
    up, down = up // (common := math.gcd(up, down)), down // common
    if up == down == 1:
        return restored(lines, axis).copy("K")
    if isinstance(window, list) or getattr(window, "shape", ()) != ():
        taps = parameter(window)
        if taps.ndim != 1 or taps.dtype.kind == "b":
            raise NoKernel
    else:
        taps = designed(_low_pass, 20 * max(up, down) + 1, 1 / max(up, down), window)
        taps = taps.astype(lines.dtype if lines.dtype.kind in "fc" else FLOAT64)
    # SciPy's zeros in front, which decide how far a NaN spreads.
    half, count = (len(taps) - 1) // 2, ceil_div(lines.shape[-1] * up, down)
    delay = down - half % down
    taps, skipped = np.concatenate([np.zeros(delay, taps.dtype), taps * up]), (half + delay) // down
    if padtype in _BACKGROUNDS:
        background = _BACKGROUNDS[padtype](lines, -1, keepdims=True)
        y = _upfirdn(taps, lines - background, up, down, skipped, count, "constant", 0)
        y += background
    else:
        y = _upfirdn(taps, lines, up, down, skipped, count, padtype, 0 if cval is None else cval)
    return in_c_order(y, axis)


def _chebyshev(order: int, q: int) -> Any:
    return scipy.signal.cheby1(order, 0.05, 0.8 / q, output="sos")


@implements(scipy.signal.decimate, cost=bulk_cost(16), compiles=12)
def decimate(
    x: ArrayLike, q: int, n: int | None = None, ftype: Any = "iir", axis: int = -1, zero_phase: bool = True
) -> Any:
    """Keep one sample in `q` along an axis, after a low-pass filter."""
    (lines, axis), q, n = lines_of(x, axis), as_integer(q), None if n is None else as_integer(n)
    dtype = lines.dtype if lines.dtype.char in "fdFD" else FLOAT64
    if q < 1:
        raise NoKernel
    if isinstance(ftype, scipy.signal.dlti):
        roots, ratio = ftype.to_zpk(), ftype.to_tf()
        if not roots.poles.size:
            taps = ratio.num / ratio.den
        elif np.iscomplex(roots.poles).any() or np.iscomplex(roots.gain):
            return restored(
                (filtfilt if zero_phase else lfilter)(ratio.num, ratio.den, lines)[..., ::q], axis
            )
        else:
            taps = scipy.signal.zpk2sos(roots.zeros, roots.poles, roots.gain).astype(dtype)
    elif ftype == "iir":
        taps = designed(_chebyshev, 8 if n is None else n, q).astype(dtype)
    elif ftype == "fir":
        taps = designed(_low_pass, (20 * q if n is None else n) + 1, 1 / q, "hamming").astype(dtype)
    else:
        raise NoKernel
    if taps.ndim == 2:  # second-order sections
        return restored((sosfiltfilt if zero_phase else sosfilt)(taps, lines)[..., ::q], axis)
    if zero_phase:
        return resample_poly(x, 1, q, axis, taps)
    return in_c_order(_upfirdn(taps, lines, 1, q, 0, ceil_div(lines.shape[-1], q), "constant", 0), axis)


def _spectral_window(window: Any, n: int) -> Parameter:
    if callable(window):
        return parameter(window(np.fft.fftfreq(n)))
    if not hasattr(window, "shape"):
        return np.fft.fftshift(scipy.signal.get_window(window, n))
    if window.shape != (n,):
        raise NoKernel
    return as_tensor(window)


def _resample_real(lines: Any, num: int, weights: Parameter) -> Any:
    n = lines.shape[-1]
    half = min(num, n) // 2 + 1
    spectrum = np.fft.rfft(lines)[..., :half]
    if weights is not None:
        if weights.dtype.kind not in "fc" or n < 2:
            raise NoKernel
        mirrored = np.concatenate([weights[:1], weights[:-half:-1]])
        spectrum = (spectrum * ((weights[:half] + mirrored) / 2)).astype(spectrum.dtype)
    if min(num, n) % 2 == 0 and num != n:  # the last bin stands for a pair at only one of the two lengths
        spectrum[..., -1] *= 2 if num < n else 0.5
    return np.fft.irfft(spectrum * (num / n), num)


def _resample_spectrum(spectrum: Any, num: int) -> Any:
    n = spectrum.shape[-1]
    kept, spectrum = min(num, n), spectrum * (num / n)
    middle = kept // 2
    resized = padded(spectrum[..., : middle + 1], 0, num - middle - 1).copy()
    resized[..., num + middle + 1 - kept :] = spectrum[..., n + middle + 1 - kept :]
    if kept % 2 == 0 and num < n:
        resized[..., middle] += spectrum[..., -middle]
    elif kept % 2 == 0 and num > n:
        resized[..., middle] /= 2
        resized[..., num - middle] = resized[..., middle]
    return np.fft.ifft(resized)


@implements(scipy.signal.resample, cost=bulk_cost(15), compiles=8, by_shape=True)
def resample(
    x: ArrayLike, num: int, t: ArrayLike = None, axis: int = 0, window: Any = None, domain: str = "time"
) -> Any:
    """Resample along an axis to `num` samples, by cutting or padding the spectrum."""
    (lines, axis), num = lines_of(x, axis, t, window), as_integer(num)
    if domain not in ("time", "freq") or num < 1 or (domain == "freq" and lines.dtype.kind not in "fc"):
        raise NoKernel
    if hasattr(t, "iloc"):  # SciPy looks up its first two times by their labels
        raise NoKernel
    lines, n = as_tensor(lines, transform_dtype(lines.dtype)), lines.shape[-1]
    weights = None if window is None else _spectral_window(window, n)
    if domain == "time" and lines.dtype.kind != "c":
        y = _resample_real(lines, num, weights)
    else:
        spectrum = np.fft.fft(lines) if domain == "time" else lines
        y = _resample_spectrum(spectrum if weights is None else spectrum * weights, num)
    y = in_c_order(y, axis) if axis == y.ndim - 1 else restored(y, axis)
    if t is None:
        return y
    t = as_tensor(t)
    return y, t[0] + (t[1] - t[0]) * (n / num) * positions((num,), y)


@implements(scipy.signal.hilbert, cost=bulk_cost(20), compiles=8, by_shape=True)
def hilbert(x: ArrayLike, N: int | None = None, axis: int = -1) -> Any:
    """The analytic signal along an axis."""
    lines, axis = lines_of(x, axis)
    n = lines.shape[-1] if N is None else as_integer(N)
    if lines.dtype.kind == "c" or n < 1:
        raise NoKernel
    lines = padded(as_tensor(lines, transform_dtype(lines.dtype)), 0, n - lines.shape[-1])
    # The inverse ignores the bins that must vanish, which are then imaginary. A NaN spreads to both parts.
    quadrature: Any = np.fft.irfft(np.fft.rfft(lines) * -1j, n)
    return in_c_order(from_parts(lines + quadrature * 0, quadrature), axis)
