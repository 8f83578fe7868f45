"""Factorisations in blocks that only SciPy has functions for."""

from gputensor.checks.table import hosted, of
from gputensor.scipy import linalg as scipys

close = {"tolerance": 1e-9}
hosted(
    "blocked lu of several rows each",
    scipys.lu_factor,
    of("c16", 300, 10),
    **close,
    gpu="lu_leaf ROWS=2 LEAF=8",
)
hosted("blocked lu in memory", scipys.lu_factor, of("c16", 2050, 2), **close, gpu="lu_leaf ROWS=0")
hosted(
    "blocked tridiagonal",
    lambda bands, b: scipys.solve_banded((1, 1), bands, b, check_finite=False),
    of("f8", 3, 131),
    of("f8", 131, 2),
    **close,
    gpu="tridiagonal",
)
