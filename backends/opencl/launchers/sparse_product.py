"""Launches the kernels of `kernels_cl/sparse/`."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.codegen.source import generic_parts, read, scoped, type_defines
from gputensor.backends.opencl.launchers.walks import CPU_RUN, CPU_WIDTH
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import GPU_VECTOR_BYTES
from gputensor.backends.primitives.sparse_product import sparse_product
from gputensor.core.dtypes import INT64, DType
from gputensor.core.rounding import ceil_div, power_above, power_below
from gputensor.core.sizes import CACHE_SIZE
from gputensor.engine.binding import planned
from gputensor.engine.formula import NARROW_LIMIT, Formula, Structure, is_wide
from gputensor.engine.layout import contiguous
from gputensor.engine.queue import Kernel
from gputensor.engine.storage import View

# Steps of the path in a GPU's tile, and how far a cut may move. The terms then fill 18 KB in complex128.
_SHARE, _SLACK = 960, 64
_STREAM_GROUP, _TEAMS_GROUP = 128, 128
# Up to this many columns are each streamed by a group of their own, which finds the matrix in the cache.
_FEW_COLUMNS = 3
# A team is at most a warp, whose work-items then take the same branches.
_WIDEST_TEAM = _ADDERS = 32
# A CPU's vector of sums, and how many are under way: eight AVX2 registers in all.
_CPU_VECTOR_BYTES, _CPU_VECTORS = 64, 4
_NAMES = ("POINTERS", "VALUES", "INDICES", "DENSE")


class _Operands:
    """The source that reads and writes one structure of product, in vectors of `width` columns."""

    def __init__(self, structures: tuple[Structure, ...], width: int) -> None:
        pointers, values, *factors = structures
        self.dtype, self.width = values.dtype, width
        self.rows, (self.count,) = pointers.shape[0] - 1, values.shape
        self.depth, self.columns = factors[1].shape[0] if factors else 1, _columns(structures)
        groups = ((0,), (1,) if factors and len(factors[1].shape) > 1 else ())
        self._readers = [
            Reader(each, groups, width, name) if name == "DENSE" else Reader(each, ((0,),), 1, name)
            for each, name in zip(structures, _NAMES, strict=False)
        ]
        self.writer = Writer([(self.dtype, contiguous((self.rows, self.columns)))], ((0,), (1,)), width)

    def kernel(self, backend: OpenCLBackend, file: str, wide: bool, name: str, /, **sizes: int) -> Kernel:
        defines = type_defines(self.dtype, self.width) | {"HAS_DENSE": len(self._readers) == len(_NAMES)}
        parts = (
            *generic_parts("matmul/arithmetic.cl", self.dtype),
            *generic_parts("matmul/arithmetic.cl", self.dtype, self.width),
            *(part for each in self._readers for part in each.parts),
            *self.writer.parts,
            scoped(read("sparse/path.cl"), defines),
        )
        return backend.kernel(file, name, parts, wide=wide, **defines, **sizes)

    def args(self, formulas: tuple[Formula, ...]) -> list[Any]:
        """The launch arguments for `MATRIX_PARAMS`."""
        read = [
            arg for reader, each in zip(self._readers, formulas, strict=True) for arg in reader.args(each)
        ]
        return [*read, self.rows, self.count, self.depth, self.columns]


def _columns(structures: tuple[Structure, ...]) -> int:
    return math.prod(structures[-1].shape[1:])


def _is_wide(formulas: tuple[Formula, ...], target: View) -> bool:
    # A step along the path may overshoot its end by a tile.
    steps = formulas[0].shape[0] + formulas[1].shape[0] + 2 * _SHARE
    most = max(steps, ceil_div(steps, _SHARE) * math.prod(target.shape[1:]))
    return most >= NARROW_LIMIT or is_wide(target) or any(each.structure.wide for each in formulas)


@lru_cache(CACHE_SIZE)
def _cpu_plan(backend: OpenCLBackend, structures: tuple[Structure, ...]) -> tuple[Kernel, _Operands]:
    columns = _columns(structures)
    width = min(power_below(columns), _CPU_VECTOR_BYTES // structures[1].dtype.itemsize, CPU_WIDTH)
    vectors = ceil_div(columns, width)
    operands, passes = _Operands(structures, width), ceil_div(vectors, _CPU_VECTORS)
    # Addresses of 64 bits spare the inner loop widening each one.
    kernel = operands.kernel(
        backend, "sparse/rows.cl", True, "sparse_rows", VECTORS=ceil_div(vectors, passes)
    )
    return kernel, operands


@planned
def _by_rows(backend: OpenCLBackend, formulas: tuple[Formula, ...], target: View) -> None:
    structures = tuple(each.structure for each in formulas)
    kernel, operands = _cpu_plan(backend, structures)
    share = ceil_div(CPU_RUN, ceil_div(operands.columns, operands.width))
    groups = ceil_div(operands.rows + operands.count, share)
    backend.launch(kernel, groups, 1, *operands.args(formulas), *operands.writer.args(target), share)


def _gpu_team(columns: int, dtype: DType) -> tuple[int, int]:
    """The work-items side by side along a row, and the columns for each. Their vectors must be aligned."""
    if columns <= _FEW_COLUMNS:
        return 0, 1
    width = min(columns & -columns, GPU_VECTOR_BYTES // max(dtype.itemsize, 4))
    return min(power_above(columns // width), _WIDEST_TEAM), width


@lru_cache(CACHE_SIZE)
def _gpu_plan(
    backend: OpenCLBackend, structures: tuple[Structure, ...], wide: bool
) -> tuple[Callable[[str], Kernel], _Operands, int, int]:
    team, width = _gpu_team(_columns(structures), structures[1].dtype)
    group = min(_TEAMS_GROUP if team else _STREAM_GROUP, power_below(backend.traits.max_group_size))
    operands, team = _Operands(structures, width), min(team, group)
    sizes = {"SHARE": _SHARE, "SLACK": _SLACK, "GROUP": group, "TEAM": team, "ADDERS": min(_ADDERS, group)}
    return partial(operands.kernel, backend, "sparse/tiles.cl", wide, **sizes), operands, group, team


@planned
def _by_tiles(
    backend: OpenCLBackend,
    formulas: tuple[Formula, ...],
    target: View,
    cuts: View,
    is_cut: bool,
    has_long_rows: bool,
) -> None:
    structures = tuple(each.structure for each in formulas)
    kernel, operands, group, team = _gpu_plan(backend, structures, _is_wide(formulas, target))
    matrix, tiles, columns = operands.args(formulas), cuts.shape[0] - 1, operands.columns
    if not is_cut:
        backend.launch(
            kernel("sparse_cuts"), ceil_div(tiles + 1, group), group, *matrix, cuts.storage.mem, tiles
        )
    carries = backend.empty((tiles, columns), target.dtype)
    scratch = cuts.storage.mem, carries.storage.mem
    groups = tiles * ceil_div(columns, team * operands.width or 1)
    sums = kernel("sparse_teams" if team else "sparse_stream")
    backend.launch(sums, groups, group, *matrix, *operands.writer.args(target), *scratch)
    if has_long_rows and tiles > 1:
        groups = ceil_div(tiles * columns * min(_ADDERS, group), group)
        out = target.storage.mem, target.offset
        backend.launch(kernel("sparse_carries"), groups, group, *matrix, *out, *scratch, tiles)


@sparse_product.opencl
def _sparse_product(
    backend: OpenCLBackend,
    pointers: View,
    values: Formula,
    factors: tuple[Formula, Formula] | None,
    target: View,
    notes: dict[str, Any],
) -> None:
    formulas = (Formula.of(pointers), values, *(factors or ()))
    if not backend.traits.gpu_shaped:
        return _by_rows(backend, formulas, target)
    (count,), (cut_count, cuts) = values.shape, notes.get("cuts", (None, None))
    if cut_count != count:
        cuts = backend.empty((ceil_div(target.shape[0] + count, _SHARE) + 1, 2), INT64)
    _by_tiles(backend, formulas, target, cuts, cut_count == count, notes.get("longest", count) > _SLACK)
    notes["cuts"] = count, cuts
