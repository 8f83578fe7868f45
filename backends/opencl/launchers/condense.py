"""Launches the reflections that make a matrix tridiagonal or bidiagonal, and applies them to its vectors."""

from functools import lru_cache
from typing import NamedTuple

from gputensor.backends.opencl.launchers.blocked.householder import multiply_by_q
from gputensor.backends.opencl.launchers.blocked.matrices import column_of, group_size
from gputensor.backends.opencl.launchers.matmul_update import Matrices, update
from gputensor.backends.opencl.launchers.spectrum_source import arithmetic
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import Traits
from gputensor.core.dtypes import DType, real_dtype
from gputensor.core.rounding import ceil_div, power_above
from gputensor.engine.storage import View

# Each panel has sizes of its own.
_CACHE_SIZE = 4096
# Up to this many rows, one work-group takes a matrix faster than a launch for each column does.
_SMALL_SIDE = 128
# The work-items that run in step on a GPU. A large matrix's columns and tiles start at multiples of it.
_TEAM = 32
# The columns of a panel, two for each column of the matrix. More cost each step more, and fewer make the
# products that update the matrix thin.
_TERMS = 64
# A work-item keeps a sum for every 32nd row of its tile, in this many bytes of registers.
_ROW_SUM_BYTES = 128
# A tile's side is compiled for in multiples of this.
_SIDE_STEP = 128
# With its registers, a compute unit holds this many work-items of `condense.cl`.
_RESIDENT = 512
_GROUP_SIZE = 256
# Up to this side, a tile takes less time to read than its work-group spends on the rest of a step.
_BRIEF_SIDE = 160
# The elements of a column that a work-item of `reflect_small.cl` holds.
_OWN_ELEMENTS = 16


class Condensed(NamedTuple):
    """A stack of matrices, as `condense.cl` leaves them."""

    #: With the vector of each reflection in place of its line.
    matrices: Matrices
    #: For each matrix, its diagonal and the elements beside that in turn, and one more that means nothing.
    bands: View
    #: For each matrix, the factors of the reflections of its columns, and of its rows.
    taus: View
    is_hermitian: bool
    wide: bool

    def buffers(self) -> list[object]:
        return [each.storage.mem for each in (self.matrices, self.bands, self.taus)]


def _round_up(n: int, step: int) -> int:
    return ceil_div(n, step) * step


def _in_groups(backend: OpenCLBackend, condensed: Condensed) -> None:
    a, traits = condensed.matrices, backend.traits
    side = max(power_above(a.rows), _TEAM)
    # The room is for a few sizes of matrix, so that few kernels are built.
    rounded = _round_up(a.rows, 8)
    capacity = (rounded + 1) * rounded
    is_held = (capacity + 2 * side + 8) * a.dtype.itemsize <= traits.local_bytes
    threads = group_size(traits, side)
    kernel = backend.kernel(
        "spectrum/condense_small.cl",
        "condense_small",
        arithmetic(a.dtype),
        wide=condensed.wide,
        HERMITIAN=condensed.is_hermitian,
        THREADS=threads,
        SIDE=side,
        CAPACITY=capacity if is_held else 0,
    )
    backend.launch(kernel, a.count, threads, *condensed.buffers(), a.rows, a.columns, a.across)


def _groups(is_hermitian: bool, rows: int, columns: int, side: int) -> tuple[int, int, int]:
    """How many tiles a step has, and how many keepers one for a column has, and one for a row."""
    down, across = ceil_div(rows, side), ceil_div(columns, side)
    return down * (down + 1) // 2 if is_hermitian else down * across, down, across


@lru_cache(_CACHE_SIZE)
def _tile_side(room: int, is_hermitian: bool, rows: int, columns: int, longest: int, brief: int) -> int:
    """The side for which the work-groups take least time, if they run in waves of `room`.

    Tiles of up to `brief` rows mostly wait, and end sooner with a compute unit each.
    """

    def time(side: int, room: int) -> int:
        tiles, keepers, _ = _groups(is_hermitian, rows, columns, side)
        return ceil_div(tiles + keepers, room) * side * (side + 2 * _TERMS)

    sides = range(_TEAM, longest + 1, _TEAM)
    side = min(sides, key=lambda side: time(side, ceil_div(room, 2)))
    return side if side <= brief else min(sides, key=lambda side: time(side, room))


