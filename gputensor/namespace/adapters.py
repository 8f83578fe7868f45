"""The functions of NumPy's submodules that treat only an ndarray as an array."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gputensor.engine.loans import keep_address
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


def _keep_on_host(array: Any) -> None:
    """If it is an ndarray over the memory of one of our arrays, make its address last as long as that."""
    while isinstance(array, np.ndarray):
        keep_address(array)
        # `np.asarray(x)` reaches the loan through a memoryview.
        array = array.base.obj if isinstance(array.base, memoryview) else array.base


def _pointing(numpy: Any, module: str) -> Callable[..., Any]:
    """For `ndpointer`, whose types accept only an ndarray. C code may keep the address after the call."""

    @cache
    def accepting(kind: Any) -> type:
        def from_param(_: type, value: Any) -> Any:
            array = np.asarray(value) if isinstance(value, TensorBuffer) else value
            _keep_on_host(array)
            return kind.from_param(array)

        return type(kind)(kind.__name__, (kind,), {"from_param": classmethod(from_param)})  # type: ignore[no-any-return]

    return named_after(numpy, lambda *args, **kwargs: accepting(numpy(*args, **kwargs)), module)


def _evaluators(prefix: str) -> tuple[str, ...]:
    return tuple(prefix + kind for kind in ("val", "val2d", "val3d", "grid2d", "grid3d"))


#: For each submodule: how to adapt its functions, and which.
ADAPTED: dict[str, tuple[Adapter, tuple[str, ...]]] = {
    "ctypeslib": (_pointing, ("ndpointer",)),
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
