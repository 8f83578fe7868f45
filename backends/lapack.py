"""Factorising one large matrix by LAPACK's own routines, in the memory of its results.

NumPy copies a matrix into column order one strided column at a time, and back again, which for Cholesky's
method takes as long as the arithmetic. A matrix in C order is its own transpose in column order, so some of
those copies can go, and the rest are made in blocks that stay in the cache. As in NumPy, the arithmetic is in
double precision. Each function takes an operand of any strides, and results in C order.
"""

import ctypes
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

from gputensor.core import blas
from gputensor.engine.matrix_sizes import gains_by_reducing

Matrix = NDArray[Any]

#: With fewer rows or columns than this, NumPy's copies stay in the cache, and cost less than our calls.
LEAST_SIDE = 384
# The rows that are copied or cleared together.
_BAND = 64
_IS_LOWER = np.tri(_BAND, dtype=bool)
# The reflections that are applied together. LAPACK's own choice, 32, leaves its products too thin.
_BLOCK = 96


def is_available() -> bool:
    return all(
        blas.routine(kind + name)
        for kind in "dz"
        for name in ("potrf", "gesv", "getrf", "getri", "geqrt", "larfb", "gesdd")
    )


def _call(name: str, *arguments: Any, reports: bool = True) -> None:
    """Call a routine as Fortran does: all by reference, and then the length of each string."""
    kind = next(each.dtype.kind for each in arguments if isinstance(each, np.ndarray))
    status = ctypes.c_int64()

    def reference(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return ctypes.c_void_p(value.ctypes.data)
        return value.encode() if isinstance(value, str) else ctypes.byref(ctypes.c_int64(value))

    lengths = [ctypes.c_size_t(1) for each in arguments if isinstance(each, str)]
    last = [ctypes.byref(status)] if reports else []
    blas.routine(("z" if kind == "c" else "d") + name)(*map(reference, arguments), *last, *lengths)
    if status.value:
        raise LinAlgError(f"{name} ended with status {status.value}")


def _double(a: Matrix) -> np.dtype[Any]:
    return np.promote_types(a.dtype, np.float64)


def _working(result: Matrix) -> Matrix:
    """The result itself if it has double precision, and otherwise a matrix like it that has."""
    return result if result.dtype == _double(result) else np.empty(result.shape, _double(result))


def _copy(target: Matrix, source: Matrix) -> Matrix:
    """Copy between matrices that may be stored in different orders."""
    into, of = (target, source) if target.flags.f_contiguous else (target.T, source.T)
    if of.flags.f_contiguous:
        into[...] = of
    else:
        for start in range(0, len(of), _BAND):
            into[start : start + _BAND] = of[start : start + _BAND]
    return target


def _in_columns(a: Matrix) -> Matrix:
    return _copy(np.empty(a.shape, _double(a), "F"), a)


def _copy_lower(target: Matrix, source: Matrix) -> None:
    """`target[...] = np.tril(source)`, without reading most of what it leaves out."""
    for start in range(0, len(target), _BAND):
        rows = slice(start, start + _BAND)
        target[rows, :start], target[rows, start:] = source[rows, :start], 0
        corner = target[rows, rows]
        np.copyto(corner, source[rows, rows], where=_IS_LOWER[: len(corner), : corner.shape[1]])


def _transpose_in_place(a: Matrix) -> None:
    for start in range(0, len(a), _BAND):
        band = slice(start, start + _BAND)
        rows = a[band, start:].copy()
        a[band, band.stop :] = a[band.stop :, band].T
        a[start:, band] = rows.T


def cholesky(a: Matrix, lower: Matrix) -> None:
    """In column order our lower triangle is the upper one of conj(A), whose factor is the transpose of L."""
    n, factor = len(a), _working(lower)
    _copy_lower(factor, a)
    _call("potrf", "U", n, factor, n)
    lower[...] = factor


def inv(a: Matrix, inverse: Matrix) -> None:
    """It eliminates as NumPy does, so the same matrices are found to be singular."""
    n, factors, pivots = len(a), _in_columns(a), np.empty(len(a), np.int64)
    if inverse.dtype == factors.dtype:
        inverse[...] = 0
        np.fill_diagonal(inverse, 1)
        _call("gesv", n, n, factors, n, pivots, inverse, n)
        return _transpose_in_place(inverse)
    # Solving for the identity would take a second matrix in double precision. The result's memory is spare.
    spare = inverse.reshape(-1)[: n * n // 2 * 2].view(factors.dtype)
    _call("getrf", n, n, factors, n, pivots)
    _call("getri", n, factors, n, pivots, spare, len(spare))
    _copy(inverse, factors)


def _reflect(packed: Matrix) -> Matrix:
    """QR in place. The reflections are NumPy's, but a panel is factorised by recursion, in products.

    See Elmroth and Gustavson, "Applying recursion to serial and parallel QR factorization" (2000). Each block
    of reflections is I - V T V^H. V lies below R in `packed`, and T is a part of the result.
    """
    (m, n), block = packed.shape, min(_BLOCK, *packed.shape)
    triangles = np.empty((block, min(m, n)), packed.dtype, "F")
    _call("geqrt", m, n, block, packed, m, triangles, block, np.empty(block * n, packed.dtype))
    return triangles


def lstsq(a: Matrix, b: Matrix, rcond: float | None) -> Any:
    """`np.linalg.lstsq`, which may first be reduced to the triangle of `a` beside `b`."""
    (m, n), right = a.shape, b.reshape(len(b), -1)
    if not (is_available() and gains_by_reducing(m, n, right.shape[1])):
        return np.linalg.lstsq(a, b, rcond)
    dtype = np.result_type(*(each.dtype if each.dtype.kind in "fc" else np.float64 for each in (a, b)))
    both = np.empty((m, n + right.shape[1]), np.promote_types(dtype, np.float64), "F")
    _copy(both[:, :n], a)
    _copy(both[:, n:], right)
    _reflect(both)
    rows = np.triu(both[: both.shape[1]])
    del both
    if not np.isfinite(rows).all():  # LAPACK's own way scales first, and has its own errors
        return np.linalg.lstsq(a, b, rcond)
    cutoff = np.finfo(np.float64).eps * m if rcond is None else rcond
    x, residuals, rank, values = np.linalg.lstsq(
        rows[:, :n], rows[:, n] if b.ndim == 1 else rows[:, n:], cutoff
    )
    real = np.finfo(dtype).dtype
    return x.astype(dtype), residuals.astype(real), rank, values.astype(real)


def qr(a: Matrix, *results: Matrix) -> None:
    """Q and R, or R alone."""
    m, k, packed = len(a), min(a.shape), _in_columns(a)
    triangles = _reflect(packed)
    _copy_lower(results[-1].T, packed[: len(results[-1])].T)
    if len(results) == 1:
        return
    # In column order, the memory of Q holds its transpose. So Q^H is made there, and then conjugated.
    q = _working(results[0])
    q[...] = 0
    np.fill_diagonal(q, 1)
    block, width = len(triangles), q.shape[1]
    spare = np.empty(block * width, packed.dtype)
    for at in reversed(range(0, k, block)):  # from the last, so that each meets only a corner of the identity
        sides = width - at, m - at, min(block, k - at)
        operands = packed[at:, at:], m, triangles[:, at:], block, q[at:, at:], width
        _call("larfb", "R", "C", "F", "C", *sides, *operands, spare, width, reports=False)
    results[0][...] = np.conjugate(q, out=q) if q.dtype.kind == "c" else q


def _gesdd(a: Matrix, u: Matrix, values: Matrix, vh: Matrix) -> None:
    """The factors are in column order, and all the other memory goes when this returns."""
    (m, n), k, packed = a.shape, min(a.shape), _in_columns(a)
    job = "S" if u.size + vh.size == k * (m + n) else "A"
    reals = [np.empty(k * max(5 * k + 7, 2 * (m + n) + 1))] if a.dtype.kind == "c" else []
    operands, rest = (job, m, n, packed, m, values, u, m, vh, len(vh)), (*reals, np.empty(8 * k, np.int64))
    _call("gesdd", *operands, wanted := np.empty(1, packed.dtype), -1, *rest)
    size = int(wanted[0].real)
    _call("gesdd", *operands, np.empty(size, packed.dtype), size, *rest)


def svd(a: Matrix, u: Matrix, values: Matrix, vh: Matrix) -> None:
    """NumPy's routine, without its two copies of the factors."""
    found = [_working(each).reshape(each.shape[::-1]).T for each in (u, values, vh)]
    _gesdd(a, *found)
    values[...] = found[1]
    for result, factor in ((u, found[0]), (vh, found[2])):
        _copy(result, factor.copy("F") if factor.dtype == result.dtype else factor)
