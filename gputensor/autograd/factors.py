"""The gradients of QR, Hermitian eigenvectors and singular vectors, and of their values.

See Townsend, "Differentiating the singular value decomposition" (2016), and Liao, Liu, Wang and Xiang,
"Differentiable programming tensor networks" (2019). Each rule takes the factors, and then their gradients.

Some parts of a factorisation are arbitrary: the basis for a repeated value, the phase of a complex vector,
and the columns that only complete a basis. A loss that uses any of those raises.
"""

import math
from functools import reduce
from typing import Any

import numpy as np

from gputensor.autograd.algebra import adjoint, hermitian_from_lower, lower_gradient, untracked
from gputensor.autograd.rules import is_tracked
from gputensor.core.errors import GradientError

# Values that are equal come out within this many ulp of the largest. LAPACK's own part of that, which is in
# double precision, grows with the root of their number.
_ROUNDING = 16


def _refuse(where: Any, message: str) -> None:
    if np.any(where):
        raise GradientError(message)


def _resolution(values: Any) -> Any:
    """For each row of values, the difference that rounding alone can make."""
    ulp = max(float(np.finfo(values.dtype).eps), math.ulp(1) * math.sqrt(values.shape[-1]))
    return _ROUNDING * ulp * np.max(abs(untracked(values)), -1, keepdims=True)


def _ties(values: Any) -> Any:
    """Whether value i may be equal to value j, but for rounding."""
    values = untracked(values)
    return abs(values[..., None] - values[..., None, :]) <= _resolution(values)[..., None]


def _is_used(factor: Any, *gradients: Any) -> Any:
    """Whether each column of these gradients counts. For a second derivative even zeros do, as they vary."""
    uses = (np.any(untracked(g) != 0, axis=-2) for g in gradients)
    return reduce(np.logical_or, uses, is_tracked(factor))


def _over_gaps(name: str, numerators: Any, values: Any, is_used: Any) -> Any:
    """Element (i, j) over value j less value i, with zeros on the diagonal."""
    ties = _ties(values)
    _refuse(
        is_used & (np.sum(ties, axis=-1) > 1),
        f"{name} has no gradient here: the result depends on a value that is repeated, whose vectors are not "
        "unique. If only the values matter, use eigvalsh or svdvals, which have a first derivative there.",
    )
    return np.where(ties, 0, numerators / np.where(ties, 1, values[..., None, :] - values[..., None]))


def _check_phases(name: str, overlaps: Any, *gradients: Any) -> None:
    """`overlaps` is V^H gV. The imaginary part of its diagonal is the slope along each vector's phase."""
    if overlaps.dtype.kind == "c":
        slopes = abs(np.linalg.diagonal(untracked(overlaps)).imag)
        scale = sum(np.linalg.matrix_norm(untracked(g), keepdims=True)[..., 0] for g in gradients)
        _refuse(
            slopes > np.sqrt(np.finfo(slopes.dtype).eps) * scale,
            f"{name} has no gradient here: the result depends on the phase of a complex vector, which is "
            "arbitrary. Use the vectors so that phases cancel, as in v @ v.conj().T or abs(v).",
        )


def _leading(name: str, factor: Any, g: Any, count: int) -> tuple[Any, Any]:
    """The first columns of a full factor and of its gradient."""
    if factor.shape[-1] > count:
        _refuse(
            untracked(g)[..., count:] != 0,
            f"{name} has no gradient here: the result depends on the vectors that complete a basis, which "
            "are not unique. Ask for the reduced factorisation.",
        )
    return factor[..., :count], g[..., :count]


def _diagonal(values: Any) -> Any:
    return np.where(np.eye(values.shape[-1], dtype=bool), values[..., None, :], 0)


def _shared(values: Any, g: Any) -> Any:
    """Equal values share their gradients evenly, as equal maxima do. The choice of vectors then cancels."""
    if is_tracked(values):
        is_repeated = np.sum(_ties(values), axis=-1) > 1
        _refuse(is_repeated, "a repeated eigenvalue or singular value has no second derivative.")
    is_equal = values[..., None] == values[..., None, :]
    return np.sum(np.where(is_equal, g[..., None, :], 0), -1) / np.sum(is_equal, -1, g.dtype)


def of_eigh(w: Any, v: Any, gw: Any, gv: Any) -> Any:
    """For the lower triangle, which is all that was read."""
    overlaps = adjoint(v) @ gv
    _check_phases("eigh", overlaps, gv)
    turns = _over_gaps("eigh", (overlaps - adjoint(overlaps)) / 2, w, _is_used(v, gv, gw[..., None, :]))
    return lower_gradient(v @ (turns + _diagonal(gw)) @ adjoint(v))


def of_eigvalsh(a: Any, g: Any) -> Any:
    w, v = np.linalg.eigh(a)
    return lower_gradient(v * _shared(w, g)[..., None, :] @ adjoint(v))


def of_svd(u: Any, s: Any, vh: Any, gu: Any, gs: Any, gvh: Any) -> Any:
    k = s.shape[-1]
    (u, gu), (v, gv) = _leading("svd", u, gu, k), _leading("svd", adjoint(vh), adjoint(gvh), k)
    is_used, is_zero = _is_used(u, gu, gv, gs[..., None, :]), untracked(s) <= _resolution(s)
    _refuse(
        is_used & is_zero,
        "svd has no gradient here: the result depends on a singular value of zero, whose vectors are not "
        "unique. Leave those out, or use svdvals or pinv, which have a first derivative there.",
    )
    left, right = adjoint(u) @ gu, adjoint(v) @ gv
    _check_phases("svd", left + right, gu, gv)
    divisors = np.where(is_zero, 1, s)[..., None, :]
    together, opposed = ((each - adjoint(each)) / 2 for each in (left + right, left - right))
    sums = np.where(is_zero[..., None] & is_zero[..., None, :], 1, s[..., None] + s[..., None, :])
    core = _over_gaps("svd", together, s, is_used) + opposed / sums + _diagonal(gs)
    gradient = u @ core @ adjoint(v)
    if u.shape[-2] > k:  # the vectors can also turn out of the space that they span
        return gradient + (gu - u @ left) / divisors @ adjoint(v)
    return gradient + u / divisors @ adjoint(gv - v @ right) if v.shape[-2] > k else gradient


def of_svdvals(a: Any, g: Any) -> Any:
    """A value of zero has a gradient of zero, as for `abs`."""
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    if is_tracked(s):
        _refuse(untracked(s) <= _resolution(s), "a singular value of zero has no second derivative.")
    return u * np.where(s == 0, 0, _shared(s, g))[..., None, :] @ vh


def of_qr(q: Any, r: Any, gq: Any, gr: Any) -> Any:
    k = min(q.shape[-2], r.shape[-1])
    (q, gq), r, gr = _leading("qr", q, gq, k), r[..., :k, :], gr[..., :k, :]
    square, sizes = r[..., :k], abs(untracked(r)[..., :k])
    _refuse(
        np.linalg.diagonal(sizes) <= _resolution(sizes.mT)[..., 0],
        "qr has no gradient here: a column depends on those before it, so the factors are not unique.",
    )
    if r.shape[-1] > k:  # the further columns of R are Q^H times those of the matrix
        gq = gq + q @ (r[..., k:] @ adjoint(gr[..., k:]))
    middle = hermitian_from_lower(square @ adjoint(gr[..., :k]) - adjoint(gq) @ q)
    first = adjoint(np.linalg.solve(square, adjoint(gq + q @ middle)))
    return np.concatenate([first, q @ gr[..., k:]], axis=-1) if r.shape[-1] > k else first
