"""The jobs of the primitives `factorise` and `substitute`, from their operands' views to their results'."""

import math
from collections.abc import Callable, Sequence

from gputensor.backends.opencl.launchers.blocked import householder, lu
from gputensor.backends.opencl.launchers.blocked.cholesky import factorise_cholesky
from gputensor.backends.opencl.launchers.blocked.matrices import LOWER, UPPER, copy, scratch
from gputensor.backends.opencl.launchers.blocked.triangular import solve_triangular
from gputensor.backends.opencl.launchers.blocked.tridiagonal import solve_tridiagonal
from gputensor.backends.opencl.launchers.matmul import planned_if_there_is_room
from gputensor.backends.opencl.launchers.matmul_update import Matrices
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.factorise import Job
from gputensor.backends.primitives.substitute import System, substitute
from gputensor.core.dtypes import DType
from gputensor.core.rounding import ceil_div
from gputensor.engine import layout as layouts
from gputensor.engine.storage import View

# Memory matters from a working copy of this size. Such a job is not made a plan, which would hold a buffer
# for each size of partial sums that recurs; its kernels are long enough to hide the Python. And such a stack
# is taken half at a time if its working copy has more precision than it has.
_LARGE_BYTES = 1 << 24


def _stack(view: View, batch_rank: int) -> Matrices:
    """A view with its batch axes merged. A vector becomes a column, and a number a matrix of one element."""
    count, rows, columns, *_ = math.prod(view.shape[:batch_rank]), *view.shape[batch_rank:], 1, 1
    merged = layouts.reshaped(view.layout, (count, rows, columns))
    assert merged is not None
    apart, down, across = merged.strides
    return Matrices(view.storage, view.dtype, view.offset, count, rows, columns, apart, down, across)


def _some(x: Matrices, first: int, count: int) -> Matrices:
    return x._replace(offset=x.offset + first * x.apart, count=count)


class _Jobs:
    """Each method is the job of its name. It takes the operands, and then the results."""

    def __init__(self, backend: OpenCLBackend, precision: DType, status: View) -> None:
        self.backend, self.precision, self.status = backend, precision, status

    def _write(self, result: Matrices, work: Callable[[Matrices], None]) -> None:
        """Have `work` fill the result, or if that has less precision, matrices that are rounded to it."""
        if result.dtype == self.precision:
            return work(result)
        precise = scratch(self.backend, self.precision, *result[3:6])
        work(precise)
        copy(self.backend, result, precise)

    def _lu(self, a: Matrices, pivots: Matrices | None = None) -> lu.Factors:
        return lu.factorise_lu(self.backend, a, self.precision, self.status, pivots)

    def _reflect(self, a: Matrices, room: int = 0) -> tuple[Matrices, Matrices]:
        """The packed QR factors, in at least `room` columns, and their taus."""
        count, m, n = a[3:6]
        whole = scratch(self.backend, self.precision, count, m, max(n, room))
        packed, taus = whole.part(0, m, 0, n), scratch(self.backend, self.precision, count, min(m, n), 1)
        copy(self.backend, packed, a)
        householder.factorise_qr(self.backend, packed, taus, self.status)
        return packed, taus

    def lu(self, a: Matrices, packed: Matrices, pivots: Matrices) -> None:
        copy(self.backend, packed, self._lu(a, pivots).lu)

    def solve(self, a: Matrices, b: Matrices, x: Matrices) -> None:
        factors = self._lu(a if a.apart else _some(a, 0, 1))

        def work(x: Matrices) -> None:
            copy(self.backend, x, b)
            lu.solve_lu(self.backend, factors, x)

        self._write(x, work)

    def inv(self, a: Matrices, inverse: Matrices) -> None:
        factors = self._lu(a)
        is_alone = inverse.storage.nbytes == a.rows**2 * inverse.dtype.itemsize
        if is_alone and inverse.dtype != self.precision:  # a second matrix in double would be two more copies
            lu.invert_in_place(self.backend, factors, inverse)
            return copy(self.backend, inverse, factors.lu)
        self._write(inverse, lambda x: lu.invert(self.backend, factors, x))

    def det(self, a: Matrices, *results: Matrices) -> None:
        lu.determinants(self.backend, self._lu(a), *results)

    slogdet = det

    def cholesky(self, a: Matrices, lower: Matrices) -> None:
        copy(self.backend, lower, factorise_cholesky(self.backend, a, self.precision, self.status), LOWER)

    def qr(self, a: Matrices, *results: Matrices) -> None:
        *q, r = results
        is_rounded = bool(q) and q[0].dtype != self.precision
        packed, taus = self._reflect(a, q[0].columns if is_rounded else 0)
        copy(self.backend, r, packed, UPPER)
        if is_rounded:
            precise = packed._replace(columns=q[0].columns)
            householder.form_q(self.backend, packed, taus, precise)
            copy(self.backend, q[0], precise)
        elif q:
            householder.form_q(self.backend, packed, taus, q[0])

    def qr_raw(self, a: Matrices, packed: Matrices, taus: Matrices) -> None:
        for result, found in zip((packed, taus), self._reflect(a), strict=True):
            copy(self.backend, result, found)

    def qr_beside(self, a: Matrices, b: Matrices, r: Matrices, turned: Matrices) -> None:
        packed, taus = self._reflect(a)
        copy(self.backend, r, packed, UPPER)
        copy(self.backend, turned, b)
        householder.multiply_by_q(self.backend, packed, taus, turned, adjoint=True)


