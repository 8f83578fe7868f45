"""Spectra of overlapping segments: Welch's averages, spectrograms, and the short-time transform.

The segments are a view. Their trend and their window fuse into the loads of one batch of FFTs.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.signal
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gputensor.autograd.rules import is_tracked
from gputensor.core.dtypes import DType, real_dtype
from gputensor.core.errors import NoKernel
from gputensor.core.rounding import ceil_div
from gputensor.dispatch.operands import ArrayLike, as_tensor, home_of, own, positions
from gputensor.engine import graph
from gputensor.functions.fft.transforms import by_pairs
from gputensor.functions.math.elementwise import parts_of
from gputensor.scipy._mirroring import implements
from gputensor.scipy.ndimage._arguments import as_axis, as_integer
from gputensor.scipy.signal._lines import designed, extensions, lines_of, on_host, packed, padded, restored
from gputensor.scipy.signal._smoothing import without_trend

_DEFAULT_LENGTH = 256
# An average takes its segments in batches, whose spectra have no more than twice the input's samples, or this many.
_LEAST_BATCH = 1 << 22
# SciPy takes a sum of squared windows that is no larger than this for zero.
_LEAST_OVERLAP = 1e-10


def _named_window(length: int, window: Any) -> Any:
    return scipy.signal.get_window(window, length)


def _window(window: Any, nperseg: Any) -> NDArray[Any]:
    length = None if nperseg is None else int(nperseg)
    if is_tracked(window) or (length is not None and length < 1):
        raise NoKernel
    if isinstance(window, (str, tuple)):
        return designed(_named_window, length or _DEFAULT_LENGTH, window)
    values = on_host(window)
    is_wrong = values.ndim != 1 or not values.size or length not in (None, values.size)
    if is_wrong or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise NoKernel
    return values.astype(float, copy=False)


def _rate(fs: Any) -> float:
    if np.ndim(fs) or not fs > 0:
        raise NoKernel
    return float(fs)


class _Segments(NamedTuple):
    """How lines are cut up and transformed."""

    #: It is scaled so that the spectra are amplitudes, or the square roots of densities.
    window: NDArray[Any]
    hop: int
    nfft: int
    detrend: Any
    is_onesided: bool
    fs: float

    @classmethod
    def of(
        cls, window: NDArray[Any], noverlap: Any, nfft: Any, detrend: Any, onesided: Any, scaling: Any, fs: Any
    ) -> "_Segments":
        length, fs = len(window), _rate(fs)
        nfft, hop = length if nfft is None else int(nfft), length - int(length // 2 if noverlap is None else noverlap)
        if nfft < length or hop < 1 or callable(detrend) or scaling not in ("density", "spectrum"):
            raise NoKernel
        if not (norm := abs(window.sum()) if scaling == "spectrum" else np.sqrt(fs * window.dot(window))):
            raise NoKernel
        return cls(window / norm, hop, nfft, detrend, bool(onesided), fs)

    def cut(self, lines: Any) -> Any:
        """The segments, along the last axis but one. SciPy warns of lines that are too short for one."""
        if lines.shape[-1] < len(self.window):
            raise NoKernel
        return sliding_window_view(packed(lines), len(self.window), -1)[..., :: self.hop, :]

    def spectra(self, segments: Any, dtype: DType) -> Any:
        """The transforms of some segments, in this complex dtype."""
        real = real_dtype(dtype)
        segments = as_tensor(segments, dtype if segments.dtype.kind == "c" else real)
        segments = without_trend(segments, self.detrend) if self.detrend else segments
        return (np.fft.rfft if self.is_onesided else np.fft.fft)(segments * self.window.astype(real), self.nfft)

    def folded(self, power: Any) -> Any:
        """One side of a power spectrum stands for the other too."""
        return by_pairs(power, self.nfft, power.ndim - 1, 2) if self.is_onesided else power

    def frequencies(self, like: Any) -> Any:
        bins = (np.fft.rfftfreq if self.is_onesided else np.fft.fftfreq)(self.nfft, 1 / self.fs)
        return own(graph.settle(bins, home_of(like), copy=False))

    def times(self, spectra: Any) -> Any:
        """The middle of each segment."""
        return (positions(spectra.shape[-2:-1], spectra) * self.hop + len(self.window) / 2) / self.fs


def _power(spectra: Any) -> Any:
    real, imaginary = map(np.square, parts_of(spectra))
    return real + imaginary


def _median_bias(count: int) -> float:
    """The median of this many periodograms of noise over their mean."""
    even = 2 * np.arange(1.0, (count - 1) // 2 + 1)
    return float(1 + np.sum(1 / (even + 1) - 1 / even))


def _batches(plan: _Segments, signals: list[Any], dtype: DType, is_whole: bool) -> Iterator[list[Any]]:
    segments = [plan.cut(each) for each in signals]
    count, samples = segments[0].shape[-2], sum(each.size for each in segments) * plan.nfft // len(plan.window)
    batches = 1 if is_whole else ceil_div(samples, max(2 * max(each.size for each in signals), _LEAST_BATCH))
    for start in range(0, count, step := ceil_div(count, batches)):
        yield [each[..., start : start + step, :] for each in segments]


def _averages(plan: _Segments, signals: list[Any], products: Callable[..., list[Any]], average: Any) -> list[Any]:
    """The average over the segments of each of the `products` of the signals' spectra."""
    dtype = np.result_type(*(each.dtype for each in signals), np.complex64)
    if average not in ("mean", "median") or plan.detrend not in (False, None, "constant", "linear"):
        raise NoKernel
    totals, count = [], 0
    for batch in _batches(plan, signals, dtype, is_whole=average == "median"):
        terms, count = products(*(plan.spectra(each, dtype) for each in batch)), count + batch[0].shape[-2]
        if average == "median":
            return [plan.folded(_median(each) / _median_bias(count)) for each in terms]
        sums = [np.sum(each, -2) for each in terms]
        totals = list(map(np.add, totals, sums)) if totals else sums
        del terms  # so that the next batch can have their memory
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


