"""Calls on matrices: dense and sparse products, distances, factorisations and solves."""

import numpy as np

from random_programs.calls import ROUNDING, Call, by_name

# A GPU has one kernel for a small matrix, and works in panels from 33 rows on.
SIDES = [4, 4, 4, 34]


def _dominant(a):
    """Its diagonal outweighs the rest, so it is far from singular and its eigenvalues are far apart."""
    return a + np.diag(np.arange(1, len(a) + 1) * 2500.0)


def product(pick):
    rows, inner = pick([2, 5, 17]), pick([3, 5, 18])
    ways = [lambda _, a, b: a @ b, lambda _, a, b: b.T @ a.T]
    return Call(pick(ways), [(rows, inner), (inner, pick([2, 5]))])


def sparse_product(pick):
    """A matrix keeps a sorted copy for its transposed products, which each write to it must reach."""
    rows, inner = pick([2, 5, 17]), pick([3, 5, 18])
    name, is_vector = pick(["csr_array", "csc_array", "coo_array"]), pick([False, True])
    reach, last = pick([lambda a: a, np.asarray]), (rows if name == "csc_array" else inner) - 1

    def function(scipy, a, b):
        matrix, b = getattr(scipy.sparse, name)(a), b[:, 0] if is_vector else b
        first = matrix @ b
        second = matrix.T @ first
        reach(matrix.data)[::2] += 1
        reach(matrix.col if name == "coo_array" else matrix.indices)[::2] = last
        return first, second, matrix @ b, matrix.T @ first

    return Call(function, [(rows, inner), (inner, 3)])


def pairwise(pick):
    metric, width = pick(["sqeuclidean", "cityblock"]), pick([2, 5])
    shapes = [(pick([2, 5, 17]), width), (pick([3, 5]), width)]
    return Call(lambda scipy, a, b: scipy.spatial.distance.cdist(a, b, metric), shapes)


def solve(pick):
    side, lower = pick(SIDES), pick([False, True])
    ways = [
        lambda _, a, b: np.linalg.solve(_dominant(a)[::-1], b),
        lambda _, a, b: np.linalg.inv(_dominant(a)) * 2500,
        lambda scipy, a, b: scipy.linalg.solve_triangular(_dominant(a), b, lower=lower),
        lambda scipy, a, b: scipy.linalg.lu_solve(scipy.linalg.lu_factor(_dominant(a)[::-1]), b),
        lambda scipy, a, b: scipy.linalg.cho_solve(scipy.linalg.cho_factor(_dominant(a), lower), b),
        lambda scipy, a, b: scipy.linalg.solve_banded((1, 1), a[:3] + np.array([[0], [2500.0], [0]]), b),
    ]
    return Call(pick(ways), [(side, side), (side, 2)], tolerance=ROUNDING)


def factorise(pick):
    """Rounding may decide the signs of vectors, so only what they make together is compared."""
    ways = [
        lambda _, a: np.linalg.cholesky(_dominant(a)),
        lambda _, a: tuple(np.linalg.slogdet(_dominant(a)[::-1])),
        lambda _, a: tuple(map(abs, np.linalg.qr(_dominant(a)))),
        lambda _, a: tuple(map(abs, np.linalg.eigh(_dominant(a)))),
        lambda _, a: np.linalg.svdvals(a),
    ]
    return Call(pick(ways), [(pick(SIDES),) * 2], tolerance=ROUNDING)


CALLS = by_name(product, sparse_product, pairwise, solve, factorise)
