"""`eigsh`, by Wu and Simon's "Thick-restart Lanczos method for large symmetric eigenvalue problems" (2000).

In exact arithmetic that is ARPACK's implicitly restarted method. The test for convergence, the number of
vectors kept at a restart and the order of the results are ARPACK's (Lehoucq, Sorensen and Yang, 1998).
"""

import inspect
import math
import operator
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse.linalg as theirs

from gputensor.core.dtypes import FLOAT64, real_dtype
from gputensor.core.errors import NoKernel
from gputensor.engine import thrift
from gputensor.scipy._mirroring import Declined, implements
from gputensor.scipy.sparse.linalg._operators import Function, shape_and_dtype
from gputensor.scipy.sparse.linalg._steps import (
    Setting,
    combination,
    cost_of,
    inner,
    norm,
    overlaps,
    read,
)

_PARAMETERS = tuple(inspect.signature(theirs.eigsh).parameters)
_LEAST_BASIS = 20
# A vector that is still shrinking after this many passes of Gram-Schmidt is rounding error.
_MOST_PASSES = 3
# Within this many roundings a vector counts as orthogonal. ARPACK's results are no more so.
_ROUNDINGS = 32
# ARPACK's code for an operator whose products are not finite.
_NO_FACTORISATION = -9999


def _ranking(values: Any, which: str) -> Any:
    """The places of ascending eigenvalues, the most wanted first."""
    if which == "BE":
        places = np.arange(len(values))
        return np.stack([places[::-1], places], 1).ravel()[: len(values)]
    sizes = abs(values) if which[1] == "M" else values
    return np.argsort(-sizes if which[0] == "L" else sizes, kind="stable")


class _Lanczos:
    """An orthonormal `basis`, and the operator's `projection` on it, of which the upper triangle is kept."""

    def __init__(self, setting: Setting, multiply: Function, start: Any, length: int, random: Any) -> None:
        self._setting, self._multiply, self._random, self.length = setting, multiply, random, length
        self.basis = setting.empty(length + 1, start.size)
        self.projection = np.zeros((length + 1, length + 1))
        self.basis[0], self._kept = start, 0
        # A vector that is orthogonal already needs no second pass over the basis.
        self._negligible = float(_ROUNDINGS * np.finfo(setting.dtype).eps) ** 2

    def _orthonormalise(self, count: int) -> tuple[float, float]:
        """Take the first `count` vectors out of the next, and scale it. Each pass waits once.

        Returns its part along the last of them, and the length that it had left: 0 if they span it.
        """
        vector, part = self.basis[count], 0.0
        for _ in range(_MOST_PASSES):
            weights = overlaps(self.basis[: count + 1], vector)
            found = read(weights)
            square, inside = float(found[-1].real), float(np.vdot(found[:-1], found[:-1]).real)
            if not math.isfinite(square):
                raise theirs.ArpackError(_NO_FACTORISATION)
            part += found[-2].real
            # Daniel, Gragg, Kaufman and Stewart's test: if little is taken out, what is left is orthogonal.
            length = math.sqrt(square - inside) if square > 2 * inside else 0.0
            if length and inside <= square * self._negligible:
                vector *= 1 / length
            else:
                vector[...] = (vector - combination(weights[:-1], self.basis[:count])) * (1 / (length or 1))
            if length:
                break
        return part, length

    def fill(self) -> None:
        """Extend the basis to its full length."""
        basis, projection, size = self.basis, self.projection, self.basis.shape[1]
        for j in range(self._kept, self.length):
            image, diagonal = self._multiply(last := basis[j]), None
            if j > self._kept:  # the recurrence takes out nearly everything, so that one full pass is enough
                image = image - float(projection[j - 1, j]) * basis[j - 1]
                image = image - (diagonal := inner(last, image)) * last
            basis[j + 1] = image
            part, length = self._orthonormalise(j + 1)
            projection[j, j : j + 2] = part + (0 if diagonal is None else read(diagonal)[0].real), length
            while not length and j + 1 < size:  # the space is invariant, so go on from outside it
                basis[j + 1] = self._setting.vector(self._random.uniform(-1.0, 1.0, size))
                _, length = self._orthonormalise(j + 1)

    def ritz_pairs(self) -> tuple[Any, Any, Any]:
        """The projection's eigenvalues and vectors, and the residual of each with its sign."""
        values, vectors = scipy.linalg.eigh(self.projection[:-1, :-1], lower=False, driver="ev")
        return values, vectors, self.projection[-2, -1] * vectors[-1]

    def vectors(self, weights: Any) -> Any:
        """The combinations of the basis that the columns of `weights` describe, as rows."""
        return np.ascontiguousarray(weights.T, self._setting.dtype) @ self.basis[:-1]

    def restart(self, values: Any, vectors: Any, residuals: Any) -> None:
        """Keep these Ritz pairs, and the last vector."""
        self._kept = kept = len(values)
        self.basis[:kept] = self.vectors(vectors)
        self.basis[kept] = self.basis[-1]
        self.projection[...] = 0
        self.projection[:kept, : kept + 1] = np.column_stack([np.diag(values), residuals])


