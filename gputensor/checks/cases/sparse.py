"""Sparse products, and distances between points."""

from functools import partial

import numpy as np
import scipy.sparse
from scipy.spatial import distance as theirs

from gputensor.checks.table import below, case, of, whole
from gputensor.scipy import sparse
from gputensor.scipy.spatial import distance

# Short rows, a row that spans three of a GPU's tiles, a tile of empty rows, and a long row at the end.
_LENGTHS = np.concatenate([below(7, 40), [2100], below(40, 30), np.zeros(1100, int), [3, 90]])
_POINTERS, _WIDTH = np.append(0, np.cumsum(_LENGTHS)), 23


def _product(module, values, indices, pointers, dense=None):
    matrix = module.csr_array((values, indices, pointers), shape=(len(_LENGTHS), _WIDTH))
    return matrix.sum(1) if dense is None else matrix @ dense


def product(name, dtype, index, *dense, **kernels):
    count = _POINTERS[-1]
    operands = whole(dtype, count), below(_WIDTH, count).astype(index), _POINTERS.astype(index), *dense
    case(name, partial(_product, sparse), *operands, reference=partial(_product, scipy.sparse), **kernels)


product(
    "sparse by vector",
    "f4",
    "i4",
    whole("f4", _WIDTH),
    cpu="sparse_rows WIDTH=1 HAS_DENSE=1",
    gpu="sparse_cuts, sparse_stream HAS_DENSE=1, sparse_carries",
)
product("sparse row sums", "f8", "i8", cpu="sparse_rows HAS_DENSE=0", gpu="sparse_stream HAS_DENSE=0")
product(
    "sparse by three columns",
    "c16",
    "i4",
    whole("c16", _WIDTH, 3),
    cpu="sparse_rows VECTORS=2",
    gpu="sparse_stream",
)
product(
    "sparse by ten columns",
    "i4",
    "i4",
    whole("i4", _WIDTH, 10),
    cpu="sparse_rows WIDTH=8",
    gpu="sparse_teams TEAM=8 WIDTH=2, sparse_carries",
)


def distances(name, function, *shapes, both, **options):
    points = [of("f8", *shape) for shape in shapes]
    ours, reference = (partial(getattr(each, function), **options) for each in (distance, theirs))
    case(name, ours, *points, reference=reference, tolerance=1e-13, both=both)


distances("distances", "cdist", (11, 3), (45, 3), both="pairwise CONDENSED=0")
distances(
    "distances to few",
    "cdist",
    (37, 2),
    (3, 2),
    metric="minkowski",
    p=3,
    w=[1, 0.5],
    both="pairwise WEIGHTED=1",
)
distances("condensed distances", "pdist", (43, 5), metric="braycurtis", both="pairwise CONDENSED=1")
