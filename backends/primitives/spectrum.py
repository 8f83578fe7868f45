"""The eigenvalues or singular values of each of a stack of matrices of any size, with their vectors."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.backends.primitives.factorise import DECLINED
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View

#: Which of LAPACK's routines gives the vectors their signs.
#:
#: - "syevd": the lower triangle of a Hermitian matrix. "syevr" is the same, with the signs of that routine.
#: - "gesdd": a matrix with no more columns than rows.
Method = Literal["syevd", "syevr", "gesdd"]


class Signs(NamedTuple):
    """What decides the signs of the vectors."""

    method: Method
    #: Whether LAPACK was given another matrix: the upper triangle of a Hermitian one with its rows and
    #: columns in reverse, or the conjugate transpose of any other.
    is_turned: bool = False
    #: From `deflation_of`.
    deflation: int = 8


@cache
def deflation_of(solve: Callable[[NDArray[Any]], Any], is_singular: bool) -> int:
    """The multiple of the roundoff that a library's `svd` or `eigh` neglects in divide and conquer.

    It is 8 up to LAPACK 3.12, and 64 in later code, as in the `svd` of NumPy 2.5. So this joins the halves of
    a matrix by something between the two, and sees whether a vector then reaches across.
    """
    beside = np.full(25, 1e-3)
    beside[12 + is_singular] = 24 * np.finfo(np.float64).epsneg
    a = np.diag(np.linspace(0.5, 1, 26)) + np.diag(beside, 1)
    return 8 if (solve(a)[2][11, 13] if is_singular else solve(a.T)[1][13, 12]) else 64


@Primitive
def spectrum(backend: Backend, signs: Signs, a: Formula, results: Sequence[View], status: View) -> None:
    """Write the values of each matrix to the first result, and its vectors to any others.

    All have one precision, which is that of the arithmetic, and none is empty. No element of `a` is NaN or
    much above 1, and a matrix's largest is not far below. `status` becomes DECLINED if an
    iteration does not end.

    The results are new, and in C order but for their last two axes, which may be exchanged. The vectors are
    columns: eigenvectors, or U and then V. Its shape says whether U is full.
    """
    matrices, (values, *vectors) = evaluate(a), (each.array() for each in results)
    method, is_turned, _ = signs
    try:
        if method != "gesdd" and not vectors:
            values[...] = np.linalg.eigvalsh(matrices)
        elif method != "gesdd":
            order = slice(None, None, -1 if is_turned else 1)
            found = np.linalg.eigh(matrices[..., order, order], "U" if is_turned else "L")
            values[...], vectors[0][...] = found.eigenvalues, found.eigenvectors[..., order, :]
        elif not vectors:
            values[...] = np.linalg.svdvals(matrices)
        else:
            is_full = vectors[0].shape[-1] == a.shape[-2]
            u, values[...], vh = np.linalg.svd(matrices.conj().mT if is_turned else matrices, is_full)
            vectors[0][...], vectors[1][...] = (vh.conj().mT, u) if is_turned else (u, vh.conj().mT)
    except np.linalg.LinAlgError:
        status.array()[...] = DECLINED
