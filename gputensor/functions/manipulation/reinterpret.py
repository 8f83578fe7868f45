"""The same bytes as another dtype: real and imaginary parts, `view`, fields, and byte order."""

import builtins
import operator
from typing import Any

import numpy as np

from gputensor.core.dtypes import SUPPORTED, DType, real_dtype
from gputensor.dispatch.operands import ArrayLike, as_tensor, own, scalar_if_0d
from gputensor.dispatch.registry import implements
from gputensor.dispatch.results import check_writeable, write
from gputensor.engine import graph, loans
from gputensor.engine.aliases import Shape, Strides
from gputensor.engine.layout import layout_of
from gputensor.engine.storage import View
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.formats import fortran_order

_BYTE = np.dtype(np.uint8)


def _retyped(a: TensorBuffer, dtype: DType, shape: Shape, strides: Strides, skip: int = 0) -> View | None:
    """A view from `skip` bytes into `a`, with strides in bytes. None if elements would be unaligned."""
    start, size = a.storage_offset * a.itemsize + skip, dtype.itemsize
    if 0 in shape:
        start = 0
    elif start % size or any(stride % size for stride, n in zip(strides, shape, strict=True) if n > 1):
        return None
    return View(a._view.storage, dtype, layout_of(shape, tuple(s // size for s in strides)), start // size)


def _bytes_of(a: TensorBuffer) -> TensorBuffer:
    """The view with each element's bytes along a new last axis."""
    layout = layout_of((*a.shape, a.itemsize), (*a.strides, 1))
    return a._derive(View(a._view.storage, _BYTE, layout, a.storage_offset * a.itemsize))


def _finish(a: TensorBuffer, view: View) -> Any:
    return scalar_if_0d(a._derive(view)) if a._scalar else a._derive(view)


def _in_numpy(a: TensorBuffer) -> Any:
    """An ndarray over the array's own memory, or for a scalar NumPy's own."""
    return a._in_numpy() if a._scalar else loans.lend(a)


@implements(np.ndarray.getfield, on_host=False)
def getfield(a: TensorBuffer, /, dtype: Any, offset: int = 0) -> Any:
    """The view of some bytes of each element."""
    dtype, offset = np.dtype(dtype), operator.index(offset)
    if not 0 <= offset <= a.itemsize - dtype.itemsize:
        raise ValueError(f"a {dtype} at offset {offset} does not fit in a {a.dtype}")
    if dtype in SUPPORTED and (field := _retyped(a, dtype, a.shape, a.strides, offset)) is not None:
        return _finish(a, field)
    return _in_numpy(a).getfield(dtype, offset)


@implements(np.real, shortcut=False)
def real(val: ArrayLike) -> Any:
    """The view of the real parts."""
    val = as_tensor(val)
    return getfield(val, real_dtype(val.dtype)) if val.dtype.kind == "c" else val


@implements(np.imag, shortcut=False)
def imag(val: ArrayLike) -> Any:
    """The view of the imaginary parts. For a real array they are read-only zeros."""
    val = as_tensor(val)
    if val.dtype.kind == "c":
        return getfield(val, real_dtype(val.dtype), val.itemsize // 2)
    order = fortran_order(val.ndim) if val.flags.fnc else None
    zeros = own(graph.fill(val.dtype.type(0), val.shape, val._view.storage.home, order))
    zeros._writeable = False
    return scalar_if_0d(zeros) if val._scalar else zeros


def _resized_last_axis(a: TensorBuffer, dtype: DType) -> tuple[Shape, Strides]:
    if not a.ndim:
        raise ValueError("Changing the dtype of a 0d array is only supported if the itemsize is unchanged")
    if a.shape[-1] != 1 and a.size and a.element_strides[-1] != 1:
        raise ValueError("To change to a dtype of a different size, the last axis must be contiguous")
    length, rest = divmod(a.shape[-1] * a.itemsize, dtype.itemsize)
    if rest:
        raise ValueError(
            f"the last axis has {a.shape[-1] * a.itemsize} bytes: no whole number of {dtype} elements"
        )
    return (*a.shape[:-1], length), (*a.strides[:-1], dtype.itemsize)


@implements(np.ndarray.view, on_host=False)
def view(a: TensorBuffer, /, dtype: Any = ..., type: Any = None) -> Any:
    """The same bytes as another dtype.

    For a structured dtype, a subclass of ndarray or unaligned elements, the view is NumPy's own. The array is
    then on the host for as long as that lives.
    """
    if isinstance(dtype, builtins.type) and issubclass(dtype, (np.ndarray, TensorBuffer)):
        dtype, type = ..., dtype
    dtype = a.dtype if dtype is ... else np.dtype(dtype)
    if dtype not in SUPPORTED or type not in (None, np.ndarray, TensorBuffer):
        shared = _in_numpy(a).view(dtype)
        return shared if type in (None, TensorBuffer) else shared.view(type)
    shape, strides = (a.shape, a.strides) if dtype.itemsize == a.itemsize else _resized_last_axis(a, dtype)
    retyped = _retyped(a, dtype, shape, strides)
    return _in_numpy(a).view(dtype) if retyped is None else _finish(a, retyped)


@implements(np.ndarray.byteswap, on_host=False)
def byteswap(a: TensorBuffer, /, inplace: bool = False) -> Any:
    """Reverse the bytes of each number, or of each part of a complex one."""
    if inplace:
        check_writeable(a, "array to be byte-swapped")
    result: Any = a if inplace else np.empty_like(a, order="A")
    shape = (*a.shape, a.itemsize // real_dtype(a.dtype).itemsize, real_dtype(a.dtype).itemsize)
    write(_bytes_of(result).reshape(shape), _bytes_of(a).reshape(shape)[..., ::-1]._view)
    return scalar_if_0d(result) if a._scalar else result
