"""Sums of exponentials over the outer sum of two arrays, term by term, for only those results that need it.

Matrix products of the two arrays' exponentials are far faster, but every term of one can underflow.
"""

import math
from collections.abc import Sequence

import numpy as np

from gputensor.backends.base import Backend, Primitive
from gputensor.engine.storage import View

# How many terms NumPy holds at once.
_BLOCK_TERMS = 1 << 18


@Primitive
@np.errstate(all="ignore")
def fold_exponentials(backend: Backend, terms: Sequence[View], wanted: View, out: View) -> None:
    """Fold the trailing axes of `terms` into `out` where `wanted` is true, and fill the rest with 0.

    With the terms x and y, it is the maximum of `x + y`. With x, y, shift, weight, value and centre, it is
    the sum of `exp(x + y - shift) * weight * (value - centre)`. The terms have one shape, and are all float32
    or all float64. `out` is C-contiguous, and has at least one axis. Nothing is empty.
    """
    out.array()[...] = 0
    found = np.flatnonzero(wanted.array())
    step = max(_BLOCK_TERMS // math.prod(terms[0].shape[len(out.shape) :]), 1)
    for start in range(0, len(found), step):
        index = np.unravel_index(found[start : start + step], out.shape)
        x, y, *rest = (term.array()[index].reshape(len(index[0]), -1) for term in terms)
        if rest:
            shift, weight, value, centre = rest
            out.array()[index] = (np.exp(x + y - shift) * weight * (value - centre)).sum(axis=1)
        else:
            out.array()[index] = (x + y).max(axis=1)
