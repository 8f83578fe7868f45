"""The sizes of matrix at which a factorisation changes its method.

The router, the launchers and `gputensor.scipy` all go by these. A *stack kernel* holds each matrix whole.
"""

#: The functions of `np.linalg` that only eliminate. The rest work by reflections.
ELIMINATING = ("cholesky", "det", "inv", "slogdet", "solve")
#: On a GPU, the stack kernel eliminates in a matrix of up to this many rows. Beyond, blocks are as fast.
GPU_ELIMINATED = 32
#: One work-item holds all the factors of a matrix that it reflects, and a GPU sets that memory aside for
#: every work-item that it could run at once. So there the matrix has no more rows or columns than this.
GPU_REFLECTED = 8
#: On a CPU, LAPACK's vector code repays the cost of a call above this many rows.
CPU_SIDE = 16
#: A kernel stays ahead up to this many if it only eliminates, in a real matrix with few right-hand sides.
CPU_REAL_ELIMINATED = 32
#: Rounding can change the number of iterations, or the sign of a pivot that should be 0, and with that the
#: sign of a vector. So the stack kernels do not reflect fewer matrices, which someone may look at one by one.
BIG_STACK = 128
#: With this many rows for each column, products reduce a matrix for LAPACK. With fewer, the n by n work on
#: the host takes longer than LAPACK on the whole matrix.
TALL_ASPECT = 10
#: On a GPU, that work on the host takes longer than QR and the kernels for `svd` beyond this many columns.
GPU_TALL_COLUMNS = 64
# From this many columns, LAPACK's recursive QR is well ahead of the one in its least-squares solver.
_LEAST_REDUCED = 128


def gains_by_reducing(rows: int, columns: int, right_sides: int) -> bool:
    """Whether a CPU solves a least-squares problem faster from its triangular factor."""
    return columns >= max(_LEAST_REDUCED, right_sides) and rows >= 2 * columns + right_sides - 1
