"""Solving triangular systems in place: substitution in blocks on the diagonal, and products off it."""

from gputensor.backends.opencl.launchers.blocked.matrices import (
    arguments,
    block_side,
    group_size,
    is_wide,
    kernel_for,
)
from gputensor.backends.opencl.launchers.matmul_update import Matrices, update
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.core.rounding import ceil_div, power_above

# What `substitute.cl` makes of its diagonal.
_IGNORED, _DIVISORS, _RECIPROCALS = range(3)
# A group takes this much of each row of the right-hand sides, so that each coefficient serves several.
_ROW_BYTES, _MOST_COLUMNS = 128, 16
_LEAST_THREADS = 32


def _upside_down(x: Matrices) -> Matrices:
    return x._replace(offset=x.offset + (x.rows - 1) * x.down, down=-x.down)


def _substitute(
    backend: OpenCLBackend, t: Matrices, diagonal: Matrices, kind: int, x: Matrices, lower: bool, threads: int
) -> None:
    if not lower:
        t, diagonal, x = _upside_down(_upside_down(t).T).T, _upside_down(diagonal), _upside_down(x)
    columns = 1 if x.columns == 1 else min(_ROW_BYTES // x.dtype.itemsize, _MOST_COLUMNS, threads)
    wide, groups = is_wide(t, diagonal, x), ceil_div(x.columns, columns)
    kernel = kernel_for(backend, "substitute:substitute", x.dtype, wide, THREADS=threads, COLUMNS=columns)
    stacks = *arguments(t), *arguments(diagonal), *arguments(x)
    backend.launch(
        kernel, x.count * groups, threads, *stacks, x.rows, x.columns, groups, kind, int(t.conjugated)
    )


def _by_halves(
    backend: OpenCLBackend, t: Matrices, diagonal: Matrices, kind: int, x: Matrices, lower: bool, block: int
) -> None:
    """Halving leaves most of the arithmetic to a few large products."""
    n, columns = x.rows, x.columns
    if n <= block:
        return _substitute(backend, t, diagonal, kind, x, lower, block)
    middle = ceil_div(n, 2 * block) * block
    earlier, later = ((0, middle), (middle, n))[:: 1 if lower else -1]
    solved, rest = x.part(*earlier, 0, columns), x.part(*later, 0, columns)
    _by_halves(backend, t.part(*earlier, *earlier), diagonal.part(*earlier, 0, 1), kind, solved, lower, block)
    update(backend, rest, t.part(*later, *earlier), solved, -1, 1)
    _by_halves(backend, t.part(*later, *later), diagonal.part(*later, 0, 1), kind, rest, lower, block)


def solve_triangular(
    backend: OpenCLBackend,
    t: Matrices,
    x: Matrices,
    lower: bool,
    unit: bool = False,
    reciprocals: Matrices | None = None,
) -> None:
    """`x = inverse(t) @ x`, for one triangle of `t`.

    Its diagonal is not read if that is to be `unit`, or if a column of its `reciprocals` is given.
    """
    if x.rows and x.columns:
        kind = _IGNORED if unit else _DIVISORS if reciprocals is None else _RECIPROCALS
        diagonal = t._replace(columns=1, down=t.down + t.across) if reciprocals is None else reciprocals
        # One right-hand side is so little work that the launches take most of the time.
        block = block_side(backend.traits) * (2 if x.columns == x.count == 1 else 1)
        block = min(block, max(power_above(x.rows), _LEAST_THREADS))
        _by_halves(backend, t, diagonal, kind, x, lower, group_size(backend.traits, block))
