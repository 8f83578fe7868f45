"""Launches the kernels of `kernels_cl/reduce/`: a formula that has reductions in it."""

import math
from functools import cache

import numpy as np

from gputensor.backends.opencl.codegen.addressing import Groups
from gputensor.backends.opencl.codegen.functions import loop_function
from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.codegen.source import Parts, read, scoped, type_defines, type_name, type_parts
from gputensor.backends.opencl.launchers import reduce_plan
from gputensor.backends.opencl.launchers.elementwise import Targets
from gputensor.backends.opencl.launchers.reduce_plan import CPU_STRIP, SUMMARY_BYTES, Geometry
from gputensor.backends.opencl.launchers.walks import CPU_RUN, GROUP_SIZE
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.core.operation import loop_of
from gputensor.core.reduction import Reduction, identity
from gputensor.core.rounding import ceil_div, power_above
from gputensor.engine.formula import LOAD, REDUCE, Structure
from gputensor.engine.plan import Launch, Plan, Slot
from gputensor.engine.queue import Kernel

_FILES = {"fold": "fold", "mean": "fold", "variance": "variance", "argmin": "extreme", "argmax": "extreme"}
# The vectors that a GPU's work-item can keep in its registers, at four registers each.
_MOST_HELD = 24

#: Reductions of the same values, which one reducer makes together.
_Together = tuple[Reduction, ...]


def _name(reductions: _Together, width: int) -> str:
    kinds = "_".join(f"{each.kind}_{each.op.name}" for each in reductions)
    return f"{kinds}_{type_name(reductions[0].operand, width)}"


def _literal(value: np.generic) -> str:
    if value.dtype.kind == "c":
        return f"(T1)({_literal(value.real)}, {_literal(value.imag)})"
    if value.dtype.kind == "f":
        return "(S)" + str(value).replace("inf", "INFINITY").replace("nan", "NAN").removesuffix(".0")
    return f"(S){int(value.item()) % (1 << 64):#x}UL"  # type: ignore[arg-type]


def _defines(reductions: _Together, width: int) -> dict[str, object]:
    names = {"R(name)": f"{_name(reductions, width)}_##name", "R1(name)": f"{_name(reductions, 1)}_##name"}
    return type_defines(reductions[0].operand, width) | names


@cache
def _reducer(reductions: _Together, width: int) -> Parts:
    """The reducer's source at width 1 and at this width."""
    narrow = _reducer(reductions, 1) if width > 1 else ()
    if len(reductions) > 1:
        first, rest = reductions[:1], reductions[1:]
        halves = {"A(name)": f"{_name(first, width)}_##name", "B(name)": f"{_name(rest, width)}_##name"}
        own = scoped(read("reduce/pair.cl"), _defines(reductions, width) | halves)
        return (*narrow, *_reducer(first, width), *_reducer(rest, width), own)
    (reduction,) = reductions
    op, dtype = reduction.op, reduction.operand
    combine = loop_function(loop_of(op, (dtype, dtype), dtype), width)
    defines = _defines(reductions, width) | {
        "COMBINE": combine.name,
        "IDENTITY": _literal(identity(op, dtype)),
        "COMPENSATED": op.numpy is np.add and dtype.kind in "fc",
        "DIVIDED": reduction.kind == "mean",
        "BEYOND": ">" if reduction.kind == "argmax" else "<",
        "SHORT_OF": "<=" if reduction.kind == "argmax" else ">=",
    }
    file = "product" if reduction.is_float_product else _FILES[reduction.kind]
    own = scoped(read(f"reduce/{file}.cl"), defines)
    return (*narrow, *type_parts(dtype, width), *combine.parts, own)


def _results(structure: Structure) -> _Together:
    return tuple(structure.steps[number][1] for number in structure.results)


def _summary_bytes(reductions: _Together) -> int:
    """No less than their summary of one lane takes. All but one of them keep a single value."""
    return SUMMARY_BYTES + SUMMARY_BYTES // 2 * (len(reductions) - 1)


def _writing(structure: Structure, width: int) -> dict[str, object]:
    """The define that finishes the summary of a formula's results, and stores each."""
    writes, last = [], len(structure.results) - 1
    for place, number in enumerate(structure.results):
        own = "summary" + ".b" * place + ".a" * (place < last)
        value = f"{_name((structure.steps[number][1],), width)}_finish({own}, {_divisor(structure, number)})"
        writes.append(f"OUT_write{place}(OUT_ARGS, {value}, at)")
    return {"WRITE_RESULTS(summary, at)": ", ".join(writes)}


