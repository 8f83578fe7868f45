"""How divide and conquer cuts up a tridiagonal or bidiagonal matrix. `spectrum/tree.cl` explains the words.

The cuts are those of LAPACK's xSTEDC and xBDSDC, since they bear on the signs of the vectors.
"""

from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

#: The most rows that LAPACK does not divide.
LEAF = 25
_CACHE_SIZE = 64

#: For each matrix, the rows other than the first at which a block starts.
Splits = tuple[tuple[int, ...], ...]
#: A matrix; a piece's start, middle and stop; and the start and stop of its block.
_Entry = tuple[int, int, int, int, int, int]


class Level(NamedTuple):
    """The pieces of one launch, which are together in the table."""

    first: int
    pieces: int
    #: The most rows in one of them.
    size: int


class Tree(NamedTuple):
    table: NDArray[np.int32]
    #: The leaves that lie under an even number of merges, and under an odd number.
    leaves: tuple[Level, Level]
    #: The pieces that are merged, from whole blocks down.
    merges: list[Level]


def splits_of(bands: NDArray[Any], is_singular: bool) -> Splits:
    """Where an element beside the diagonal is negligible."""
    roundoff, sizes = np.finfo(bands.dtype).epsneg, abs(bands[:, :-1])
    diagonal, beside = sizes[:, ::2], sizes[:, 1::2]
    with np.errstate(under="ignore"):
        if is_singular:
            is_split = (beside < 0.9 * roundoff * sizes.max(axis=1, keepdims=True)) | (beside == 0)
        else:
            is_split = beside <= roundoff * np.sqrt(diagonal[:, :-1]) * np.sqrt(diagonal[:, 1:])
    return tuple(tuple((np.flatnonzero(each) + 1).tolist()) for each in is_split)


def _depth(size: int, is_singular: bool) -> int:
    """How often a block is halved."""
    return (size // (LEAF + 1) if is_singular else (size - 1) // LEAF).bit_length()


@lru_cache(_CACHE_SIZE)
def tree_of(n: int, splits: Splits, is_singular: bool) -> Tree:
    """The pieces of matrices of `n` rows."""
    lists: list[list[_Entry]] = [[] for _ in range(2 + _depth(n, is_singular))]
    for matrix, starts in enumerate(splits):
        for block in pairwise((0, *starts, n)):
            pieces, depth = [block], _depth(block[1] - block[0], is_singular)
            for merges in lists[2 : 2 + depth]:
                cuts = [(start, (start + stop) // 2, stop) for start, stop in pieces]
                merges += [(matrix, *cut, *block) for cut in cuts]
                pieces = [x for start, at, stop in cuts for x in ((start, at), (at + is_singular, stop))]
            lists[depth % 2] += [(matrix, start, start, stop, *block) for start, stop in pieces]
    levels, first = [], 0
    for entries in lists:
        levels.append(Level(first, len(entries), max((each[3] - each[1] for each in entries), default=0)))
        first += len(entries)
    table = np.array([each for entries in lists for each in entries], np.int32).ravel()
    return Tree(table, (levels[0], levels[1]), [level for level in levels[2:] if level.pieces])
