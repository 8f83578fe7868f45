"""`scipy.signal`, and the cosine transforms of `scipy.fft`."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.signal

from benchmarks.row import ONLY_CUPY, Row, normal, scipy_of, side

SOS = scipy.signal.butter(8, 0.1, output="sos")
BA = scipy.signal.butter(4, 0.1)
# The most samples in a signal: six minutes of sound. SciPy's and CuPy's slowest rows then take seconds.
_MOST = 1 << 24


def _row(
    name: str,
    function: str,
    inputs: Callable[[int], Any],
    pick: Any = ...,
    rtol: float = 1e-4,
    **options: Any,
) -> Row:
    def body(xp: Any, *arguments: Any) -> Any:
        result = operator.attrgetter(function)(scipy_of(xp))(*arguments, **options)
        return result if pick is ... else result[pick]

    return Row(name, lambda n: inputs(min(n, _MOST)), body, ONLY_CUPY, rtol)


def _line(n: int) -> np.ndarray:
    return normal(n, "float64")


def _channels(n: int, count: int, dtype: str = "float64") -> np.ndarray:
    return normal((count, n // count), dtype)


ROWS = [
    _row("sosfilt, one signal", "signal.sosfilt", lambda n: (SOS, _line(n))),
    _row(
        "sosfilt, 64 channels, float32",
        "signal.sosfilt",
        lambda n: (SOS.astype("f4"), _channels(n, 64, "f4")),
    ),
    _row("sosfiltfilt, stereo", "signal.sosfiltfilt", lambda n: (SOS, _channels(n, n // 2)), axis=0),
    _row("lfilter, one signal", "signal.lfilter", lambda n: (*BA, _line(n))),
    _row("lfilter down columns", "signal.lfilter", lambda n: (*BA, _channels(n, side(n))), axis=0),
    _row("lfilter, 101 taps", "signal.lfilter", lambda n: (_line(101), np.ones(1), _channels(n, 16))),
    _row("filtfilt, rows of 1,000", "signal.filtfilt", lambda n: (*BA, _channels(n, n // 1000))),
    _row("fftconvolve by 1,001", "signal.fftconvolve", lambda n: (_line(n), _line(1001))),
    _row(
        "fftconvolve by 65 x 65",
        "signal.fftconvolve",
        lambda n: (normal((side(n),) * 2), normal((65, 65))),
        mode="same",
    ),
    _row("oaconvolve by 257, float32", "signal.oaconvolve", lambda n: (normal(n), normal(257, skip=1))),
    _row("correlate, equal lengths", "signal.correlate", lambda n: (_line(n // 4), normal(n // 4, "f8", 9))),
    _row("convolve by 31", "signal.convolve", lambda n: (_line(n), _line(31)), mode="same"),
    _row("welch, 16 channels", "signal.welch", lambda n: (_channels(n, 16),), 1, nperseg=1024),
    _row(
        "coherence", "signal.coherence", lambda n: (_line(n // 4), normal(n // 4, "f8", 9)), 1, nperseg=2048
    ),
    _row("spectrogram, float32", "signal.spectrogram", lambda n: (normal(n),), 2),
    _row("stft", "signal.stft", lambda n: (_line(n),), 2, nperseg=512),
    _row("istft", "signal.istft", lambda n: (normal((8, 257, n // 8192), "complex128"),), 1),
    _row("hilbert, 64 channels", "signal.hilbert", lambda n: (_channels(n, 64),)),
    _row("resample to three quarters", "signal.resample", lambda n: (_line(n), n // 4 * 3)),
    _row("resample_poly, 160 / 147, float32", "signal.resample_poly", lambda n: (normal(n), 160, 147)),
    _row("decimate by 4, FIR", "signal.decimate", lambda n: (_channels(n, 8), 4), ftype="fir"),
    _row("savgol_filter of 31", "signal.savgol_filter", lambda n: (_channels(n, 64), 31, 3)),
    _row("detrend", "signal.detrend", lambda n: (_channels(n, 64),)),
    _row("dct, rows of 1,024", "fft.dct", lambda n: (_channels(n, n // 1024),)),
    _row("idctn of an image, float32", "fft.idctn", lambda n: (normal((side(n),) * 2),), norm="ortho"),
    _row("dctn of 8 x 8 blocks, float32", "fft.dctn", lambda n: (normal((n // 64, 8, 8)),), axes=(1, 2)),
    _row("dst of type 3, rows of 500", "fft.dst", lambda n: (normal((n // 500, 500), "f8"), 3)),
]