def _divisor(structure: Structure, number: int) -> str:
    divisors = structure.steps[number][3:]
    return f"IN_scalar{structure.steps[divisors[0]][2]}" if divisors else "0"


def _kept_and_reduced(structure: Structure) -> Groups:
    axes = tuple(range(len(structure.shape)))
    return axes[: -structure.row_rank], axes[-structure.row_rank :]


def _kernels(
    backend: OpenCLBackend, geometry: Geometry, parts: Parts, wide: bool, defines: dict[str, object]
) -> tuple[Kernel, Kernel | None]:
    """The kernel, and the one that merges its chunks if it has several. They share a compilation."""
    shape = "rows" if geometry.along_rows else "columns"
    defines = defines | {"GROUP_SIZE": geometry.group_size, "WIDTH": geometry.width, "BLOCK": geometry.block}

    def kernel(name: str) -> Kernel:
        return backend.kernel(f"reduce/{shape}.cl", name, parts, wide=wide, **defines)

    return kernel(f"reduce_{shape}"), kernel("reduce_merge") if geometry.chunks > 1 else None


def _loading(structure: Structure, geometry: Geometry, length: int, is_gpu: bool) -> dict[str, object]:
    """The defines that say how a GPU's work-item loads its share of a row. They change no arithmetic."""
    fits = len(structure.layouts) * geometry.block <= _MOST_HELD
    is_one_block = geometry.fusable and length <= geometry.team * geometry.width * geometry.block
    return {"HELD": is_gpu and fits and is_one_block, "AHEAD": geometry.block // (1 if fits else 2)}


def _rows(
    backend: OpenCLBackend, structure: Structure, targets: Targets, wide: bool, geometry: Geometry
) -> Plan:
    kept, reduced = _kept_and_reduced(structure)
    per_element = targets[0][1].shape == structure.shape
    reader = Reader(structure, (kept, reduced), geometry.width)
    writer = Writer(targets, (kept, reduced), geometry.width) if per_element else Writer(targets, (kept,))
    parts = reader.parts + writer.parts
    results = () if per_element else _results(structure)
    stages = [
        (number, (step[1],))
        for number, step in enumerate(structure.steps)
        if step[0] == REDUCE and (per_element or number not in structure.results)
    ]
    loads = _loading(structure, geometry, reader.lengths[1], backend.traits.gpu_shaped)
    for number, reductions in stages if per_element else [*stages, (structure.results[0], results)]:
        own = loads | {"PASS": f"pass{number}", "OPERAND": f"IN_operand{number}", "BLOCK": geometry.block}
        parts += _reducer(reductions, 1 if backend.traits.gpu_shaped else geometry.width)
        parts += (scoped(read("reduce/row_team.cl"), _defines(reductions, 1)),)
        parts += (scoped(read("reduce/row_pass.cl"), _defines(reductions, geometry.width) | own),)
    summary_bytes = SUMMARY_BYTES if per_element else _summary_bytes(results)
    defines = loads | {
        "STAGES": " ".join(f"STAGE({n}, {_name(each, 1)}, {_divisor(structure, n)})" for n, each in stages),
        "PER_ELEMENT": per_element,
        "SCRATCH_BYTES": summary_bytes * (32 if backend.traits.nvidia else geometry.group_size),
    }
    if not per_element:
        defines |= {"LAST": _name(results, 1), "LAST_PASS": f"pass{structure.results[0]}"}
        defines |= _writing(structure, 1)
    kernel, merge = _kernels(backend, geometry, parts, wide, defines)
    count, length = reader.lengths
    groups = ceil_div(count * geometry.chunks, geometry.across)
    sizes = (
        count,
        length,
        geometry.chunks,
        min(geometry.span, length),
        geometry.team.bit_length() - 1,
        geometry.across,
    )
    args = (*reader.slots(), *writer.slots, Slot.scratch() if merge else Slot.target_buffer())
    first = Launch(kernel, groups, geometry.group_size, *args, *sizes)
    if merge is None:
        return Plan(backend, [first])
    second = Launch(merge, count, geometry.group_size, *args, geometry.chunks)
    return Plan(backend, [first, second], [count * geometry.chunks * summary_bytes])


def _columns(
    backend: OpenCLBackend, structure: Structure, targets: Targets, wide: bool, geometry: Geometry
) -> Plan:
    kept, reduced = _kept_and_reduced(structure)
    reductions = _results(structure)
    reader, writer = (
        Reader(structure, (reduced, kept), geometry.width),
        Writer(targets, (kept,), geometry.width),
    )
    parts = reader.parts + writer.parts + _reducer(reductions, geometry.width)
    defines = _writing(structure, geometry.width) | {
        "R(name)": f"{_name(reductions, geometry.width)}_##name",
        "OPERAND": f"IN_operand{structure.results[0]}",
        "IN_ORDER": reductions[0].kind in ("argmin", "argmax"),
        "STRIP": CPU_STRIP,
    }
    kernel, merge = _kernels(backend, geometry, parts, wide, defines)
    length, count = reader.lengths
    interleaved = structure.interleaved
    run = (
        geometry.width
        if backend.traits.gpu_shaped or interleaved < geometry.width or not interleaved % geometry.width
        else interleaved
    )
    vectors = ceil_div(count, run) * ceil_div(run, geometry.width)
    groups = (ceil_div(vectors, geometry.across), geometry.chunks)
    sizes = (
        vectors,
        length,
        geometry.chunks,
        min(geometry.span, length),
        geometry.across,
        geometry.team,
        run,
    )
    merge_team = min(power_above(geometry.chunks), geometry.group_size)
    merge_across = geometry.group_size // merge_team
    args = (*reader.slots(), *writer.slots, Slot.scratch() if merge else Slot.target_buffer())
    first = Launch(kernel, groups, (geometry.group_size, 1), *args, *sizes)
    if merge is None:
        return Plan(backend, [first])
    merge_sizes = (vectors, geometry.chunks, merge_across, merge_team, run)
    second = Launch(merge, ceil_div(vectors, merge_across), geometry.group_size, *args, *merge_sizes)
    summaries = vectors * geometry.width * geometry.chunks
    return Plan(backend, [first, second], [summaries * _summary_bytes(reductions)])


def _with_overflows_redone(
    backend: OpenCLBackend, structure: Structure, targets: Targets, wide: bool, first: Plan
) -> Plan:
    """A product's launch, followed by `overflowed.cl`."""
    kept, reduced = _kept_and_reduced(structure)
    (number,), ((dtype, layout),) = structure.results, targets
    stored = Structure(layout.shape, ((LOAD, dtype, 0),), (0,), (layout,), 0, 1, wide)
    reader, found = Reader(structure, (kept, reduced)), Reader(stored, (kept,), name="FOUND")
    writer = Writer(targets, (kept,))
    multiply = loop_function(loop_of(structure.steps[number][1].op, (dtype, dtype), dtype), 1)
    defines = {
        "OPERAND": f"IN_operand{number}",
        "MULTIPLY": multiply.name,
        "OVERFLOWS(v)": "any(isinf(v))" if dtype.kind == "c" else "isinf(v)",
    }
    parts = reader.parts + found.parts + writer.parts + multiply.parts
    kernel = backend.kernel("reduce/overflowed.cl", "redo_overflowed", parts, wide=wide, **defines)
    count, length = reader.lengths
    traits = backend.traits
    group_size, each = (min(GROUP_SIZE, traits.max_group_size), 1) if traits.gpu_shaped else (1, CPU_RUN)
    args = (*reader.slots(), Slot.target_buffer(), Slot.target_offset(), *found.sizes, *writer.slots)
    redo = Launch(kernel, ceil_div(count, group_size * each), group_size, *args, count, length, each)
    return Plan(backend, [*first.launches, redo], first.scratch)


def plan(backend: OpenCLBackend, structure: Structure, targets: Targets, wide: bool) -> Plan:
    rows, length = (math.prod(structure.shape[a] for a in axes) for axes in _kept_and_reduced(structure))
    # Reductions that share a kernel have one dtype, and so one geometry.
    reduction = next(step[1] for step in structure.steps if step[0] == REDUCE)
    chosen = reduce_plan.plan(backend.traits, rows, length, structure.interleaved, reduction.operand)
    launch = (_rows if chosen.along_rows else _columns)(backend, structure, targets, wide, chosen)
    if reduction.is_float_product:  # which shares a kernel with no other reduction
        return _with_overflows_redone(backend, structure, targets, wide, launch)
    return launch
