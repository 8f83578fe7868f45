"""Factorisations in blocks. In the shape "gpu" a block has 32 columns, so 70 rows take two panels."""

import numpy as np
from numpy import linalg

from gputensor.checks.table import case, of

close = {"tolerance": 1e-9}
square = of("f8", 70, 70)
case(
    "blocked solve",
    lambda a, b: (linalg.solve(a, b), *linalg.slogdet(a)),
    square,
    of("f8", 70, 3),
    **close,
    gpu="lu_leaf ROWS=1 LEAF=16, exchange_rows, substitute COLUMNS=16, copy_band TILE=32, determinant, "
    "check_pivots",
)
case(
    "blocked cholesky",
    linalg.cholesky,
    square @ square.T + np.eye(70),
    **close,
    gpu="cholesky_leaf THREADS=128",
)
case("blocked qr", linalg.qr, of("f8", 70, 37), **close, gpu="householder_leaf ROWS=1 LEAF=8")
case(
    "blocked qr of several rows each",
    lambda a: linalg.qr(a, "raw"),
    of("c16", 2, 300, 6),
    **close,
    gpu="householder_leaf ROWS=2 LEAF=4, copy_band TILE=8",
)
case(
    "blocked qr in memory",
    lambda a: linalg.qr(a, "raw"),
    of("c16", 2050, 2),
    **close,
    gpu="householder_leaf ROWS=0",
)
