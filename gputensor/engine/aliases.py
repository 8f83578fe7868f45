"""Names for the types that the engine's functions take."""

from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from gputensor.core.device import Device
from gputensor.engine.storage import View

if TYPE_CHECKING:
    import pyopencl as cl

Shape = tuple[int, ...]
Strides = tuple[int, ...]
#: An input of an operation.
Operand = View | np.generic
#: How a result's axes are stored: "K" to follow the operands, None for C order, or from slowest to fastest.
Order = Literal["K"] | tuple[int, ...] | None
#: One of the tuples that `formula` describes.
FormulaStep = tuple[Any, ...]
#: The device that a storage belongs to. None stands for the default device, which is looked up when needed.
Home = Device | None
#: A count of work-groups, or of the work-items in one, along one axis or several.
Grid = int | tuple[int, ...]
#: A buffer or None for no buffer, local memory, an int for an `idx_t`, or a value that is passed as it is.
KernelArgument: TypeAlias = "cl.MemoryObjectHolder | cl.LocalMemory | int | np.generic | bytes | None"
