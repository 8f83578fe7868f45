"""The graph: steps, the edges between them, and the values that their rules will need.

A step stands for all the values of one storage, from one write to the next, so views cost the tape nothing.
The graph holds no cycle, and is freed as soon as its output is.
"""

import itertools
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from gputensor.core.device import Device, resolve
from gputensor.core.dtypes import DType
from gputensor.core.errors import GradientError
from gputensor.core.layout import Layout
from gputensor.core.rules import Rule
from gputensor.core.storage import TensorStorage, View, adopt

_serials = itertools.count()


def next_serial() -> int:
    """A number that is past those of all steps so far, and before those of all later ones."""
    return next(_serials)


def nothing() -> Any:
    """Stands for a weak reference that has died."""


class Place(NamedTuple):
    """Where a view lies in its storage, without keeping that alive."""

    dtype: DType
    layout: Layout
    offset: int

    @classmethod
    def of(cls, view: View) -> "Place":
        return cls(view.dtype, view.layout, view.offset)

    def within(self, storage: TensorStorage) -> View:
        return View(storage, *self)


class Saved:
    """A value that a rule needs. It owns a pending one, and gets a copy if the storage is written to."""

    __slots__ = ("__weakref__", "_view")

    def __init__(self, view: View) -> None:
        self._view = view

    def load(self) -> View:
        if self._view is RELEASED:
            raise GradientError(
                "this graph's saved values were released when an input was updated after backward(). "
                "Compute the output again, or pass retain_graph=True to the earlier backward()."
            )
        return self._view


#: Stands for the values of a graph that has been used and whose inputs have since been updated.
RELEASED = adopt(np.empty(0), None)


class Edge(NamedTuple):
    """One use of a view of a step's values."""

    step: "Step"
    place: Place
    #: The step's own values, if its rules need them. The step cannot hold them, since their storage holds it.
    result: Saved | None


class Step:
    """How the values of a storage were made. An input has no edges and no name."""

    __slots__ = (
        "__weakref__",
        "_home",
        "edges",
        "id",
        "label",
        "name",
        "needs_result",
        "owner",
        "place",
        "result",
        "rule_shape",
        "rules",
        "serial",
        "target",
        "values",
    )

    def __init__(self, name: str | None, whole: View) -> None:
        self.name = name
        #: A gapless, forward view of the whole storage. Its gradient has this shape.
        self.place = Place.of(whole)
        self._home: Device | None = whole.storage.home
        #: Every step comes after all that it uses.
        self.serial = next(_serials)
        #: By the name of each tracked operand.
        self.edges: dict[str, Edge] = {}
        #: Each rule, with the operands whose gradients it returns.
        self.rules: list[tuple[tuple[str, ...], Rule]] = []
        #: What the rules name, with a `Saved` for each array.
        self.values: dict[str, Any] = {}
        self.needs_result = False
        #: Gives the `Saved` that the edges to this step share, if there is one.
        self.result: Callable[[], Saved | None] = nothing
        #: The shape in which the rules want `g` and `result`, if it is not that of `place`.
        self.rule_shape: tuple[int, ...] | None = None
        #: For a write, which has the edges "value" and "before" and no rules: where it went.
        self.target: Place | None = None
        #: The array that has these values, if it is alive, and its id and label.
        self.owner: Callable[[], Any] = nothing
        self.id = 0
        self.label: str | None = None

    @property
    def home(self) -> Device | None:
        """Where its gradient belongs. The host is another device inside a CommandBuffer's block."""
        return self._home and resolve(self._home)

    def name_after(self, tensor: Any) -> None:
        self.owner, self.id, self.label = weakref.ref(tensor), tensor.id, tensor.label

    def check_saved(self) -> None:
        for saved in saved_in((*self.values.values(), self.result())):
            saved.load()

    def release(self) -> None:
        """Let go of the values that were saved for it."""
        for saved in saved_in((*self.values.values(), self.result())):
            saved._view = RELEASED


class Spent:
    """The steps that one `backward` went through, held weakly. Updating an input releases those it led to."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self.steps = weakref.WeakSet(step for step in steps if step.name is not None)
        #: By a step's serial, those that use it. A graph is often gone before this is needed.
        self._users: dict[int, list[weakref.ref[Step]]] | None = None

    def release_after(self, serial: int) -> None:
        """Release all that was computed from a step."""
        if self._users is None:
            self._users = {}
            for each in self.steps:
                for edge in each.edges.values():
                    self._users.setdefault(edge.step.serial, []).append(weakref.ref(each))
        stack = [serial]
        while stack:
            for user in self._users.pop(stack.pop(), ()):
                if (step := user()) is not None and step in self.steps:
                    step.release()
                    self.steps.discard(step)
                    stack.append(step.serial)


def saved_in(values: Iterable[Any]) -> Iterable[Saved]:
    for value in values:
        if isinstance(value, Saved):
            yield value
        elif type(value) in (list, tuple):
            yield from saved_in(value)


def ancestors(last: Step) -> list[Step]:
    """A step and all that it depends on, oldest first."""
    found, stack = {last}, [last]
    while stack:
        for edge in stack.pop().edges.values():
            if edge.step not in found:
                found.add(edge.step)
                stack.append(edge.step)
    return sorted(found, key=lambda step: step.serial)
