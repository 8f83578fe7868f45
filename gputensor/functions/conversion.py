"""Making a TensorBuffer from other data, and changing its dtype or its device."""

from typing import Any

import numpy as np

from gputensor.core.device import DeviceLike, requested
from gputensor.functions.operands import ArrayLike, cast, device_dtype, own
from gputensor.functions.registry import implements
from gputensor.lazy import placement
from gputensor.tensor.buffer import TensorBuffer


@implements(np.asarray, creates=True)
def asarray(a: ArrayLike, dtype: Any = None, *, device: DeviceLike = None) -> Any:
    return own(placement.settle(np.asarray(a, dtype), requested(device), copy=True))


@implements(np.ndarray.astype)
def astype(a: TensorBuffer, dtype: Any) -> TensorBuffer:
    return own(cast(a._view, device_dtype(dtype)))