def _count_to_keep(wanted: int, converged: int, length: int) -> int:
    count = wanted + min(converged, (length - wanted) // 2)
    return count if count > 1 else length // 2 if length >= 6 else min(2, length - 1)


def _needs_arpacks_steps(A: Any, v0: Any, return_eigenvectors: Any, rng: Any) -> bool:
    """Whether only those give a script what it is used to: signs that its start fixes, or a complex order."""
    return bool(
        np.dtype(A.dtype).kind == "c" or (return_eigenvectors and (v0 is not None or rng is not None))
    )


def _cost(*args: Any, **kwargs: Any) -> float:
    given = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
    A, v0, rng = map(given.get, ("A", "v0", "rng"))
    if thrift.is_in_force() and (
        any(given.get(name) is not None for name in ("M", "sigma"))
        or _needs_arpacks_steps(A, v0, given.get("return_eigenvectors", True), rng)
    ):
        return 0
    return cost_of(A, max(2 * given.get("k", 6) + 1, _LEAST_BASIS), 1, None)


@implements(theirs.eigsh, cost=_cost, compiles=10)
def eigsh(
    A: Any,
    k: Any = 6,
    M: Any = None,
    sigma: Any = None,
    which: Any = "LM",
    v0: Any = None,
    ncv: Any = None,
    maxiter: Any = None,
    tol: Any = 0,
    return_eigenvectors: Any = True,
    Minv: Any = None,
    OPinv: Any = None,
    mode: Any = "normal",
    rng: Any = None,
) -> Any:
    """`k` eigenvalues of a Hermitian operator, with their vectors. Each product is followed by one wait."""
    (size, width), dtype = shape_and_dtype(A)
    is_complex, k = dtype.kind == "c", operator.index(k)
    length = min(max(2 * k + 1, _LEAST_BASIS) if ncv is None else ncv, size)
    limit = 10 * size if maxiter is None else int(maxiter)
    if any(each is not None for each in (M, sigma, Minv, OPinv)) or mode != "normal":
        raise NoKernel
    if (
        size != width
        or not 0 < k < length - is_complex
        or limit < 1
        or (v0 is not None and np.shape(v0) != (size,))
    ):
        raise NoKernel
    if which not in ("LM", "SM", "LA", "SA", "BE") or (which == "BE" and (is_complex or k == 1)):
        raise NoKernel
    setting = Setting([A], [v0], dtype if dtype.char in "fdFD" else FLOAT64)
    keeps_arpack = setting.is_for_numpy_program() and _needs_arpacks_steps(A, v0, return_eigenvectors, rng)
    if keeps_arpack or setting.is_for_scipy():
        return Declined.SMALL
    random = np.random.default_rng(0 if rng is None else rng)
    start = setting.vector(random.uniform(-1.0, 1.0, size) if v0 is None else v0)
    if not (scale := norm(start)) > 0:
        raise NoKernel
    process = _Lanczos(setting, setting.action(A).forward, start / scale, length, random)
    rounding = float(np.finfo(setting.dtype).epsneg)
    for cycle in range(limit + 1):
        process.fill()
        values, vectors, residuals = process.ritz_pairs()
        ranking = _ranking(values, which)
        goals = (tol if tol > 0 else rounding) * np.maximum(abs(values), rounding ** (2 / 3))
        found = [place for place in ranking[:k] if abs(residuals[place]) <= goals[place]]
        if len(found) == k or cycle == limit:
            break
        kept = np.sort(ranking[: _count_to_keep(k, len(found), length)])
        process.restart(values[kept], vectors[:, kept], residuals[kept])
    if not is_complex:
        found = sorted(found) if return_eigenvectors or which == "BE" or len(found) < k else found[::-1]
    values = values[found].astype(real_dtype(setting.dtype))
    if len(found) < k:
        message = f"No convergence ({limit + 1} iterations, {len(found)}/{k} eigenvectors converged)"
        raise theirs.ArpackNoConvergence(message, values, process.vectors(vectors[:, found]).T.download())
    values = setting.vector(values, values.dtype)
    return (values, process.vectors(vectors[:, found]).T.copy()) if return_eigenvectors else values
