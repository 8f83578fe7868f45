"""NumPy's ways to walk over arrays in Python."""

from typing import Any

import numpy as np

from gputensor.namespace.wrapping import StandIn, adopted, named_after
from gputensor.tensor.buffer import TensorBuffer


def _operands(op: Any) -> Any:
    """The operands as ndarrays over their own memory. NumPy writes to nothing else."""
    if isinstance(op, (list, tuple)):
        return [*map(_operands, op)] if any(isinstance(each, TensorBuffer) for each in op) else op
    return np.asarray(op) if isinstance(op, TensorBuffer) else op


class nditer(metaclass=StandIn):
    """`np.nditer`, whose writes reach a TensorBuffer. That is on the host meanwhile."""

    stands_for = (np.nditer,)

    def __new__(cls, op: Any, flags: Any = None, op_flags: Any = None, *args: Any, **kwargs: Any) -> Any:
        return np.nditer(_operands(op), flags, op_flags, *args, **kwargs)


def _nested_iters(op: Any, axes: Any, flags: Any = None, op_flags: Any = None, *args: Any, **kw: Any) -> Any:
    return np.nested_iters(_operands(op), axes, flags, op_flags, *args, **kw)


nested_iters = named_after(np.nested_iters, _nested_iters)


class vectorize(np.vectorize, metaclass=StandIn):
    """`np.vectorize`, giving TensorBuffers. It calls Python for each element, on the host."""

    stands_for = (np.vectorize,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = super().__call__(*args, **kwargs)
        tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, TensorBuffer)]
        return adopted(result, tensors[0]) if tensors else result


ndenumerate = np.ndenumerate  # the pickles of format 1 look for it here