def _welch_cost(x: Any, *_: Any, **__: Any) -> float:
    """SciPy takes its segments one by one in Python, which is most of the time for a single line."""
    return float(np.size(x) * (100 if np.ndim(x) == 1 else 25))


@implements(scipy.signal.welch, cost=_welch_cost, compiles=9)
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
    plan = _Segments.of(_window(window, nperseg), noverlap, nfft, detrend, onesided, scaling, fs)
    (power,) = _averages(plan, [lines], lambda spectra: [_power(spectra)], average)
    return plan.frequencies(power), restored(power, axis)


@implements(scipy.signal.periodogram, cost=25, compiles=9)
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
    lines, axis = lines_of(x, axis)
    lines = lines if nfft is None else lines[..., : max(as_integer(nfft), 0)]
    window = "boxcar" if window is None else window
    frequencies, power = welch(lines, fs, window, lines.shape[-1], 0, nfft, detrend, return_onesided, scaling)
    return frequencies, restored(power, axis)


@implements(scipy.signal.csd, cost=lambda *args, **kwargs: 2 * _welch_cost(*args, **kwargs), compiles=9)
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
    if onesided and signals[1].dtype.kind == "c":
        raise NoKernel
    plan = _Segments.of(_window(window, nperseg), noverlap, nfft, detrend, onesided, scaling, fs)
    (cross,) = _averages(plan, signals, lambda first, second: [np.conj(first) * second], average)
    return plan.frequencies(cross), restored(cross, axis)


@implements(scipy.signal.coherence, cost=lambda *args, **kwargs: 4 * _welch_cost(*args, **kwargs), compiles=10)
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
    if first.shape[-1] != second.shape[-1] or (first.dtype.kind == "c") != (second.dtype.kind == "c"):
        options = fs, window, nperseg, noverlap, nfft, detrend
        frequencies, cross = csd(x, y, *options, axis=axis)
        return frequencies, _power(cross) / welch(x, *options, axis=axis)[1] / welch(y, *options, axis=axis)[1]
    signals, axis = _pair(x, y, axis)
    plan = _Segments.of(_window(window, nperseg), noverlap, nfft, detrend, first.dtype.kind != "c", "density", fs)
    cross, own_x, own_y = _averages(plan, signals, lambda a, b: [np.conj(a) * b, _power(a), _power(b)], "mean")
    return plan.frequencies(cross), restored(np.square(np.abs(cross)) / own_x / own_y, axis)


def _short_time(plan: _Segments, lines: Any) -> Any:
    if plan.is_onesided and lines.dtype.kind == "c":  # which SciPy warns of
        raise NoKernel
    return plan.spectra(plan.cut(lines), np.result_type(lines.dtype, np.complex64))


def _frequencies_at(spectra: Any, axis: int) -> Any:
    """The frequencies take the place of the samples, and the segments come last."""
    return np.moveaxis(spectra, -1, axis)


@implements(scipy.signal.spectrogram, cost=20, compiles=9)
def spectrogram(
    x: ArrayLike,
    fs: float = 1.0,
    window: Any = ("tukey", 0.25),
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    mode: str = "psd",
) -> Any:
    """The spectrum of each segment along an axis."""
    (lines, axis), window = lines_of(x, axis, window), _window(window, nperseg)
    noverlap = len(window) // 8 if noverlap is None else noverlap
    plan = _Segments.of(window, noverlap, nfft, detrend, return_onesided, scaling, fs)
    modes: dict[str, Callable[[Any], Any]] = {
        "psd": lambda spectra: plan.folded(_power(spectra)),
        "complex": lambda spectra: spectra,
        "magnitude": np.abs,
        "angle": np.angle,
        "phase": lambda spectra: np.unwrap(np.angle(spectra)),
    }
    if mode not in list(modes):
        raise NoKernel
    values = modes[mode](_short_time(plan, lines))
    return plan.frequencies(values), plan.times(values), _frequencies_at(values, axis)


