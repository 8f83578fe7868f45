"""Chooses the kernels for a formula: a reduction's, a transposing one, or the plain map."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from gputensor.backends import stand_in
from gputensor.backends.opencl.launchers import elementwise, permute, reduce, unfused
from gputensor.backends.opencl.launchers.elementwise import Targets
from gputensor.backends.opencl.runtime.backend import FormulaPlan, OpenCLBackend
from gputensor.backends.opencl.runtime.guard import NoShape
from gputensor.engine.formula import REDUCE, Formula, Structure
from gputensor.engine.plan import Plan
from gputensor.engine.storage import View


def _reduces(structure: Structure) -> bool:
    return any(step[0] == REDUCE for step in structure.steps)


def plan(backend: OpenCLBackend, structure: Structure, targets: Targets, wide: bool) -> FormulaPlan:
    if backend.guard is not None:
        return _guarded_plan(backend, structure, targets, wide)
    if _reduces(structure):
        return reduce.plan(backend, structure, targets, wide)
    return permute.plan(backend, structure, targets, wide) or elementwise.plan(
        backend, structure, targets, wide
    )


def _guarded_plan(backend: OpenCLBackend, structure: Structure, targets: Targets, wide: bool) -> FormulaPlan:
    """The plan on a driver that we have not tested. The plain map can do a transposing kernel's work."""

    def attempt(family: str, planner: Callable[..., Plan | None], narrows: bool = True) -> Plan | None:
        with suppress(NoShape):
            plan: Plan | None = backend.guard.attempt(
                family, lambda shaped: planner(shaped, structure, targets, wide), narrows
            )
            return plan
        return None

    if _reduces(structure):
        fused = attempt("reduce", reduce.plan, narrows=False)
        return fused or partial(unfused.run, backend, partial(_reduce_alone, backend))
    if permute.crossing_of(backend.traits, structure, targets, wide) and (
        tiled := attempt("permute", permute.plan)
    ):
        return tiled
    return attempt("map", elementwise.plan) or partial(stand_in.compute, backend)


def _reduce_alone(backend: OpenCLBackend, formula: Formula, target: View) -> None:
    """Run a reduction of stored values, in groups as small as the driver needs."""
    how = formula.structure, ((target.dtype, target.layout),), formula.structure.wide
    try:
        launches = backend.guard.attempt("reduce", lambda shaped: reduce.plan(shaped, *how))
    except NoShape:
        launches = partial(stand_in.compute, backend)
    launches(formula, [target])


OpenCLBackend.planner = staticmethod(plan)
