"""`numpy.testing`, with assertions that see a TensorBuffer as the array that it stands for.

NumPy's own accept one, except for the two that are replaced here, which look for an ndarray.
"""

from collections.abc import Callable
from typing import Any

import numpy.testing
from numpy.testing import *  # noqa: F403

import gputensor.functions as _functions  # noqa: F401 (first, for threads: see there)
from gputensor.namespace.exports import complete
from gputensor.namespace.wrapping import lowered, named_after


def _on_numpy(assertion: Callable[..., Any]) -> Callable[..., Any]:
    def compare(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True  # for pytest
        return assertion(*lowered(args), **lowered(kwargs))

    return named_after(assertion, compare, __name__)


assert_equal = _on_numpy(numpy.testing.assert_equal)
assert_almost_equal = _on_numpy(numpy.testing.assert_almost_equal)

complete(__name__, numpy.testing)
