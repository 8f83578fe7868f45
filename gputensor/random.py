"""`numpy.random`, with `DeviceGenerator` for numbers that are made on the device.

NumPy's own names give NumPy's own numbers, on the host.
"""

from typing import Any

import numpy as np
from numpy.random import *  # noqa: F403

from gputensor.functions.random_arrays import seed  # type: ignore[assignment]
from gputensor.functions.random_generator import DeviceGenerator
from gputensor.tensor.buffer import TensorBuffer

__all__ = ["DeviceGenerator", "seed", "shuffle"]
__all__ += [name for name in np.random.__all__ if name not in __all__]


def shuffle(x: Any) -> None:  # type: ignore[no-redef]
    """`np.random.shuffle`, with the same result, which NumPy's own cannot give on a TensorBuffer's rows."""
    if isinstance(x, TensorBuffer):
        x[...] = x[np.random.permutation(len(x))]
    else:
        np.random.shuffle(x)


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(np.random, name)
