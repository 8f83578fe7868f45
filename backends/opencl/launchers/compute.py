"""Chooses the kernel for a formula, and remembers the choice."""

from collections.abc import Sequence
from functools import lru_cache

from gputensor.backends.opencl.backend import OpenCLBackend
from gputensor.backends.opencl.launchers import elementwise, permute, reduce
from gputensor.backends.opencl.launchers.elementwise import Launch, Targets
from gputensor.backends.primitives.compute import compute
from gputensor.core.formula import REDUCE, Formula, Structure, is_wide
from gputensor.core.storage import View

_CACHE_SIZE = 1024


@lru_cache(_CACHE_SIZE)
def _plan(backend: OpenCLBackend, structure: Structure, targets: Targets, wide: bool) -> Launch:
    if any(step[0] == REDUCE for step in structure.steps):
        return reduce.plan(backend, structure, targets, wide)
    return permute.plan(backend, structure, targets, wide) or elementwise.plan(
        backend, structure, targets, wide
    )


@compute.opencl
def _compute(backend: OpenCLBackend, formula: Formula, targets: Sequence[View]) -> None:
    if targets[0].layout.size:
        wide = formula.structure.wide or any(map(is_wide, targets))
        _plan(backend, formula.structure, tuple([(view.dtype, view.layout) for view in targets]), wide)(
            formula, targets
        )
