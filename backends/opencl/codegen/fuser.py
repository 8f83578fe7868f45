"""The fuser: turns a formula into functions that any kernel can read through, and views into ones to write.

This is the only place that assembles source, and it assembles it from structure alone.
"""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

from gputensor.backends.opencl.codegen.addressing import Addressing, Groups
from gputensor.backends.opencl.codegen.functions import cast_function, loop_function
from gputensor.backends.opencl.codegen.source import Parts, memory_type, type_name, type_parts
from gputensor.core.dtypes import INT64, DType
from gputensor.engine import formula as kinds
from gputensor.engine.aliases import FormulaStep
from gputensor.engine.formula import Formula, Structure, step_arguments, step_dtype
from gputensor.engine.layout import Layout
from gputensor.engine.patterns import Pattern, analyse
from gputensor.engine.plan import Slot, filled
from gputensor.engine.storage import View

_CACHE_SIZE = 1024
_WALKED = (kinds.LOAD, kinds.CLAMPED_LOAD, kinds.POSITION)
#: The kinds of step that read memory.
STORED = (kinds.LOAD, kinds.CLAMPED_LOAD, kinds.GATHER)


class Reader:
    """A formula as a kernel's input. It depends on the structure only, so a launch plan may keep it.

    `groups` lists the axes that each of the kernel's coordinates runs over, slowest first; a group may be
    empty. With the name IN, `parts` defines:

    - `IN_PARAMS` for the kernel's signature, and `IN_ARGS` to hand them on to a function.
    - `IN_T`: `width` values of the first result (see `value_type.cl`), and `IN_T1` for one.
    - `IN_READ(i0, i1, ...)`: the first result at these coordinates, which must be in range. A vector runs
      along the last group from any position; lanes past its end repeat the last element.
    - The same in two halves, to issue several loads before any arithmetic: `IN_LOAD(i0, ...)` gives an
      `IN_Leaves`, and `IN_EVAL(leaves)` an `IN_Values` with a field `v0`, `v1`, ... for each result.
    """

    def __init__(self, structure: Structure, groups: Groups, width: int = 1, name: str = "IN") -> None:
        pattern, self.sizes = analyse(structure.shape, structure.layouts, groups)
        self._shape, self._groups = structure.shape, groups
        self.parts = _reader_parts(name, structure.steps, structure.results, pattern, width)
        self._steps, self._leaves = structure.steps, range(len(structure.layouts))

    @cached_property
    def lengths(self) -> tuple[int, ...]:
        """How many elements each group has."""
        return tuple(math.prod(self._shape[axis] for axis in axes) for axes in self._groups)

    def slots(self, operand: int = 0, leaves: Sequence[int] | None = None) -> list[Any]:
        """A plan's arguments for `IN_PARAMS`, from one of its formulas. `leaves` are their places in that."""
        return [*_slots(self._steps, operand, self._leaves if leaves is None else tuple(leaves)), *self.sizes]

    def args(self, formula: Formula) -> list[Any]:
        """The launch arguments for `IN_PARAMS`."""
        return filled(self.slots(), formula)


@lru_cache(_CACHE_SIZE)
def _slots(steps: tuple[FormulaStep, ...], operand: int, leaves: Sequence[int]) -> tuple[Slot, ...]:
    stored = [step[2] for step in steps if step[0] in STORED]
    return (
        *[Slot.leaf_buffer(operand, leaves[k]) for k in stored],
        *[Slot.leaf_offset(operand, leaf) for leaf in leaves],
        *[Slot.scalar(operand, number) for number in range(sum(step[0] == kinds.SCALAR for step in steps))],
    )


class Writer:
    """Views of one shape as a kernel's output, addressed like a `Reader`. With the name OUT, it defines:

    - `OUT_PARAMS`, `OUT_ARGS`, and the first view's types `OUT_T` and `OUT_T1`.
    - `OUT_WRITE(value, i0, ...)` for the first view. Lanes past the end of the last group are dropped.
    - `OUT_WRITE_ALL(values, i0, ...)`, which takes a reader's `Values` and writes every view.
    """

    def __init__(
        self, targets: Sequence[tuple[DType, Layout]], groups: Groups, width: int = 1, name: str = "OUT"
    ) -> None:
        layouts = [layout for _, layout in targets]
        pattern, self.sizes = analyse(layouts[0].shape, layouts, groups)
        self.parts = _writer_parts(name, tuple(dtype for dtype, _ in targets), pattern, width)
        places = range(len(targets))
        #: A plan's arguments for `OUT_PARAMS`.
        self.slots = [*map(Slot.target_buffer, places), *map(Slot.target_offset, places), *self.sizes]

    def args(self, *targets: View) -> list[Any]:
        """The launch arguments for `OUT_PARAMS`."""
        return filled(self.slots, None, targets)


