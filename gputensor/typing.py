"""`numpy.typing`."""

import numpy.typing
from numpy.typing import *  # noqa: F403

from gputensor.namespace.exports import complete

complete(__name__, numpy.typing)
