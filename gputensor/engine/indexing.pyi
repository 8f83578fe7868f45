from types import EllipsisType
from typing import Any, SupportsIndex

from numpy.typing import NDArray

from gputensor.engine.storage import View

def basic_view(view: View, key: tuple[SupportsIndex | slice | EllipsisType | None, ...]) -> View: ...
def assign_in_numpy(array: NDArray[Any], key: object, value: object) -> None: ...
