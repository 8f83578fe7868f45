"""Spectra that are averaged over segments, by Welch's method."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.signal

from gputensor.core.errors import NoKernel
from gputensor.core.rounding import ceil_div
from gputensor.dispatch.operands import ArrayLike, as_tensor
from gputensor.scipy._mirroring import implements
from gputensor.scipy._quirks import Arguments, is_finite
from gputensor.scipy.ndimage._arguments import as_axis, as_integer
from gputensor.scipy.signal._lines import bulk_cost, lines_of, padded, restored
from gputensor.scipy.signal._segments import Segments, power_of

# Segments go in batches, whose spectra take at most 1.5 times the input's memory, or have this many samples.
_LEAST_BATCH = 1 << 21


def _median_bias(count: int) -> float:
    """The median of this many periodograms of noise over their mean."""
    even = 2 * np.arange(1.0, (count - 1) // 2 + 1)
    return float(1 + np.sum(1 / (even + 1) - 1 / even))


def _batches(plan: Segments, signals: list[Any], is_whole: bool) -> Iterator[list[Any]]:
    segments = [plan.cut(each) for each in signals]
    count, samples = segments[0].shape[-2], sum(each.size for each in segments) // plan.length * plan.nfft
    sample_bytes = plan.working.itemsize * (1 if plan.is_onesided else 2)
    most = max(*(3 * each.nbytes // (2 * sample_bytes) for each in signals), _LEAST_BATCH)
    step = count if is_whole else ceil_div(count, ceil_div(samples, most))
    for start in range(0, count, step):
        yield [each[..., start : start + step, :] for each in segments]


def _averages(
    plan: Segments, signals: list[Any], products: Callable[..., list[Any]], average: Any
) -> list[Any]:
    """The average over the segments of each of the `products` of the signals' spectra."""
    if average not in ("mean", "median") or not isinstance(plan.detrend, (str, bool, type(None))):
        raise NoKernel
    totals: list[Any] = []
    count = 0
    for batch in _batches(plan, signals, is_whole=average == "median"):
        terms, count = products(*map(plan.spectra, batch)), count + batch[0].shape[-2]
        if average == "median":
            return [plan.folded(_median(each) / _median_bias(count)) for each in terms]
        sums = [np.sum(each, -2) if each.shape[-2] > 1 else each[..., 0, :] for each in terms]
        totals = list(map(np.add, totals, sums)) if totals else sums
        del terms, sums  # so that the next batch can have their memory
    return [plan.folded(each / count) for each in totals]


def _median(terms: Any) -> Any:
    if terms.dtype.kind == "c":
        return np.median(terms.real, -2) + 1j * np.median(terms.imag, -2)
    return np.median(terms, -2)


def _pair(x: ArrayLike, y: ArrayLike, axis: Any) -> tuple[list[Any], int]:
    """Two signals as lines of one length, and where the frequencies go among the axes of their spectra."""
    signals = [lines_of(each, axis, x, y)[0] for each in (x, y)]
    outer = [each.shape[:-1] for each in signals]
    if len(outer[0]) != len(outer[1]) and axis != -1:
        raise NoKernel
    if any(a != b and 1 not in (a, b) for a, b in zip(outer[0][::-1], outer[1][::-1], strict=False)):
        raise NoKernel
    n = max(each.shape[-1] for each in signals)
    return [padded(each, 0, n - each.shape[-1]) for each in signals], as_axis(axis, max(map(len, outer)) + 1)


def _may_keep_infinity(given: Arguments) -> bool:
    """A quirk: an FFT's own steps decide where an infinity becomes NaN. Taking out a trend makes all NaN."""
    signals = [as_tensor(given[name]) for name in ("x", "y") if name in given]
    return not given.get("detrend", "constant") and not is_finite(*signals)


def _welch_cost(x: Any, *_: Any, **__: Any) -> float:
    """SciPy takes its segments one by one in Python, which is most of the time for a single line."""
    return float(np.size(x) * (100 if np.ndim(x) == 1 else 30))


@implements(scipy.signal.welch, cost=_welch_cost, compiles=9, quirks=[_may_keep_infinity])
def welch(
    x: ArrayLike,
    fs: float = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> Any:
    """The power spectrum along an axis, averaged over segments."""
    lines, axis = lines_of(x, axis, window)
    onesided = return_onesided and lines.dtype.kind != "c"
    plan = Segments.of([lines], fs, window, nperseg, noverlap, nfft, detrend, onesided, scaling)
    (power,) = _averages(plan, [lines], lambda spectra: [power_of(spectra)], average)
    return plan.frequencies(power), restored(plan.rounded(power), axis)


@implements(
    scipy.signal.periodogram, cost=bulk_cost(16), compiles=6, by_shape=True, quirks=[_may_keep_infinity]
)
def periodogram(
    x: ArrayLike,
    fs: float = 1.0,
    window: Any = "boxcar",
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
) -> Any:
    """The power spectrum along an axis, of the whole signal at once."""
    lines, axis = lines_of(x, axis, window)
    lines = lines if nfft is None else lines[..., : max(as_integer(nfft), 0)]
    window = "boxcar" if window is None else window
    frequencies, power = welch(lines, fs, window, lines.shape[-1], 0, nfft, detrend, return_onesided, scaling)
    return frequencies, restored(power, axis)


@implements(
    scipy.signal.csd,
    cost=lambda *args, **kwargs: 2 * _welch_cost(*args, **kwargs),
    compiles=9,
    quirks=[_may_keep_infinity],
)
def csd(
    x: ArrayLike,
    y: ArrayLike,
    fs: float = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> Any:
    """The cross spectrum of two signals along an axis, averaged over segments."""
    if y is x:
        return welch(x, fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average)
    signals, axis = _pair(x, y, axis)
    onesided = return_onesided and signals[0].dtype.kind != "c"
    plan = Segments.of(signals, fs, window, nperseg, noverlap, nfft, detrend, onesided, scaling)
    (cross,) = _averages(plan, signals, lambda first, second: [np.conj(first) * second], average)
    return plan.frequencies(cross), restored(plan.rounded(cross), axis)


@implements(
    scipy.signal.coherence, cost=lambda *args, **kwargs: 4 * _welch_cost(*args, **kwargs), compiles=10
)
def coherence(
    x: ArrayLike,
    y: ArrayLike,
    fs: float = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    axis: int = -1,
) -> Any:
    """The squared coherence of two signals along an axis."""
    (first, _), (second, _) = lines_of(x, axis), lines_of(y, axis)
    options, onesided = (fs, window, nperseg, noverlap, nfft, detrend), first.dtype.kind != "c"
    if first.shape[-1] != second.shape[-1] or onesided != (second.dtype.kind != "c"):
        frequencies, cross = csd(x, y, *options, axis=axis)
        own_x, own_y = (welch(each, *options, axis=axis)[1] for each in (x, y))
        return frequencies, np.square(np.abs(cross)) / own_x / own_y
    signals, axis = _pair(x, y, axis)
    plan = Segments.of(signals, *options, onesided, "density")
    cross, own_x, own_y = _averages(
        plan, signals, lambda a, b: [np.conj(a) * b, power_of(a), power_of(b)], "mean"
    )
    return plan.frequencies(cross), restored(plan.rounded(np.square(np.abs(cross)) / own_x / own_y), axis)
