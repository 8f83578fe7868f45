"""`numpy.fft`. Its transforms run on the device when they are given one of our arrays."""

from typing import TYPE_CHECKING

import numpy as np

from gputensor.engine.marks import Marking
from gputensor.functions.fft import transforms
from gputensor.namespace.exports import complete

if TYPE_CHECKING:
    from numpy.fft import *  # noqa: F403
else:
    fftfreq = Marking(transforms.fftfreq, "numpy.fft:fftfreq")
    rfftfreq = Marking(transforms.rfftfreq, "numpy.fft:rfftfreq")
    complete(__name__, np.fft)
    __name__ = "numpy.fft"  # see the package
