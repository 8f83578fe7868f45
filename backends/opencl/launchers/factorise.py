"""Launches `factorise.cl`, or LAPACK where that is faster."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.codegen.source import element_type, scalar_type
from gputensor.backends.opencl.launchers.elementwise import Targets
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.factorise import Job, by_lapack, factorise
from gputensor.core.rounding import ceil_div, power_above
from gputensor.engine.formula import Formula, Structure, is_wide
from gputensor.engine.storage import View

_CACHE_SIZE = 256
# Up to this many rows, a matrix and as many right-hand sides fit a GPU thread's registers.
_REGISTER_SIDE = 4
# On a CPU, LAPACK's vector code repays the cost of a call above this many rows.
_LAPACK_SIDE = 16
_GROUP_SIZE = 64


@lru_cache(_CACHE_SIZE)
def _plan(
    backend: OpenCLBackend, job: Job, structures: tuple[Structure, ...], targets: Targets, wide: bool
) -> Callable[[Sequence[Formula], Sequence[View]], None]:
    traits, dtype = backend.traits, structures[0].dtype
    *batch, n, columns = structures[-1].shape
    # NumPy works in double precision whatever the operands have.
    value = np.promote_types(dtype, np.float64)
    exact = n <= _REGISTER_SIDE
    side = n if exact else power_above(n)
    chunk = 0 if job != "solve" else 1 if columns == 1 else min(side, 32)
    team = min(side, traits.max_group_size) if traits.gpu_shaped and not exact else 1
    teams = min(_GROUP_SIZE, traits.max_group_size) // team
    fitting = traits.local_bytes // (side * (side + chunk + 1) * value.itemsize)
    in_scratch = team > 1 and not fitting
    teams = min(teams, max(fitting, 1)) if team > 1 else teams
    count = math.prod(batch) * (ceil_div(columns, chunk) if chunk else 1)
    groups = ceil_div(count, teams)

    axes = (tuple(range(len(batch))), (len(batch),), (len(batch) + 1,))
    readers = [Reader(structure, axes, 1, name) for structure, name in zip(structures, "AB", strict=False)]
    writers = [
        Writer([target], axes[:1] if "det" in job else axes, 1, name)
        for target, name in zip(targets, ("OUT", "LOG") if job == "slogdet" else ("OUT",), strict=False)
    ]
    kernel = backend.kernel(
        "factorise.cl",
        "factorise",
        tuple(part for each in (*readers, *writers) for part in each.parts),  # type: ignore[attr-defined]
        wide=wide,
        JOB=job.upper(),
        VALUE=scalar_type(value),
        REAL=element_type(value),
        COMPLEX_VALUES=dtype.kind == "c",
        TO_RESULT=f"convert_{scalar_type(dtype)}",
        TO_LOG=f"convert_{element_type(dtype)}",
        SIDE=side,
        EXACT=exact,
        CHUNK=chunk,
        TEAM=team,
        TEAMS=teams,
        IN_SCRATCH=in_scratch,
    )

    def launch(operands: Sequence[Formula], results: Sequence[View]) -> None:
        scratch = [backend.empty((groups * teams * n * (n + chunk),), value)] if in_scratch else []
        arguments = [
            x for reader, formula in zip(readers, operands, strict=True) for x in reader.args(formula)
        ]
        arguments += [x for writer, view in zip(writers, results, strict=False) for x in writer.args(view)]
        arguments += [view.storage.mem for view in (*results[len(writers) :], *scratch)]
        backend.launch(kernel, groups, teams * team, *arguments, count, n, columns)

    return launch


@factorise.opencl
def _factorise(backend: OpenCLBackend, job: Job, operands: Sequence[View], results: Sequence[View]) -> None:
    if backend.traits.shares_host_memory and operands[0].shape[-1] > _LAPACK_SIDE:
        n, views = len(operands), [*operands, *results]
        return backend.run_in_place("factorise_lapack", views, lambda *x: by_lapack(job, x[:n], x[n:]))
    formulas = [Formula.of(view) for view in operands]
    targets, wide = (
        tuple((view.dtype, view.layout) for view in results),
        any(map(is_wide, (*operands, *results))),
    )
    _plan(backend, job, tuple(formula.structure for formula in formulas), targets, wide)(formulas, results)
