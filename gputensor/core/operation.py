"""What an elementwise operation is. `ops.py` declares the operations themselves."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from gputensor.core.dtypes import DType
from gputensor.core.sizes import CACHE_SIZE


class Lanes(str):
    """An expression written for one element. Vectors run it a lane at a time, so it may branch."""


@dataclass(frozen=True, eq=False)
class Op:
    """An elementwise operation with one result: its NumPy function, and its OpenCL C.

    `code` maps dtype kinds ("b", "i", "u", "f", "c", or several at once) to an expression in the
    operands `a`, `b`, `c` and so on, chosen by the kind of operand number `typed_by`. For a loop whose
    operands differ in kind, a key such as "i,u" names each. Unless it is `Lanes`, the expression must
    hold for scalars and vectors alike; `kernels_cl/common.cl` lists the macros that help.
    """

    name: str
    numpy: Callable[..., Any]
    code: dict[str, str]
    #: Kinds, as in `code`, to the files in `kernels_cl/` that their expression calls into, between spaces.
    library: dict[str, str] = field(default_factory=dict)
    typed_by: int = 0
    #: Whether it costs much more than a load, so that repeating it along a broadcast is a waste.
    costly: bool = False
    #: Whether a user wrote its code, which may then work in floats whatever its dtypes are.
    is_users: bool = False

    def takes(self, dtype: DType) -> bool:
        """Whether it has code for operands of this dtype."""
        return any(dtype.kind in kinds for kinds in self.code)


@dataclass(frozen=True, eq=False)
class Loop:
    """An operation at fixed dtypes. Operands of other dtypes are cast first. Make one with `loop_of`."""

    op: Op
    inputs: tuple[DType, ...]
    dtype: DType


@lru_cache(CACHE_SIZE)  # users can make any number of operations
def loop_of(op: Op, inputs: tuple[DType, ...], dtype: DType) -> Loop:
    """The interned loop."""
    return Loop(op, inputs, dtype)
