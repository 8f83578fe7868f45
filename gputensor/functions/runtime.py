"""Waiting for the device."""

from typing import Any

from gputensor.core.storage import host_memory
from gputensor.functions.hosted import arrays_in
from gputensor.lazy import evaluate
from gputensor.tensor.buffer import TensorBuffer


def synchronize(*arrays: Any) -> None:
    """Compute these arrays, or with none given all that is pending, and wait for the device.

    Lists, tuples and dicts of arrays count too, and anything else is already computed.
    """
    views = [array._view for array in arrays_in(arrays) if isinstance(array, TensorBuffer)]
    for view in views:
        if view.storage.backend is None:
            host_memory(view.storage)
    evaluate.synchronize(views if arrays else None)
