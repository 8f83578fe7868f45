"""`numpy.linalg`. Its functions run on the device when they are given one of our arrays."""

import numpy as np
from numpy.linalg import *  # noqa: F403

from gputensor.namespace.exports import complete

complete(__name__, np.linalg)
