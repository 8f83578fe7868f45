"""Working a formula out in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.backends import host
from gputensor.engine import formula as kinds
from gputensor.engine.formula import Formula, step_arguments
from gputensor.engine.storage import View


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """A primitive's arguments or result, with each view and formula changed."""
    if isinstance(value, (View, Formula)):
        return change(value)
    if not isinstance(value, (list, tuple)):
        return value
    items = [mapped(item, change) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def _load(leaf: View) -> Any:
    """A leaf's values, without the repeats that broadcasting made."""
    array = leaf.array()
    if not array.size:
        return array
    if leaf.layout.low == leaf.layout.high:
        return array.flat[0]
    strides = leaf.layout.strides
    return array[tuple(slice(None) if step else slice(1) for step in strides)] if 0 in strides else array


def _addresses(leaf: View) -> NDArray[np.int64]:
    addresses = np.full((1,) * len(leaf.shape), leaf.offset, np.int64)
    for axis, (length, stride) in enumerate(zip(leaf.shape[::-1], leaf.layout.strides[::-1], strict=True)):
        if stride:
            addresses = addresses + stride * np.arange(length).reshape(-1, *(1,) * axis)
    return addresses


def results(formula: Formula) -> list[Any]:
    """Each result, in a shape that broadcasts to the formula's."""
    structure, leaves = formula.structure, formula.leaves
    last_uses = {used: n for n, step in enumerate(structure.steps) for used in step_arguments(step)}
    values: dict[int, Any] = {}
    for number, step in enumerate(structure.steps):
        kind, what, *rest = step
        if kind == kinds.LOAD:
            value = _load(leaves[rest[0]])
        elif kind == kinds.SCALAR:
            value = formula.scalars[rest[0]]
        elif kind == kinds.APPLY:
            value = host.apply(what, [values[each] for each in rest])
        elif kind == kinds.POSITION:
            value = _addresses(leaves[rest[0]])
        elif kind == kinds.GATHER:
            value = host.gather(leaves[rest[0]], values[rest[1]])
        elif kind == kinds.CLAMPED_LOAD:
            leaf = leaves[rest[0]]
            value = host.gather(leaf, _addresses(leaf).clip(values[rest[1]], values[rest[2]]) - leaf.offset)
        else:
            rows = np.broadcast_to(values[rest[0]], structure.shape)
            value = host.reduce(what, rows, structure.row_rank, values[rest[1]] if rest[1:] else None)
            value = value.reshape(value.shape + (1,) * structure.row_rank)
        values[number] = value
        for used in step_arguments(step):
            if last_uses[used] == number and used not in structure.results:
                values.pop(used, None)
    return [values[number] for number in structure.results]


def compute(formula: Formula, targets: list[View]) -> None:
    """`plan.run_formula`, for targets that are ndarrays underneath."""
    values = results(formula)
    if len(values) > 1:  # one may be the memory that another is about to overwrite
        values = [each if each.base is None else each.copy() for each in values]
    for target, each in zip(targets, values, strict=True):
        row_axes = (0,) * (len(formula.shape) - len(target.shape))
        target.array()[...] = each[(..., *row_axes)] if row_axes else each
