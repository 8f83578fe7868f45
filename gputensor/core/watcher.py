"""What the lazy layer tells the tape, which sits above it, about a storage that the tape watches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from gputensor.core.node import Operand
    from gputensor.core.operation import Loop
    from gputensor.core.reduction import Reduction
    from gputensor.core.storage import View


class Watcher(Protocol):
    """An operation is reported once, to the watcher of any one of its operands."""

    #: The `tape.steps.Step` that made the storage's values, if their gradient is wanted.
    step: Any

    def is_tracked(self) -> bool:
        """Whether an operation on the storage, now and in this thread, must record its gradient."""

    def refuse(self, what: str) -> None:
        """Raise if it is tracked: its values are going where no gradient can follow."""

    def preserve(self) -> None:
        """Copy the values that are saved for gradients, since the storage may change unseen."""

    def before_write(self) -> None:
        """The storage is about to change."""

    def owned_by(self, tensor: Any) -> None:
        """An array has been made over the storage."""

    def applied(self, loop: Loop, operands: Sequence[Operand], result: View) -> None: ...

    def reduced(
        self, reduction: Reduction, source: View, axes: tuple[int, ...], divisor: Any, result: View
    ) -> None: ...

    def gathered(self, table: View, distances: View, result: View) -> None: ...

    def storing(self, target: View, value: Operand) -> None: ...
