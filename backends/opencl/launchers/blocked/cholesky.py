"""Cholesky's method."""

from gputensor.backends.opencl.launchers.blocked.matrices import (
    LOWER,
    arguments,
    block_side,
    group_size,
    is_wide,
    kernel_for,
    working_copy,
)
from gputensor.backends.opencl.launchers.blocked.pivots import check_pivots
from gputensor.backends.opencl.launchers.matmul_update import Matrices, update
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.factorise import FAILED
from gputensor.core.dtypes import DType
from gputensor.core.rounding import ceil_div
from gputensor.engine.storage import View

# A warp for each of a compute unit's schedulers, so that no step waits for its turn.
_THREADS = 128
# A work-item holds two rows of a leaf, which at this size take half of its registers.
_NVIDIA_LEAF_BYTES, _LEAF_BYTES = 256, 128
_WIDEST_LEAF = 32
# With more blocks than this along the diagonal, the products take most of the time, and get wider panels.
_MANY_BLOCKS = 32


def factorise_cholesky(backend: OpenCLBackend, a: Matrices, precision: DType, status: View) -> Matrices:
    """New matrices whose lower triangles are the factors of those of `a`. `status` notes any doubt."""
    traits, n = backend.traits, a.rows
    factor = working_copy(backend, a, precision, LOWER)
    threads, panel = group_size(traits, _THREADS), block_side(traits)
    panel *= 2 if n > _MANY_BLOCKS * panel else 1
    leaf_bytes = _NVIDIA_LEAF_BYTES if traits.nvidia else _LEAF_BYTES
    leaf = min(_WIDEST_LEAF, leaf_bytes // precision.itemsize, threads // 2)

    def launch(threads: int, first: int, groups: int, corners: bool) -> None:
        defines = {"THREADS": threads, "LEAF": leaf, "FAILED": FAILED}
        kernel = kernel_for(backend, "cholesky:cholesky_leaf", precision, is_wide(factor), **defines)
        sizes = n, panel, first, groups, int(corners)
        backend.launch(kernel, a.count * groups, threads, *arguments(factor), status.storage.mem, *sizes)

    for left in range(0, n, panel):
        right = min(left + panel, n)
        for first in range(left, min(right, n - leaf), leaf):
            launch(threads, first, ceil_div(n - first - leaf, threads - leaf), corners=False)
        below = factor.part(right, n, left, right)
        update(backend, factor.part(right, n, right, n), below, below.H, -1, 1, lower=True)
    # Only a stack is slowed enough by idle work-items to repay compiling a second kernel.
    launch(threads if a.count == 1 else leaf, 0, ceil_div(n, leaf), corners=True)
    check_pivots(backend, factor.T, status, are_roots=True)
    return factor
