"""The graph of a tracked array, as its user sees it: arrays, their creators, and a printed tree."""

import os
from typing import Any, TextIO

from gputensor.engine.handle import own
from gputensor.engine.steps import Step, ancestors
from gputensor.engine.storage import empty_storage
from gputensor.engine.tape import step_of, watch_of

_GREEN, _YELLOW, _BLUE = 32, 33, 34
# Beyond this depth a line shows its depth as a number, or a long chain would print a square of spaces.
_MAX_INDENT = 40


def tensor_of(step: Step) -> Any:
    """The array with a step's values, or a stand-in whose memory is freed."""
    owner = step.owner()
    if owner is not None and step_of(owner._view.storage) is step:
        return owner
    storage = empty_storage(step.place.layout.size, step.place.dtype, step.home)
    stand_in = own(step.place.within(storage))
    stand_in.label = step.label
    if owner is None and step.id:
        stand_in._take_id(step.id)
    watch_of(storage).step = step
    if owner is None:
        step.name_after(stand_in)
    return stand_in


class Creator:
    """The operation that computed a tracked array."""

    def __init__(self, step: Step) -> None:
        self._step = step

    @property
    def name(self) -> str:
        """What it is called, such as "multiply", "sum" or "assign"."""
        return str(self._step.name)

    @property
    def inputs(self) -> tuple[Any, ...]:
        """Its tracked operands. For a view, that is the array which it is a view of."""
        return tuple(tensor_of(edge.step) for edge in self._step.edges.values())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Creator) and other._step is self._step

    def __hash__(self) -> int:
        return hash(self._step)

    def __repr__(self) -> str:
        return f"<Creator {self.name}>"


def tensors(output: Any) -> list[Any]:
    last = step_of(output._view.storage)
    if last is None:
        return [output]
    steps = ancestors(last)
    if last.name is not None or last.owner() is output:  # else it is a view of an input, which is listed too
        steps.pop()
    return [*(tensor_of(step) for step in steps), output]


def _describe(tensor: Any, step: Step | None) -> str:
    label = "" if tensor.label is None else f" {str(tensor.label)!r}"
    origin = "untracked" if step is None else step.name or "input"
    return f"#{tensor.id}{label} {origin} {tensor.dtype} {tensor.shape}"


def print_tree(output: Any, file: TextIO) -> None:
    coloured = file.isatty() and not os.environ.get("NO_COLOR")
    shown: dict[Step | None, str] = {}
    stack = [(step_of(output._view.storage), 0)]
    while stack:
        step, depth = stack.pop()
        edges = step.edges.values() if step else ()
        if step in shown:
            line = shown[step] + (" (as above)" if edges else "")
        else:
            line = shown[step] = _describe(tensor_of(step) if step and depth else output, step)
            stack += [(edge.step, depth + 1) for edge in reversed(list(edges))]
        if coloured:
            colour = _YELLOW if not depth else _BLUE if step and step.name else _GREEN
            line = f"\x1b[{colour}m{line}\x1b[0m"
        print(
            "  " * min(depth, _MAX_INDENT) + (f"[{depth}] " if depth > _MAX_INDENT else "") + line, file=file
        )
