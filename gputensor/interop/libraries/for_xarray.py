"""Has xarray index a TensorBuffer as it does an ndarray.

For any array with `__array_namespace__` it picks an adapter that refuses vectorised indexing, and assigns
through two index arrays pointwise where their outer product is meant. It has no registry of adapters.
"""

from typing import Any

from xarray.core.indexing import ArrayApiIndexingAdapter, NdArrayLikeIndexingAdapter

from gputensor.tensor.buffer import TensorBuffer

_new = ArrayApiIndexingAdapter.__new__


def _adapter(cls: type, array: Any = None, *args: Any, **kwargs: Any) -> Any:
    is_ours = cls is ArrayApiIndexingAdapter and isinstance(array, TensorBuffer)
    return NdArrayLikeIndexingAdapter(array) if is_ours else _new(cls)


ArrayApiIndexingAdapter.__new__ = staticmethod(_adapter)
