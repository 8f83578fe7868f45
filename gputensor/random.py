"""`numpy.random`, with `DeviceGenerator` for numbers that are made on the device.

NumPy's own names give NumPy's exact numbers, as TensorBuffers. Kernels make some large draws, and the host
the rest.
"""

from typing import TYPE_CHECKING

import numpy as np

from gputensor.functions.random.arrays import seed as seed
from gputensor.functions.random.generator import DeviceGenerator as DeviceGenerator
from gputensor.namespace.exports import complete
from gputensor.namespace.generators import legacy_functions
from gputensor.namespace.pickle_names import publish

if TYPE_CHECKING:
    from numpy.random import *  # type: ignore[assignment]  # noqa: F403
else:
    from gputensor.namespace.generators import Generator, RandomState, default_rng

    __all__ = ["DeviceGenerator", "Generator", "RandomState", "default_rng"]
    globals().update(legacy_functions())
    publish(__name__, [*__all__, "seed"])
    complete(__name__, np.random)
