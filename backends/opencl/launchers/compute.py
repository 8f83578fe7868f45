"""Chooses the kernel for a formula, and remembers the choice."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from gputensor.backends.opencl.launchers import elementwise, permute, reduce
from gputensor.backends.opencl.launchers.elementwise import Launch
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.compute import compute
from gputensor.core.formula import REDUCE, Formula, Structure, is_wide
from gputensor.core.storage import View

_CACHE_SIZE = 1024


@lru_cache(_CACHE_SIZE)
def _plan(backend: OpenCLBackend, structure: Structure, wide: bool, *targets: Any) -> Launch:
    wide = wide or structure.wide
    if any(step[0] == REDUCE for step in structure.steps):
        return reduce.plan(backend, structure, targets, wide)
    return permute.plan(backend, structure, targets, wide) or elementwise.plan(
        backend, structure, targets, wide
    )


@compute.opencl
def _compute(backend: OpenCLBackend, formula: Formula, targets: Sequence[View]) -> None:
    first = targets[0]
    if first.layout.size:
        # The other targets are new storages of the same shape, so they need no wider addresses.
        others = [(view.dtype, view.layout) for view in targets[1:]] if len(targets) > 1 else ()
        _plan(backend, formula.structure, is_wide(first), (first.dtype, first.layout), *others)(
            formula, targets
        )
