"""Sorting rows, and searching a sorted one. The order is NumPy's: NaN is last, and -0.0 equals 0.0."""

import numpy as np

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View


@Primitive
def sort(backend: Backend, source: Formula, target: View) -> None:
    """Sort real values along the last axis, into a new C-contiguous target of the same shape and dtype.

    Equal values that differ in their bits, which are zeros and NaNs, may come in any order.
    """
    target.array()[...] = np.sort(evaluate(source))


@Primitive
def argsort(backend: Backend, source: Formula, target: View) -> None:
    """The stable order of real values along the last axis, into a new C-contiguous int64 target."""
    target.array()[...] = np.argsort(evaluate(source), kind="stable")


@Primitive
def search(backend: Backend, table: View, needles: Formula, target: View, right: bool) -> None:
    """Count the entries of `table` that sort before each needle, and with `right` those that equal it too.

    The table is sorted, contiguous, not empty and of the needles' dtype. The target is C-contiguous int64.
    """
    target.array()[...] = np.searchsorted(table.array(), evaluate(needles), "right" if right else "left")
