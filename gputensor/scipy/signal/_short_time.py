"""Spectrograms, and the short-time Fourier transform with its inverse."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.signal
from numpy.typing import NDArray

from gputensor.core.dtypes import real_dtype
from gputensor.core.errors import NoKernel
from gputensor.core.rounding import ceil_div
from gputensor.dispatch.operands import ArrayLike, as_tensor, positions
from gputensor.scipy._mirroring import implements
from gputensor.scipy._quirks import is_not_finite
from gputensor.scipy.ndimage._arguments import as_axis, as_integer
from gputensor.scipy.signal._lines import bulk_cost, extensions, lines_of, padded, restored
from gputensor.scipy.signal._segments import Segments, length_of, power_of, sampling_rate, window_values

# SciPy takes a sum of squared windows that is no larger than this for zero.
_LEAST_OVERLAP = 1e-10


def _frequencies_at(spectra: Any, axis: int) -> Any:
    """The frequencies take the place of the samples, and the segments come last."""
    return np.moveaxis(spectra, -1, axis)


@implements(scipy.signal.spectrogram, cost=bulk_cost(10), compiles=9, quirks=[is_not_finite])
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
    (lines, axis), length = (
        lines_of(x, axis, window),
        length_of(window, nperseg if nperseg is None else as_integer(nperseg)),
    )
    noverlap = length // 8 if noverlap is None else noverlap
    plan = Segments.of(
        [lines], fs, window, length, noverlap, nfft, detrend, return_onesided, scaling, is_averaged=False
    )
    modes: dict[str, Callable[[Any], Any]] = {
        "psd": lambda spectra: plan.folded(power_of(spectra)),
        "complex": lambda spectra: spectra,
        "magnitude": np.abs,
        "angle": np.angle,
        "phase": lambda spectra: np.unwrap(np.angle(spectra)),
    }
    if mode not in list(modes):
        raise NoKernel
    values = plan.rounded(modes[mode](plan.spectra(plan.cut(lines))))
    return plan.frequencies(values), plan.times(values), _frequencies_at(values, axis)


@implements(scipy.signal.stft, cost=bulk_cost(20), compiles=9, quirks=[is_not_finite])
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
    lines, axis = lines_of(x, axis, window)
    if scaling not in ("psd", "spectrum") or boundary not in ("even", "odd", "constant", "zeros", None):
        raise NoKernel
    scaling = scaling.replace("psd", "density")
    options = fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling
    plan = Segments.of([lines], *options, is_averaged=False, is_padded=bool(padded))
    edge = 0 if boundary is None else plan.length // 2
    if boundary == "odd" and lines.dtype.kind == "b":
        raise NoKernel
    filler = -(lines.shape[-1] + 2 * edge - plan.length) % plan.hop % plan.length if padded else 0
    spectra = plan.rounded(plan.spectra(plan.cut(_with_ends(lines, boundary, edge, filler))))
    times = plan.times(spectra) - (0 if boundary is None else plan.length / 2 / plan.fs)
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
    """The sums of the squared windows, in rows as above.

    The rows in the middle are all alike, so only one of them is listed. Its number is returned too.
    """
    depth = ceil_div(len(window), hop)
    squares = padded(np.square(window), 0, depth * hop - len(window)).reshape(depth, hop)
    weights = np.zeros((min(count, depth) + depth - 1, hop), window.dtype)
    for row in range(min(count, depth)):
        weights[row : row + depth] += squares
    return weights, min(count, depth) - 1


@implements(scipy.signal.istft, cost=bulk_cost(20), compiles=10, least_on_cpu=1 << 20, quirks=[is_not_finite])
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
    spectra: Any = as_tensor(Zxx)
    time, frequency = as_axis(time_axis, spectra.ndim), as_axis(freq_axis, spectra.ndim)
    if time == frequency or not spectra.size or scaling not in ("psd", "spectrum"):
        raise NoKernel
    spectra = np.moveaxis(spectra, (time, frequency), (-2, -1))
    spectra = as_tensor(spectra, np.result_type(spectra.dtype, 1j))
    *outer, count, bins = spectra.shape
    usual, fs = 2 * (bins - 1) if input_onesided else bins, sampling_rate(fs)
    length = length_of(window, usual if nperseg is None else nperseg)
    window = window_values(window, length).astype(real_dtype(spectra.dtype))
    nfft = int(nfft) if nfft is not None else length if input_onesided and length == usual + 1 else usual
    hop, edge = length - int(length // 2 if noverlap is None else noverlap), length // 2 if boundary else 0
    if nfft < length or hop < 1 or (boundary and not edge):
        raise NoKernel

    weights, middle = _overlap_weights(window, hop, count)
    total, is_covered = length + (count - 1) * hop, weights > _LEAST_OVERLAP
    repeats = count - 1 - middle
    if not is_covered.ravel()[edge : total - repeats * hop - edge].all() or (
        repeats and not is_covered[middle].all()
    ):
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
