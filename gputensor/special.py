"""Where `scipy.special`, in its Array API mode, looks for a namespace's own functions.

Each name is SciPy's bare ufunc, which then reaches us as it does outside that mode: it runs as a kernel, or
as a recorded fallback. There is nothing here until SciPy has been imported. Call `scipy.special` itself.
"""

from typing import Any

import numpy as np

import gputensor.functions.everything as _everything  # noqa: F401
from gputensor.functions.math.special import scipy_function as _scipy_function


def __getattr__(name: str) -> Any:
    function = np.sinc if name == "sinc" else _scipy_function(name)
    if function is not np.sinc and not isinstance(function, np.ufunc):
        raise AttributeError(
            f"module {__name__!r} has only the ufuncs of scipy.special, once that is imported"
        )
    return function
