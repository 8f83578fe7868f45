"""einops finds this back end by itself, among the subclasses of its own."""

from typing import Any

from einops._backends import NumpyBackend

from gputensor.functions.creation.conversion import asarray
from gputensor.functions.creation.ranges import arange
from gputensor.tensor.buffer import TensorBuffer


class GputensorBackend(NumpyBackend):
    """NumPy's back end, whose calls all dispatch to us."""

    framework_name = "gputensor"

    def is_appropriate_type(self, tensor: Any) -> bool:
        return isinstance(tensor, TensorBuffer)

    def from_numpy(self, x: Any) -> TensorBuffer:
        return asarray(x)

    def to_numpy(self, x: TensorBuffer) -> Any:
        return x.to_numpy()

    def arange(self, start: int, stop: int) -> TensorBuffer:
        return arange(start, stop)
