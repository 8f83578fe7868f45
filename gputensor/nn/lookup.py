"""Reading and adding to the rows of a table, by index."""

import numpy as np

from gputensor.functions.bounds import all_below
from gputensor.functions.operands import ArrayLike, as_tensor
from gputensor.nn.arguments import floating, tensors
from gputensor.tensor.buffer import TensorBuffer


def check_range(indices: TensorBuffer, length: int, what: str) -> None:
    """Raise unless these are integers in `range(length)`."""
    if indices.dtype.kind not in "iu" and indices.size:
        raise TypeError(f"{what} must be integers, not {indices.dtype}")
    if not all_below(indices._view, length):
        raise IndexError(f"{what} must be from 0 to {length - 1}")


def embedding(indices: ArrayLike, weight: ArrayLike) -> TensorBuffer:
    """The rows of `weight` that `indices` name. The result has the axes of `indices`, then a row's."""
    indices, weight = tensors(indices, weight)
    check_range(indices, len(weight), "indices")
    return as_tensor(weight[indices])


def scatter_add_rows(table: ArrayLike, indices: ArrayLike, rows: ArrayLike) -> TensorBuffer:
    """A copy of `table` with each of `rows` added to the row that its index names."""
    table, rows = floating(table, rows)
    indices, _ = tensors(indices, table)
    check_range(indices, len(table), "indices")
    result = table.copy()
    np.add.at(result, indices, rows)
    return result
