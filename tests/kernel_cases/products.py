"""Products that update part of a matrix in place."""

import numpy as np

from gputensor.backends.opencl.launchers.matmul_update import Matrices, update
from gputensor.engine.work import Work
from kernel_cases.table import case, whole


def schur(matrix, split, alpha=-1, beta=1, lower=False, hermitian=False):
    """Update the block that lies past `split` by the product of the blocks beside it and above it."""
    with Work(matrix._view, writes=matrix._view) as work:
        m = Matrices.of(work.target(matrix._view))
        left = m.part(split, m.rows, 0, split)
        right = left.H if hermitian else m.part(0, split, split, m.columns)
        update(work.backend, m.part(split, m.rows, split, m.columns), left, right, alpha, beta, lower)
    return matrix


def numpys_schur(matrix, split, alpha=-1, beta=1, lower=False, hermitian=False):
    left, block = matrix[..., split:, :split], matrix[..., split:, split:]
    new = alpha * left @ (left.conj().mT if hermitian else matrix[..., :split, split:])
    changed = np.tri(*block.shape[-2:], dtype=bool) if lower else True
    np.copyto(block, new + block if beta else new, where=changed)
    return matrix


def updating(name, dtype, shape, *how, **kernels):
    matrix = whole(dtype, *shape)
    if matrix.dtype.kind == "c":
        matrix += 1j * matrix[..., ::-1, :]
    case(name, lambda m: schur(m, *how), matrix, reference=lambda m: numpys_schur(m, *how), **kernels)


updating(
    "update of a triangle",
    "f4",
    (2, 80, 80),
    12,
    -1,
    1,
    True,
    cpu="matmul_blocked UPDATES=1",
    gpu="matmul_tiled UPDATES=1",
)
updating("update by shares", "c8", (313, 313), 300, 1, 1, True, True, gpu="matmul_shares UPDATES=1")
