"""The functions of `numpy.ma`, `numpy.rec` and `numpy.polynomial` that treat only an ndarray as an array."""

from collections.abc import Callable
from typing import Any

import numpy as np

import gputensor.functions as _functions  # noqa: F401 (first, for threads: see there)
from gputensor.functions.manipulation.reinterpret import shared_with_numpy
from gputensor.namespace.wrapping import call, lowering, named_after, placing
from gputensor.tensor.buffer import TensorBuffer

Adapter = Callable[[Any, str], Callable[..., Any]]


def _shared(value: Any) -> Any:
    return shared_with_numpy(value) if isinstance(value, TensorBuffer) else value


def _sharing(numpy: Any, module: str) -> Callable[..., Any]:
    """For a function that may write to its argument, or return a view of it."""

    def function(*args: Any, **kwargs: Any) -> Any:
        return numpy(*map(_shared, args), **{name: _shared(value) for name, value in kwargs.items()})

    return named_after(numpy, function, module)


def _evaluating(numpy: Any, module: str) -> Callable[..., Any]:
    """For the values of a series. With one variable and 1-D coefficients, NumPy's loop runs on the device."""
    if not numpy.__name__.endswith("val"):
        return placing(numpy, module)

    def function(x: Any, *args: Any, **kwargs: Any) -> Any:
        if (args and np.ndim(args[0]) == 1) or not isinstance(x, TensorBuffer):
            return numpy(x, *args, **kwargs)
        return call(numpy, (x, *args), kwargs)

    return named_after(numpy, function, module)


_MASKING = (
    "where", "invalid", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "inside",
    "outside", "values", "object",
)  # fmt: skip
_MASKED = ("array", "asarray", "asanyarray", "fix_invalid")


def _evaluators(prefix: str) -> tuple[str, ...]:
    return tuple(prefix + kind for kind in ("val", "val2d", "val3d", "grid2d", "grid3d"))


#: For each submodule: how to adapt its functions, and which.
ADAPTED: dict[str, tuple[Adapter, tuple[str, ...]]] = {
    "ma": (_sharing, (*_MASKED, *(f"masked_{name}" for name in _MASKING))),
    "ma.testutils": (lowering, ("assert_equal", "assert_almost_equal", "assert_not_equal", "fail_if_equal")),
    "rec": (_sharing, ("array",)),
    "polynomial": (_evaluating, ()),
    "polynomial.polynomial": (_evaluating, (*_evaluators("poly"), "polyvalfromroots")),
    "polynomial.chebyshev": (_evaluating, _evaluators("cheb")),
    "polynomial.hermite": (_evaluating, _evaluators("herm")),
    "polynomial.hermite_e": (_evaluating, _evaluators("herme")),
    "polynomial.laguerre": (_evaluating, _evaluators("lag")),
    "polynomial.legendre": (_evaluating, _evaluators("leg")),
}
