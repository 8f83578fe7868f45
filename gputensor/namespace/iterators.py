"""NumPy's ways to walk over arrays in Python. Its own would walk over a copy of a TensorBuffer."""

from typing import Any

import numpy as np

from gputensor.functions.manipulation.reinterpret import shared_with_numpy
from gputensor.namespace.wrapping import StandIn, adopted, lowered, named_after
from gputensor.tensor.buffer import TensorBuffer


def _operands(op: Any, op_flags: Any) -> Any:
    """The operands as ndarrays: over their own memory if any will be written to, else copies."""
    flags = [each for item in op_flags or () for each in ([item] if isinstance(item, str) else item or ())]
    if {"readwrite", "writeonly"}.isdisjoint(flags):
        return lowered(op)
    if not isinstance(op, (list, tuple)):
        op = [op]
    return [shared_with_numpy(each) if isinstance(each, TensorBuffer) else each for each in op]


class nditer(metaclass=StandIn):
    """`np.nditer`, whose writes reach a TensorBuffer. One that is written to is on the host meanwhile."""

    stands_for = (np.nditer,)

    def __new__(cls, op: Any, flags: Any = None, op_flags: Any = None, *args: Any, **kwargs: Any) -> Any:
        return np.nditer(_operands(op, op_flags), flags, op_flags, *args, **kwargs)


def _nested_iters(op: Any, axes: Any, flags: Any = None, op_flags: Any = None, *args: Any, **kw: Any) -> Any:
    return np.nested_iters(_operands(op, op_flags), axes, flags, op_flags, *args, **kw)


nested_iters = named_after(np.nested_iters, _nested_iters)


class ndenumerate(np.ndenumerate, metaclass=StandIn):
    """Each index with its element, as it is when its turn comes."""

    stands_for = (np.ndenumerate,)

    def __new__(cls, arr: Any) -> Any:
        return object.__new__(cls)

    def __init__(self, arr: Any) -> None:
        self.iter = (arr if isinstance(arr, TensorBuffer) else np.asarray(arr)).flat


class vectorize(np.vectorize, metaclass=StandIn):
    """`np.vectorize`, giving TensorBuffers. It calls Python for each element, on the host."""

    stands_for = (np.vectorize,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = super().__call__(*args, **kwargs)
        tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, TensorBuffer)]
        return adopted(result, tensors[0]) if tensors else result
