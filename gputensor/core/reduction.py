"""What a reduction is."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from gputensor.core.dtypes import INT64, DType
from gputensor.core.operation import Op

ReductionKind = Literal["fold", "mean", "variance", "argmin", "argmax"]


@dataclass(frozen=True, eq=False)
class Reduction:
    """How the values along some axes become one. Make one with `reduction_of`.

    "fold" combines them with `op`, in any order. "mean" is their sum, and "variance" the sum of their
    squared deviations, over a divisor. "argmin" and "argmax" find the value that `op` picks. The values
    are first cast to `operand`.
    """

    kind: ReductionKind
    op: Op
    operand: DType
    dtype: DType

    @property
    def is_float_product(self) -> bool:
        """Whether it may overflow in one order of its values, and not in another."""
        return self.op.numpy is np.multiply and self.operand.kind in "fc"


@cache
def reduction_of(kind: ReductionKind, op: Op, operand: DType) -> Reduction:
    """The interned reduction."""
    return Reduction(kind, op, operand, INT64 if kind in ("argmin", "argmax") else operand)


@cache
def identity(op: Op, dtype: DType) -> Any:
    """The NumPy scalar that folding with `op` ignores, even where NumPy itself names none."""
    ufunc: Any = op.numpy
    if ufunc.identity is not None:
        return np.array(ufunc.identity).astype(dtype)[()]
    smallest = ufunc in (np.maximum, np.fmax)
    if dtype.kind == "b":
        return np.bool_(not smallest)
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min if smallest else np.iinfo(dtype).max)
    part = np.nan if ufunc in (np.fmax, np.fmin) else -np.inf if smallest else np.inf
    return dtype.type(complex(part, part) if dtype.kind == "c" else part)
