"""How the kernels for masks, scatters and counts walk their inputs."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gputensor.backends.opencl.codegen.addressing import Groups
from gputensor.backends.opencl.codegen.fuser import Reader
from gputensor.backends.opencl.codegen.source import Parts, read
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import GPU_VECTOR_BYTES
from gputensor.core.rounding import ceil_div, power_below
from gputensor.core.sizes import CACHE_SIZE
from gputensor.engine.aliases import Shape
from gputensor.engine.formula import CLAMPED_LOAD, LOAD, Formula, Structure
from gputensor.engine.plan import run_formula
from gputensor.engine.storage import View

# The widest vector in OpenCL C.
CPU_WIDTH = 16
# Elements for each CPU work-item: long enough to repay its dispatch, short enough to share out.
CPU_RUN = 1 << 14
GROUP_SIZE = 256
# A local table leaves room for other work-groups on a run_formula unit, and for the driver's own use.
_LOCAL_BYTES = 47 << 10
_RESERVED_LOCAL_BYTES = 1 << 10
_BANKS = 32
# The most work-items that a GPU's run_formula unit holds at once.
RESIDENT_ITEMS = 2048


def atomic_parts() -> Parts:
    """The source that kernels which use atomics start with."""
    return read("scatter/atomics.cl"), read("scatter/each_value.cl")


def large_group(backend: OpenCLBackend) -> int:
    """The largest work-group that is safe for a GPU kernel with any formula in it: a power of two.

    Past 256, that takes a compiler which fits the registers to `reqd_work_group_size`, as NVIDIA's does.
    """
    size = min(2 * GROUP_SIZE if backend.traits.nvidia else GROUP_SIZE, backend.traits.max_group_size)
    return power_below(size)


def flat_groups(shape: Shape) -> Groups:
    """One coordinate that runs over all the axes, in C order."""
    return (tuple(range(len(shape))),)


def vector_width(backend: OpenCLBackend, structure: Structure) -> int:
    """How many elements of a formula to read at once."""
    if not backend.traits.gpu_shaped:
        return CPU_WIDTH
    return GPU_VECTOR_BYTES // max(
        (step[1].itemsize for step in structure.steps if step[0] in (LOAD, CLAMPED_LOAD)), default=4
    )


@lru_cache(CACHE_SIZE)
def unordered_reader(structure: Structure, width: int) -> Reader:
    """For a kernel that may take the elements in any order. It follows the first leaf through memory."""
    order = structure.layouts[0].order if structure.layouts else None
    return Reader(structure, (order,) if order else flat_groups(structure.shape), width)


def filled(backend: OpenCLBackend, size: int, value: np.generic) -> View:
    """A temporary that holds one value throughout."""
    view = backend.empty((size,), value.dtype)
    fill(backend, view, value)
    return view


def fill(backend: OpenCLBackend, view: View, value: np.generic) -> None:
    """Set every element of a view to a value of its dtype."""
    run_formula(backend, Formula.of_scalar(value, view.shape), [view])


class Tally(NamedTuple):
    """The launch of a GPU kernel that accumulates into a table: see `scatter/each_value.cl`."""

    groups: int
    group_size: int
    local_slots: int
    spread: int

    @property
    def defines(self) -> dict[str, Any]:
        return {"LOCAL_SLOTS": self.local_slots, "GROUP_SIZE": self.group_size}


def plan_tally(backend: OpenCLBackend, items: int, slots: int, slot_bytes: int) -> Tally:
    """For `items` loads into a table of `slots`, each of which takes `slot_bytes` in local memory."""
    traits = backend.traits
    local_slots = min(traits.local_bytes - _RESERVED_LOCAL_BYTES, _LOCAL_BYTES) // slot_bytes
    group_size = large_group(backend)
    if slots > min(local_slots, items):
        local_slots, group_size = 0, min(GROUP_SIZE, group_size)
    spread = min(max(local_slots // slots, 1), _BANKS).bit_length() - 1
    # Each group clears and flushes its local table, so it needs at least that much work.
    share = max(group_size, slots << spread if local_slots else 0)
    resident = traits.compute_units * max(RESIDENT_ITEMS // group_size, 1)
    return Tally(min(ceil_div(items, share), max(resident, items >> 26)), group_size, local_slots, spread)
