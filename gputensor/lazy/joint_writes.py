"""Several writes in one launch, as when an optimiser updates a parameter and its moments."""

from collections.abc import Sequence

from gputensor.backends.base import Backend
from gputensor.backends.host import HOST
from gputensor.core.formula import Formula
from gputensor.core.storage import View
from gputensor.lazy.doubles import is_double
from gputensor.lazy.evaluate import compute, launch, prepare, snapshot
from gputensor.lazy.fusion import Fusion
from gputensor.lazy.pending import lock
from gputensor.lazy.placement import HOST_DEVICE, localize
from gputensor.lazy.residence import place
from gputensor.lazy.writes import before_write, conflicts, store


def _formula(backend: Backend, targets: Sequence[View], values: Sequence[View]) -> Formula:
    def attempt() -> Fusion:
        fusion = Fusion(targets[0].shape)
        for target, value in zip(targets, values, strict=True):
            fusion.add(value, target.dtype)
        return fusion

    return prepare(backend, attempt)


def store_together(targets: Sequence[View], values: Sequence[View]) -> None:
    """Write new values, which may be made from any of the targets, to targets of their one shape.

    The targets must not overlap. A value that no array owns fuses into the launch, and is then invalid.
    """
    with lock:
        backend, _ = place((*targets, *values), 0)
        on_host = backend is HOST or any(x.storage.home is HOST_DEVICE for x in targets)
        has_doubles = not backend.has_float64 and any(map(is_double, (*targets, *values)))
        if on_host or has_doubles or not targets[0].size:
            for value in values:
                compute(value.storage)
            for target, value in zip(targets, values, strict=True):
                store(target, value)
            return
        # A loop of these would otherwise send small targets home, only for its next round to fetch them.
        backend.small_streak = 0
        values = [localize(value, backend) for value in values]
        for target in targets:
            before_write(localize(target, backend).storage)
            compute(target.storage)
        formula = _formula(backend, targets, values)
        if any(conflicts(formula, target, False) for target in targets):
            formula = _formula(backend, targets, [snapshot(value, backend) for value in values])
        launch(backend, formula, targets)
