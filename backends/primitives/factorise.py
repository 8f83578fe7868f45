"""Factorising each of a stack of matrices."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.linalg import _umath_linalg
from numpy.typing import NDArray

from gputensor.backends import lapack
from gputensor.backends.base import Backend, Primitive
from gputensor.core.dtypes import DType
from gputensor.engine import host_stacks
from gputensor.engine.aliases import Shape
from gputensor.engine.matrix_sizes import BIG_STACK, ELIMINATING, GPU_ELIMINATED, GPU_REFLECTED
from gputensor.engine.storage import View

Job = Literal[
    "solve",
    "inv",
    "cholesky",
    "det",
    "slogdet",
    "lu",
    "qr",
    "qr_raw",
    "qr_beside",
    "eigh",
    "eigh_upper",
    "svd",
]
Arrays = Sequence[NDArray[Any]]

#: The jobs that a stack kernel does by reflections.
REFLECTING = ("qr", "eigh", "eigh_upper", "svd")
#: The jobs that a GPU does at any size, in blocks.
BLOCKED = (*ELIMINATING, "lu", "qr", "qr_raw", "qr_beside")

# The bits of a status, which is an int32 that starts as 0.
#: NumPy would raise LinAlgError, unless the stack is DECLINED too.
FAILED = 1
#: A kernel has met NaN, a value near the ends of the range, slow convergence, or a pivot that may be only
#: rounding errors. LAPACK must do the whole stack again.
DECLINED = 2
#: The same for only those matrices that a stack kernel has marked.
MARKED = 4


def has_stack_kernel(job: Job, shape: Shape, precision: DType, max_reflected: int = GPU_REFLECTED) -> bool:
    """Whether a kernel that holds each matrix whole takes a stack of this shape."""
    *batch, m, n = shape
    if job not in REFLECTING:
        return job in ELIMINATING and n <= GPU_ELIMINATED
    is_big = math.prod(batch) >= BIG_STACK and precision == in_double(precision)
    return is_big and max(m, n) <= max_reflected and (job == "qr" or m == n > 1)


def in_double(dtype: DType) -> DType:
    """What NumPy factorises matrices of this dtype in."""
    return np.promote_types(dtype, np.float64)


def _eliminate(job: Job, operands: Arrays, results: Arrays) -> None:
    """NumPy's own loop, which unlike its public function takes `out`. It reports a failure as "invalid"."""
    loop = getattr(_umath_linalg, "cholesky_lo" if job == "cholesky" else job)
    double = in_double(operands[0].dtype)
    with np.errstate(all="ignore", invalid="call", call=_fail):
        loop(*operands, out=tuple(results), signature=(double,) * (len(operands) + 1))


def _fail(*_: Any) -> None:
    raise np.linalg.LinAlgError


def _lu(a: NDArray[Any]) -> Arrays:
    """NumPy keeps LAPACK's LU factors to itself."""
    packed, pivots = a.astype(in_double(a.dtype)), np.empty((*a.shape[:-2], min(a.shape[-2:])), np.int32)
    for *index, k in np.ndindex(pivots.shape):
        each = packed[*index]
        pivots[*index, k] = best = k + np.argmax(abs(each[k:, k].real) + abs(each[k:, k].imag))
        each[[k, best]] = each[[best, k]]
        if each[k, k] == 0:
            _fail()
        each[k + 1 :, k] /= each[k, k]
        each[k + 1 :, k + 1 :] -= np.outer(each[k + 1 :, k], each[k, k + 1 :])
    return packed, pivots


def _qr_raw(a: NDArray[Any]) -> Arrays:
    turned, taus = np.linalg.qr(a, "raw")
    return turned.mT, taus


def _qr_beside(a: NDArray[Any], b: NDArray[Any]) -> Arrays:
    q, r = np.linalg.qr(a.astype(in_double(a.dtype)), "complete")
    return r[..., : a.shape[-1], :], q.conj().mT @ b


_OWN_WAYS: dict[str, Callable[..., Any]] = {"lu": _lu, "qr_raw": _qr_raw, "qr_beside": _qr_beside}


def _numpys(job: Job, results: Arrays) -> Callable[..., Any]:
    """The function of `np.linalg` that gives these results."""
    if job in _OWN_WAYS:
        return _OWN_WAYS[job]
    if job not in REFLECTING:
        return getattr(np.linalg, job)  # type: ignore[no-any-return]
    has_vectors = len(results) > 1
    is_full = all(each.shape[-2:] == each.shape[-1:] * 2 for each in results[::2])
    if job == "qr":
        return partial(np.linalg.qr, mode="r" if not has_vectors else "complete" if is_full else "reduced")
    if job == "svd":
        return partial(np.linalg.svd, full_matrices=is_full, compute_uv=has_vectors)
    return partial(np.linalg.eigh if has_vectors else np.linalg.eigvalsh, UPLO="L" if job == "eigh" else "U")


def _has_own_routine(job: Job, a: NDArray[Any], results: Arrays) -> bool:
    if job == "svd":  # NumPy decides what becomes of NaN and infinity
        return len(results) > 1 and bool(np.isfinite(a).all())
    return job in ("cholesky", "inv", "qr")


def by_lapack(job: Job, operands: Arrays, results: Arrays) -> None:
    """`factorise` on ndarrays."""
    a, (*results, _, status) = operands[0], results
    threads = host_stacks.threads_for(job, a.shape)
    is_large = min(a.shape[-2:]) >= lapack.LEAST_SIDE and threads == 1
    try:
        if is_large and lapack.is_available() and _has_own_routine(job, a, results):
            with np.errstate(all="ignore"):
                for index in np.ndindex(a.shape[:-2]):
                    getattr(lapack, job)(a[index], *(each[index] for each in results))
        elif job in ("solve", "inv", "cholesky"):  # so brief that one more copy would show
            host_stacks.fill(partial(_eliminate, job), operands, results, threads)
        else:
            host_stacks.fill(host_stacks.copying(_numpys(job, results)), operands, results, threads)
    except np.linalg.LinAlgError:
        status[...] = FAILED


@Primitive
def factorise(
    backend: Backend, job: Job, operands: Sequence[View], results: Sequence[View], precision: DType
) -> None:
    """Write what the function `job` of `np.linalg` gives for these operands to new results, in C order.

    The operands have one float or complex dtype and the same batch axes, and a right-hand side is a matrix
    too. With one result, "qr" gives R, and "eigh" and "svd" give only values. Otherwise the results' shapes
    say whether the factors are full. Only the host takes an empty operand. The arithmetic has at least the
    given `precision`. A GPU needs batch axes that can be merged, unless it `has_stack_kernel`.

    Two more results follow those. The last is a status. Before it come the marks, a bool for each matrix,
    which mean something only if the status has MARKED.

    Three jobs are not NumPy's functions. "lu" gives LAPACK's packed factors and int32 pivots, or FAILED at a
    pivot of zero. "qr_raw" gives its packed QR factors and their taus. "qr_beside" takes a right-hand side B
    too, and gives the reduced R, and Q^H B for the complete Q, in `precision`.
    """
    by_lapack(job, [each.array() for each in operands], [each.array() for each in results])
