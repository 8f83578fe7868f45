"""How LU and QR cut a matrix into panels, and a panel into the leaves that `leaf.cl` describes."""

from collections.abc import Iterator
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

# The most work-items in a leaf's group, and the fewest: a warp.
_THREADS, _LEAST_THREADS = 256, 32
# What a work-item holds of a leaf: half of its registers on NVIDIA's GPUs. Others have about half as many.
_NVIDIA_HELD_BYTES, _HELD_BYTES = 512, 256
# A work-item keeps one bit for each of its rows.
_MOST_ROWS = 32
# A panel has a leaf for one in this many compute units. With more, they would queue for the cache.
_UNITS_PER_LEAF = 4


class Panel(NamedTuple):
    """Some columns from the diagonal down, and the shape of the kernel that factorises them."""

    left: int
    right: int
    #: The columns of a leaf, the work-items of its group, and the rows that each of those holds.
    leaf: int
    threads: int
    rows: int


def panels(traits: Traits, a: Matrices, widest_leaf: int) -> Iterator[Panel]:
    """The panels that cover the diagonal. Their leaves widen as they get shorter."""
    held = (_NVIDIA_HELD_BYTES if traits.nvidia else _HELD_BYTES) // a.dtype.itemsize
    leaves = power_below(max(traits.compute_units // (_UNITS_PER_LEAF * a.count), 1))
    left, end = 0, min(a.rows, a.columns)
    while left < end:
        threads = group_size(traits, min(max(power_above(a.rows - left), _LEAST_THREADS), _THREADS))
        rows = power_above(ceil_div(a.rows - left, threads))
        leaf = min(widest_leaf, held // rows, threads // 2)
        if leaf < 2 or rows > _MOST_ROWS:
            leaf, rows = 1, 0
        width = max(block_side(traits), leaves * leaf)
        # A thin last panel would not repay the products before it.
        right = end if end - left < 2 * width else left + width
        yield Panel(left, right, leaf, threads, rows)
        left = right


def factorise_panel(
    backend: OpenCLBackend,
    name: str,
    panel: Panel,
    a: Matrices,
    found: Matrices,
    status: Any,
    **defines: object,
) -> None:
    """Launch a kernel for each leaf in turn. `found` takes its pivots, or the taus of its reflections."""
    left, right, leaf, threads, rows = panel
    kernel = kernel_for(backend, name, a.dtype, is_wide(a), LEAF=leaf, THREADS=threads, ROWS=rows, **defines)
    fixed = *arguments(a), *arguments(found), status, a.rows
    for first in range(left, right, leaf):
        follows = int(first > left)
        leaves = ceil_div(right - first, leaf) if follows else 1
        backend.launch(kernel, a.count * leaves, threads, *fixed, first, follows, right, leaves)
