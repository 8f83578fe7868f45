"""Working copies of matrices, and the making of the kernels that work in them."""

from functools import lru_cache
from typing import Any, NamedTuple

from gputensor.backends.opencl.codegen.source import Parts, define_lines, element_type, read, scalar_type
from gputensor.backends.opencl.launchers.matmul_update import Matrices
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import GPU_VECTOR_BYTES, Traits
from gputensor.core.dtypes import DType
from gputensor.core.rounding import ceil_div, power_below
from gputensor.engine.formula import NARROW_LIMIT
from gputensor.engine.queue import Kernel
from gputensor.engine.storage import View

_CACHE_SIZE = 256
# From this inner dimension on, a product is no longer bound by reading and writing its result. A device with
# only a few compute units reaches that point sooner.
_BLOCK, _SMALL_BLOCK, _FEW_UNITS = 128, 32, 8
# Columns of this many bytes start on a line of the cache, at a small cost in padding.
_LINE_BYTES, _LONG_COLUMN_BYTES = 128, 4096
# Further from the main diagonal than any other.
_FAR = (1 << 31) - 1


class Band(NamedTuple):
    """The diagonals that `copy` takes from its source, and one that it fills with ones. The rest become 0.

    A diagonal's number is the row less the column.
    """

    lowest: int = -_FAR
    highest: int = _FAR
    ones: int = _FAR


WHOLE, LOWER, UPPER, UNIT_LOWER = Band(), Band(lowest=0), Band(highest=0), Band(lowest=1, ones=0)


def block_side(traits: Traits) -> int:
    """How many columns are applied to the rest of a matrix together."""
    return _BLOCK if traits.compute_units >= _FEW_UNITS else _SMALL_BLOCK


def frugal_block_side(traits: Traits, columns: int) -> int:
    """The same for a method that copies each block out, so that the copies stay a small part of the whole."""
    return min(block_side(traits), max(power_below(columns) // 4, 16), columns)


def group_size(traits: Traits, wanted: int) -> int:
    return min(wanted, power_below(traits.max_group_size))


def scratch(backend: OpenCLBackend, dtype: DType, count: int, rows: int, columns: int) -> Matrices:
    """New matrices in column order, with each column aligned for the products."""
    unit = (
        _LINE_BYTES if rows * dtype.itemsize >= _LONG_COLUMN_BYTES else GPU_VECTOR_BYTES
    ) // dtype.itemsize
    pitch = ceil_div(rows, unit) * unit
    storage = backend.empty((count * columns * pitch,), dtype).storage
    return Matrices(storage, dtype, 0, count, rows, columns, columns * pitch, 1, pitch)


def column_of(view: View) -> Matrices:
    """A computed vector, or a stack of them along one axis, as matrices of one column."""
    (count, rows), (apart, down) = (1, *view.shape)[-2:], (0, *view.layout.strides)[-2:]
    return Matrices(view.storage, view.dtype, view.offset, count, rows, 1, apart, down, 0)


def arguments(x: Matrices) -> tuple[Any, ...]:
    """Those of a kernel's `STACK`. A single matrix stands for each of a stack."""
    return x.storage.mem, x.offset, x.apart if x.count > 1 else 0, x.down, x.across


def is_wide(*operands: Matrices) -> bool:
    return any(each.storage.nbytes >= NARROW_LIMIT * each.dtype.itemsize for each in operands)


def value_parts(dtype: DType) -> tuple[str, str]:
    """The source of the arithmetic of `linalg/values.cl`, for one dtype."""
    types = {"VALUE": scalar_type(dtype), "PART": element_type(dtype), "COMPLEX_VALUES": dtype.kind == "c"}
    return define_lines(types), read("linalg/values.cl")


@lru_cache(_CACHE_SIZE)
def kernel_for(backend: OpenCLBackend, kernel: str, dtype: DType, wide: bool, **defines: object) -> Kernel:
    """The kernel "file:name" of `blocked/`."""
    file, name = kernel.split(":")
    parts: Parts = *value_parts(dtype), read("blocked/matrices.cl")
    if "ROWS" in defines:
        parts += define_lines({"ROWS": defines.pop("ROWS")}), read("blocked/leaf.cl")
    return backend.kernel(f"blocked/{file}.cl", name, parts, wide=wide, **defines)


def copy(backend: OpenCLBackend, target: Matrices, source: Matrices, band: Band = WHOLE) -> None:
    """Copy between matrices of any strides and either precision. They share no element that is read."""
    if abs(target.down) < abs(target.across):
        target, source, band = target.T, source.T, Band(-band.highest, -band.lowest, -band.ones)
    count, rows, columns = target[3:6]
    tile, threads = (32, 256) if max(rows, columns) > 16 else (8, 64)
    threads = group_size(backend.traits, threads)
    defines = {"SOURCE": scalar_type(source.dtype), "TILE": tile, "THREADS": threads}
    kernel = kernel_for(backend, "copy:copy_band", target.dtype, is_wide(target, source), **defines)
    groups = count * ceil_div(rows, tile) * ceil_div(columns, tile)
    stacks = *arguments(target), *arguments(source)
    backend.launch(kernel, groups, threads, *stacks, rows, columns, *band, int(source.conjugated))


def working_copy(backend: OpenCLBackend, a: Matrices, dtype: DType, band: Band = WHOLE) -> Matrices:
    copied = scratch(backend, dtype, a.count, a.rows, a.columns)
    copy(backend, copied, a, band)
    return copied


def set_to_identity(backend: OpenCLBackend, a: Matrices, left: int, right: int) -> None:
    """Make some columns those of the identity."""
    columns = a.part(0, a.rows, left, right)
    copy(backend, columns, columns, Band(1, 0, left))
