"""Finding the factorisations whose success or failure was a matter of rounding."""

from gputensor.backends.opencl.launchers.blocked.matrices import arguments, group_size, is_wide, kernel_for
from gputensor.backends.opencl.launchers.matmul_update import Matrices
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.factorise import DECLINED
from gputensor.core.rounding import ceil_div
from gputensor.engine.storage import View

# This many elements of a column fill a line of the cache in double precision.
_RUN = 16
_THREADS = 128


def check_pivots(backend: OpenCLBackend, upper: Matrices, status: View, are_roots: bool = False) -> None:
    """Set DECLINED in `status` if a pivot of these upper triangular factors is in doubt."""
    side, threads = min(upper.rows, upper.columns), group_size(backend.traits, _THREADS)
    defines = {"THREADS": threads, "RUN": _RUN, "DECLINED": DECLINED}
    kernel = kernel_for(backend, "pivots:check_pivots", upper.dtype, is_wide(upper), **defines)
    items = upper.count * side * ceil_div(side, _RUN)
    sizes = side, int(are_roots), items
    backend.launch(kernel, ceil_div(items, threads), threads, *arguments(upper), status.storage.mem, *sizes)
