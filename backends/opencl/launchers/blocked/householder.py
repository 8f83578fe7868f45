"""Householder's QR factorisation, and products with its Q, in LAPACK's packed form.

Q is the product of the reflections I - tau v v^H. Each v lies below the diagonal of a column, after a 1 that
is not stored. A block of them is I - V T V^H, where the inverse of T is the upper triangle of V^H V with the
reciprocals of the taus on its diagonal: Joffrain and others, "Accumulating Householder transformations,
revisited" (2006). So T is never formed.
"""

from gputensor.backends.opencl.launchers.blocked.matrices import (
    UNIT_LOWER,
    copy,
    frugal_block_side,
    scratch,
    set_to_identity,
)
from gputensor.backends.opencl.launchers.blocked.panels import factorise_panel, panels
from gputensor.backends.opencl.launchers.blocked.triangular import solve_triangular
from gputensor.backends.opencl.launchers.matmul_update import Matrices, update
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.factorise import DECLINED
from gputensor.core.dtypes import real_dtype
from gputensor.core.rounding import power_above
from gputensor.engine.storage import View

# Each step adds up a sum for each column of a leaf. In a wider one that would cost more than a launch saves.
_WIDEST_LEAF = 8
# Every warp adds to the cost of those sums.
_THREADS = 256
# Without NVIDIA's shuffles, every work-item's sums pass through local memory, which holds this much of each.
_SHARED_SUM_BYTES = 64
# In a matrix with many equal elements, a long sum has equal terms, whose rounding errors all lean one way.
# Q then loses orthogonality in proportion to the sum's length. So V^H V is added up in runs of this length.
_GRAM_RUN = 64
# V^H C is larger. In runs of this many terms for each column of V, its partial sums are an eighth of C.
_WEIGHTS_RUN = 8


class _Blocks:
    """Applies packed reflections a block at a time, to matrices of up to some `columns`."""

    def __init__(self, backend: OpenCLBackend, packed: Matrices, taus: Matrices, columns: int) -> None:
        self.backend, self.packed, self.taus = backend, packed, taus
        self.side = side = frugal_block_side(backend.traits, taus.rows)
        dtype, count = packed.dtype, packed.count
        self.vectors = scratch(backend, dtype, count, packed.rows, side)
        self.gram = scratch(backend, dtype, count, side, side)
        self.weights = scratch(backend, dtype, count, side, columns)

    def between(self, left: int, right: int) -> list[tuple[int, int]]:
        return [(start, min(start + self.side, right)) for start in range(left, right, self.side)]

    def unpack(self, left: int, right: int) -> Matrices:
        """V for some columns, from the diagonal down."""
        m = self.packed.rows
        vectors = self.vectors.part(0, m - left, 0, right - left)
        copy(self.backend, vectors, self.packed.part(left, m, left, right), UNIT_LOWER)
        return vectors

    def reflect(self, vectors: Matrices, c: Matrices, adjoint: bool) -> None:
        """Multiply `c` by the block that was unpacked, or by its adjoint. That changes only its last rows."""
        backend, width, top = self.backend, vectors.columns, c.rows - vectors.rows
        gram, weights = self.gram.part(0, width, 0, width), self.weights.part(0, width, 0, c.columns)
        c, taus = c.part(top, c.rows, 0, c.columns), self.taus.part(top, top + width, 0, 1)
        update(backend, gram, vectors.H, vectors, longest_sum=_GRAM_RUN)
        run = _WEIGHTS_RUN * max(power_above(self.side), 16)
        update(backend, weights, vectors.H, c, longest_sum=run)
        solve_triangular(backend, gram.H if adjoint else gram, weights, lower=adjoint, reciprocals=taus)
        update(backend, c, vectors, weights, -1, 1)


def factorise_qr(backend: OpenCLBackend, a: Matrices, taus: Matrices, status: View | None = None) -> None:
    """Factorise `a`, which is in column order, in place. Any `status` notes NaN or infinity."""
    (m, n), traits = a[4:6], backend.traits
    widest = _WIDEST_LEAF if traits.nvidia else min(_WIDEST_LEAF, _SHARED_SUM_BYTES // a.dtype.itemsize)
    defines = {"BITS": 8 * real_dtype(a.dtype).itemsize, "DECLINED": DECLINED}
    blocks = None
    for panel in panels(traits, a, widest, _THREADS):
        factorise_panel(backend, "householder:householder_leaf", panel, a, taus, status, **defines)
        if panel.right < n:
            blocks = blocks or _Blocks(backend, a, taus, n)
            for block in blocks.between(panel.left, panel.right):
                blocks.reflect(blocks.unpack(*block), a.part(0, m, panel.right, n), adjoint=True)


def multiply_by_q(
    backend: OpenCLBackend, packed: Matrices, taus: Matrices, c: Matrices, adjoint: bool = False
) -> None:
    """`c = Q @ c`, or `Q^H @ c`. Each row of `taus` has a reflection. `packed` may have any strides."""
    if taus.rows and c.columns:
        blocks = _Blocks(backend, packed, taus, c.columns)
        for block in blocks.between(0, taus.rows)[:: 1 if adjoint else -1]:
            blocks.reflect(blocks.unpack(*block), c, adjoint)


def form_q(backend: OpenCLBackend, packed: Matrices, taus: Matrices, q: Matrices) -> None:
    """Write Q's first columns, at least one for each reflection. `q` may start where `packed` does."""
    blocks = _Blocks(backend, packed, taus, q.columns)
    # From the last block, so that each meets only a corner of the identity.
    for left, right in reversed(blocks.between(0, taus.rows)):
        vectors = blocks.unpack(left, right)
        set_to_identity(backend, q, left, q.columns if right == taus.rows else right)
        blocks.reflect(vectors, q.part(0, q.rows, left, q.columns), adjoint=False)
