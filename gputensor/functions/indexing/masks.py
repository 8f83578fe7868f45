"""Reading and writing through a boolean mask, and finding where it is true."""

from typing import Any

import numpy as np

from gputensor.autograd.rules import differentiable, is_tracked
from gputensor.backends.host import HOST
from gputensor.backends.primitives import mask as primitives
from gputensor.backends.primitives.mask import Packed
from gputensor.core.dtypes import BOOL
from gputensor.core.operation import loop_of
from gputensor.core.ops import WHERE
from gputensor.dispatch.notes import notes_on
from gputensor.dispatch.operands import own
from gputensor.engine import evaluate, graph, placement
from gputensor.engine.aliases import Operand
from gputensor.engine.layout import may_repeat
from gputensor.engine.route import least_large_size
from gputensor.engine.storage import View
from gputensor.engine.work import Work
from gputensor.engine.write import store
from gputensor.functions.indexing.bounds import note_range


def _pack_in(work: Work, mask: View, earlier: Packed | None = None) -> Packed:
    """The mask in the format of this work's back end. Small operands may have moved since `earlier`."""
    if earlier is not None and (earlier.total.storage.backend or HOST) is work.backend:
        return earlier
    return primitives.pack(work.backend, work.fused(mask if mask.dtype == BOOL else graph.copy(mask, BOOL)))


def _pack(mask: View, array: View, notes: dict[str, Any]) -> Packed:
    """A mask's truth values, packed where `array` will be used."""
    if "packed" not in notes:
        with Work(mask, array) as work:
            notes["packed"] = _pack_in(work, mask)
    packed: Packed = notes["packed"]
    return packed


def _packed(mask: View, array: View) -> tuple[Packed, int]:
    """The packed mask, and how many of its elements are true."""
    notes = notes_on(mask)
    packed = _pack(mask, array, notes)
    if "count" not in notes:
        notes["count"] = int(evaluate.read(packed.total))
    return packed, notes["count"]


def _expand(target: View, mask: View, packed: Packed, values: View) -> None:
    values = values if values.dtype == target.dtype else graph.copy(values, target.dtype)
    with Work(target, values, mask, writes=target) as work:
        packed, target = _pack_in(work, mask, packed), work.target(target)
        primitives.expand(work.backend, packed, work.fused(values), target)


def count_selected(mask: View, array: View) -> int:
    """How many elements of `array` a mask selects."""
    return _packed(mask, array)[1] if mask.size else 0


@differentiable("compress")
def selected(source: View, mask: View) -> View:
    """`source[mask]`, for a mask of the same shape. The first use of a mask reads its count back."""
    if not mask.size:
        return graph.empty((0,), source.dtype, placement.home_of((source, mask)))
    packed, count = _packed(mask, source)
    with Work(source, mask) as work:
        result = work.empty((count,), source.dtype)
        if count:
            primitives.compress(work.backend, _pack_in(work, mask, packed), work.fused(source), result)
    return result


@differentiable("expand")
def _spread(values: View, mask: View) -> View:
    """Zeros in the shape of a mask, with a value for each of its true elements."""
    result = graph.fill(values.dtype.type(0), mask.shape, placement.home_of((values, mask)))
    if values.size:
        _expand(result, mask, _packed(mask, values)[0], values)
    return result


selected.gradient("source")(lambda g, mask: own(_spread(g._view, mask._view)))
selected.gradient("mask")(lambda: None)
_spread.gradient("values")(lambda g, mask: own(selected(g._view, mask._view)))
_spread.gradient("mask")(lambda: None)


def device_positions(size: int, like: View) -> View:
    """`np.arange(size)` for use beside `like`: on a device, where it takes no memory, if that is there."""
    home = like.storage.home
    length = size if like.storage.backend is None else max(size, least_large_size())
    return graph.positions((length,), home).strided((size,), (1,))


def true_positions(mask: View) -> View:
    """The flat positions of the elements that are not zero."""
    positions = device_positions(mask.size, mask).reshape(mask.shape)
    assert positions is not None
    result = selected(positions, mask)
    note_range(result, mask.size)
    return result


def _store_where(target: View, mask: View, value: Operand) -> None:
    loop = loop_of(WHERE, (BOOL, target.dtype, target.dtype), target.dtype)
    store(target, graph.elementwise(loop, (mask, value, target), shape=target.shape))


def fill_selected(target: View, mask: View, value: Operand) -> None:
    """Write a value that broadcasts to the target wherever the mask is true. Nothing is read back.

    It is a fused select. A mask that has been used before is packed instead, so that from then on only the
    elements that it selects are touched.
    """
    notes = notes_on(mask)
    reused, notes["used"] = "used" in notes or "packed" in notes, True
    in_memory = target.storage.node is None and target.layout.order is None and not may_repeat(target.layout)
    can_expand = in_memory and mask.shape == target.shape and not is_tracked(target)
    if reused and can_expand and isinstance(value, np.generic):
        values = graph.fill(value, (target.size,), target.storage.home)
        return _expand(
            target, mask, _pack(mask, target, notes), values.strided((notes.get("count", values.size),), (1,))
        )
    _store_where(target, mask, value)


def assign_selected(target: View, mask: View, values: View) -> None:
    """`target[mask] = values`, for a mask of the same shape and a value for each true element."""
    packed, count = _packed(mask, target) if mask.size else (None, 0)
    if values.size != count:
        raise ValueError(
            f"NumPy boolean array indexing assignment cannot assign {values.size} input values to the "
            f"{count} output values where the mask is true"
        )
    if is_tracked(target, values):
        _store_where(target, mask, _spread(values, mask))
    elif packed and count:
        _expand(target, mask, packed, values)
