"""The functions of `numpy.ma` and `numpy.polynomial` that treat only an ndarray as an array."""

from collections.abc import Callable
from typing import Any

import numpy as np

import gputensor.functions as _functions  # noqa: F401 (first, for threads: see there)
from gputensor.namespace.wrapping import call, lowering, named_after, placing
from gputensor.tensor.buffer import TensorBuffer

Adapter = Callable[[Any, str], Callable[..., Any]]


def _evaluating(numpy: Any, module: str) -> Callable[..., Any]:
    """For the values of a series. With one variable and 1-D coefficients, NumPy's loop runs on the device."""
    if not numpy.__name__.endswith("val"):
        return placing(numpy, module)

    def function(x: Any, *args: Any, **kwargs: Any) -> Any:
        if (args and np.ndim(args[0]) == 1) or not isinstance(x, TensorBuffer):
            return numpy(x, *args, **kwargs)
        return call(numpy, (x, *args), kwargs)

    return named_after(numpy, function, module)


def _evaluators(prefix: str) -> tuple[str, ...]:
    return tuple(prefix + kind for kind in ("val", "val2d", "val3d", "grid2d", "grid3d"))


#: For each submodule: how to adapt its functions, and which.
ADAPTED: dict[str, tuple[Adapter, tuple[str, ...]]] = {
    "ma": (lowering, ()),
    "ma.testutils": (lowering, ("assert_equal", "assert_almost_equal", "assert_not_equal", "fail_if_equal")),
    "polynomial": (_evaluating, ()),
    "polynomial.polynomial": (_evaluating, (*_evaluators("poly"), "polyvalfromroots")),
    "polynomial.chebyshev": (_evaluating, _evaluators("cheb")),
    "polynomial.hermite": (_evaluating, _evaluators("herm")),
    "polynomial.hermite_e": (_evaluating, _evaluators("herme")),
    "polynomial.laguerre": (_evaluating, _evaluators("lag")),
    "polynomial.legendre": (_evaluating, _evaluators("leg")),
}
