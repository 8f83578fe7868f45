"""Tridiagonal systems, a level of `tridiagonal.cl` at a time."""

from gputensor.backends.opencl.launchers.blocked.matrices import arguments, group_size, is_wide, kernel_for
from gputensor.backends.opencl.launchers.matmul_update import Matrices
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.core.rounding import ceil_div

# With this many links in a run, all the levels together take about as much memory as the solution.
_RUN = 8
_LINK_VALUES = 10
_THREADS = 128


def solve_tridiagonal(backend: OpenCLBackend, bands: Matrices, b: Matrices, x: Matrices) -> None:
    """Write the solutions to `x`."""
    count, n, columns = x[3:6]
    levels = [(x, ceil_div(n, 2))]
    while (runs := ceil_div(levels[-1][1], _RUN)) > 1:
        links = backend.empty((count, runs * _LINK_VALUES, columns), x.dtype)
        levels.append((Matrices.of(links), runs))
    threads, wide = group_size(backend.traits, _THREADS), is_wide(bands, b, *(each for each, _ in levels))
    kernel = kernel_for(backend, "tridiagonal:tridiagonal", x.dtype, wide, THREADS=threads, RUN=_RUN)

    def launch(level: int, descends: bool) -> None:
        (lower, links), (upper, _) = levels[level], levels[min(level + 1, len(levels) - 1)]
        items = count * ceil_div(links, _RUN) * columns
        stacks = (argument for each in (bands, b, lower, upper) for argument in arguments(each))
        sizes = 0 if level else n, links, columns, items, int(descends)
        backend.launch(kernel, ceil_div(items, threads), threads, *stacks, *sizes)

    for level in range(len(levels) - 1):
        launch(level, descends=False)
    for level in reversed(range(len(levels))):
        launch(level, descends=True)
