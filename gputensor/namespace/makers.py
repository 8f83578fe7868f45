"""NumPy's ways to make an array from no array, which therefore reach neither protocol."""

import sys
from typing import Any

import numpy as np

from gputensor.autograd.rules import is_tracked
from gputensor.dispatch.registry import F
from gputensor.engine.route import is_small
from gputensor.namespace.wrapping import adopted, lowered, named_after, placing
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.scalars import in_numpy

bartlett, blackman, hamming = placing(np.bartlett), placing(np.blackman), placing(np.hamming)
hanning, kaiser = placing(np.hanning), placing(np.kaiser)
tril_indices, triu_indices = placing(np.tril_indices), placing(np.triu_indices)
mask_indices = placing(np.mask_indices)
asmatrix = np.asmatrix  # the pickles of format 1 look for it here


def _expanding(numpy: F) -> F:
    """A function that has kernels, but can also make a large array from lists and numbers alone."""

    def function(*args: Any, **kwargs: Any) -> Any:
        result = numpy(*args, **kwargs)
        first = result[0] if type(result) is tuple and result else result
        is_from_numpy = any(isinstance(each, np.ndarray) for each in (*args, *kwargs.values()))
        return result if is_from_numpy or type(first) is not np.ndarray else adopted(result)

    return named_after(numpy, function)


meshgrid, repeat = _expanding(np.meshgrid), _expanding(np.repeat)
resize, tile = _expanding(np.resize), _expanding(np.tile)


def _key_in_numpy(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_key_in_numpy, key))
    return slice(*map(in_numpy, (key.start, key.stop, key.step))) if isinstance(key, slice) else in_numpy(key)


class _OpenGrid:
    """`np.ogrid`, giving TensorBuffers."""

    def __getitem__(self, key: Any) -> Any:
        return adopted(np.ogrid[_key_in_numpy(key)])


class _DenseGrid:
    """`np.mgrid`, giving a TensorBuffer. NumPy makes only the axes, and the device repeats them."""

    def __getitem__(self, key: Any) -> Any:
        key = _key_in_numpy(key)
        if not (isinstance(key, tuple) and key):
            return adopted(np.mgrid[key])
        axes = adopted(np.ogrid[key])
        shape = tuple(axis.size for axis in axes)
        return np.stack([np.broadcast_to(axis, shape) for axis in axes])


class _Joiner:
    """`np.r_` or `np.c_`, giving a TensorBuffer."""

    def __init__(self, numpy: Any, join: Any) -> None:
        self._numpy, self._join = numpy, join

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            caller = sys._getframe(1)
            return np.bmat(key, caller.f_locals, caller.f_globals)
        items = key if isinstance(key, tuple) else (key,)
        tensors = [item for item in items if isinstance(item, TensorBuffer)]
        is_ours = is_tracked(*tensors) or any(not is_small(each.size) for each in tensors)
        if is_ours and all(map(_is_plain, items)):
            dtype = np.result_type(*items)
            parts = [np.asarray(item, dtype, like=tensors[0]) for item in items]
            return self._join(parts)
        return adopted(self._numpy[_key_in_numpy(key)], tensors[0] if tensors else None)


def _is_plain(item: Any) -> bool:
    if type(item) in (TensorBuffer, np.ndarray):
        return item.ndim <= 2 and item.dtype.kind in "biufc"
    return type(item) in (int, float, complex)


mgrid, ogrid = _DenseGrid(), _OpenGrid()
r_ = _Joiner(np.r_, lambda parts: np.concatenate([np.atleast_1d(part) for part in parts]))
c_ = _Joiner(np.c_, np.column_stack)


def bmat(obj: Any, ldict: Any = None, gdict: Any = None) -> Any:
    """A matrix from blocks, or from a string of their names."""
    if isinstance(obj, str) and gdict is None:
        caller = sys._getframe(1)
        ldict, gdict = caller.f_locals, caller.f_globals
    return np.bmat(lowered(obj), ldict, gdict)
