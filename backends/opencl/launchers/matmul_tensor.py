"""Plans products of float16, and large ones of float32 and complex64, on NVIDIA's tensor cores."""

import math
from functools import cache
from typing import NamedTuple

from gputensor.backends.opencl.codegen.source import Parts, define_lines, read
from gputensor.backends.opencl.launchers import matmul_kernels
from gputensor.backends.opencl.launchers import matmul_plan as plans
from gputensor.backends.opencl.launchers.matmul_operands import (
    WORD,
    Arguments,
    Guard,
    Operand,
    as_words,
    result,
)
from gputensor.backends.opencl.launchers.matmul_product import Product
from gputensor.backends.opencl.runtime.traits import GPU_VECTOR_BYTES
from gputensor.core.rounding import ceil_div
from gputensor.engine.formula import NARROW_LIMIT
from gputensor.engine.plan import Launch, Slot

# 16-bit values in a word.
_PACK = 8
# Lines this long start on a cache line of 8 words, for at most an eighth more memory.
_LONG_LINE = 512
# float16 gains if each side fills half of a tile, or if a narrower product is long and bound by memory.
_LEAST_SIDE, _LEAST_AREA, _LONG_INNER = 32, 256, 256
# The products of planes that `tensor.cl` makes for float32.
_SPLIT_PRODUCTS = 8
# The planes of float32 may take this share of the device's memory.
_MEMORY_SHARE = 8
# The error of a tensor core's sum grows with its length, since it truncates.
_LONGEST_SPAN = 1 << 15
# In steps of the inner dimension for a tile of float16: filling the ring and storing the result, and
# storing a partial result and adding it up.
_TILE_COST, _SHARE_COST = 192, 512


class Tile(NamedTuple):
    """The shape of `tensor.cl`."""

    rows: int
    columns: int
    depth: int
    stages: int
    own_rows: int
    own_columns: int
    by_warpgroups: bool
    #: Its speed, as a share of the largest tile's.
    pace: float = 1.0

    @property
    def threads(self) -> int:
        return self.rows // self.own_rows * (self.columns // self.own_columns) * 32


_WARPGROUP_TILES = (
    Tile(256, 128, 64, 4, 16, 128, True),
    Tile(128, 128, 64, 3, 16, 128, True, 0.9),
    Tile(64, 64, 64, 3, 16, 64, True, 0.55),
)
_SPLIT_TILES = (Tile(128, 128, 64, 2, 16, 128, True),)
# These keep within the 48 KB of local memory that every device has.
_WARP_TILES = (Tile(128, 128, 32, 2, 64, 64, False), Tile(64, 64, 32, 4, 32, 32, False, 0.85))


@cache
def _source(tile: Tile, planes: int, a_along_inner: bool, b_along_inner: bool) -> Parts:
    defines: dict[str, object] = {name.upper(): value for name, value in tile._asdict().items()}
    defines |= {"A_ALONG_INNER": a_along_inner, "B_ALONG_INNER": b_along_inner}
    defines |= {"THREADS": tile.threads, "PLANES": planes}
    multiplying = "matmul/warpgroup.cl" if tile.by_warpgroups else "matmul/warp.cl"
    return read("matmul/corner.cl"), define_lines(defines), read("matmul/slabs.cl"), read(multiplying)


def _in_place(operand: Operand) -> Arguments | None:
    """The arguments for an array of float16 whose lines are aligned words already."""
    distances = operand.as_lines() if operand.aligned else None
    if distances is None or math.gcd(*distances) % _PACK:
        return None
    return [Slot.leaf_buffer(operand.number, 0), Slot.leaf_offset(operand.number, 0), *distances, 0]


def _parts(product: Product, operand: Operand) -> tuple[int, int]:
    """How many lines a line becomes in a copy, and how many values a value."""
    if product.dtype.kind != "c":
        return 1, 1
    return (2, 2) if operand is product.b else (1, 2) if operand.along_inner else (2, 1)


def _lines(product: Product, operand: Operand) -> tuple[int, int, int, int]:
    """For a copy: the lines in a matrix, the values in a line, and the words in a line and in a plane."""
    (batches, free, inner), (line_parts, place_parts) = operand.lengths, _parts(product, operand)
    lines, length = (free, inner) if operand.along_inner else (inner, free)
    lines, length = lines * line_parts, length * place_parts
    pitch = ceil_div(length, 8 * _PACK) * 8 if length >= _LONG_LINE else ceil_div(length, _PACK)
    return lines, length, pitch, batches * lines * pitch


