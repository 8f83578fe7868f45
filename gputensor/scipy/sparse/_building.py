"""Making a matrix from its constructor's arguments, where that is for kernels."""

import operator
from typing import Any

import numpy as np
import scipy.sparse

from gputensor.autograd.algebra import untracked
from gputensor.core.device import requested
from gputensor.core.dtypes import FLOAT16, SUPPORTED
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import as_tensor, device_of
from gputensor.engine.storage import HOST_DEVICE
from gputensor.functions.creation.conversion import array
from gputensor.scipy.sparse._bridge import require_kernels
from gputensor.scipy.sparse._indices import (
    Rows,
    check_coordinates,
    check_rows,
    compressed,
    index_dtype,
)
from gputensor.scipy.sparse._matrix import Matrix
from gputensor.tensor.buffer import TensorBuffer


def _vectors(given: tuple[Any, ...], dtype: Any, copy: bool, gains_on_cpu: bool) -> list[Any]:
    """The values and the two index arrays that a constructor was given, as ours."""
    if not all(type(each) in (TensorBuffer, np.ndarray) and each.ndim == 1 for each in given):
        raise NoKernel
    dtype = given[0].dtype if dtype is None else np.dtype(dtype)
    if dtype == FLOAT16 or not {dtype, *(each.dtype for each in given)} <= {*SUPPORTED}:
        raise NoKernel
    if not all(each.dtype.kind in "iu" and each.size for each in given[1:]) or given[0].size != given[1].size:
        raise NoKernel
    ours = [each for each in given if type(each) is TensorBuffer]
    require_kernels(ours, given[0].size, gains_on_cpu=gains_on_cpu, home=HOST_DEVICE if ours else requested())
    options: Any = {"device": device_of(*ours) if ours else None, "requires_grad": False}
    values, *indices = (
        array(each, **options) if type(each) is np.ndarray else each.copy() if copy else each
        for each in given
    )
    return [as_tensor(values, dtype), *indices]


def _as_shape(shape: Any) -> tuple[int, int]:
    try:
        height, width = map(operator.index, shape)
    except (TypeError, ValueError):
        raise NoKernel from None
    if min(height, width) < 0 or max(height, width, height * width) >> 63:
        raise NoKernel
    return height, width


class Building(Matrix):
    def _index_dtype(self, largest: int, *arrays: Any) -> Any:
        """An array keeps the dtype of the indices that it was given. A matrix makes them narrow if it can."""
        return index_dtype(
            largest, *[each.dtype for each in arrays if isinstance(self, scipy.sparse.sparray)]
        )

    def _built(self, source: Any, shape: Any, dtype: Any, copy: bool) -> Any:
        """A matrix of this format, from the constructor's arguments."""
        if dtype is not None and (np.dtype(dtype) not in SUPPORTED or np.dtype(dtype) == FLOAT16):
            raise NoKernel
        has_its_shape = shape is None or (type(shape) is tuple and shape == getattr(source, "shape", None))
        if isinstance(source, Matrix) and source._is_regular() and has_its_shape:
            matrix = source.asformat(self.format, copy=copy)
            made = matrix._with_values(as_tensor(matrix.data, dtype), False)
            if copy and source.format == self.format == "coo":
                made.has_canonical_format = source.has_canonical_format
            return made
        if type(source) is TensorBuffer and source.ndim == 2 and has_its_shape:
            return self._from_dense(source, dtype)
        if type(source) is not tuple:
            raise NoKernel
        if len(source) == 3 and self.format != "coo":
            values, indices, pointers = _vectors(source, dtype, copy, gains_on_cpu=True)
            return self._from_compressed(values, indices, pointers, shape)
        if len(source) != 2 or getattr(source[0], "ndim", 0) != 1:
            raise NoKernel
        if not isinstance(source[1], (tuple, list, TensorBuffer)) or len(source[1]) != 2:
            raise NoKernel
        values, *coordinates = _vectors((source[0], *source[1]), dtype, copy, self.format == "coo")
        if coordinates[1].size != values.size:
            raise NoKernel
        shape = _as_shape([int(each.max()) + 1 for each in coordinates] if shape is None else shape)
        check_coordinates(tuple(coordinates), shape)
        kind = self._index_dtype(max(shape), *coordinates)
        rows, columns = (as_tensor(each, kind) for each in coordinates)
        return self._sibling("coo")._of(rows, columns, values, shape).asformat(self.format)

    def _from_compressed(self, values: Any, indices: Any, pointers: Any, shape: Any) -> Any:
        height, width = (
            (pointers.size - 1, int(indices.max()) + 1) if shape is None else self._swap(_as_shape(shape))
        )
        if pointers.size != height + 1:
            raise NoKernel
        if (count := check_rows(pointers, indices, width)) < indices.size:
            values, indices = values[:count], indices[:count]
        kind = self._index_dtype(max(height, width, indices.size), indices, pointers)
        return self._of(Rows(as_tensor(pointers, kind), as_tensor(indices, kind), values, width))

    def _from_dense(self, dense: Any, dtype: Any) -> Any:
        if dtype is None and dense.dtype == FLOAT16:
            raise NoKernel
        require_kernels([dense], dense.size, gains_on_cpu=True)
        source = dense.T if self.format == "csc" else dense
        is_kept = untracked(source) != 0
        values = as_tensor(source[is_kept], dtype)
        kind = index_dtype(max(values.size, *dense.shape))
        rows, columns = (as_tensor(each, kind) for each in np.nonzero(is_kept))
        if self.format == "coo":
            return self._of(rows, columns, values, dense.shape, is_canonical=True)
        found = Rows(compressed(rows, len(source), kind), columns, values, source.shape[1])
        return self._of(found, is_canonical=True)