def _factorise(
    backend: OpenCLBackend, job: Job, operands: Sequence[View], results: Sequence[View], precision: DType
) -> None:
    *results, _, status = results
    run = getattr(_Jobs(backend, precision, status), job)
    stacks = [_stack(view, len(operands[0].shape) - 2) for view in (*operands, *results)]
    count, is_large = stacks[0].count, operands[0].size * precision.itemsize >= _LARGE_BYTES
    if count == 1 or precision == operands[0].dtype or not is_large:
        return run(*stacks)
    # The halves are alike, so that they share their scratch. They overlap if the count is odd.
    half = ceil_div(count, 2)
    for first in (0, count - half):
        run(*(_some(each, first, half) for each in stacks))


def _substitute(
    backend: OpenCLBackend, system: System, factor: View, pivots: View | None, b: View, result: View
) -> None:
    batch_rank = len(result.shape) - 2
    t, x = _stack(factor, batch_rank), _stack(result, batch_rank)
    if system.tridiagonal:
        return solve_tridiagonal(backend, t, _stack(b, batch_rank), x)
    t = (t, t.T, t.H)[system.transpose]
    copy(backend, x, _stack(b, batch_rank))
    if pivots is not None:
        return lu.solve_lu(backend, lu.Factors(t, _stack(pivots, batch_rank)), x, system.transpose > 0)
    solve_triangular(backend, t, x, system.lower, system.unit)
    if system.twice:
        solve_triangular(backend, t.H, x, not system.lower)


_planned_factorise = planned_if_there_is_room(_factorise)
_planned_substitute = planned_if_there_is_room(_substitute)


def factorise_in_blocks(
    backend: OpenCLBackend, job: Job, operands: Sequence[View], results: Sequence[View], precision: DType
) -> None:
    """`factorise`, for matrices of any size."""
    is_large = max(each.size for each in operands) * precision.itemsize >= _LARGE_BYTES
    (_factorise if is_large else _planned_factorise)(backend, job, operands, results, precision)


@substitute.opencl
def _substitute_in_blocks(
    backend: OpenCLBackend, system: System, factor: View, pivots: View | None, b: View, result: View
) -> None:
    is_large = result.size * result.dtype.itemsize >= _LARGE_BYTES
    (_substitute if is_large else _planned_substitute)(backend, system, factor, pivots, b, result)
