"""The graph of gradients: steps, the edges between them, and the values that their rules will need.

A step stands for all the values of one storage, from one write to the next, so views cost the tape nothing.
The graph holds no cycle, and is freed as soon as its output is.
"""

cimport cython

from gputensor.engine.dtypes cimport code_of
from gputensor.engine.liveness cimport claim
from gputensor.engine.storage cimport adopt, new_view

import weakref

import numpy as np

from gputensor.core.device import resolve
from gputensor.core.errors import GradientError

cdef Py_ssize_t serials = 0
cdef object reference = weakref.ref

released = adopt(np.empty(0), None)
#: Stands for the values of a graph that has been used and whose inputs have since been updated.
RELEASED = released


def next_serial():
    """A number that is past those of all steps so far, and before those of all later ones."""
    global serials
    serials += 1
    return serials


def nothing():
    """Stands for a weak reference that has died."""


@cython.final
@cython.no_gc
@cython.freelist(32)
cdef class Place:
    """Where a view lies in its storage, without keeping that alive."""

    def __init__(self, dtype, Layout layout not None, Py_ssize_t offset):
        self.dtype, self.code, self.layout, self.offset = dtype, code_of(dtype), layout, offset
        if self.code < 0:
            raise TypeError(f"a storage cannot hold dtype {dtype!r}")

    @staticmethod
    def of(View view not None):
        return place_of(view)

    cpdef View within(self, TensorStorage storage):
        return new_view(storage, self.dtype, self.code, self.layout, self.offset)

    def __iter__(self):
        return iter((self.dtype, self.layout, self.offset))

    def __eq__(self, other):
        if type(other) is not Place:
            return False
        cdef Place that = <Place>other
        return self.code == that.code and self.layout is that.layout and self.offset == that.offset

    def __hash__(self):
        return hash((self.code, self.layout, self.offset))


cdef Place place_of(View view):
    cdef Place place = Place.__new__(Place)
    place.dtype, place.code, place.layout, place.offset = view.dtype, view.code, view.layout, view.offset
    return place


cdef bint same_place(Place place, View view) noexcept:
    return place.code == view.code and place.layout is view.layout and place.offset == view.offset


cdef class Saved:
    """A value that a rule needs. It holds its storage, and gets a copy if that is written to."""

    def __init__(self, View view not None):
        self.replace(view)

    def __dealloc__(self):
        if self.view is not None:
            self.view.storage.let_go()

    cpdef replace(self, View view):
        cdef View old = self.view
        view.storage.hold()
        self.view = view
        if old is not None:
            old.storage.let_go()
        claim(view.storage)

    cpdef View load(self):
        if self.view is released:
            raise GradientError(
                "this graph's saved values were released when an input was updated after backward(). "
                "Compute the output again, or pass retain_graph=True to the earlier backward()."
            )
        return self.view


@cython.final
cdef class Edge:
    """One use of a view of a step's values.

    `result` has the step's own values, if its rules need them. The step cannot hold them, since their storage
    holds it.
    """

    def __init__(self, Step step not None, Place place not None, Saved result):
        self.step, self.place, self.result = step, place, result


cdef Edge new_edge(Step step, Place place, Saved result):
    cdef Edge edge = Edge.__new__(Edge)
    edge.step, edge.place, edge.result = step, place, result
    return edge


@cython.final
@cython.trashcan(True)
cdef class Step:
    """How the values of a storage were made. An input has no edges and no name.

    - `place`: a gapless, forward view of the whole storage. Its gradient has this shape.
    - `serial`: every step comes after all that it uses.
    - `edges`: by the name of each tracked operand.
    - `rules`: each rule, with the operands whose gradients it returns.
    - `values`: what the rules name, with a `Saved` for each array.
    - `result`: gives the `Saved` that the edges to this step share, if there is one.
    - `rule_shape`: the shape in which the rules want `g` and `result`, if it is not that of `place`.
    - `target`: for a write, which has the edges "value" and "before" and no rules, where it went.
    - `owner`, `id`, `label`: gives the array that has these values, if it is alive; and what that is called.
    """

    @property
    def home(self):
        """Where its gradient belongs. The host is another device inside a CommandBuffer's block."""
        return self._home if self._home is None or self._home.kind != "host" else resolve(self._home)

    cpdef name_after(self, object tensor):
        self.owner, self.id, self.label = reference(tensor), tensor.id, tensor.label

    def saved(self):
        """All that was saved for it."""
        cdef list found = [], stack = [self.result(), *self.values.values()]
        while stack:
            value = stack.pop()
            if isinstance(value, Saved):
                found.append(value)
            elif type(value) is list or type(value) is tuple:
                stack += value
        return found

    def check_saved(self):
        for each in self.saved():
            (<Saved>each).load()

    cpdef release(self):
        """Let go of the values that were saved for it."""
        for each in self.saved():
            (<Saved>each).replace(released)


cdef Step new_step(object name, View whole):
    global serials
    cdef Step step = Step.__new__(Step)
    serials += 1
    step.name, step.place, step._home, step.serial = name, place_of(whole), whole.storage.home, serials
    step.edges, step.rules, step.values = {}, [], {}
    step.result = step.owner = nothing
    return step


@cython.final
cdef class Spent:
    """The steps that one `backward` went through, held weakly. Updating an input releases those it led to."""

    # Each step that has not been released, by its serial; and by a step's serial, those of its users.
    cdef dict references, users

    def __init__(self, steps):
        cdef Step step
        self.references = {step.serial: reference(step) for step in steps if step.name is not None}

    @property
    def steps(self):
        """Those that are alive, and have not been released."""
        return {step for each in self.references.values() if (step := each()) is not None}

    def release_after(self, serial):
        """Release all that was computed from a step."""
        cdef Step step
        cdef Edge edge
        cdef list stack = [serial]
        if self.users is None:  # a graph is often gone before this is needed
            self.users = {}
            for step in self.steps:
                for edge in step.edges.values():
                    self.users.setdefault(edge.step.serial, []).append(step.serial)
        while stack:
            for user in self.users.pop(stack.pop(), ()):
                if (step := self.references.pop(user, nothing)()) is not None:
                    step.release()
                    stack.append(user)


def ancestors(Step last not None):
    """A step and all that it depends on, oldest first."""
    cdef dict found = {last.serial: last}
    cdef list stack = [last]
    cdef Edge edge
    while stack:
        for edge in (<Step>stack.pop()).edges.values():
            if edge.step.serial not in found:
                found[edge.step.serial] = edge.step
                stack.append(edge.step)
    return [found[serial] for serial in sorted(found)]
