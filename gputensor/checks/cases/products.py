"""Products that update part of a matrix in place, of a vector by a matrix, and on tensor cores."""

import numpy as np

from gputensor.backends.opencl.launchers.matmul import by_kernels
from gputensor.backends.opencl.launchers.matmul_operands import Operand
from gputensor.backends.opencl.launchers.matmul_product import Product
from gputensor.backends.opencl.launchers.matmul_update import Matrices, update
from gputensor.checks.table import case, whole
from gputensor.dispatch.operands import own
from gputensor.engine.work import Work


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


def gram(a):
    """A stack of matrices by their transposes, by way of one triangle, as a large one would be."""
    transposes, side = a.mT._view, a.shape[-1]
    with Work(transposes) as work:
        out, formula = work.empty((len(a), side, side), a.dtype), work.fused(transposes)
        left, right = (Operand(formula.structure, 1, 1, True, number) for number in (0, 1))
        by_kernels(Product(work.backend, left, right, out.layout, False, triangle=1))(formula, formula, [out])
    return own(out)


def symmetric(name, matrices, **kernels):
    case(name, gram, matrices, reference=lambda a: a.mT @ a, **kernels)


symmetric("symmetric product", whole("f4", 2, 5, 43), gpu="matmul_tiled TRIANGULAR=1, matmul_mirror")
symmetric("symmetric shares", whole("f4", 1, 300, 19), big_gpu="matmul_shares TRIANGULAR=1, matmul_mirror")
case(
    "vector by matrix", np.matmul, whole("f4", 2, 1, 301), whole("f4", 2, 301, 37), gpu="matmul_dots STRIDE=8"
)
case(
    "product of float16",
    np.matmul,
    whole("f2", 72, 131),
    whole("f2", 131, 88),
    hopper="matmul_planes PLANES=1, matmul_tensor OUT_IN_WORDS=1",
)
case(
    "split product",
    lambda a, b: np.tile(a, (23, 19)) @ np.tile(b, (19, 21)),
    whole("f4", 61, 71),
    whole("f4", 71, 67),
    hopper="matmul_clear_flag, matmul_planes PLANES=3, matmul_tensor PLANES=3, matmul_tiled GUARDED=1",
)
case(
    "product of doubles",
    lambda a, b: np.tile(a, (23, 19)) @ np.tile(b, (19, 21)),
    whole("f8", 61, 71),
    whole("f8", 71, 66),
    hopper="matmul_doubles A_PACK=1 B_PACK=2",
)
