"""The discrete Fourier transform along one axis."""

from typing import Literal, NamedTuple

import numpy as np

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View

Kind = Literal["fft", "ifft", "rfft", "irfft"]


class Transform(NamedTuple):
    """NumPy's function `kind` of length `n` along `axis`, without its normalisation."""

    kind: Kind
    n: int
    axis: int

    @property
    def inverse(self) -> bool:
        return self.kind[0] == "i"

    @property
    def inputs(self) -> int:
        """How many values of a line it reads. A shorter line is padded with zeros."""
        return self.n // 2 + 1 if self.kind == "irfft" else self.n

    @property
    def outputs(self) -> int:
        return self.n // 2 + 1 if self.kind == "rfft" else self.n


@Primitive
def fft(backend: Backend, source: Formula, target: View, transform: Transform, scale: float) -> object:
    """Write the transform of a source that is not empty, times `scale`, to a target that fills its storage.

    Both have one precision, single or double. The source is real for "rfft", complex for "irfft", and else
    either. It may be the target itself, but must not overlap that in any other way.

    Returns an object that keeps this transform's kernels and tables for as long as it lives.
    """
    kind, n, axis = transform
    unscaled = "forward" if transform.inverse else "backward"
    with np.errstate(all="ignore"):
        values = getattr(np.fft, kind)(evaluate(source), n, axis, unscaled)
        target.array()[...] = values if scale == 1 else values * scale
    return None
