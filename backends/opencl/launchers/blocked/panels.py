"""How LU and QR cut a matrix into panels, and a panel into the leaves that `leaf.cl` describes."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gputensor.backends.opencl.launchers.blocked.matrices import (
    arguments,
    block_side,
    group_size,
    is_wide,
    kernel_for,
)
from gputensor.backends.opencl.launchers.matmul_update import Matrices
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import Traits
from gputensor.core.rounding import ceil_div, power_above, power_below
from gputensor.engine.binding import planned
from gputensor.engine.queue import Kernel
from gputensor.engine.storage import View, flat_view

# The fewest work-items in a leaf's group: a warp. Where units stand idle, more cost nothing and save kernels.
_LEAST_THREADS, _LEAST_SPARE_THREADS, _SPARE_UNITS = 32, 256, 16
# What a group holds of a leaf: half of a compute unit's registers on NVIDIA's GPUs. Others have fewer.
_NVIDIA_HELD_BYTES, _HELD_BYTES = 128 << 10, 64 << 10
# The most that one work-item holds, in a smaller group. It keeps a bit for each of its rows.
_MOST_OWN_BYTES, _MOST_ROWS = 512, 32
# A panel has a leaf for one in this many compute units. With more, they would queue for the cache.
_UNITS_PER_LEAF = 2


class Panel(NamedTuple):
    """Some columns from the diagonal down, and the shape of the kernel that factorises them."""

    left: int
    right: int
    #: The columns of a leaf, the work-items of its group, and the rows that each of those holds.
    leaf: int
    threads: int
    rows: int


def panels(traits: Traits, a: Matrices, widest_leaf: int, most_threads: int) -> Iterator[Panel]:
    """The panels that cover the diagonal. Their leaves widen as they get shorter."""
    leaves = power_below(max(traits.compute_units // (_UNITS_PER_LEAF * a.count), 1))
    least_threads = _LEAST_SPARE_THREADS if traits.compute_units >= _SPARE_UNITS * a.count else _LEAST_THREADS
    left, end = 0, min(a.rows, a.columns)
    while left < end:
        threads = group_size(traits, min(max(power_above(a.rows - left), least_threads), most_threads))
        rows = power_above(ceil_div(a.rows - left, threads))
        own_bytes = min((_NVIDIA_HELD_BYTES if traits.nvidia else _HELD_BYTES) // threads, _MOST_OWN_BYTES)
        leaf = min(widest_leaf, own_bytes // (rows * a.dtype.itemsize), threads // 2)
        if leaf < 2 or rows > _MOST_ROWS:
            leaf, rows = 1, 0
        width = max(block_side(traits), leaves * leaf)
        # A thin last panel would not repay the products before it.
        right = end if 2 * (end - left) < 3 * width else left + width
        yield Panel(left, right, leaf, threads, rows)
        left = right


@planned
def _launch_leaves(
    backend: OpenCLBackend,
    kernel: Kernel,
    panel: Panel,
    memories: Sequence[View | None],
    sizes: Sequence[Any],
) -> None:
    """Most of a factorisation's launches are these. They need no scratch, so their plan costs no memory."""
    (left, right, leaf, threads, _), (count, rows, of_a, of_found) = panel, sizes
    a, found, status = (None if each is None else each.storage.mem for each in memories)
    for first in range(left, right, leaf):
        follows = int(first > left)
        leaves = ceil_div(right - first, leaf) if follows else 1
        steps = rows, first, follows, right, leaves
        backend.launch(kernel, count * leaves, threads, a, *of_a, found, *of_found, status, *steps)


def factorise_panel(
    backend: OpenCLBackend,
    name: str,
    panel: Panel,
    a: Matrices,
    found: Matrices,
    status: View | None,
    **defines: object,
) -> None:
    """Launch a kernel for each leaf in turn. `found` takes its pivots, or the taus of its reflections."""
    defines |= {"LEAF": panel.leaf, "THREADS": panel.threads, "ROWS": panel.rows}
    kernel = kernel_for(backend, name, a.dtype, is_wide(a), **defines)
    memories = flat_view(a.storage), flat_view(found.storage), status
    _launch_leaves(
        backend, kernel, panel, memories, (a.count, a.rows, arguments(a)[1:], arguments(found)[1:])
    )
