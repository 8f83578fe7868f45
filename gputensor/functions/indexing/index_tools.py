"""NumPy's functions that make index arrays."""

import math
import operator
from typing import Any

import numpy as np

from gputensor.core.dtypes import INT64
from gputensor.dispatch.operands import ArrayLike, as_tensor, positions, scalar_if_0d
from gputensor.dispatch.registry import implements
from gputensor.engine import graph
from gputensor.engine.aliases import Shape
from gputensor.functions.indexing.bounds import confirmed
from gputensor.functions.indexing.taking import confined, coordinates, mode_of, nonzero, settled
from gputensor.tensor.buffer import TensorBuffer


@implements(np.ix_, shortcut=False)
def ix_(*args: ArrayLike) -> tuple[Any, ...]:
    """Index sequences shaped so that together they select their outer product."""
    result = []
    index: Any
    for axis, given in enumerate(args):
        if not isinstance(given, TensorBuffer):
            (index,) = np.ix_(given)
        elif given.ndim != 1:
            raise ValueError("Cross index must be 1 dimensional")
        else:
            index = np.flatnonzero(given) if given.dtype == bool else given
        shape = [index.size if each == axis else 1 for each in range(len(args))]
        is_view = isinstance(given, np.ndarray) and given.dtype != bool  # as in NumPy, so it is not uploaded
        placed = index if is_view or isinstance(index, TensorBuffer) else settled(index, *args)
        result.append(placed.reshape(shape))
    return tuple(result)


def _integers(indices: ArrayLike) -> TensorBuffer:
    tensor = as_tensor(indices)
    if tensor.dtype.kind not in "biu":
        raise TypeError("only int indices permitted")
    return as_tensor(tensor, INT64)


def _grid(shape: Any, order: str) -> tuple[Shape, slice]:
    """The lengths of a grid from slowest to fastest, and the slice that puts axes in that order, or back."""
    lengths = tuple(map(operator.index, shape if np.ndim(shape) else (shape,)))
    if order not in ("C", "F", "c", "f", None):
        raise ValueError("only 'C' or 'F' order is permitted")
    if math.prod(lengths) > np.iinfo(np.intp).max or min(lengths, default=0) < 0:
        raise ValueError("invalid dims: array size defined by dims is larger than the maximum possible size.")
    turn = slice(None, None, -1 if order in ("F", "f") else 1)
    return lengths[turn], turn


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    """The flat index of each tuple of coordinates."""
    lengths, turn = _grid(dims, order)
    modes = [mode_of(each) for each in (mode if isinstance(mode, (tuple, list)) else [mode] * len(lengths))]
    if len(modes) != len(lengths):
        raise ValueError(f"list of clipmodes has wrong length ({len(modes)} instead of {len(lengths)})")
    if len(multi_index) != len(lengths):
        raise ValueError(f"parameter multi_index must be a sequence of length {len(lengths)}")
    indices = [_integers(multi_index[axis]) for axis in range(len(lengths))]
    flat: Any = 0
    stray: Any = False
    for index, length, each in zip(indices[turn], lengths, modes[turn], strict=True):
        if each == "raise":
            stray = stray | (index < 0) | (index >= length)
        flat = flat * length + (index if each == "raise" else confined(index, max(length, 1), each))
    if flat.size and 0 in lengths:
        raise ValueError("cannot unravel if shape has zero entries (is empty).")
    if flat.size and np.any(stray):
        raise ValueError("invalid entry in coordinates array")
    return flat


@implements(np.unravel_index)
def unravel_index(indices: ArrayLike, shape: Any, order: str = "C") -> tuple[Any, ...]:
    """The coordinates of each flat index, as an array for each axis."""
    flat, (lengths, turn) = _integers(indices), _grid(shape, order)
    if not lengths and flat.ndim:
        raise ValueError("multiple indices are not supported for 0d arrays")
    size = math.prod(lengths)
    safe = confirmed(flat._view, size, ValueError(f"an index is out of bounds for array with size {size}"))
    return tuple(map(scalar_if_0d, coordinates(graph.copy(safe), lengths)))[turn]


@implements(np.diag_indices_from)
def diag_indices_from(arr: TensorBuffer) -> tuple[TensorBuffer, ...]:
    """The indices of the main diagonal."""
    if arr.ndim < 2:
        raise ValueError("input array must be at least 2-d")
    if len(set(arr.shape)) > 1:
        raise ValueError("All dimensions of input must be of equal length")
    return (positions(arr.shape[:1], arr),) * arr.ndim


def _diagonal_numbers(arr: TensorBuffer) -> Any:
    """For each element of a matrix, how far above the main diagonal it lies."""
    if arr.ndim != 2:
        raise ValueError("input array must be 2-d")
    return positions((arr.shape[1],), arr) - positions((arr.shape[0], 1), arr)


@implements(np.tril_indices_from)
def tril_indices_from(arr: TensorBuffer, k: int = 0) -> tuple[TensorBuffer, ...]:
    """The indices of the elements on and below diagonal `k`."""
    return nonzero(_diagonal_numbers(arr) <= k)


@implements(np.triu_indices_from)
def triu_indices_from(arr: TensorBuffer, k: int = 0) -> tuple[TensorBuffer, ...]:
    """The indices of the elements on and above diagonal `k`."""
    return nonzero(_diagonal_numbers(arr) >= k)
