"""The names for how an image batch is laid out: its memory format, and the meaning of its axes."""

from typing import Any, Literal

import numpy as np

from gputensor.engine.aliases import Shape, Strides
from gputensor.engine.layout import Layout, contiguous

MemoryFormat = Literal["contiguous", "channels_last"]
AxisLayout = Literal["NCHW", "NHWC"]

#: The transposes from NCHW to NHWC, and back.
TO_NHWC = (0, 2, 3, 1)
TO_NCHW = (0, 3, 1, 2)

#: Its elements take no bytes, so NumPy will check and rearrange an array of any shape for free.
NO_BYTES = np.dtype([])


def as_numbers(value: Any) -> Any:
    """An argument that NumPy may take as a shape or as axes, which it refuses in any array but its own."""
    return np.asarray(value) if hasattr(value, "__array_function__") else value


def as_shape(shape: Any) -> Shape:
    """A `shape` argument as a tuple of ints. It raises what NumPy would."""
    return np.empty(as_numbers(shape), NO_BYTES).shape


def as_axis_layout(name: Any) -> AxisLayout:
    if name not in ("NCHW", "NHWC"):
        raise ValueError(f"layout must be 'NCHW' or 'NHWC', not {name!r}")
    return name


def format_order(memory_format: MemoryFormat, shape: Shape) -> tuple[int, ...] | None:
    """The axes of a memory format from slowest to fastest, or None for C order."""
    if memory_format == "contiguous":
        return None
    if memory_format != "channels_last":
        raise ValueError(f"memory_format must be 'contiguous' or 'channels_last', not {memory_format!r}")
    if len(shape) != len(TO_NHWC):
        raise ValueError(f"memory_format 'channels_last' needs a 4-D NCHW shape, not {shape}")
    return TO_NHWC


def compute_strides(shape: Any, memory_format: MemoryFormat = "contiguous") -> Strides:
    """The strides, in elements, of a gapless array in this memory format."""
    shape = as_shape(shape)
    return contiguous(shape, format_order(memory_format, shape)).strides


def format_of(layout: Layout) -> MemoryFormat:
    if len(layout.shape) != len(TO_NHWC) or layout.strides == contiguous(layout.shape).strides:
        return "contiguous"
    # With a single channel both formats hold the same bytes, and only the exact strides tell them apart.
    if layout.order == TO_NHWC or layout.strides == contiguous(layout.shape, TO_NHWC).strides:
        return "channels_last"
    return "contiguous"


def fortran_order(ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim - 1, -1, -1))


def is_fortran(layout: Layout) -> bool:
    """Whether it is in Fortran order, with no gaps."""
    return not layout.size or layout.canonical.strides == (
        contiguous(layout.shape, fortran_order(len(layout.shape))).canonical.strides
    )


def order_letter(order: Any, default: str, layout: Layout | None = None) -> str:
    """An `order` argument as "C", "F" or "K". Only with the layout of a source may it be "A" or "K"."""
    if order is None:
        return default
    if not isinstance(order, (str, bytes)):
        raise TypeError(f"order must be str, not {type(order).__name__}")
    letter = (order.decode() if isinstance(order, bytes) else order).upper()
    allowed = ("C", "F") if layout is None else ("C", "F", "A", "K")
    if letter not in allowed:
        raise ValueError(f"order must be one of {', '.join(map(repr, allowed))} (got {order!r})")
    if letter == "A" and layout is not None:
        return "F" if is_fortran(layout) and not layout.contiguous else "C"
    return letter


def storage_order(letter: str, layout: Layout) -> tuple[int, ...] | None:
    """The axes, slowest first, in which NumPy stores a copy of this layout; None for C order."""
    ndim = len(layout.shape)
    if letter == "C" or ndim < 2 or (letter == "K" and layout.contiguous):
        return None
    if letter == "F" or is_fortran(layout):
        return fortran_order(ndim)
    return tuple(sorted(range(ndim), key=lambda axis: -abs(layout.strides[axis])))