def _signature(name: str, parameters: list[tuple[str, str]], first: DType, width: int) -> list[str]:
    return [
        f"#define {name}_PARAMS {', '.join(f'{kind} {each}' for kind, each in parameters)}",
        f"#define {name}_ARGS {', '.join(each for _, each in parameters)}",
        f"#define {name}_T {type_name(first, width)}",
        f"#define {name}_T1 {type_name(first)}",
    ]


class _Steps:
    """Writes the statements that work out some of a formula's steps, and collects what they call."""

    def __init__(self, name: str, steps: tuple[FormulaStep, ...], width: int) -> None:
        self._name, self._steps, self._width = name, steps, width
        self.parts = [part for step in steps for part in type_parts(step_dtype(step), width)]

    def operand(self, number: int, dtype: DType) -> str:
        """The value of a step, as `dtype`."""
        own = step_dtype(self._steps[number])
        if own == dtype:
            return f"t{number}"
        cast = cast_function(own, dtype, self._width)
        self.parts += cast.parts
        return f"{cast.name}(t{number})"

    def _expression(self, number: int) -> str:
        kind, what, *rest = step = self._steps[number]
        own = type_name(step_dtype(step), self._width)
        if kind == kinds.APPLY:
            function = loop_function(what, self._width)
            self.parts += function.parts
            return f"{function.name}({', '.join(map(self.operand, rest, what.inputs))})"
        if kind == kinds.SCALAR:
            return f"{own}_splat({self._name}_scalar{rest[0]})"
        if kind == kinds.REDUCE:
            return f"{own}_splat(rows.t{number})"
        if kind == kinds.GATHER:
            distance = f"TO_IDX{self._width}({self.operand(rest[1], INT64)})"
            return f"{own}_look_up({self._name}_data{rest[0]}, {self._name}_offset{rest[0]} + {distance})"
        return f"leaves.t{number}"

    def statements(self, wanted: Sequence[int]) -> str:
        needed = set(wanted)
        for number in range(len(self._steps) - 1, -1, -1):
            if number in needed and self._steps[number][0] != kinds.REDUCE:
                needed.update(step_arguments(self._steps[number]))
        return "".join(
            f"    {type_name(step_dtype(self._steps[n]), self._width)} t{n} = {self._expression(n)};\n"
            for n in sorted(needed)
        )


def _struct(name: str, fields: list[str]) -> str:
    return f"typedef struct {{ {' '.join(fields) or 'char none;'} }} {name};"


