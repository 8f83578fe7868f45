"""`numpy.testing`, with assertions that see a TensorBuffer as the array that it stands for.

Most of NumPy's own accept one too, but `assert_equal`, `assert_almost_equal` and a few more do not.
"""

from collections.abc import Callable
from typing import Any

import numpy.testing
from numpy.testing import *  # noqa: F403

from gputensor.namespace.exports import complete
from gputensor.namespace.wrapping import lowered, named_after


def _on_numpy(assertion: Callable[..., Any]) -> Callable[..., Any]:
    def compare(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True  # for pytest
        return assertion(*lowered(args), **lowered(kwargs))

    return named_after(assertion, compare, __name__)


for _name in numpy.testing.__all__:
    if _name.startswith(("assert_a", "assert_equal")):
        globals()[_name] = _on_numpy(getattr(numpy.testing, _name))

complete(__name__, numpy.testing)
