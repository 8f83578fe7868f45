"""Eigenvalues and singular values in LAPACK's three stages: reduce to a band, solve, and reflect back."""

import math
from collections.abc import Sequence

from gputensor.backends.opencl.launchers.bands import Division, bisect
from gputensor.backends.opencl.launchers.condense import condense, reflect
from gputensor.backends.opencl.launchers.matmul_update import Matrices
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.spectrum import Method, spectrum
from gputensor.engine.formula import NARROW_LIMIT, Formula
from gputensor.engine.plan import run_formula
from gputensor.engine.storage import View

# No scratch array has more than this many elements for each of a matrix's.
_MOST_SCRATCH = 4


def _stack(view: View, count: int) -> Matrices:
    rows, columns = view.shape[-2:]
    return Matrices(view.storage, view.dtype, 0, count, rows, columns, rows * columns, columns, 1)


def _reversed(backend: OpenCLBackend, bands: View) -> View:
    (count, length), result = bands.shape, backend.empty(bands.shape, bands.dtype)
    backwards = bands.strided((count, length - 1), (length, -1), length - 2)
    run_formula(backend, Formula.of(backwards), [result.strided(backwards.shape, (length, 1))])
    return result


@spectrum.opencl
def _spectrum(
    backend: OpenCLBackend, method: Method, is_turned: bool, a: Formula, results: Sequence[View], status: View
) -> None:
    (values, *vectors), count, is_singular = results, math.prod(a.shape[:-2]), method == "gesdd"
    wide = _MOST_SCRATCH * max(math.prod(each.shape) for each in (a, *results)) >= NARROW_LIMIT
    condensed = condense(backend, a, count, not is_singular, wide)
    if not vectors:
        return bisect(backend, condensed.bands, is_singular, values, wide)
    is_reversed = is_turned and not is_singular
    bands = _reversed(backend, condensed.bands) if is_reversed else condensed.bands
    division = Division(backend, bands, vectors[::-1], status, wide)
    division.solve_transposed() if is_turned and is_singular else division.solve()
    division.write_values(values, method == "syevr")
    division.write_vectors(is_singular, vectors[0], False, is_reversed)
    if is_singular:
        division.write_vectors(False, vectors[1], True, False)
    del division  # so that its memory can be used again
    reflect(backend, condensed, _stack(vectors[0], count))
    if is_singular:
        reflect(backend, condensed, _stack(vectors[1], count).T, by_rows=True)
