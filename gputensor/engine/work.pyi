from collections.abc import Sequence
from types import TracebackType
from typing import Self, final

from gputensor.backends.base import Backend
from gputensor.core.dtypes import DType
from gputensor.engine.aliases import Home, Operand
from gputensor.engine.formula import Formula
from gputensor.engine.layout import Layout
from gputensor.engine.storage import View

@final
class Work:
    def __new__(
        cls,
        *operands: Operand | None,
        size: int = 0,
        home: Home = ...,
        dtype: DType | None = None,
        writes: View | None = None,
    ) -> Self: ...
    @property
    def backend(self) -> Backend: ...
    def __enter__(self) -> Self: ...
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None: ...
    def empty(
        self, shape: Sequence[int] | Layout, dtype: DType, order: Sequence[int] | None = None
    ) -> View: ...
    def target(self, view: View) -> View: ...
    def fused(self, view: View, absorbs: bool = True) -> Formula: ...
    def computed(self, view: View) -> View: ...
    def contiguous(self, view: View) -> View: ...
