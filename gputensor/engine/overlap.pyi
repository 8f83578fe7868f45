from typing import Final

from gputensor.engine.storage import View

CACHE_SIZE: Final[int]

def overlaps(a: View, b: View, max_work: int = ...) -> bool: ...
def coincide(a: View, b: View) -> bool: ...
