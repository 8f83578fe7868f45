"""Amounts of memory: how large they can be, and how people write them."""

import math
import numbers
import re
import sys
from typing import Any

#: The entries in a cache of what follows from shapes and dtypes: far more than any loop body has.
CACHE_SIZE = 4096
#: NumPy's own limit on axes.
MAX_DIMS = 64

_SIZE = re.compile(r"(\d[\d_]*(?:\.\d+)?(?:e\d{1,2})?) *(?:([kmgt])(i?))?b?", re.IGNORECASE)


def check_countable(nbytes: int) -> None:
    """Raise ValueError, as NumPy does, for an array whose size in bytes overflows an address."""
    if nbytes > sys.maxsize:
        raise ValueError(f"array is too big: {nbytes:,} bytes is more than the possible {sys.maxsize:,}")


def as_bytes(value: Any, name: str) -> int:
    """A positive number of bytes, from a number or from text such as "512MB" or "2 GiB"."""
    nbytes = value
    if isinstance(value, str) and (match := _SIZE.fullmatch(value.strip())):
        number, prefix, binary = match.groups("")
        power = " kmgt".index(prefix.lower())
        nbytes = float(number.replace("_", "")) * (1024 if binary else 1000) ** power
    if isinstance(nbytes, numbers.Real) and not isinstance(nbytes, bool) and 1 <= float(nbytes) < math.inf:
        return int(float(nbytes))
    raise ValueError(
        f"{name} cannot be {value!r}: expected a number of bytes above 0, or a size like '512MB' or '2 GiB'"
    )
