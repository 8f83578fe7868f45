"""Names for the types that the engine's functions take."""

from typing import Any, Literal

import numpy as np

from gputensor.engine.storage import View

Shape = tuple[int, ...]
Strides = tuple[int, ...]
#: An input of an operation.
Operand = View | np.generic
#: How a result's axes are stored: "K" to follow the operands, None for C order, or from slowest to fastest.
Order = Literal["K"] | tuple[int, ...] | None
#: One of the tuples that `formula` describes.
FormulaStep = tuple[Any, ...]
