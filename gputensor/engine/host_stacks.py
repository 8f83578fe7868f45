"""LAPACK on a stack of matrices, on several cores.

NumPy takes the matrices in turn, and each is too small for BLAS's own threads to gain on. So here every
thread takes pieces of the stack until none is left, and BLAS is kept to one thread meanwhile: otherwise the
callers queue for its threads, and gain nothing. Which thread takes a matrix changes no bit.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import copy_context
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputensor.core import blas
from gputensor.core.cores import cores_to_use
from gputensor.core.threads import run_together

Arrays = Sequence[NDArray[Any]]
#: Takes operands, and results to write to.
Writer = Callable[[Arrays, Arrays], None]

# The elements that repay starting a thread. The functions that only eliminate are far briefer than the rest.
_SHARE = 1 << 14
_BRIEF_SHARES = {"cholesky": 1 << 18, **dict.fromkeys(("det", "inv", "slogdet", "solve"), 1 << 17)}
# OpenBLAS takes a lock for each elimination. With fewer rows than this, threads lose by contending for it.
_LEAST_BRIEF_SIDE = 16
# The elements in a piece. Its results are still in the cache when they are copied to their place.
_PIECE = 1 << 16
# NumPy keeps the GIL through a call that has up to 500 results, so a piece must have more.
_HELD_SIZE = 512
_MOST_THREADS = 16
# On larger matrices BLAS's threads gain as much, and need the working memory of only one matrix.
_MAX_SIZE = 512 * 512
# Up to this many rows and columns, LAPACK does not call on BLAS's threads.
_UNTHREADED_SIDE = 25


def threads_for(name: str, shape: tuple[int, ...]) -> int:
    """How many threads should share a stack of this shape, in the function of `np.linalg` with this name."""
    *batch, m, n = shape
    shares = math.prod(shape) // _BRIEF_SHARES.get(name, _SHARE)
    if not batch or shares < 2 or m * n > _MAX_SIZE or (name in _BRIEF_SHARES and n < _LEAST_BRIEF_SIDE):
        return 1
    # A program that calls from threads of its own has shared the cores out already.
    if threading.current_thread() is not threading.main_thread():
        return 1
    if blas.has_thread_control():
        allowed = blas.thread_count()
    else:
        allowed = _MOST_THREADS if max(m, n) <= _UNTHREADED_SIDE else 1
    return max(min(allowed, cores_to_use(), _MOST_THREADS, shares, max(batch) // 2), 1)


def as_tuple(returned: Any) -> tuple[Any, ...]:
    return returned if isinstance(returned, tuple) else (returned,)


def copying(function: Callable[..., Any]) -> Writer:
    """The writer for a function that returns its results."""

    def write(stacks: Arrays, results: Arrays) -> None:
        for result, values in zip(results, as_tuple(function(*stacks)), strict=True):
            result[...] = values

    return write


def _blas_held() -> AbstractContextManager[None]:
    return blas.single_threaded() if blas.has_thread_control() else nullcontext()


def fill(write: Writer, stacks: Arrays, results: Arrays, threads: int) -> None:
    """`write(stacks, results)`, in pieces. All have the batch axes of the first stack."""
    shape = stacks[0].shape
    most = sum(each.size for each in results) // _HELD_SIZE
    threads = max(min(threads, most), 1)
    # One thread gains from pieces too, since NumPy's temporaries are then only a piece's.
    if len(shape) == 2 or (threads == 1 and min(stacks[0].size // _PIECE, most) < 2):
        return write(stacks, results)
    axis = max(range(len(shape) - 2), key=shape.__getitem__)
    length = shape[axis]
    count = min(max(min(stacks[0].size // _PIECE, most) // threads, 1) * threads, length)
    before = [slice(None)] * axis
    pieces = deque((*before, slice(length * k // count, length * (k + 1) // count)) for k in range(count))

    def next_piece() -> Any:
        with suppress(IndexError):
            return pieces.popleft()

    def work() -> None:
        try:
            for piece in iter(next_piece, None):
                write([each[piece] for each in stacks], [each[piece] for each in results])
        finally:  # after an error or Ctrl-C, the other threads stop too
            pieces.clear()

    with _blas_held() if threads > 1 else nullcontext():
        run_together([partial(copy_context().run, work) for _ in range(threads)])


def mapped(name: str, function: Callable[..., Any], *stacks: NDArray[Any]) -> Any:
    """`function(*stacks)`, for one that gives arrays of the same shapes for every matrix."""
    if (threads := threads_for(name, stacks[0].shape)) == 1:
        return function(*stacks)
    batch = stacks[0].shape[:-2]
    with _blas_held():  # or its threads, once woken, would spin beside ours
        first = function(*(each[(slice(1),) * len(batch)] for each in stacks))
    results = [np.empty(batch + each.shape[len(batch) :], each.dtype) for each in as_tuple(first)]
    fill(copying(function), stacks, results, threads)
    return getattr(first, "_make", tuple)(results) if isinstance(first, tuple) else results[0]


def by_matrices(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call a function of `np.linalg`, on several cores if it is given plain stacks and plain options."""
    count = 2 if function.__name__ == "solve" else 1
    stacks, rest = args[:count], args[count:]
    is_plain = len(stacks) == count and all(
        type(each) is np.ndarray
        and each.ndim > 2
        and each.flags.c_contiguous
        and each.dtype.kind in "iufc"
        and each.shape[:-2] == stacks[0].shape[:-2]
        for each in stacks
    )
    # An array of tolerances would have to be cut up too. Other modes of `qr` warn, or give a transpose.
    if not is_plain or not all(
        each in ("L", "U", "reduced", "complete", "r", "fro", "nuc")
        if type(each) is str
        else type(each) in (bool, int, float, type(None))
        for each in (*rest, *options.values())
    ):
        return function(*args, **options)
    return mapped(function.__name__, lambda *pieces: function(*pieces, *rest, **options), *stacks)
