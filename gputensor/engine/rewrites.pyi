from collections.abc import Sequence

from gputensor.core.dtypes import DType
from gputensor.engine.aliases import Shape
from gputensor.engine.storage import View

def canvas(shape: Shape, dtype: DType, order: Shape | None, pieces: Sequence[View]) -> View: ...
