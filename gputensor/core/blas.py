"""Reaching the OpenBLAS in NumPy's wheels, for what NumPy's own interface does not offer.

A NumPy that is built on another library has none of these symbols, and each caller then does without.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from numpy.linalg import _umath_linalg


@cache
def _symbol(name: str) -> Any:
    """A search from NumPy's extension goes on into the libraries that it links to, except on Windows."""
    try:
        # The suffix says that integers have 64 bits.
        return getattr(ctypes.CDLL(_umath_linalg.__file__), f"scipy_{name}64_", None)
    except OSError:
        return None


def routine(name: str) -> Any:
    """One of LAPACK's Fortran routines, such as "dpotrf", or None."""
    return _symbol(f"{name}_")


def has_thread_control() -> bool:
    return _symbol("openblas_set_num_threads") is not None


def thread_count() -> int:
    """The threads that BLAS may use, which the user may have limited. It needs `has_thread_control`."""
    return int(_symbol("openblas_get_num_threads")())


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep each BLAS call of the whole process in the thread that makes it."""
    before, set_count = thread_count(), _symbol("openblas_set_num_threads")
    try:
        set_count(1)
        yield
    finally:
        set_count(before)
