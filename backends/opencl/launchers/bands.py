"""Launches the kernels that solve tridiagonal and bidiagonal matrices: bisection, and divide and conquer."""

import math

import numpy as np

from gputensor.backends.opencl.codegen.source import scalar_type
from gputensor.backends.opencl.launchers.band_tree import LEAF, Level, splits_of, tree_of
from gputensor.backends.opencl.launchers.matmul_update import Matrices
from gputensor.backends.opencl.launchers.spectrum_source import arithmetic
from gputensor.backends.opencl.launchers.walks import fill
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import Traits
from gputensor.backends.primitives.factorise import DECLINED
from gputensor.core.dtypes import DType
from gputensor.core.rounding import ceil_div, power_below
from gputensor.engine.layout import contiguous
from gputensor.engine.lock import without_lock
from gputensor.engine.matrix_sizes import BIG_STACK
from gputensor.engine.queue import Kernel
from gputensor.engine.storage import View, flat_view

_GROUP_SIZE = 64
# The work-items that keep a compute unit's arithmetic busy. With fewer values, teams share each.
_BUSY = 512
_MAX_TEAM = 32
# A member of a team has at least this many terms of a sum.
_LEAST_SHARE = 8
# The work-items along each side of a tile of `combine_vectors`, and its side for small and large pieces.
_SPREAD, _SMALL_TILE, _TILE = 16, 32, 64
# The lists that `tree.cl` names. A matrix that is not divided needs only the first two of reals.
_REAL_LISTS, _INDEX_LISTS = 11, 7
_INDEX = np.dtype(np.int32)


