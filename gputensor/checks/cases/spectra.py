"""Eigenvalues and singular values of any size, on a GPU. The signs are compared too."""

from unittest import mock

import numpy as np

from gputensor.checks.table import case, of

#: The kernels of `kernels_cl/spectrum/`. A CPU leaves their work to LAPACK.
KERNELS = [
    "bisect",
    "combine_vectors",
    "condense",
    "condense_small",
    "deflate",
    "find_lengths",
    "find_roots",
    "find_weights",
    "place_vectors",
    "reflect_small",
    "rotate_deflated",
    "solve_leaves",
    "sort_poles",
    "sort_values",
    "turn_back",
    "turn_upper",
]
_MERGING = "sort_poles, deflate, rotate_deflated, find_roots, find_weights, find_lengths, combine_vectors"


def with_close_values(n):
    """Wilkinson's matrix, whose values come in close pairs, so that deflation has to rotate."""
    return np.diag(abs(np.arange(n) - n // 2)) + np.eye(n, k=-1)


def unmixed(a):
    values, vectors = np.linalg.eigh(a)
    return values, (vectors * values) @ vectors.T


def in_panels(function):
    """The way for large matrices, at a size that the simulator can take."""
    return mock.patch("gputensor.backends.opencl.launchers.condense._SMALL_SIDE", 0)(lambda a: function(a))


def spectral(name, function, a, kernels):
    case(name, function, a, tolerance=1e-11, gpu=kernels)


spectral(
    "spectrum, wide and divided",
    np.linalg.svd,
    of("f8", 26, 27),
    f"condense_small HERMITIAN=0, turn_upper, solve_leaves SINGULAR=1, {_MERGING}, turn_back, sort_values, "
    "place_vectors, reflect_small TEAM=2",
)
spectral(
    "spectrum, Hermitian and divided",
    unmixed,
    with_close_values(27),
    f"condense_small HERMITIAN=1, solve_leaves SINGULAR=0, {_MERGING}",
)
spectral("spectrum, of a stack", np.linalg.svd, of("c16", 5, 4, 3), "reflect_small TEAM=1")
spectral(
    "spectrum, in panels",
    in_panels(np.linalg.svdvals),
    of("f8", 4, 3),
    "condense HERMITIAN=0, bisect SINGULAR=1",
)
spectral(
    "spectrum, Hermitian in panels",
    in_panels(lambda a: np.linalg.eigvalsh(a, "U")),
    of("c16", 4, 4),
    "condense HERMITIAN=1, bisect SINGULAR=0",
)
