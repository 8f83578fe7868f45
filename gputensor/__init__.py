"""NumPy on any OpenCL device.

`import gputensor as np` offers every public name of NumPy. Those that `namespace/public.py` does not list
are NumPy's own, and run on the device when they are given one of our arrays.
"""

# ruff: noqa: F403, I001

import typing as _typing

from gputensor.namespace.public import *
from gputensor.runner.notebook import load_ipython_extension as load_ipython_extension
from gputensor.runner.notebook import unload_ipython_extension as unload_ipython_extension
from gputensor.tensor.buffer import _unpickle as _unpickle  # pickles name it here

if _typing.TYPE_CHECKING:
    from gputensor import fft as fft, lib as lib, linalg as linalg, nn as nn, random as random
    from gputensor import testing as testing
    from numpy import *  # type: ignore[assignment,no-redef]

    # Of two imports of one name, mypy keeps the first and editors keep the last.
    from gputensor.namespace.public import *
else:
    import numpy as _numpy

    from gputensor.namespace import exports as _exports, public as _public
    from gputensor.namespace.array_type import ndarray as ndarray

    __all__ = list(_public.__all__)
    _SUBMODULES = (
        "fft",
        "lib",
        "linalg",
        "ma",
        "nn",
        "polynomial",
        "random",
        "rec",
        "special",
        "testing",
        "typing",
    )
    _exports.complete(__name__, _numpy, _SUBMODULES)