def _team(traits: Traits, values: int) -> int:
    return min(power_below(max(traits.compute_units * _BUSY // values, 1)), _MAX_TEAM)


def bisect(backend: OpenCLBackend, bands: View, is_singular: bool, values: View, wide: bool) -> None:
    """Write the values of the matrices that have these bands."""
    count, itemsize, team = bands.shape[0], bands.dtype.itemsize, _team(backend.traits, values.size)
    kernel = backend.kernel(
        "spectrum/bisect.cl",
        "bisect",
        arithmetic(bands.dtype),
        wide=wide,
        SINGULAR=is_singular,
        BITS="ulong" if itemsize == 8 else "uint",
        THREADS=_GROUP_SIZE,
    )
    rounds = math.ceil(8 * itemsize / math.log2(team + 1))
    buffers, groups = (bands.storage.mem, values.storage.mem), ceil_div(values.size * team, _GROUP_SIZE)
    backend.launch(kernel, groups, _GROUP_SIZE, *buffers, count, values.size // count, team, rounds)


class Division:
    """The values and vectors of a stack of bands, by divide and conquer.

    Each merge reads one matrix of vectors and writes another. Every other merge writes to the memory of the
    `results`, which has nothing else to hold yet. The first is for the right vectors, and any other the left.
    """

    def __init__(
        self,
        backend: OpenCLBackend,
        bands: View,
        results: list[Matrices],
        status: View,
        deflation: int,
        wide: bool,
    ) -> None:
        self.backend, self.bands, self.status, self.wide = backend, bands, status, wide
        self.count, self.n, self.is_singular = bands.shape[0], bands.shape[1] // 2, len(results) == 2
        count, n, real = self.count, self.n, bands.dtype
        self.deflation = deflation
        self.result_dtype: DType = results[0].dtype
        self.lists = (_REAL_LISTS, _INDEX_LISTS) if n > LEAF else (2, 1)
        self.reals = backend.empty((count, self.lists[0], n), real)
        self.indices = backend.empty((count, self.lists[1], n), _INDEX)
        #: The vectors of the pieces at even depths, which in the end are those of the bands, and at odd ones.
        self.vectors = (
            [backend.empty((count, n, n), real) for _ in results],
            [View(each.storage, real, contiguous((count, n, n)), 0) for each in results],
        )

    def _kernel(self, file: str, name: str, *files: str, **defines: object) -> Kernel:
        shared = {"SINGULAR": self.is_singular, "REAL_LISTS": self.lists[0], "INDEX_LISTS": self.lists[1]}
        parts = arithmetic(self.bands.dtype, "spectrum/tree.cl", *files, **shared, **defines)
        return self.backend.kernel(f"spectrum/{file}.cl", name, parts, wide=self.wide)

    def _launch(self, kernel: Kernel, items: int, *arguments: View | int) -> None:
        self._launch_groups(kernel, ceil_div(items, _GROUP_SIZE), _GROUP_SIZE, *arguments)

    def _launch_groups(self, kernel: Kernel, groups: int, size: int, *arguments: View | int) -> None:
        self.backend.launch(
            kernel, groups, size, *[x.storage.mem if type(x) is View else x for x in arguments]
        )

    def _arrange(self, name: str, items: int, *arguments: View | int) -> None:
        kernel = self._kernel("arrange", name, RESULT=scalar_type(self.result_dtype))
        self._launch(kernel, items, *arguments, items)

    def _solve_leaves(
        self, table: tuple[View | int, ...], count: int, size: int, vectors: list[View]
    ) -> None:
        steps = "linalg/bidiagonal.cl" if self.is_singular else "linalg/tridiagonal.cl"
        # Where there are leaves to spare, fewer work-items repeat each one's iteration.
        length = 1 if count * size <= self.backend.traits.compute_units * _BUSY else 2
        defines = {"SIDE": LEAF + 1, "LENGTH": length, "VECTORS": True, "LEAF": LEAF, "DECLINED": DECLINED}
        team = ceil_div(size + self.is_singular, length) if length > 1 else _MAX_TEAM
        kernel = self._kernel("leaves", "solve_leaves", steps, **defines)
        self._launch(
            kernel, count * team, *table, self.bands, vectors[-1], vectors[0], self.status, count, team
        )

    def _merge(self, table: tuple[View | int, ...], count: int, size: int, depth: int) -> None:
        old, new, bands = self.vectors[1 - depth % 2], self.vectors[depth % 2], self.bands
        tile = _SMALL_TILE if self.n <= 2 * _TILE else _TILE

        def kernel(name: str) -> Kernel:
            return self._kernel("merge", name, THREADS=_GROUP_SIZE, TILE=tile)

        chunks = ceil_div(size + self.is_singular, _GROUP_SIZE)
        self._launch_groups(kernel("sort_poles"), count * chunks, _GROUP_SIZE, *table, bands, old[0], chunks)
        self._launch(kernel("deflate"), count, *table, bands, old[-1], old[0], self.deflation, count)
        for is_left, vectors in enumerate(old):
            rotate = kernel("rotate_deflated")
            self._launch_groups(rotate, count * chunks, _GROUP_SIZE, *table, vectors, is_left, chunks)
        team = min(_team(self.backend.traits, count * size), power_below(size // _LEAST_SHARE))
        chunks = ceil_div(size * team, _GROUP_SIZE)
        for name in ("find_roots", "find_weights", "find_lengths"):
            self._launch_groups(kernel(name), count * chunks, _GROUP_SIZE, *table, chunks, team)
        down, across = ceil_div(size // 2 + 1, tile), ceil_div(size + self.is_singular, tile)
        for is_left, both in enumerate(zip(old, new, strict=True)):
            groups, combine = count * 2 * down * across, kernel("combine_vectors")
            self._launch_groups(combine, groups, _SPREAD**2, *table, *both, is_left, down, across)

    def solve(self) -> None:
        """Find the vectors. A big stack is not searched for blocks, which bear only on the signs."""
        backend, count, n = self.backend, self.count, self.n
        splits: tuple[tuple[int, ...], ...] = ((),)
        if n > LEAF:
            for vectors in (*self.vectors[0], *self.vectors[1]):
                fill(backend, vectors, vectors.dtype.type(0))
        if n > LEAF and count < BIG_STACK:
            bands = np.empty(self.bands.shape, self.bands.dtype)
            without_lock(lambda: backend.download(self.bands, bands.ravel()))  # which only we can reach
            splits = splits_of(bands, self.is_singular)
            splits = splits[:1] if len(set(splits)) == 1 else splits
        tree, repeats = tree_of(n, splits, self.is_singular), count // len(splits)
        entries = backend.constant(tree.table)

        def pieces(level: Level) -> tuple[tuple[View | int, ...], int, int]:
            table = entries, level.first, level.pieces, n, self.reals, self.indices
            return table, level.pieces * repeats, level.size

        for level, vectors_there in zip(tree.leaves, self.vectors, strict=True):
            if level.pieces:
                self._solve_leaves(*pieces(level), vectors_there)
        for depth in reversed(range(len(tree.merges))):
            self._merge(*pieces(tree.merges[depth]), depth)

    def solve_transposed(self) -> None:
        """The same for bidiagonal matrices, with the signs that LAPACK gives their transposes."""
        turns = self.backend.empty(self.bands.shape, self.bands.dtype)
        self._arrange("turn_upper", self.count, self.bands, turns, self.n)
        self.solve()
        self._arrange("turn_back", self.count * self.n, self.vectors[0][1], turns, self.n)
        self.vectors[0].reverse()

    def write_values(self, values: View, orients: bool = False) -> None:
        """Write the values in order. If it `orients`, each vector's largest element is made positive."""
        lists = self.n, self.reals, self.indices
        self._arrange("sort_values", values.size, *lists, values, self.vectors[0][0], int(orients))

    def write_vectors(self, is_left: bool, result: Matrices, is_reversed: bool = False) -> None:
        """Write the vectors in that order, as `place_vectors` describes. The result has no gaps."""
        is_transposed = result.down < result.across
        stored = result.T if is_transposed else result
        operands = self.n, self.indices, self.vectors[0][is_left], flat_view(result.storage), *stored[4:6]
        items = result.count * result.apart
        self._arrange("place_vectors", items, *operands, int(is_transposed), int(is_reversed))
