"""Running a formula's reductions apart from the rest of it, each on values that are stored first.

It is for a driver that cannot run the fused kernel in the usual work-groups. Smaller groups would add in
another order, and what is fused into a reduction must not change its bits.
"""

from collections.abc import Callable, Sequence
from typing import Any

from gputensor.backends import stand_in
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.engine.formula import (
    APPLY,
    LOAD,
    REDUCE,
    SCALAR,
    Formula,
    Structure,
    is_wide,
    step_arguments,
    step_dtype,
)
from gputensor.engine.plan import run_formula
from gputensor.engine.storage import View

#: Runs a lone reduction of stored values into a target.
Reduce = Callable[[Formula, View], None]


def _part(formula: Formula, steps: Sequence[Any], leaves: Sequence[View], results: Sequence[int]) -> Formula:
    """The formula of some results, with only the steps, leaves and scalars that they need."""
    needed = set(results)
    for number in reversed(range(len(steps))):
        if number in needed:
            needed.update(step_arguments(steps[number]))
    places = {number: place for place, number in enumerate(sorted(needed))}
    kept: list[Any] = []
    used_leaves: dict[int, int] = {}
    used_scalars: dict[int, int] = {}
    for step in map(steps.__getitem__, places):
        head = step[:2]
        if step[0] not in (APPLY, REDUCE):
            used = used_scalars if step[0] == SCALAR else used_leaves
            head += (used.setdefault(step[2], len(used)),)
        kept.append((*head, *(places[each] for each in step_arguments(step))))
    own, whole = [leaves[each] for each in used_leaves], formula.structure
    reduces = kept[-1][0] == REDUCE
    structure = Structure(
        whole.shape,
        tuple(kept),
        tuple(places[each] for each in results),
        tuple(leaf.layout for leaf in own),
        whole.row_rank if reduces else 0,
        whole.interleaved if reduces else 1,
        whole.wide or any(map(is_wide, own)),
    )
    return Formula(structure, own, [formula.scalars[each] for each in used_scalars])


def _with_reductions_done(
    backend: OpenCLBackend, reduce: Reduce, formula: Formula
) -> tuple[Formula, dict[int, View]]:
    """The formula that is left when each reduction is read from memory, and their results by step."""
    structure = formula.structure
    steps, leaves = list(structure.steps), list(formula.leaves)
    reduced = {}
    for number, (kind, reduction, *arguments) in enumerate(structure.steps):
        if kind == REDUCE:
            operand = arguments[0]
            stored = backend.empty(structure.shape, step_dtype(steps[operand]))
            run_formula(backend, _part(formula, steps, leaves, [operand]), [stored])
            alone = [*steps[:operand], (LOAD, stored.dtype, len(leaves)), *steps[operand + 1 :]]
            reduced[number] = result = backend.empty(structure.shape[: -structure.row_rank], reduction.dtype)
            reduce(_part(formula, alone, [*leaves, stored], [number]), result)
            steps[number] = (LOAD, result.dtype, len(leaves))
            leaves.append(result.strided(structure.shape, result.layout.strides + (0,) * structure.row_rank))
    return _part(formula, steps, leaves, structure.results), reduced


def run(backend: OpenCLBackend, reduce: Reduce, formula: Formula, targets: list[View]) -> None:
    """What `run_formula` does."""
    if targets[0].shape != formula.shape:
        _, reduced = _with_reductions_done(backend, reduce, formula)
        for number, target in zip(formula.structure.results, targets, strict=True):
            run_formula(backend, Formula.of(reduced[number]), [target])
        return
    at_first, before_last = backend.commands.launches, None
    try:
        rest, _ = _with_reductions_done(backend, reduce, formula)
        before_last = backend.commands.launches
        run_formula(backend, rest, targets)
    except BaseException:
        # After any launch the engine takes such targets as written, so they must be.
        launches = backend.commands.launches
        if launches != at_first and before_last in (None, launches):
            stand_in.compute(backend, formula, targets)
        raise