def _copied(product: Product, operand: Operand, planes: int, flag: Slot | None) -> Arguments:
    """Plan an operand's copy into aligned planes. Returns the arguments for those."""
    lines, length, pitch, size = _lines(product, operand)
    line_parts, place_parts = _parts(product, operand)
    product.wide |= planes * size * _PACK >= NARROW_LIMIT
    reader = operand.reader("IN", operand.along_inner, _PACK // place_parts)
    kernel = product.kernel(
        "planes",
        reader.parts,
        PLANES=planes,
        LINE_PARTS=line_parts,
        PLACE_PARTS=place_parts,
        ALONG_INNER=operand.along_inner,
    )
    copy, groups = product.new_scratch(planes * size * GPU_VECTOR_BYTES), ceil_div(size, plans.GROUP_SIZE)
    arguments = *reader.slots(operand.number), copy, flag, lines, length, pitch, size
    product.launches.append(Launch(kernel, groups, plans.GROUP_SIZE, *arguments))
    return [copy, 0, lines * pitch * _PACK, pitch * _PACK, size * _PACK]


def _real_sizes(product: Product) -> plans.Sizes:
    batches, rows, columns, inner = sizes = product.sizes
    return plans.Sizes(batches, rows, 2 * columns, 2 * inner) if product.dtype.kind == "c" else sizes


def _cut(product: Product, tiles: tuple[Tile, ...], slowness: int) -> tuple[Tile, int]:
    """The tile, and the span of a share of the inner dimension, that should take the least time.

    A step of the inner dimension takes `slowness` times as long as it does in float16.
    """
    sizes, units, choices = _real_sizes(product), product.traits.compute_units, []
    inner = sizes.inner
    for tile in tiles:
        count = (plans.count_in_triangle if product.triangle else plans.count)(sizes, tile.rows, tile.columns)
        for waves in (0, 1, 2, 3):
            shares = max(waves * units // count, ceil_div(inner, _LONGEST_SPAN))
            span = ceil_div(inner, shares * tile.depth) * tile.depth
            steps = span * slowness + _TILE_COST + _SHARE_COST * (span < inner)
            time = ceil_div(count * ceil_div(inner, span), units) * steps * tile.rows * tile.columns
            choices.append((time / tile.pace, tile, span))
    return min(choices)[1:]


def _multiply(product: Product, operands: Arguments, tile: Tile, span: int, planes: int) -> None:
    sizes, parts = _real_sizes(product), 2 if product.dtype.kind == "c" else 1
    may_pack = planes == 1 and span >= sizes.inner and product.starts_buffer
    words = as_words(product.out, product.groups[2], _PACK) if may_pack else None
    if words:
        out_parts, out = result(WORD, words, product.groups, 1)
    else:
        out_parts, out = product.result(span // parts, 2 // parts, old_width=1)
    source = _source(tile, planes, product.a.along_inner, product.b.along_inner)
    kernel = product.kernel("tensor", out_parts + source, PARTS=parts, OUT_IN_WORDS=words is not None)
    groups = plans.count(sizes, tile.rows, tile.columns) * ceil_div(sizes.inner, span)
    product.launch(kernel, (groups, tile.threads), operands + out, span // parts)


def halves(product: Product, by_warpgroups: bool) -> bool:
    """Plan a product of float16, if it suits.

    That goes by the sizes alone, so that a pending operand gets the bits that a stored one would.
    """
    _, rows, columns, inner = product.sizes
    is_broad = min(rows, columns, inner) >= _LEAST_SIDE
    if not (is_broad or (inner >= _LONG_INNER and rows * columns >= _LEAST_AREA)):
        return False
    a, b = (_in_place(each) or _copied(product, each, 1, None) for each in (product.a, product.b))
    _multiply(product, a + b, *_cut(product, _WARPGROUP_TILES if by_warpgroups else _WARP_TILES, 1), 1)
    return True


def singles(product: Product) -> bool:
    """Plan a product of float32 or complex64, if it suits.

    The plain kernel is launched too, and the values decide on the device which of the two does the work.
    """
    if not plans.is_large(product.sizes, product.dtype):
        return False
    words = 3 * sum(_lines(product, each)[3] for each in (product.a, product.b))
    if words * GPU_VECTOR_BYTES > product.traits.memory_bytes // _MEMORY_SHARE:
        return False
    flag = product.new_scratch(4)
    product.launches.append(Launch(product.backend.kernel("matmul/flag.cl", "matmul_clear_flag"), 1, 1, flag))
    a, b = (_copied(product, each, 3, flag) for each in (product.a, product.b))
    product.guard = Guard(flag, 0)
    _multiply(product, a + b, *_cut(product, _SPLIT_TILES, _SPLIT_PRODUCTS), 3)
    product.guard = Guard(flag, 1)
    matmul_kernels.tiled(product)
    return True
