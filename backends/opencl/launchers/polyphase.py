"""Launches `polyphase.cl`."""

from gputensor.backends.opencl.codegen.source import type_defines, type_parts
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.polyphase import polyphase
from gputensor.core.dtypes import real_dtype
from gputensor.core.rounding import ceil_div
from gputensor.engine.binding import planned
from gputensor.engine.formula import NARROW_LIMIT, is_wide
from gputensor.engine.storage import View

# Sums that share each load of the taps. They also hide the latency of a multiply-add.
_SUMS = 4
_GPU_GROUP_SIZE = 128
# One AVX2 register. A wider vector would cost a short window more to sum up than it saves.
_CPU_VECTOR_BYTES = 32
# The results in a row for a CPU's work-item, over which its divisions are spread.
_CPU_SHARE = 2048


@polyphase.opencl
@planned
def _polyphase(
    backend: OpenCLBackend, lines: View, phases: View, down: int, first: int, target: View
) -> None:
    (rows, n), (up, count), results, dtype = lines.shape, phases.shape, target.shape[1], target.dtype
    stretch = ceil_div(results, _SUMS * up) * up
    if backend.traits.gpu_shaped:
        width, share, group = 1, 1, min(_GPU_GROUP_SIZE, backend.traits.max_group_size)
    else:
        width = min(_CPU_VECTOR_BYTES // real_dtype(dtype).itemsize, 1 << count.bit_length() - 1)
        share, group = _CPU_SHARE, 1
    furthest = max(_SUMS * stretch // up * down + abs(first) + count, up * down, rows * _SUMS * stretch)
    wide = is_wide(lines) or is_wide(phases) or furthest >= NARROW_LIMIT // 2
    defines = type_defines(dtype, width)
    kernel = backend.kernel(
        "polyphase.cl", "polyphase", type_parts(dtype, width), wide=wide, **defines, SUMS=_SUMS
    )
    operands = lines.storage.mem, lines.offset, lines.layout.strides[0], phases.storage.mem, phases.offset
    sizes = rows, n, results, up, down, count, *divmod(first, up), stretch, share
    groups = ceil_div(rows * ceil_div(stretch, share), group)
    backend.launch(kernel, groups, group, *operands, target.storage.mem, *sizes)