def _longest_side(traits: Traits, dtype: DType, threads: int) -> int:
    spare = (threads * 4 * (_TEAM + 2) // _TEAM + 2 * _TERMS + 8) * dtype.itemsize
    fitting = (traits.local_bytes - spare) // (2 * dtype.itemsize) // _SIDE_STEP * _SIDE_STEP
    return min(_ROW_SUM_BYTES // max(dtype.itemsize, 8) * _TEAM, fitting)


def _in_panels(backend: OpenCLBackend, condensed: Condensed) -> None:
    a, traits, is_hermitian = condensed.matrices, backend.traits, condensed.is_hermitian
    count, rows, columns, pitch, dtype = a.count, a.rows, a.columns, a.across, a.dtype
    threads = group_size(traits, _GROUP_SIZE)
    room = max(traits.compute_units * (_RESIDENT // threads) // count, 1)
    longest = _longest_side(traits, dtype, threads)
    origins = range(0, columns, _TERMS // 2)
    sides = [
        _tile_side(room, is_hermitian, rows - at, columns - at, longest, min(_BRIEF_SIDE, longest - _TEAM))
        for at in origins
    ]
    kernel = backend.kernel(
        "spectrum/condense.cl",
        "condense",
        arithmetic(dtype),
        wide=condensed.wide,
        HERMITIAN=is_hermitian,
        THREADS=threads,
        TERMS=_TERMS,
        SIDE=_round_up(max(sides), _SIDE_STEP),
        RUN=4 if dtype.itemsize <= 8 else 2,
    )
    most = max(ceil_div(rows - at, side) for at, side in zip(origins, sides, strict=True))
    size = 2 * _TERMS * pitch + 2 * _round_up((most + 2) * pitch + most * (_TERMS + most + 1), _TEAM)
    scratch = backend.empty((count, size), dtype)
    first = Matrices(scratch.storage, dtype, 0, count, rows, _TERMS, size, 1, pitch)
    second = first._replace(offset=_TERMS * pitch)
    fixed = *condensed.buffers(), scratch.storage.mem, rows, columns, pitch, size, most
    # A step adds two terms to a Hermitian matrix's panels. Any other matrix takes two steps for a column.
    new_terms, per_column = (2, 1) if is_hermitian else (1, 2)
    launch, group, steps = backend.launch, (threads, 1), per_column * (columns - 1) + 1
    for at, side in zip(origins, sides, strict=True):
        tiles, *keepers = _groups(is_hermitian, rows - at, columns - at, side)
        grids = [(tiles + each, count) for each in keepers]
        start, edge = at * per_column, at + _TERMS // 2
        stop = min(edge * per_column, steps)
        launch(kernel, grids[0], group, *fixed, at, side, start, 0, 0, 1)
        for step in range(start + 1, stop):
            launch(
                kernel, grids[step % 2], group, *fixed, at, side, step, (step - start - 1) * new_terms, 1, 1
            )
        if stop < steps or not is_hermitian:  # the last reflection is yet to be finished
            terms = (stop - start - 1) * new_terms
            launch(kernel, (keepers[stop % 2], count), group, *fixed, at, side, stop, terms, 1, 0)
        if stop < steps:
            left, right = first.part(edge, rows, 0, _TERMS), second.part(edge, columns, 0, _TERMS)
            update(backend, a.part(edge, rows, edge, columns), left, right.H, -1, 1, lower=is_hermitian)


def room_for(backend: OpenCLBackend, dtype: DType, count: int, rows: int, columns: int) -> Matrices:
    """New matrices, stored as `condense` needs them."""
    pitch = rows if rows <= _SMALL_SIDE else _round_up(rows, _TEAM)
    storage = backend.empty((count * columns * pitch,), dtype).storage
    return Matrices(storage, dtype, 0, count, rows, columns, columns * pitch, 1, pitch)


def condense(backend: OpenCLBackend, a: Matrices, is_hermitian: bool, wide: bool) -> Condensed:
    """Reduce matrices in place. They are from `room_for`, and have no more columns than rows."""
    bands = backend.empty((a.count, 2 * a.columns), real_dtype(a.dtype))
    condensed = Condensed(a, bands, backend.empty((a.count, 2, a.columns), a.dtype), is_hermitian, wide)
    (_in_groups if a.rows <= _SMALL_SIDE else _in_panels)(backend, condensed)
    return condensed


def reflect(backend: OpenCLBackend, condensed: Condensed, target: Matrices, by_rows: bool = False) -> None:
    """Multiply by the reflections of the columns, or of the rows. `target` starts its buffer."""
    a, n = condensed.matrices.T if by_rows else condensed.matrices, condensed.matrices.columns
    shift = int(by_rows or condensed.is_hermitian)
    reflections, first_tau = n - shift, by_rows * n
    if not reflections:
        return
    if target.rows > _SMALL_SIDE:
        taus = condensed.taus.strided((a.count, reflections), (2 * n, 1), first_tau)
        vectors = a.part(shift, a.rows, 0, reflections)
        return multiply_by_q(backend, vectors, column_of(taus), target.part(shift, a.rows, 0, target.columns))
    own = min(power_above(target.rows), _OWN_ELEMENTS)
    team = power_above(ceil_div(target.rows, own))
    threads = group_size(backend.traits, _TEAM * max(team, 2))
    kernel = backend.kernel(
        "spectrum/reflect_small.cl",
        "reflect_small",
        arithmetic(a.dtype),
        wide=condensed.wide,
        THREADS=threads,
        TEAM=team,
        OWN=own,
    )
    backend.launch(
        kernel,
        ceil_div(a.count * target.columns, threads // team),
        threads,
        *(each.storage.mem for each in (a, condensed.taus, target)),
        *(a.apart, a.down, a.across, shift, first_tau, 2 * n, reflections),
        *(target.rows, target.columns, target.apart, target.down, target.across, a.count),
    )
