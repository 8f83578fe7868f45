"""Chooses the kernels for a formula: a reduction's, a transposing one, or the plain map."""

from gputensor.backends.opencl.launchers import elementwise, permute, reduce
from gputensor.backends.opencl.launchers.elementwise import Targets
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.engine.formula import REDUCE, Structure
from gputensor.engine.plan import Plan


def plan(backend: OpenCLBackend, structure: Structure, targets: Targets, wide: bool) -> Plan:
    if any(step[0] == REDUCE for step in structure.steps):
        return reduce.plan(backend, structure, targets, wide)
    return permute.plan(backend, structure, targets, wide) or elementwise.plan(
        backend, structure, targets, wide
    )


OpenCLBackend.planner = staticmethod(plan)
