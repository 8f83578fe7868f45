"""Has xarray index and convert a TensorBuffer as it does an ndarray.

For any array with `__array_namespace__` it picks an adapter that refuses vectorised indexing, and assigns
through two index arrays pointwise where their outer product is meant. It has no registry of adapters.
"""

import functools
from typing import Any

import numpy as np
from xarray.core.indexing import ArrayApiIndexingAdapter, NdArrayLikeIndexingAdapter
from xarray.namedarray.core import NamedArray

from gputensor.tensor.buffer import TensorBuffer

_new = ArrayApiIndexingAdapter.__new__


def _adapter(cls: type, array: Any = None, *args: Any, **kwargs: Any) -> Any:
    is_ours = cls is ArrayApiIndexingAdapter and isinstance(array, TensorBuffer)
    return NdArrayLikeIndexingAdapter(array) if is_ours else _new(cls)


_to_numpy = NamedArray.to_numpy


@functools.wraps(_to_numpy)
def _to_own_memory(self: Any) -> Any:
    """xarray would call the array's `to_numpy`, which copies. For an ndarray, writes to the result count."""
    return np.asarray(self._data) if isinstance(self._data, TensorBuffer) else _to_numpy(self)


ArrayApiIndexingAdapter.__new__ = staticmethod(_adapter)
NamedArray.to_numpy = _to_own_memory
