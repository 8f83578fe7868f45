"""`gputensor.fft`: everything in `numpy.fft`, and plans."""

import operator
from typing import Any

import numpy as np
from numpy.fft import (
    fft,
    fft2,
    fftn,
    fftshift,
    hfft,
    ifft,
    ifft2,
    ifftn,
    ifftshift,
    ihfft,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)

from gputensor.core.gradient_mode import setting
from gputensor.dispatch.operands import ArrayLike
from gputensor.functions.creation.conversion import asarray
from gputensor.functions.fft.transforms import fftfreq, kept_plans, rfftfreq, transform
from gputensor.namespace.exports import complete
from gputensor.namespace.pickle_names import publish
from gputensor.namespace.scipy_fft import __ua_function__ as __ua_function__
from gputensor.tensor.buffer import TensorBuffer

__all__ = [
    "Fft1dPlan",
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

#: With `__ua_function__`, this makes the module a back end for `scipy.fft.set_backend`.
__ua_domain__ = "numpy.scipy.fft"


class Fft1dPlan:
    """The `rfft` of real frames of `n` samples. Call it on an array whose last axis has that length.

    Every transform caches its kernels and tables, but other transforms may push those out of the cache. A
    plan keeps its own for as long as it lives.
    """

    def __init__(self, n: int) -> None:
        #: The number of samples in a frame.
        self.n = operator.index(n)
        if self.n < 1:
            raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
        self._kept: dict[Any, object] = {}

    def __call__(self, frames: ArrayLike) -> TensorBuffer:
        """The spectra of frames that run along the last axis: `n // 2 + 1` bins for each."""
        x = frames if isinstance(frames, TensorBuffer) else asarray(frames)
        if not isinstance(x, TensorBuffer):
            raise TypeError(f"frames must be a plain array of real numbers, not {type(frames).__name__}")
        if x.shape[-1:] != (self.n,):
            raise ValueError(
                f"this plan takes frames of {self.n} samples along the last axis, but got shape {x.shape}. "
                f"To pad or crop them, use rfft(x, {self.n})."
            )
        plans: list[object] = []
        with setting(kept_plans, plans):
            spectra = transform("rfft", x, self.n, -1, None)
        self._kept[x.device, spectra.dtype] = plans or self._kept.get((x.device, spectra.dtype))
        return spectra

    def __reduce__(self) -> Any:
        return type(self), (self.n,)

    def __repr__(self) -> str:
        return f"Fft1dPlan({self.n})"


publish(__name__, ["fftfreq", "rfftfreq"])
complete(__name__, np.fft)
