"""Cutting lines into overlapping segments, and taking their spectra.

The segments are a view. Their trend and their window fuse into the loads of one batch of FFTs.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy.signal
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gputensor.autograd.rules import is_tracked
from gputensor.backends.base import TABLE_CACHES
from gputensor.core.device import Device
from gputensor.core.dtypes import FLOAT32, FLOAT64, DType, real_dtype
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import as_tensor, device_of, home_of, own, positions
from gputensor.engine import graph, recording
from gputensor.engine.route import can_do_float64, route
from gputensor.functions.fft.transforms import by_pairs, fftfreq, rfftfreq
from gputensor.functions.math.elementwise import parts_of
from gputensor.scipy.signal._lines import LONGEST_KEPT, designed, is_key, on_host, packed
from gputensor.scipy.signal._smoothing import without_trend

_DEFAULT_LENGTH = 256
# Work that the router would always give to the device.
_AMPLE = 1 << 40


def _named_window(length: int, window: Any) -> Any:
    return scipy.signal.get_window(window, length)


def length_of(window: Any, nperseg: Any) -> int:
    """The length of a segment."""
    is_named = isinstance(window, (str, tuple))
    length = int(nperseg) if nperseg is not None else _DEFAULT_LENGTH if is_named else np.size(window)
    if length < 1 or is_tracked(window) or not (is_named or np.shape(window) == (length,)):
        raise NoKernel
    return length


def window_values(window: Any, length: int) -> NDArray[Any]:
    if isinstance(window, (str, tuple)):
        return designed(_named_window, length, window)
    values = on_host(window)
    if values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise NoKernel
    return values.astype(float, copy=False)


def sampling_rate(fs: Any) -> float:
    if np.ndim(fs) or is_tracked(fs) or not fs > 0:
        raise NoKernel
    return float(fs)


def _scaled_window(window: Any, length: int, fs: float | None, rounding: DType, real: DType) -> Any:
    """A window that makes spectra amplitudes, or with `fs` the square roots of densities."""
    if isinstance(window, str) and window == "boxcar":
        return real.type(1 / length if fs is None else (fs * length) ** -0.5)
    values = window_values(window, length).astype(rounding, copy=False).astype(float, copy=False)
    if not (norm := abs(values.sum()) if fs is None else np.sqrt(fs * values.dot(values))):
        raise NoKernel
    return (values / norm).astype(real)


@lru_cache(2)
def _long_window(
    window: Any, length: int, fs: float | None, rounding: DType, real: DType, home: Device | None
) -> Any:
    """Making one and uploading it takes far longer than a transform, so the last few stay on their device."""
    values = _scaled_window(window, length, fs, rounding, real)
    return values if np.isscalar(values) else own(graph.settle(values, home, copy=False))


TABLE_CACHES.append(_long_window.cache_clear)


def _precision(signals: list[Any], detrend: Any, is_averaged: bool, is_padded: bool) -> DType:
    """The real dtype of the work, for spectra that end up in single precision.

    It is single where SciPy rounds the segments to that, as it detrends or windows them. Elsewhere SciPy only
    rounds its result, so a weak bin beside a strong one has all of its digits.
    """
    has_integers = any(each.dtype.kind in "biu" for each in signals)
    is_double = is_padded or (has_integers if detrend else is_averaged)
    is_double = is_double and can_do_float64(route([each._view for each in signals], _AMPLE))
    return FLOAT64 if is_double else FLOAT32


def power_of(spectra: Any) -> Any:
    real, imaginary = map(np.square, parts_of(spectra))
    return real + imaginary


def _in_precision(values: Any, real: DType) -> Any:
    return as_tensor(values, np.result_type(real, 1j) if values.dtype.kind == "c" else real)


class Segments(NamedTuple):
    """How lines are cut up and transformed."""

    #: An array, or one number for all.
    window: Any
    length: int
    hop: int
    nfft: int
    detrend: Any
    is_onesided: bool
    fs: float
    #: The real dtypes of the work and of the results.
    working: DType
    real: DType

    @classmethod
    def of(
        cls,
        signals: list[Any],
        fs: Any,
        window: Any,
        nperseg: Any,
        noverlap: Any,
        nfft: Any,
        detrend: Any,
        onesided: Any,
        scaling: Any,
        is_averaged: bool = True,
        is_padded: bool = False,
    ) -> "Segments":
        """From SciPy's arguments. It warns of a signal that is too short, or complex but one-sided."""
        length, fs = length_of(window, nperseg), sampling_rate(fs)
        nfft = length if nfft is None else int(nfft)
        hop = length - int(length // 2 if noverlap is None else noverlap)
        if nfft < length or hop < 1 or callable(detrend) or scaling not in ("density", "spectrum"):
            raise NoKernel
        if any(each.shape[-1] < length or (onesided and each.dtype.kind == "c") for each in signals):
            raise NoKernel
        real = real_dtype(np.result_type(*(each.dtype for each in signals), np.complex64))
        working = real if real == FLOAT64 else _precision(signals, detrend, is_averaged, is_padded)
        rounding = FLOAT64 if is_averaged else real  # of the window, as in SciPy
        given = window, length, fs if scaling == "density" else None, rounding, working
        is_kept = length > LONGEST_KEPT and is_key(window) and not recording.current()
        scaled = _long_window(*given, home_of(*signals)) if is_kept else _scaled_window(*given)
        return cls(scaled, length, hop, nfft, detrend, bool(onesided), fs, working, real)

    def cut(self, lines: Any) -> Any:
        """The segments, along the last axis but one."""
        return sliding_window_view(packed(lines), self.length, -1)[..., :: self.hop, :]

    def spectra(self, segments: Any) -> Any:
        segments = _in_precision(segments, self.working)
        windowed = (without_trend(segments, self.detrend) if self.detrend else segments) * self.window
        return (np.fft.rfft if self.is_onesided else np.fft.fft)(windowed, self.nfft)

    def folded(self, power: Any) -> Any:
        """One side of a power spectrum stands for the other too."""
        return by_pairs(power, self.nfft, power.ndim - 1, 2) if self.is_onesided else power

    def rounded(self, values: Any) -> Any:
        return _in_precision(values, self.real)

    def frequencies(self, like: Any) -> Any:
        return (rfftfreq if self.is_onesided else fftfreq)(self.nfft, 1 / self.fs, device_of(like))

    def times(self, spectra: Any) -> Any:
        """The middle of each segment."""
        return (positions(spectra.shape[-2:-1], spectra) * self.hop + self.length / 2) / self.fs
