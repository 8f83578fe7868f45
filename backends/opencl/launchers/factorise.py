"""Launches the kernels of `linalg/` for small matrices. Larger ones go to `blocked`, or to LAPACK."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.codegen.source import define_lines, element_type, read, scalar_type
from gputensor.backends.opencl.launchers.blocked.jobs import factorise_in_blocks
from gputensor.backends.opencl.launchers.blocked.matrices import value_parts
from gputensor.backends.opencl.launchers.elementwise import Targets
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import Traits
from gputensor.backends.primitives.factorise import (
    FAILED,
    MARKED,
    REFLECTING,
    Job,
    by_lapack,
    factorise,
    has_stack_kernel,
)
from gputensor.core.dtypes import DType
from gputensor.core.rounding import ceil_div, power_above
from gputensor.engine.aliases import Shape
from gputensor.engine.formula import Formula, Structure, is_wide
from gputensor.engine.matrix_sizes import CPU_REAL_ELIMINATED, CPU_SIDE
from gputensor.engine.storage import View

_CACHE_SIZE = 256
# Up to this many rows, a matrix and as many right-hand sides fit a GPU thread's registers.
_REGISTER_SIDE = 4
_GROUP_SIZE = 64
# The files that a kernel's own must follow.
_FOLLOWED = {"qr": ["orthogonal"], "eigh": ["orthogonal", "tridiagonal"], "svd": ["orthogonal", "bidiagonal"]}


class _Design(NamedTuple):
    """The kernel for a job, and its launch."""

    #: That of the kernel, and of its file.
    name: str
    #: The name of each result's writer.
    writers: Sequence[str]
    defines: dict[str, Any]
    groups: int
    group_size: int
    #: The kernel's last arguments.
    sizes: tuple[int, ...]


def _eliminating(traits: Traits, job: Job, shape: Shape, value: DType) -> _Design:
    """`shape` is that of the last operand."""
    *batch, n, columns = shape
    exact = n <= _REGISTER_SIDE
    side = n if exact else power_above(n)
    chunk = 0 if job not in ("solve", "inv") else 1 if columns == 1 else side
    chunk //= 2 if side * (side + chunk + 1) * value.itemsize > traits.local_bytes else 1
    team = min(side, traits.max_group_size) if traits.gpu_shaped and not exact else 1
    teams = min(_GROUP_SIZE, traits.max_group_size) // team
    fitting = traits.local_bytes // (side * (side + chunk + 1) * value.itemsize)
    teams = min(teams, max(fitting, 1)) if team > 1 else teams
    count = math.prod(batch) * (ceil_div(columns, chunk) if chunk else 1)
    groups = ceil_div(count, teams)
    defines = {
        "JOB": "SOLVE" if job == "inv" else job.upper(),
        "INVERTS": job == "inv",
        "FAILED": FAILED,
        "MARKED": MARKED,
        "SIDE": side,
        "EXACT": exact,
        "CHUNK": chunk,
        "TEAM": team,
        "TEAMS": teams,
    }
    writers = ("OUT", "LOG") if job == "slogdet" else ("OUT",)
    return _Design("eliminate", writers, defines, groups, teams * team, (count, n, columns))


def _reflecting(traits: Traits, job: Job, shape: Shape, results: Sequence[Shape]) -> _Design:
    *batch, m, n = shape
    name, has_vectors = job.removesuffix("_upper"), len(results) > 1
    writers = {"qr": ("Q R", "R"), "eigh": ("W V", "W"), "svd": ("U S VH", "S")}[name][not has_vectors]
    defines = {"VECTORS": has_vectors, "MARKED": MARKED}
    if job == "qr":
        defines |= {"ROWS": m, "COLUMNS": n, "INNER": results[-1][-2]}
    else:
        defines |= {"SIDE": n, "LENGTH": n, "UPPER": job == "eigh_upper"}
    count, group_size = math.prod(batch), min(_GROUP_SIZE, traits.max_group_size)
    return _Design(name, writers.split(), defines, ceil_div(count, group_size), group_size, (count,))


@lru_cache(_CACHE_SIZE)
def _plan(
    backend: OpenCLBackend,
    job: Job,
    structures: tuple[Structure, ...],
    targets: Targets,
    value: DType,
    wide: bool,
) -> Callable[[Sequence[Formula], Sequence[View]], None]:
    shape, dtype = structures[-1].shape, structures[0].dtype
    if job in REFLECTING:
        design = _reflecting(backend.traits, job, shape, [layout.shape for _, layout in targets])
    else:
        design = _eliminating(backend.traits, job, shape, value)

    rank = len(shape) - 2
    axes = (tuple(range(rank)), (rank,), (rank + 1,))
    readers = [Reader(structure, axes, 1, name) for structure, name in zip(structures, "AB", strict=False)]
    writers = [
        Writer([target], axes[: len(target[1].shape) - rank + 1], 1, name)
        for target, name in zip(targets, design.writers, strict=True)
    ]
    parts = [part for each in (*readers, *writers) for part in each.parts]  # type: ignore[attr-defined]
    parts += [*value_parts(value), define_lines(design.defines)]
    parts += [read(f"linalg/{name}.cl") for name in _FOLLOWED.get(design.name, ())]
    conversions = {"TO_RESULT": f"convert_{scalar_type(dtype)}", "TO_REAL": f"convert_{element_type(dtype)}"}
    file = f"linalg/{design.name}.cl"
    kernel = backend.kernel(file, design.name, tuple(parts), wide=wide, **conversions)

    def launch(operands: Sequence[Formula], results: Sequence[View]) -> None:
        arguments = [
            x for reader, formula in zip(readers, operands, strict=True) for x in reader.args(formula)
        ]
        arguments += [x for writer, view in zip(writers, results, strict=False) for x in writer.args(view)]
        arguments += [view.storage.mem for view in results[len(writers) :]]
        backend.launch(kernel, design.groups, design.group_size, *arguments, *design.sizes)

    return launch


def _suits_a_cpu(job: Job, operands: Sequence[View], precision: DType) -> bool:
    """Whether a CPU is faster in a kernel than in LAPACK."""
    a, is_narrow = operands[0], operands[-1].shape[-1] <= CPU_REAL_ELIMINATED
    limit = CPU_REAL_ELIMINATED if a.dtype.kind == "f" and is_narrow else CPU_SIDE
    return has_stack_kernel(job, a.shape, precision, CPU_SIDE) and a.shape[-1] <= limit


@factorise.opencl
def _factorise(
    backend: OpenCLBackend, job: Job, operands: Sequence[View], results: Sequence[View], precision: DType
) -> None:
    if backend.traits.shares_host_memory and not (
        backend.has_float64 and _suits_a_cpu(job, operands, precision)
    ):
        n, views = len(operands), [*operands, *results]
        return backend.run_in_place("factorise_lapack", views, lambda *x: by_lapack(job, x[:n], x[n:]))
    if not (backend.traits.shares_host_memory or has_stack_kernel(job, operands[0].shape, precision)):
        return factorise_in_blocks(backend, job, operands, results, precision)
    formulas = [Formula.of(view) for view in operands]
    targets = tuple((view.dtype, view.layout) for view in results[:-2])
    wide = any(map(is_wide, (*operands, *results)))
    structures = tuple(formula.structure for formula in formulas)
    _plan(backend, job, structures, targets, precision, wide)(formulas, results)
