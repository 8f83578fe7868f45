"""The eigenvalues or singular values of each of a stack of matrices of any size, with their vectors."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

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


@Primitive
def spectrum(
    backend: Backend, method: Method, is_turned: bool, a: Formula, results: Sequence[View], status: View
) -> None:
    """Write the values of each matrix to the first result, and its vectors to any others.

    All have one precision, which is that of the arithmetic, and none is empty. No element of `a` is NaN or
    much above 1, and a matrix's largest is not far below. `status` is as for `factorise`.

    The results are new, and in C order but for their last two axes, which may be exchanged. The vectors are
    columns: eigenvectors, or U and then V. Its shape says whether U is full.

    `is_turned` says that LAPACK was given another matrix, whose signs are wanted: the upper triangle of a
    Hermitian one with its rows and columns in reverse, or the conjugate transpose of any other.
    """
    matrices, (values, *vectors) = evaluate(a), (each.array() for each in results)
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
