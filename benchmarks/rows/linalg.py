"""Factorisations, of large matrices and of stacks of small ones. On a GPU the peer is CuPy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.row import ONLY_CUPY, Body, Row, normal, scipy_of, side

_BODIES: dict[str, Body] = {
    "solve": lambda xp, a, b: xp.linalg.solve(a, b),
    "inv": lambda xp, a: xp.linalg.inv(a),
    "det": lambda xp, a: xp.linalg.det(a),
    "slogdet": lambda xp, a: xp.linalg.slogdet(a),
    "cholesky": lambda xp, a: xp.linalg.cholesky(a),
    "qr": lambda xp, a: xp.linalg.qr(a),
    "lstsq": lambda xp, a, b: xp.linalg.lstsq(a, b, rcond=None)[0],
    "eigh": lambda xp, a: xp.linalg.eigh(a),
    "eigvalsh": lambda xp, a: xp.linalg.eigvalsh(a),
    "svd": lambda xp, a: xp.linalg.svd(a, full_matrices=False),
    "svdvals": lambda xp, a: xp.linalg.svd(a, compute_uv=False),
    "lu_factor": lambda xp, a: scipy_of(xp).linalg.lu_factor(a)[0],
    "solve_triangular": lambda xp, a: scipy_of(xp).linalg.solve_triangular(a, a.T, check_finite=False),
    "solve_triangular for a vector": lambda xp, a: scipy_of(xp).linalg.solve_triangular(
        a, a[0], check_finite=False
    ),
    "pinv": lambda xp, a: xp.linalg.pinv(a),
}


def _row(function: str, name: str, dtype: str, shape_for: Callable[[int], tuple[int, ...]]) -> Row:
    def inputs(n: int) -> tuple[Any, ...]:
        a = normal(shape := shape_for(n), dtype)
        if function in ("cholesky", "eigh", "eigvalsh"):
            a = a @ a.conj().mT / shape[-1] + np.eye(shape[-1], dtype=dtype)
        elif function.startswith(("solve", "inv", "pinv", "lu_factor")):
            # It is well conditioned, so that the libraries agree.
            a = a / math.sqrt(shape[-1]) + 4 * np.eye(*shape[-2:], dtype=dtype)
        return (a, normal((*shape[:-1], 1), dtype, skip=1)) if function in ("solve", "lstsq") else (a,)

    return Row(
        f"{function}, {name}, {dtype}",
        inputs,
        _BODIES[function],
        ONLY_CUPY,
        rtol=1e-3 if dtype in ("float32", "complex64") else 1e-7,
        # CuPy works in float32, which mixes the vectors of singular values that lie close.
        inexact="cupy" if (function, dtype) == ("svd", "float32") else None,
        has_free_signs=function in ("qr", "eigh", "svd"),
    )


def _square(function: str, dtype: str, divisor: int) -> Row:
    """On a CPU, these divisors give sides of 2,048, 1,024, 512 and 128. A GPU gets four times those."""
    name = {2: "large", 8: "medium", 32: "modest", 512: "small"}[divisor]
    return _row(function, f"one {name} matrix", dtype, lambda n: (side(n // divisor),) * 2)


def _stack(function: str, dtype: str, rows: int) -> Row:
    return _row(function, f"stack of {rows} x {rows}", dtype, lambda n: (n // 8 // rows**2, rows, rows))


ROWS = [
    _square("solve", "float64", 2),
    _square("solve", "float32", 32),
    _square("inv", "float64", 8),
    _square("lu_factor", "float32", 8),
    _square("solve_triangular", "float64", 8),
    _square("solve_triangular for a vector", "float32", 8),
    _square("slogdet", "complex128", 8),
    _square("cholesky", "float64", 2),
    _square("qr", "float32", 8),
    _square("eigh", "float64", 8),
    _square("eigh", "float64", 512),
    _square("svd", "float32", 32),
    _row("lstsq", "four rows to a column", "float64", lambda n: (4 * side(n // 32), side(n // 32))),
    _row("qr", "50 columns", "float64", lambda n: (n // 2 // 50, 50)),
    _stack("solve", "float32", 3),
    _stack("solve", "float64", 100),
    _stack("inv", "complex64", 8),
    _stack("inv", "float64", 48),
    _stack("det", "float64", 32),
    _stack("cholesky", "float64", 64),
    _stack("qr", "float64", 16),
    _stack("eigh", "float64", 3),
    _stack("eigh", "complex128", 40),
    _stack("eigvalsh", "float64", 16),
    _stack("eigvalsh", "float32", 100),
    _stack("svd", "float32", 3),
    _stack("svdvals", "float64", 64),
    _stack("pinv", "float64", 6),
]
