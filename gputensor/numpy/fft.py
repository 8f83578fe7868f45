"""`numpy.fft`. Its transforms run on the device when they are given one of our arrays."""

from typing import TYPE_CHECKING

import numpy as np

import gputensor.fft
from gputensor.engine.marks import Marking
from gputensor.namespace.exports import complete

if TYPE_CHECKING:
    from numpy.fft import *  # noqa: F403
else:
    fftfreq = Marking(gputensor.fft.fftfreq, "numpy.fft:fftfreq")
    rfftfreq = Marking(gputensor.fft.rfftfreq, "numpy.fft:rfftfreq")
    complete(__name__, np.fft)
    __name__ = "numpy.fft"  # see the package
