"""The attributes and methods of a TensorBuffer that concern its gradient."""

import sys
from typing import Any, Self, TextIO, cast

import numpy as np

from gputensor.core.errors import GradientError
from gputensor.core.gradient_mode import no_grad
from gputensor.engine import graph, hooks, tape
from gputensor.engine.handle import own
from gputensor.engine.steps import Place, ancestors
from gputensor.tensor import creators
from gputensor.tensor.attributes import Attributes


class Gradients(Attributes):
    __slots__ = ()

    @property
    def requires_grad(self) -> bool:
        """Whether its gradient is tracked. Set it on an input, and all that is computed from that has it."""
        return tape.step_of(self._view.storage) is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if bool(wanted) == self.requires_grad:
            return
        view = self._view
        if self.dtype.kind not in "fc":
            raise TypeError(f"only a floating or complex array can have a gradient, and this is {self.dtype}")
        if not tape.is_whole(view):
            raise GradientError("requires_grad cannot be set on a part of another array; set it on a copy")
        if wanted:
            hooks.load_functions()  # with their gradient rules
            tape.make_input(view)
            self._base_or_self()._grad = None
            if self._is_detached_input:  # it is now an input in its own right
                self._writeable, self._is_detached_input = True, False
        elif self._is_input():
            tape.forget(view.storage)
        else:
            raise GradientError("only an input can stop being tracked; use detach() on a computed value")

    def _is_input(self) -> bool:
        step = tape.step_of(self._view.storage)
        return step is not None and step.name is None

    def _copies_as_input(self) -> bool:
        """Whether a deep copy or a pickle of it is a new input. `gt.grad` would miss that one's gradient."""
        return self._is_input() and not tape.watch_of(self._view.storage).is_argument

    def _base_or_self(self) -> Any:
        """The array that keeps the gradient of this one's storage. It must be tracked."""
        step = tape.step_of(self._view.storage)
        assert step is not None
        owner: Attributes | None = step.owner()
        if owner is None:
            step.name_after(owner := self if self.base is None else self.base)
        return owner

    @property
    def grad(self) -> Any:
        """The sum of the gradients that `backward` has found for it, or None. For a view, it is a view."""
        step = tape.step_of(self._view.storage)
        if step is None:
            return self._grad
        if (owner := step.owner()) is None:
            owner = self._base_or_self()
        whole = owner._grad
        if whole is None or Place.of(whole._view) == Place.of(self._view):
            return whole
        return whole._derive(Place.of(self._view).within(whole._view.storage))

    @grad.setter
    def grad(self, value: Any) -> None:
        owner = self._base_or_self() if self.requires_grad else self
        if value is None:
            owner._grad = None
        elif value is not owner._stored_grad:  # which a recording does not take for a read
            if np.shape(value) != self.shape:
                raise ValueError(
                    f"a gradient must have its array's shape {self.shape}, not {np.shape(value)}"
                )
            if not self.requires_grad:
                raise GradientError("this array has no gradient to set: its requires_grad is False")
            with no_grad():
                whole = hooks.zero_gradient(tape.step_of(self._view.storage))
                if not self._view.covers_storage and owner._grad is not None:
                    whole[...] = owner._grad
                whole._derive(Place.of(self._view).within(whole._view.storage))[...] = value
            owner._grad = whole

    @property
    def creator(self) -> creators.Creator | None:
        """The operation that computed it, with its `name` and `inputs`. None for an input or if untracked."""
        step = tape.step_of(self._view.storage)
        return None if step is None or step.name is None else creators.Creator(step)

    def backward(self, gradient: Any = None, *, retain_graph: bool = False) -> None:
        """Find its gradient with respect to each array that it was computed from, and add that to `grad`.

        `gradient` weights its elements, and is all ones by default. The call can be repeated until one of the
        inputs is written to, or with `retain_graph` after that too.
        """
        hooks.backward(self, gradient, retain_graph)

    def zero_grad(self) -> None:
        """Forget its gradient: `grad` becomes None. For a part of an array, that part of the `grad` is 0."""
        if self.requires_grad and not self._view.covers_storage:
            if (whole := self._base_or_self()._grad) is not None:
                with no_grad():
                    whole._derive(Place.of(self._view).within(whole._view.storage))[...] = 0
        else:
            self.grad = None

    def zero_graph_grads(self) -> None:
        """`zero_grad` on it and on all that it was computed from."""
        self.zero_grad()
        if (last := tape.step_of(self._view.storage)) is not None:
            for step in ancestors(last):
                if (owner := step.owner()) is not None:
                    owner.grad = None

    def detach(self) -> Self:
        """Its values as they are now, untracked. It is a lazy copy, so it costs nothing in a formula.

        An input's copy is read-only, since a write would not reach the input. Write under `gt.no_grad()`.
        """
        with no_grad():
            copy = own(graph.copy(self._view))._named_after(self)
        if self._is_input() and not copy._scalar:
            copy._writeable, copy._is_detached_input = False, True
        return cast(Self, copy)

    def graph_tensors(self) -> list[Self]:
        """It and the tracked arrays that it was computed from, inputs first.

        For one that the program has dropped or overwritten there is a stand-in, which has no values.
        """
        return creators.tensors(self)

    def print_graph(self, file: TextIO | None = None) -> None:
        """Print its graph as a tree. On a terminal, inputs are green, the output yellow and the rest blue."""
        creators.print_tree(self, sys.stdout if file is None else file)
