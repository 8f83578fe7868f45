"""Makes TensorBuffer one of Dask's chunk types.

The two functions of Dask's that are wrapped here only build graphs, and change none over NumPy's chunks.
"""

import functools
from typing import Any

import numpy as np
from dask.array import dispatch, reductions, register_chunk_type, utils

from gputensor.functions.creation.conversion import asarray
from gputensor.functions.creation.filled import empty
from gputensor.tensor.buffer import TensorBuffer

register_chunk_type(TensorBuffer)
dispatch.empty_lookup.register(TensorBuffer, empty)
dispatch.take_lookup.register(TensorBuffer, np.take)
dispatch.percentile_lookup.register(TensorBuffer, dispatch.percentile_lookup.dispatch(np.ndarray))


@dispatch.to_numpy_dispatch.register(TensorBuffer)
def _to_numpy(chunk: TensorBuffer, **options: Any) -> Any:
    return np.asarray(chunk.download(), **options)


@dispatch.nannumel_lookup.register(TensorBuffer)
def _count_numbers(chunk: TensorBuffer, **options: Any) -> Any:
    """A lone count is NumPy's, because `nanvar` assigns to any total that is not a `numbers.Number`."""
    count = np.sum(~np.isnan(chunk), **options)
    return count._in_numpy() if isinstance(count, TensorBuffer) and count.size == 1 else count


def _has_our_chunks(array: Any) -> bool:
    return isinstance(getattr(array, "_meta", None), TensorBuffer)


_compute_meta, _arg_reduction = utils.compute_meta, reductions.arg_reduction


@functools.wraps(_compute_meta)
def _compute_our_meta(func: Any, _dtype: Any, *args: Any, **kwargs: Any) -> Any:
    """Dask assumes NumPy's chunks from a function that refuses an empty one, as every FFT does."""
    meta = _compute_meta(func, _dtype, *args, **kwargs)
    if (
        meta is None
        and _dtype is not None
        and (ours := next(filter(_has_our_chunks, args), None)) is not None
    ):
        return np.empty_like(ours._meta, _dtype, shape=0)
    return meta


@functools.wraps(_arg_reduction)
def _our_arg_reduction(x: Any, *args: Any, **kwargs: Any) -> Any:
    """Dask pairs each chunk's extremes with their indices in a record array, which can only be NumPy's."""
    result = _arg_reduction(x, *args, **kwargs)
    return result.map_blocks(asarray, meta=result._meta) if _has_our_chunks(result) else result


utils.compute_meta, reductions.arg_reduction = _compute_our_meta, _our_arg_reduction
