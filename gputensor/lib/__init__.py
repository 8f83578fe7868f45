"""`numpy.lib`, with our own `stride_tricks`."""

from typing import TYPE_CHECKING

import numpy as np

from gputensor.lib import stride_tricks as stride_tricks
from gputensor.namespace.exports import complete

if TYPE_CHECKING:
    from numpy.lib import *  # type: ignore[no-redef]  # noqa: F403

complete(__name__, np.lib)
