"""LU with partial pivoting, and the solutions, inverses and determinants that follow from it."""

from typing import NamedTuple

import numpy as np

from gputensor.backends.opencl.codegen.source import element_type, scalar_type
from gputensor.backends.opencl.launchers.blocked.matrices import (
    arguments,
    block_side,
    copy,
    frugal_block_side,
    group_size,
    is_wide,
    kernel_for,
    scratch,
    set_to_identity,
    working_copy,
)
from gputensor.backends.opencl.launchers.blocked.panels import Panel, factorise_panel, panels
from gputensor.backends.opencl.launchers.blocked.pivots import check_pivots
from gputensor.backends.opencl.launchers.blocked.triangular import solve_triangular
from gputensor.backends.opencl.launchers.matmul_update import Matrices, update
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.factorise import FAILED
from gputensor.core.dtypes import DType, real_dtype
from gputensor.core.rounding import ceil_div
from gputensor.engine.storage import View

# Each step updates a whole leaf in one compute unit. In a wider one that would cost more than a launch saves.
_WIDEST_LEAF = 16
# More work-items hide more of the wait for memory, but other GPUs may not allow them so many registers.
_NVIDIA_THREADS, _THREADS = 512, 256
# The first of NVIDIA's compute capabilities in which a warp finds a maximum in one instruction.
_REDUX = 80
# The columns that share the tracing of a run of exchanges.
_EXCHANGED_SPAN = 16
_DETERMINANT_THREADS = 32
_PIVOT = np.dtype(np.int32)


class Factors(NamedTuple):
    """As LAPACK packs them: U, with L below its diagonal, and the row that each step exchanged with."""

    lu: Matrices
    pivots: Matrices


def _exchange(
    backend: OpenCLBackend, x: Matrices, pivots: Matrices, backwards: bool = False, panel: Panel | None = None
) -> None:
    """Exchange the rows of `x`: for every pivot, or for those of one of its own panels."""
    first, end, span = panel[:3] if panel else (0, pivots.rows, _EXCHANGED_SPAN)
    edge, threads = end if panel else 0, group_size(backend.traits, 64 if pivots.rows <= 32 else 256)
    groups = ceil_div(edge, span) + ceil_div(x.columns - edge, span)
    kernel = kernel_for(backend, "exchange:exchange_rows", x.dtype, is_wide(x, pivots), THREADS=threads)
    sizes = x.columns, span, groups, first, end, int(panel is not None), int(backwards)
    backend.launch(kernel, x.count * groups, threads, *arguments(x), *arguments(pivots), *sizes)


def factorise_lu(
    backend: OpenCLBackend, a: Matrices, precision: DType, status: View, pivots: Matrices | None = None
) -> Factors:
    """Factorise a copy of `a`. A pivot that is zero, or in doubt, is noted in `status`."""
    lu, (m, n) = working_copy(backend, a, precision), a[4:6]
    pivots = pivots or scratch(backend, _PIVOT, a.count, min(m, n), 1)
    defines = {
        "BITS_TYPE": "ulong" if real_dtype(precision).itemsize == 8 else "uint",
        "REDUX": backend.traits.compute_capability >= _REDUX,
        "FAILED": FAILED,
    }
    for panel in panels(
        backend.traits, lu, _WIDEST_LEAF, _NVIDIA_THREADS if backend.traits.nvidia else _THREADS
    ):
        left, right = panel[:2]
        factorise_panel(backend, "lu:lu_leaf", panel, lu, pivots, status, **defines)
        _exchange(backend, lu, pivots, panel=panel)
        upper = lu.part(left, right, right, n)
        solve_triangular(backend, lu.part(left, right, left, right), upper, lower=True, unit=True)
        update(backend, lu.part(right, m, right, n), lu.part(right, m, left, right), upper, -1, 1)
    check_pivots(backend, lu, status)
    return Factors(lu, pivots)


def solve_lu(backend: OpenCLBackend, factors: Factors, x: Matrices, transposed: bool = False) -> None:
    """Solve in place. If `transposed`, the `lu` that is given is the transpose or adjoint of the true one."""
    if not transposed:
        _exchange(backend, x, factors.pivots)
    solve_triangular(backend, factors.lu, x, lower=True, unit=not transposed)
    solve_triangular(backend, factors.lu, x, lower=False, unit=transposed)
    if transposed:
        _exchange(backend, x, factors.pivots, backwards=True)


def invert(backend: OpenCLBackend, factors: Factors, x: Matrices) -> None:
    """Solve for the identity, as NumPy does, but leave out the zeros above the diagonal of L's inverse."""
    (lu, pivots), n, block = factors, x.rows, 2 * block_side(backend.traits)
    set_to_identity(backend, x, 0, n)
    for top in range(0, n, block):
        bottom = min(top + block, n)
        solved = x.part(top, bottom, 0, bottom)
        solve_triangular(backend, lu.part(top, bottom, top, bottom), solved, lower=True, unit=True)
        update(backend, x.part(bottom, n, 0, bottom), lu.part(bottom, n, top, bottom), solved, -1, 1)
    solve_triangular(backend, lu, x, lower=False)
    _exchange(backend, x.T, pivots, backwards=True)


def invert_in_place(backend: OpenCLBackend, factors: Factors, spare: Matrices) -> None:
    """Turn the factors of one matrix into its inverse, using the memory of `spare`, which is half as large.

    Dividing the identity by U on the left and by L on the right both go from the last block of columns to
    the first. So each block of the factors is copied out just as the inverse needs its place.
    """
    (x, pivots), n = factors, spare.rows
    block = min(frugal_block_side(backend.traits, n), n // 2)
    saved = Matrices(spare.storage, x.dtype, 0, 1, n, block, 0, 1, n)
    for left in reversed(range(0, n, block)):
        right = min(left + block, n)
        width, columns, rows = right - left, x.part(0, n, left, right), x.part(left, right, left, n)
        copy(backend, saved.part(0, n, 0, width), columns)
        set_to_identity(backend, x, left, right)
        corner = saved.part(left, right, 0, width)
        update(backend, columns, x.part(0, n, right, n), saved.part(right, n, 0, width), -1, 1)
        solve_triangular(backend, corner.T, columns.T, lower=False, unit=True)
        solve_triangular(backend, corner, rows, lower=False)
        update(backend, x.part(0, left, left, n), saved.part(0, left, 0, width), rows, -1, 1)
    _exchange(backend, x.T, pivots, backwards=True)


def determinants(
    backend: OpenCLBackend, factors: Factors, values: Matrices, logarithms: Matrices | None = None
) -> None:
    """Write the determinants, or else their signs and the logarithms of their magnitudes."""
    lu, threads = factors.lu, group_size(backend.traits, _DETERMINANT_THREADS)
    types = {"RESULT": scalar_type(values.dtype), "REAL_RESULT": element_type(values.dtype)}
    kernel = kernel_for(backend, "determinant:determinant", lu.dtype, is_wide(lu), THREADS=threads, **types)
    results = values.storage.mem, None if logarithms is None else logarithms.storage.mem
    backend.launch(
        kernel,
        lu.count,
        threads,
        *arguments(lu),
        *arguments(factors.pivots),
        *results,
        values.offset,
        lu.rows,
    )
