"""Gradients under a CommandBuffer: what a run must do to `grad` and to the block's graph.

`backward` and `zero_grad` rebind `grad`, which no launch repeats. So a recording notes the first use of each
array's `grad`. Before a run, whatever that holds then is brought to where the launches expect it, and
afterwards `grad` is bound as the block left it.
"""

import weakref
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from gputensor.core.errors import GradientError, ReplayError
from gputensor.core.gradient_mode import no_grad
from gputensor.engine import recording
from gputensor.engine.evaluate import compute_all
from gputensor.engine.lock import lock
from gputensor.engine.recording import Recording
from gputensor.engine.steps import RELEASED, Saved, Step, ancestors
from gputensor.replay.checkpoints import Gradients, checkpoint
from gputensor.replay.gradient_uses import GradientUse, note_gradient_use
from gputensor.tensor.buffer import TensorBuffer


class _Outdated(Saved):
    __slots__ = ()

    def load(self) -> Any:
        raise GradientError(
            "this graph was made in a CommandBuffer's block, which has used it or run again since. Call "
            "backward() once, inside the block."
        )


def _outdate(steps: Iterable[Step]) -> None:
    for step in steps:
        step.release()
        step.values, step.needs_result = {"outdated": _Outdated(RELEASED)}, False


def before_backward(steps: list[Step]) -> None:
    """Copy what was saved before the block began, since runs must not see later writes to it."""
    if active := recording.current():
        with lock:  # the sooner a run waits, the more of it overlaps with what the program does next
            checkpoint(active)
        with recording.acting_for(None):
            for step in steps:
                for saved in step.saved() if step.serial < active.first_step else ():
                    if (watcher := saved.view.storage.tape) is not None:
                        watcher.preserve()


def before_adding(owner: TensorBuffer) -> None:
    """Note that `backward` is about to add to an array's gradient."""
    note_gradient_use(owner, "add")


def after_backward() -> None:
    """A gradient that began as None took no addition. Make up for that, in each run that it does not."""
    if active := recording.current():
        uses = [use for use in active.gradients.values() if use.kind == "add" and use.found is None]
        if uses := [use for use in uses if use.first is None and use.left is not None]:
            for use in uses:
                use.first = use.left
            with lock:
                compute_all([use.first._view.storage for use in uses])
            active.steps.append(partial(_add_earlier, uses))


def _add_earlier(uses: list[GradientUse]) -> None:
    for use in uses:
        if use.earlier is not None:
            with no_grad():
                np.add(use.earlier, use.first, out=use.first)
            use.earlier = None


class ReplayedGradients:
    """Made as a block ends, before its pending values are computed."""

    def __init__(self, recorded: Recording) -> None:
        self.uses: list[GradientUse] = [use for use in recorded.gradients.values() if use.owner() is not None]
        made, spent = set[Step](), set[Step]()
        for storage in (*recorded.born, *recorded.used):
            watcher: Any = storage.tape
            if watcher is not None and watcher.step is not None:
                spent.update(*(each.steps for each, _ in watcher.spent or ()))
                if watcher.step not in made:
                    made.update(ancestors(watcher.step))
        made = {step for step in made if step.name is not None and step.serial >= recorded.first_step}
        _outdate(made & spent)  # so that no run computes values that were only saved
        self._steps = weakref.WeakSet(made - spent)

    def before_run(self) -> None:
        changed = [
            (use, now)
            for use in self.uses
            if use.kind != "set"
            and (owner := use.owner()) is not None
            and (now := owner._grad) is not use.found
        ]
        if any(use.found is None and use.kind == "read" for use, _ in changed):
            raise ReplayError(
                "this CommandBuffer's block found an array's grad to be None, and now it is not. Record it "
                "again now that the gradient exists, or call zero_grad() before each run."
            )
        for use, now in changed:
            with no_grad():
                if use.found is None:
                    use.earlier = None if now is None else now.copy()
                else:
                    use.found[...] = 0 if now is None else now
        if self._steps is not None:
            _outdate(list(self._steps))
            self._steps = None  # type: ignore[assignment]

    def after_run(self) -> None:
        for use in self.uses:
            if (owner := use.owner()) is not None:
                owner._grad = use.left

    def after_stop(self, reached: Gradients) -> None:
        """Bind each `grad` as it was at the checkpoint where a run stopped."""
        for use in self.uses:
            if (owner := use.owner()) is not None:
                owner._grad = reached.get(owner.id, use.found) if use.earlier is None else use.earlier
            use.earlier = None
