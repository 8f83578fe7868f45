"""Waiting for the device."""

from typing import Any

from gputensor.engine import evaluate
from gputensor.engine.hosted import arrays_in
from gputensor.tensor.buffer import TensorBuffer


def synchronize(*arrays: Any) -> None:
    """Compute these arrays, or with none given all that is pending, and wait for the device.

    Lists, tuples and dicts of arrays count too, and anything else is already computed.
    """
    views = []
    for array in arrays if len(arrays) == 1 and type(arrays[0]) is TensorBuffer else arrays_in(arrays):
        if isinstance(array, TensorBuffer):
            views.append(array._view)
    evaluate.synchronize(views if arrays else None)
