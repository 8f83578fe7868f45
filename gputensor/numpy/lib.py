"""`numpy.lib`, with a `stride_tricks` whose `as_strided` leaves an array on its device."""

from typing import TYPE_CHECKING

import numpy as np

from gputensor.namespace.exports import complete

if TYPE_CHECKING:
    from numpy.lib import *  # noqa: F403

__path__: list[str] = []
complete(__name__, np.lib, ["stride_tricks"])
