"""Makes TensorBuffer one of Dask's chunk types."""

from typing import Any

import numpy as np
from dask.array import register_chunk_type
from dask.array.dispatch import empty_lookup, percentile_lookup, take_lookup, to_numpy_dispatch

from gputensor.functions.creation import empty
from gputensor.tensor.buffer import TensorBuffer

register_chunk_type(TensorBuffer)
empty_lookup.register(TensorBuffer, empty)
take_lookup.register(TensorBuffer, np.take)
percentile_lookup.register(TensorBuffer, percentile_lookup.dispatch(np.ndarray))


@to_numpy_dispatch.register(TensorBuffer)
def _to_numpy(chunk: TensorBuffer, **options: Any) -> Any:
    return np.asarray(chunk, **options)
