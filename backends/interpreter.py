"""Working a formula out in NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.backends import host
from gputensor.core import formula as kinds
from gputensor.core.formula import Formula, step_arguments
from gputensor.core.storage import View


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
    """Each result, in a shape that broadcasts to its target's. A reduction must be the last step."""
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
        else:
            rows = np.broadcast_to(values[rest[0]], structure.shape)
            value = host.reduce(what, rows, structure.row_rank, values[rest[1]] if rest[1:] else None)
        values[number] = value
        for used in step_arguments(step):
            if last_uses[used] == number and used not in structure.results:
                values.pop(used, None)
    return [values[number] for number in structure.results]
