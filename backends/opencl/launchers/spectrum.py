"""Eigenvalues and singular values in LAPACK's three stages: reduce to a band, solve, and reflect back."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gputensor.backends.opencl.launchers.bands import Division, bisect
from gputensor.backends.opencl.launchers.blocked.householder import factorise_qr, multiply_by_q
from gputensor.backends.opencl.launchers.blocked.matrices import LOWER, UPPER, copy, scratch
from gputensor.backends.opencl.launchers.condense import condense, reflect, room_for
from gputensor.backends.opencl.launchers.matmul_update import Matrices
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.spectrum import Signs, spectrum
from gputensor.engine.formula import NARROW_LIMIT, Formula
from gputensor.engine.plan import run_formula
from gputensor.engine.storage import View, flat_view

# No scratch array has more than this many elements for each of a matrix's.
_MOST_SCRATCH = 4
# From this many rows for each column, LAPACK's xGESDD starts with QR: for real matrices, and for complex.
_QR_ASPECTS = {"f": (11, 6), "c": (17, 9)}


class _Results(NamedTuple):
    values: View
    #: Matrices whose columns are the vectors. Beyond the size of the band, they start as the identity.
    vectors: list[Matrices]
    status: View
    #: Whether the kernels need 64-bit addresses.
    wide: bool


def _stack(view: View, count: int) -> Matrices:
    """A result, whose matrices follow each other in either order."""
    (rows, columns), (down, across) = view.shape[-2:], view.layout.strides[-2:]
    return Matrices(view.storage, view.dtype, 0, count, rows, columns, rows * columns, down, across)


def _computed(backend: OpenCLBackend, a: Formula, count: int) -> Matrices:
    *batch, rows, columns = a.shape
    room = room_for(backend, a.dtype, count, rows, columns)
    strides = [math.prod(batch[axis + 1 :]) * room.apart for axis in range(len(batch))]
    run_formula(backend, a, [flat_view(room.storage).strided(a.shape, (*strides, 1, room.across))])
    return room


def _reversed(backend: OpenCLBackend, bands: View) -> View:
    (count, length), result = bands.shape, backend.empty(bands.shape, bands.dtype)
    backwards = bands.strided((count, length - 1), (length, -1), length - 2)
    run_formula(backend, Formula.of(backwards), [result.strided(backwards.shape, (length, 1))])
    return result


def _hermitian(backend: OpenCLBackend, a: Matrices, signs: Signs, results: _Results) -> None:
    condensed = condense(backend, a, True, results.wide)
    if not results.vectors:
        return bisect(backend, condensed.bands, False, results.values, results.wide)
    bands = _reversed(backend, condensed.bands) if signs.is_turned else condensed.bands
    division = Division(backend, bands, results.vectors, results.status, signs.deflation, results.wide)
    division.solve()
    division.write_values(results.values, orients=signs.method == "syevr")
    division.write_vectors(False, results.vectors[0], is_reversed=signs.is_turned)
    del division  # so that its memory can be used again
    reflect(backend, condensed, results.vectors[0])


def _general(backend: OpenCLBackend, a: Matrices, signs: Signs, results: _Results) -> None:
    condensed = condense(backend, a, False, results.wide)
    if not results.vectors:
        return bisect(backend, condensed.bands, True, results.values, results.wide)
    u, v = results.vectors
    division = Division(backend, condensed.bands, [v, u], results.status, signs.deflation, results.wide)
    division.solve_transposed() if signs.is_turned else division.solve()
    division.write_values(results.values)
    division.write_vectors(True, u)
    division.write_vectors(False, v)
    del division
    reflect(backend, condensed, u.part(0, a.rows, 0, min(a.rows, u.columns)))
    reflect(backend, condensed, v.part(0, a.columns, 0, a.columns), by_rows=True)


def _tall(backend: OpenCLBackend, a: Matrices, signs: Signs, results: _Results) -> None:
    """By way of R. Given the wide matrix, LAPACK takes the adjoint of R, whose factors change places."""
    count, n = a.count, a.columns
    taus, square = scratch(backend, a.dtype, count, n, 1), room_for(backend, a.dtype, count, n, n)
    factorise_qr(backend, a, taus)
    r = a.part(0, n, 0, n)
    copy(backend, square, *((r.H, LOWER) if signs.is_turned else (r, UPPER)))
    vectors = results.vectors[::-1] if signs.is_turned else results.vectors
    _general(backend, square, signs._replace(is_turned=False), results._replace(vectors=vectors))
    if results.vectors:
        multiply_by_q(backend, a, taus, results.vectors[0])


@spectrum.opencl
def _spectrum(
    backend: OpenCLBackend, signs: Signs, a: Formula, results: Sequence[View], status: View
) -> None:
    (values, *vectors), count, (m, n) = results, math.prod(a.shape[:-2]), a.shape[-2:]
    wide = _MOST_SCRATCH * max(count * m * n, *(each.size for each in results)) >= NARROW_LIMIT
    targets = _Results(values, [_stack(each, count) for each in vectors], status, wide)
    matrices, (rows, columns) = _computed(backend, a, count), _QR_ASPECTS[a.dtype.kind]
    if signs.method != "gesdd":
        _hermitian(backend, matrices, signs, targets)
    else:
        (_tall if m > n and m >= n * rows // columns else _general)(backend, matrices, signs, targets)
