"""Reading and writing through a boolean mask, and finding where it is true."""

from gputensor.backends.primitives import mask as primitives
from gputensor.backends.primitives.mask import Packed
from gputensor.core.config import config
from gputensor.core.dtypes import BOOL
from gputensor.core.node import Operand
from gputensor.core.operation import loop_of
from gputensor.core.ops import WHERE
from gputensor.core.storage import View
from gputensor.functions.facts import facts_of
from gputensor.lazy import evaluate, placement, record, writes
from gputensor.lazy.work import Work


def _packed(mask: View, partner: View) -> tuple[Packed, int]:
    """A mask's truth values, packed where `partner` will be used, and how many are true."""
    facts = facts_of(mask)
    if "packed" not in facts:
        with Work(mask, partner) as work:
            flags = mask if mask.dtype == BOOL else record.copy(mask, BOOL)
            packed = primitives.pack(work.backend, work.fused(flags))
        facts["packed"] = packed, int(evaluate.read(packed.total))
    found: tuple[Packed, int] = facts["packed"]
    return found


def count_selected(mask: View, partner: View) -> int:
    """How many elements of `partner` a mask selects."""
    return _packed(mask, partner)[1] if mask.size else 0


def selected(source: View, mask: View) -> View:
    """`source[mask]`, for a mask of the same shape. The first use of a mask reads its count back."""
    if not mask.size:
        return placement.empty((0,), source.dtype, placement.place((source, mask), 0)[1])
    packed, count = _packed(mask, source)
    with Work(source, packed.total) as work:
        result = work.empty((count,), source.dtype)
        if count:
            primitives.compress(work.backend, packed, work.fused(source), result)
    return result


def device_positions(size: int, like: View) -> View:
    """`np.arange(size)` for use beside `like`: on a device, where it takes no memory, if that is there."""
    home = like.storage.home
    length = size if like.storage.backend is None else max(size, config.min_device_size)
    return record.positions((length,), home).strided((size,), (1,))


def true_positions(mask: View) -> View:
    """The flat positions of the elements that are not zero."""
    positions = device_positions(mask.size, mask).reshape(mask.shape)
    assert positions is not None
    result = selected(positions, mask)
    facts_of(result)["reach"] = mask.size - 1
    return result


def fill_selected(target: View, mask: View, value: Operand) -> None:
    """Write a value that broadcasts to the target wherever the mask is true. It is one fused select."""
    loop = loop_of(WHERE, (BOOL, target.dtype, target.dtype), target.dtype)
    writes.store(target, record.elementwise(loop, (mask, value, target), shape=target.shape))


def assign_selected(target: View, mask: View, values: View) -> None:
    """`target[mask] = values`, for a mask of the same shape and a value for each true element."""
    packed, count = _packed(mask, target) if mask.size else (None, 0)
    if values.size != count:
        raise ValueError(
            f"NumPy boolean array indexing assignment cannot assign {values.size} input values to the "
            f"{count} output values where the mask is true"
        )
    if packed and count:
        values = values if values.dtype == target.dtype else record.copy(values, target.dtype)
        with Work(target, values, packed.total) as work:
            target = work.target(target)
            primitives.expand(work.backend, packed, work.fused(values), target)
