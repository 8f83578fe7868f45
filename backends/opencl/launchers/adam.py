"""Launches `adam.cl`."""

from collections.abc import Sequence
from typing import Any

from gputensor.backends.opencl.codegen.source import element_type
from gputensor.backends.opencl.launchers.walks import CPU_RUN, GROUP_SIZE
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.adam import Settings, Update, adam
from gputensor.core.rounding import ceil_div
from gputensor.engine.binding import planned
from gputensor.engine.formula import is_wide
from gputensor.engine.storage import View

# Each parameter has four buffers and five indices.
_ARGUMENT_BYTES = 9 * 8
# More in a launch would save little, and every work-item looks through them all.
_MOST_PARAMETERS = 16


@adam.opencl
@planned
def _adam(
    backend: OpenCLBackend, updates: Sequence[Update], tables: Sequence[View], settings: Settings
) -> None:
    traits, dtype = backend.traits, updates[0][0].dtype
    run, group_size = (1, min(GROUP_SIZE, traits.max_group_size)) if traits.gpu_shaped else (CPU_RUN, 1)
    most = min(backend.argument_bytes // _ARGUMENT_BYTES, _MOST_PARAMETERS)
    count = ceil_div(len(updates), ceil_div(len(updates), most))
    launches: list[tuple[Any, ...]] = []
    for first in range(0, len(updates), count):
        batch, groups = updates[first : first + count], 0
        arguments: list[Any] = []
        for p, mean, square, g, number in batch:
            groups += ceil_div(p.size, run * group_size)
            arguments += (p.storage.mem, p.offset, mean.storage.mem, square.storage.mem, g.storage.mem)
            arguments += (g.offset, p.size, number, groups)
        kernel = backend.kernel(
            "adam.cl",
            "adam",
            (f"#define EACH(X) {' '.join(f'X({k})' for k in range(len(batch)))}\n",),
            wide=any(is_wide(p) or is_wide(g) for p, _, _, g, _ in batch),
            VALUE=element_type(dtype),
            RATE=element_type(tables[0].dtype),
            DECAY=bool(settings.decay) * (1 + settings.is_decoupled),
            RUN=run,
        )
        arguments += (*(table.storage.mem for table in tables), *settings.constants(dtype))
        launches.append((kernel, groups, group_size, *arguments))
    for launch in launches:
        backend.launch(*launch)
