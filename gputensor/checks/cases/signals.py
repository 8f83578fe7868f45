"""Recursive filters and resampling."""

import numpy as np
import scipy.signal

from gputensor.checks.table import case, of
from gputensor.scipy import signal

SOS = scipy.signal.butter(3, 0.004, output="sos")
IN_CHUNKS = "recur_carry, recur_finish, recur_fill"


def spoiled(n):
    x = of("f8", n)
    x[n * 2 // 3] = np.inf
    return x


for shape, n in ("cpu", 32771), ("gpu", 1031):
    case(
        f"one long recurrence for a {shape}",
        lambda x, zi: signal.sosfilt(SOS, x, zi=zi),
        spoiled(n),
        of("f8", 2, 2),
        tolerance=1e-9,
        **{shape: f"recur_chunks ACROSS=0 SECTIONS=2, {IN_CHUNKS}"},
    )
case(
    "recurrences across lines",
    lambda x: signal.filtfilt(np.float32([1, 0.5]), np.complex64([1, -0.5j]), x, 0, None),
    of("c8", 23, 19),
    tolerance=1e-5,
    both="recur_chunks ACROSS=1 IS_COMPLEX=1",
)
case(
    "polyphase",
    lambda x: signal.upfirdn(np.linspace(-1, 2, 31, dtype="f4"), x, 3, 2),
    of("f4", 2, 203),
    tolerance=1e-5,
    both="polyphase",
)
