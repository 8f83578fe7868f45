"""An elementwise function from a user's OpenCL C expression. It becomes an operation like our own."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gputensor.backends import interop
from gputensor.core.device import Device, requested
from gputensor.core.dtypes import DOUBLES, DType, as_dtype
from gputensor.core.errors import DeviceError, NoKernel
from gputensor.core.operation import Loop, Op, loop_of
from gputensor.dispatch.operands import ArrayLike, Out, as_tensor, check_cast, home_of, own
from gputensor.dispatch.results import deliver
from gputensor.dispatch.ufuncs import WEAK
from gputensor.engine import graph
from gputensor.engine.layout import broadcast_shapes
from gputensor.engine.lock import lock
from gputensor.interop.user_code import check_expression, checked_name, checked_text
from gputensor.tensor.buffer import TensorBuffer

# This many operands of rank 4 still fit the 1,024 bytes of arguments that every device allows a kernel.
_MAX_OPERANDS = 16
_CACHE_SIZE = 1024


def numeric_tensor(value: ArrayLike, what: str) -> TensorBuffer:
    """`as_tensor`, for a call that NumPy cannot run instead."""
    try:
        return as_tensor(value)
    except NoKernel:
        raise TypeError(f"{what} must be a plain array of numbers, not this {type(value).__name__}") from None


def _real_dtype(dtype: DTypeLike) -> DType:
    resolved = as_dtype(dtype)
    if resolved.kind == "c":
        raise TypeError(f"OpenCL C has no arithmetic for {resolved}; pass x.real and x.imag as two operands")
    return resolved


@lru_cache(_CACHE_SIZE)
def _loop(device: Device, name: str, names: tuple[str, ...], text: str, dtype: DType, result: DType) -> Loop:
    """The loop for an expression, once it has compiled on its own. Needs the lock."""
    what = f"the expression of {name}, for {dtype} operands,"
    expression = interop.user_kernels().Expression(device._backend, what, names, text, dtype, result)

    def on_host_memory(*operands: Any) -> Any:
        with lock:
            return expression(operands)

    op = Op(name, on_host_memory, {dtype.kind: expression.code}, costly=True, is_users=True)
    return loop_of(op, (dtype,) * len(names), result)


class ElementwiseKernel:
    """An elementwise function from one OpenCL C expression. It broadcasts, promotes and fuses like a ufunc.

        leaky = gt.ElementwiseKernel("x, slope", "x > 0 ? x : slope * x", name="leaky")
        y = leaky(x, 0.01)

    The expression is scalar C. Its `parameters` all have the type `T`, which is the operands' common dtype.
    Its value is converted to `out_dtype`, by default that same dtype. `name` is for messages and graphs.
    """

    def __init__(
        self,
        parameters: str | Sequence[str],
        expression: str,
        *,
        name: str = "elementwise_kernel",
        out_dtype: DTypeLike | None = None,
    ) -> None:
        listed = (
            [each.strip() for each in parameters.split(",")] if isinstance(parameters, str) else parameters
        )
        names = tuple(checked_name(each, "each parameter") for each in listed)
        if not 1 <= len(names) <= _MAX_OPERANDS or len({*names, "T"}) != len(names) + 1:
            raise ValueError(
                f"expected 1 to {_MAX_OPERANDS} different parameters, none called T; got {names}"
            )
        self.__name__ = checked_name(name, "name")
        self._parameters, self._expression = names, checked_text(expression, "expression")
        self._out_dtype = None if out_dtype is None else _real_dtype(out_dtype)
        check_expression(self._expression, names, f"the text of {name}")

    def __repr__(self) -> str:
        parameters = ", ".join(self._parameters)
        return f"ElementwiseKernel({parameters!r}, {self._expression!r}, name={self.__name__!r})"

    def __call__(self, *operands: ArrayLike, out: Out = None, dtype: DTypeLike | None = None) -> Any:
        """Its values on arrays and numbers. `dtype` makes `T` another than their common dtype."""
        name, names = self.__name__, self._parameters
        if len(operands) != len(names):
            raise TypeError(
                f"{name}({', '.join(names)}) takes {len(names)} operands, but got {len(operands)}"
            )
        values = [x if type(x) in WEAK else numeric_tensor(x, f"an operand of {name}") for x in operands]
        common = _real_dtype(np.result_type(*(getattr(x, "dtype", x) for x in values)))
        if dtype is not None:
            check_cast(common, common := _real_dtype(dtype), "same_kind")
        outs = [
            x
            for x in (out if isinstance(out, tuple) else (out,))
            if isinstance(x, (TensorBuffer, np.ndarray))
        ]
        ours = [x for x in (*operands, *outs) if isinstance(x, TensorBuffer)]
        home = home_of(*ours) if ours else requested()
        shape = broadcast_shapes(*(getattr(x, "shape", ()) for x in (*values, *outs)))
        result = common if self._out_dtype is None else self._out_dtype
        device = interop.runner(home)
        if not (device._backend.has_float64 or DOUBLES.isdisjoint((common, result))):
            raise DeviceError(
                f"{name} would work in float64, which {device} ({device.name}) lacks, and the host cannot "
                "run OpenCL C. Pass float32 operands, or dtype=np.float32."
            )
        with lock:
            loop = _loop(device, name, names, self._expression, common, result)
        typed = [x._view if isinstance(x, TensorBuffer) else common.type(x) for x in values]
        return deliver(own(graph.elementwise(loop, typed, shape=shape, home=home)), out)
