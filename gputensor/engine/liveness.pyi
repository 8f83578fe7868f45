from typing import Final

WORTH_A_GATHER: Final[int]
MOST_PENDING: Final[int]

def allow_orphans(nbytes: int) -> int: ...