@implements(scipy.signal.stft, cost=25, compiles=9)
def stft(
    x: ArrayLike,
    fs: float = 1.0,
    window: Any = "hann",
    nperseg: int | None = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
    scaling: str = "spectrum",
) -> Any:
    """The short-time Fourier transform along an axis."""
    (lines, axis), window = lines_of(x, axis, window), _window(window, nperseg)
    length, n = len(window), lines.shape[-1]
    if scaling not in ("psd", "spectrum") or boundary not in ("even", "odd", "constant", "zeros", None):
        raise NoKernel
    if n < length or (boundary == "odd" and lines.dtype.kind == "b"):
        raise NoKernel
    plan = _Segments.of(window, noverlap, nfft, detrend, return_onesided, scaling.replace("psd", "density"), fs)
    edge = 0 if boundary is None else length // 2
    filler = -(n + 2 * edge - length) % plan.hop % length if padded else 0
    spectra = _short_time(plan, _with_ends(lines, boundary, edge, filler))
    times = plan.times(spectra) - (0 if boundary is None else length / 2 / plan.fs)
    return plan.frequencies(spectra), times, _frequencies_at(spectra, axis)


def _with_ends(lines: Any, boundary: str | None, edge: int, filler: int) -> Any:
    if boundary in ("zeros", None) or not edge:
        return padded(lines, edge, edge + filler)
    before, after = extensions(lines, str(boundary), edge)
    return np.concatenate([before, lines, padded(after, 0, filler)], -1)


def _overlap_added(segments: Any, hop: int) -> Any:
    """The sum of segments that start `hop` apart, in rows of that length."""
    *outer, count, length = segments.shape
    rows = np.zeros_like(segments, shape=(*outer, count + ceil_div(length, hop) - 1, hop), order="C")
    for row in reversed(range(ceil_div(length, hop))):  # so the earlier segments are added first, as in SciPy
        rows[..., row : row + count, : length - row * hop] += segments[..., row * hop : (row + 1) * hop]
    return rows


def _overlap_weights(window: NDArray[Any], hop: int, count: int) -> tuple[NDArray[Any], int]:
    """The sums of the squared windows, in rows as above. All the rows in the middle are alike, so only one of
    them is listed, whose number is returned too."""
    depth = ceil_div(len(window), hop)
    squares = padded(np.square(window), 0, depth * hop - len(window)).reshape(depth, hop)
    weights = np.zeros((min(count, depth) + depth - 1, hop), window.dtype)
    for row in range(min(count, depth)):
        weights[row : row + depth] += squares
    return weights, min(count, depth) - 1


@implements(scipy.signal.istft, cost=25, compiles=10)
def istft(
    Zxx: ArrayLike,
    fs: float = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
    scaling: str = "spectrum",
) -> Any:
    """The signal whose short-time transform is nearest to this one."""
    spectra = as_tensor(Zxx)
    time, frequency = as_axis(time_axis, spectra.ndim), as_axis(freq_axis, spectra.ndim)
    if time == frequency or not spectra.size or scaling not in ("psd", "spectrum"):
        raise NoKernel
    spectra = np.moveaxis(as_tensor(spectra, np.result_type(spectra.dtype, 1j)), (time, frequency), (-2, -1))
    *outer, count, bins = spectra.shape
    usual, fs = 2 * (bins - 1) if input_onesided else bins, _rate(fs)
    window = _window(window, usual if nperseg is None else nperseg).astype(real_dtype(spectra.dtype))
    length = len(window)
    nfft = int(nfft) if nfft is not None else length if input_onesided and length == usual + 1 else usual
    hop, edge = length - int(length // 2 if noverlap is None else noverlap), length // 2 if boundary else 0
    if nfft < length or hop < 1 or (boundary and not edge):
        raise NoKernel

    weights, middle = _overlap_weights(window, hop, count)
    total, is_covered = length + (count - 1) * hop, weights > _LEAST_OVERLAP
    repeats = count - 1 - middle
    if not is_covered.ravel()[edge : total - repeats * hop - edge].all() or (repeats and not is_covered[middle].all()):
        message = "NOLA condition failed, STFT may not be invertible."
        warnings.warn(message + ("" if boundary else " Possibly due to missing boundary"), stacklevel=2)
    weights[~is_covered] = 1

    scale = window.sum() if scaling == "spectrum" else np.sqrt(fs * window.dot(window))
    segments = (np.fft.irfft if input_onesided else np.fft.ifft)(spectra, nfft)[..., :length]
    rows = _overlap_added(segments * window.dtype.type(scale) * window, hop)
    rows[..., :middle, :] /= weights[:middle]
    rows[..., middle:count, :] /= weights[middle]
    rows[..., count:, :] /= weights[middle + 1 :]
    x = restored(rows.reshape(*outer, -1)[..., edge : total - edge], time - (frequency < time))
    return positions(x.shape[:1], x) / fs, x
