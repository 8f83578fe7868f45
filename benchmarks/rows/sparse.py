"""Sparse matrices, their solvers, and distances between points."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from benchmarks.row import ONLY_CUPY, Body, Row, normal, scipy_of

# Making more stored values than this on the host would take most of a run.
_MOST_VALUES = 1 << 24
# CuPy's distances need another library, and its `lsqr` is a direct method.
_NO_PEER = ONLY_CUPY | {"cupy": None}


class _Matrix:
    """One of SciPy's matrices, which each library converts once, outside the timing."""

    def __init__(self, matrix: Any) -> None:
        self.shape, self._copies = matrix.shape, {np.ndarray: matrix}

    def beside(self, xp: Any, x: Any) -> Any:
        if type(x) not in self._copies:
            matrix = self._copies[np.ndarray]
            kind = "matrix" if xp.__name__ == "cupy" else "array"
            self._copies[type(x)] = getattr(scipy_of(xp).sparse, f"{matrix.format}_{kind}")(matrix)
        return self._copies[type(x)]


@lru_cache(1)
def _grid(n: int) -> Any:
    """The five-point Laplacian of a square."""
    import scipy.sparse

    side = math.isqrt(min(n, _MOST_VALUES) // 5)
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line, "csr")


@lru_cache(2)
def _scattered(n: int, is_skewed: bool = False) -> Any:
    """About 20 values a row, in any columns. Skewed rows have lengths by a power law, up to a whole row."""
    import scipy.sparse

    random, size = np.random.default_rng(0), min(n, _MOST_VALUES) // 20
    lengths = np.minimum(random.zipf(1.9, size), size) if is_skewed else random.poisson(20, size)
    pointers = np.append(0, np.cumsum(lengths)).astype(np.int32)
    columns = random.integers(0, size, pointers[-1], np.int32)
    matrix = scipy.sparse.csr_array((normal(len(columns), "float64").copy(), columns, pointers), (size, size))
    matrix.sum_duplicates()
    return matrix


def _on(
    name: str, make: Callable[[int], Any], body: Body, columns: tuple[int, ...] = (), **options: Any
) -> Row:
    """A row whose body takes `sparse.linalg`, a matrix, and a dense operand."""

    def inputs(n: int) -> tuple[Any, ...]:
        matrix = make(n)
        return _Matrix(matrix), normal((matrix.shape[1], *columns), matrix.dtype, 7)

    def run(xp: Any, matrix: _Matrix, x: Any) -> Any:
        return body(getattr(scipy_of(xp), "sparse.linalg"), matrix.beside(xp, x), x)

    return Row(name, inputs, run, **{"special": ONLY_CUPY} | options)


def _times(_: Any, a: Any, x: Any) -> Any:
    return a @ x


def _arrays(matrix: Any) -> Any:
    return matrix.data, matrix.indices, matrix.indptr


def _triples(n: int) -> tuple[Any, ...]:
    count = min(n, _MOST_VALUES)
    return normal(count, "float64"), *np.random.default_rng(0).integers(0, count // 20, (2, count), np.int32)


def _build(xp: Any, values: Any, rows: Any, columns: Any) -> Any:
    return _arrays(scipy_of(xp).sparse.csr_matrix((values, (rows, columns)), shape=(values.size // 20,) * 2))


def _symmetric(n: int) -> Any:
    matrix = _scattered(n // 4, True)
    return (matrix + matrix.T).tocsr()


def _distances(metric: str, depth: int, dtype: str = "float64", is_condensed: bool = False) -> Row:
    def inputs(n: int) -> tuple[Any, ...]:
        count = math.isqrt(n * 4 // max(depth, 4))
        return normal((count, depth), dtype), normal((count - 3, depth), dtype, 7)

    def run(xp: Any, a: Any, b: Any) -> Any:
        distance = scipy_of(xp).spatial.distance
        return distance.pdist(a, metric) if is_condensed else distance.cdist(a, b, metric)

    name = f"{'pdist' if is_condensed else 'cdist'}, {metric}, {depth} coordinates of {dtype}"
    return Row(name, inputs, run, _NO_PEER, rtol=1e-13)


ROWS = [
    _on("grid by vector", _grid, _times, rtol=1e-13),
    _on("grid by vector, complex64", lambda n: _grid(n).astype("complex64"), _times),
    _on("scattered by vector", _scattered, _times, rtol=1e-13),
    _on("scattered by vector, float32", lambda n: _scattered(n).astype("float32"), _times),
    _on("transposed by vector", _scattered, lambda _, a, x: a.T @ x, rtol=1e-13),
    _on("COO by vector", lambda n: _scattered(n).tocoo(), _times, rtol=1e-13),
    _on("skewed by vector", partial(_scattered, is_skewed=True), _times, rtol=1e-13),
    _on("skewed by 5 columns", partial(_scattered, is_skewed=True), _times, (5,), rtol=1e-13),
    _on("scattered by 64 columns, float32", lambda n: _scattered(n // 4).astype("float32"), _times, (64,)),
    _on("sums of rows", _scattered, lambda _, a, x: a.sum(1).reshape(-1), rtol=1e-13),
    _on("scaling", _scattered, lambda _, a, x: _arrays(a * 2.5), rtol=0),
    _on("diagonal", _grid, lambda _, a, x: a.diagonal(), rtol=0),
    _on("to CSC", _scattered, lambda _, a, x: _arrays(a.copy().tocsc()), rtol=0),
    _on("plus its transpose", _scattered, lambda _, a, x: _arrays(a + a.T), rtol=0),
    Row("from triples", _triples, _build, ONLY_CUPY, rtol=1e-13),
    _on("cg, 30 iterations", _grid, lambda linalg, a, b: linalg.cg(a, b, maxiter=30)[0], rtol=1e-9),
    _on(
        "bicgstab, 10 iterations", _grid, lambda linalg, a, b: linalg.bicgstab(a, b, maxiter=10)[0], rtol=1e-6
    ),
    _on(
        "lsqr, 15 iterations",
        _grid,
        lambda linalg, a, b: linalg.lsqr(a, b, iter_lim=15)[0],
        rtol=1e-9,
        special=_NO_PEER,
    ),
    _on(
        "gmres, one cycle",
        _grid,
        lambda linalg, a, b: linalg.gmres(a, b, restart=20, maxiter=1)[0],
        rtol=1e-9,
    ),
    _on(
        "eigsh, 6 largest of a skewed matrix",
        _symmetric,
        lambda linalg, a, v: linalg.eigsh(a, which="LA", v0=v)[0],
        rtol=1e-9,
    ),
    _distances("euclidean", 3),
    _distances("euclidean", 64, "float32"),
    _distances("cityblock", 16),
    _distances("cosine", 128),
    _distances("euclidean", 10, is_condensed=True),
]