@lru_cache(_CACHE_SIZE)
def _reader_parts(
    name: str, steps: tuple[FormulaStep, ...], results: tuple[int, ...], pattern: Pattern, width: int
) -> Parts:
    addressing, code = Addressing(name, pattern, width), _Steps(name, steps, width)
    numbered = list(enumerate(steps))
    stored = [step for step in steps if step[0] in STORED]
    parameters = [(f"__global const {memory_type(step[1])} *", f"{name}_data{step[2]}") for step in stored]
    parameters += [("idx_t", f"{name}_offset{k}") for k in range(len(pattern.modes))]
    parameters += [
        (type_name(step[1]), f"{name}_scalar{step[2]}") for step in steps if step[0] == kinds.SCALAR
    ]
    parameters += [("idx_t", each) for each in addressing.parameters]
    walked = {step[2]: (n, step) for n, step in numbered if step[0] in _WALKED}

    def limits(bounds: list[int], width: int = 1) -> str:
        return ", ".join(f"(idx{width}_t)(idx_t){name}_scalar{steps[each][2]}" for each in bounds)

    def clamped(address: str, bounds: list[int], width: int = 1) -> str:
        return f"clamp({address}, {limits(bounds, width)})" if bounds else address

    def lanes(leaf: int, addresses: str) -> str:
        n, (kind, dtype, _, *bounds) = walked[leaf]
        if kind == kinds.POSITION:
            return f"leaves.t{n} = convert_long{width if width > 1 else ''}({addresses});"
        addresses = clamped(addresses, bounds, width)
        return f"leaves.t{n} = {type_name(dtype, width)}_gather({name}_data{leaf}, {addresses});"

    def run(leaf: int, address: str, step: str) -> str:
        n, (kind, dtype, _, *bounds) = walked[leaf]
        own, data = type_name(dtype, width), f"{name}_data{leaf}"
        if kind == kinds.LOAD and step == "1":
            return f"leaves.t{n} = {own}_load({data} + ({address}));"
        if kind == kinds.CLAMPED_LOAD and step == "1":
            return f"leaves.t{n} = {own}_load_clamped({data}, {address}, {limits(bounds)});"
        if kind != kinds.POSITION and step == "0":
            address = clamped(address, bounds)
            return f"leaves.t{n} = {own}_splat({type_name(dtype)}_load({data} + ({address})));"
        return lanes(leaf, f"{address} + LANES{width} * {step}")

    def field(label: str, step: FormulaStep, width: int) -> str:
        return f"{type_name(step_dtype(step), width)} {label};"

    reductions = [(n, step) for n, step in numbered if step[0] == kinds.REDUCE]
    coordinates = ", ".join(addressing.coordinates)
    given = f"{name}_PARAMS, {name}_Leaves leaves, {name}_Rows rows"
    lines = [
        *_signature(name, parameters, step_dtype(steps[results[0]]), width),
        _struct(f"{name}_Leaves", [field(f"t{n}", step, width) for n, step in walked.values()]),
        _struct(f"{name}_Rows", [field(f"t{n}", step, 1) for n, step in reductions]),
        _struct(f"{name}_Values", [field(f"v{i}", steps[n], width) for i, n in enumerate(results)]),
        f"INLINE {name}_Leaves {name}_load({name}_PARAMS, {addressing.declared}) {{",
        f"    {name}_Leaves leaves;\n    {addressing.body(list(walked), run, lanes)}\n    return leaves;\n}}",
        f"INLINE {name}_Values {name}_eval({given}) {{\n{code.statements(results)}"
        f"    {name}_Values values = {{{', '.join(f't{n}' for n in results)}}};\n    return values;\n}}",
        f"#define {name}_LOAD({coordinates}) {name}_load({name}_ARGS, {coordinates})",
        f"#define {name}_EVAL(leaves) {name}_eval({name}_ARGS, leaves, ({name}_Rows){{0}})",
        f"#define {name}_READ({coordinates}) {name}_EVAL({name}_LOAD({coordinates})).v0",
    ]
    for n, (_, reduction, source, *_divisor) in reductions:
        lines.append(
            f"INLINE {type_name(reduction.operand, width)} {name}_operand{n}({given}) {{\n"
            f"{code.statements([source])}    return {code.operand(source, reduction.operand)};\n}}"
        )
    return (*dict.fromkeys(code.parts), "\n".join(lines))


@lru_cache(_CACHE_SIZE)
def _writer_parts(name: str, dtypes: tuple[DType, ...], pattern: Pattern, width: int) -> Parts:
    addressing = Addressing(name, pattern, width)
    parameters = [(f"__global {memory_type(dtype)} *", f"{name}_data{k}") for k, dtype in enumerate(dtypes)]
    parameters += [
        ("idx_t", each)
        for each in (*(f"{name}_offset{k}" for k in range(len(dtypes))), *addressing.parameters)
    ]
    coordinates = ", ".join(addressing.coordinates)

    def lanes(k: int, addresses: str, count: str = f"{name}_length - {addressing.coordinates[-1]}") -> str:
        return f"{type_name(dtypes[k], width)}_scatter({name}_data{k}, {addresses}, value, {count});"

    def run(k: int, address: str, step: str) -> str:
        if step == "1":
            return f"{type_name(dtypes[k], width)}_store({name}_data{k} + ({address}), value);"
        return lanes(k, f"{address} + LANES{width} * {step}", str(width))

    lines = _signature(name, parameters, dtypes[0], width)
    for k, dtype in enumerate(dtypes):
        lines.append(
            f"INLINE void {name}_write{k}({name}_PARAMS, {type_name(dtype, width)} value, "
            f"{addressing.declared}) {{\n    {addressing.body([k], run, lanes)}\n}}"
        )
    writes = " ".join(
        f"{name}_write{k}({name}_ARGS, (values).v{k}, {coordinates});" for k in range(len(dtypes))
    )
    lines.append(
        f"#define {name}_WRITE(value, {coordinates}) {name}_write0({name}_ARGS, value, {coordinates})"
    )
    lines.append(f"#define {name}_WRITE_ALL(values, {coordinates}) {{ {writes} }}")
    return (*(part for dtype in dtypes for part in type_parts(dtype, width)), "\n".join(lines))
