"""Small pieces of array code that many gradient rules share."""

from typing import Any

import numpy as np

from gputensor.functions.gradients.rules import is_tracked


def conj(x: Any) -> Any:
    """The complex conjugate. A real value is returned as it is, which adds no step to a formula."""
    return np.conjugate(x) if x.dtype.kind == "c" else x


def adjoint(matrices: Any) -> Any:
    """The conjugate transpose of each of a stack of matrices."""
    return conj(matrices).mT


def nonzero(x: Any) -> Any:
    """A divisor with 1 in place of 0, for a quotient that is to be 0 there."""
    return np.where(x == 0, 1, x)


def flat_at_zero(x: Any) -> Any:
    """The same values, but no gradient passes those that are 0: their root then has none, not NaN."""
    return np.where(x == 0, 0, x) if is_tracked(x) else x


def untracked(x: Any) -> Any:
    """An array that is only being inspected, such as to check an argument."""
    return x.detach() if is_tracked(x) else x
