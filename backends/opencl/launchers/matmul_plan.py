"""How a matrix product is cut up: which kernel, what tile, and how the inner dimension is shared out."""

import math
from typing import NamedTuple

from gputensor.backends.opencl.runtime.traits import Traits
from gputensor.core.dtypes import DType
from gputensor.core.rounding import ceil_div, power_above, power_below

#: Work-items in a group of the kernels that need no particular number.
GROUP_SIZE = 256
# Compute capabilities whose float64 tensor cores are faster than their ordinary units.
_TENSOR_CORES = (80, 90, 100)
#: Work-items that keep a GPU's compute unit busy.
THREADS_PER_UNIT = 512
# Work-items that a compute unit holds at most. A product with a vector needs that many to keep memory busy.
_RESIDENT_THREADS = 2048
# A second launch takes about as long as this many loads by each work-item.
_LAUNCH_LOADS = 128
# A matrix of this many values is likely to be in the L2 cache, and gives each work-item few of them.
_CACHED_VALUES = 1 << 22
# Sums take about half of a compute unit's registers, and its local memory holds the slabs of 8 thin tiles.
_SUM_BYTES = 128 << 10
_MOST_RESIDENT = 8
# Storing a partial tile and adding it up take about as long as this many steps of the inner dimension.
_SHARE_COST = 64
# A GPU takes tens of microseconds over this many multiplications. With such sides they outweigh the loads.
_LARGE_SIDE, _LARGE_INNER, _LARGE_WORK = 512, 256, 1 << 31
# Blocks for each CPU core, so that one which is held up delays the rest little.
_BLOCKS_PER_CORE = 4
# Multiply-adds that repay the dispatch of a CPU work-item.
_CPU_TASK = 1 << 17
# A vector of sums is two AVX2 registers, so six rows and their operands just fill the 16.
_CPU_VECTOR_BYTES = 64
_CPU_STRIP = 6
# BLAS is tuned to each processor, but it has to wait for the queue, and its threads spin after each call
# and take the cores from the kernels that follow. A product with a short side is a small share of its
# program's work. So BLAS gets only long sides, and this many multiplications.
_BLAS_SIDE = 384
_BLAS_COMPLEX_SIDE = 64
_BLAS_WORK = 1 << 26
_BLAS_COMPLEX_WORK = 1 << 21
# It also gets a few vectors times a matrix with sides this long.
_BLAS_PANEL = 1024
_BLAS_VECTORS = 128
#: Rounding errors grow with the length of a sum, so a narrow product adds no more terms than this in order.
LONGEST_SUM = 4096
#: The most rows that `streamed.cl` takes, and how many vectors of sums it keeps: half of an L1 cache.
STREAMED_ROWS = 2
STREAMED_SUMS = 256


class Sizes(NamedTuple):
    batches: int
    rows: int
    columns: int
    inner: int


class Tile(NamedTuple):
    """The shape of `tiled.cl`."""

    rows: int
    columns: int
    depth: int
    own_rows: int
    own_columns: int
    mma: int
    #: What a slab's lines are padded by, so that they start in different banks and stay aligned.
    padding: int

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.own_rows * self.own_columns) * (32 if self.mma else 1)


class Stage(NamedTuple):
    """One launch of `tiled.cl`: its rows, and the length of a share of the inner dimension."""

    top: int
    bottom: int
    span: int


class Block(NamedTuple):
    """The shape of `blocked.cl`."""

    rows: int
    columns: int
    depth: int
    strip: int
    width: int


class Patch(NamedTuple):
    """The shape of `dots.cl`."""

    rows: int
    columns: int
    sharers: int
    width: int
    stride: int = 1
    abreast: int = 4


def count(sizes: Sizes, rows: int, columns: int) -> int:
    """How many parts of this shape cover the result."""
    return sizes.batches * ceil_div(sizes.rows, rows) * ceil_div(sizes.columns, columns)


def count_in_triangle(sizes: Sizes, rows: int, columns: int) -> int:
    """About how many of those reach one of the triangles of a square result."""
    down, across = ceil_div(sizes.rows, rows), ceil_div(sizes.columns, columns)
    return sizes.batches * ((down * across + max(down, across)) // 2)


def is_large(sizes: Sizes, dtype: DType) -> bool:
    """Whether a product on a GPU repays a pass over each of its matrices, and a few more launches."""
    parts = 2 if dtype.kind == "c" else 1
    _, rows, columns, inner = sizes
    is_broad = min(rows, columns * parts) >= _LARGE_SIDE and inner * parts >= _LARGE_INNER
    return is_broad and math.prod(sizes) * parts**2 >= _LARGE_WORK


def _side(length: int, smallest: int, largest: int) -> int:
    side = min(max(power_above(length), smallest), largest)
    # Halving the largest side costs about a fifth in speed, so it must save more than that in padding.
    if side == 128 and 5 * ceil_div(length, 64) < 8 * ceil_div(length, 128):
        return 64
    return 32 if side == 128 and length <= 96 else side


def tile(traits: Traits, sizes: Sizes, dtype: DType) -> Tile:
    """The largest tile that fits the registers and that the result fills."""
    mma = traits.compute_capability if traits.nvidia and dtype.char in "dD" else 0
    mma = mma if mma in _TENSOR_CORES else 0
    largest = 128 if dtype.itemsize <= (8 if mma else 4) else 64
    rows, columns = (
        _side(sizes.rows, 16 if mma else 4, largest),
        _side(sizes.columns, 8 if mma else 4, largest),
    )
    if mma and rows == columns == 128:
        rows = 64  # two groups then fit a compute unit, and each works while the other waits
    # Too few tiles, and too short an inner dimension to make up for it.
    shares = ceil_div(sizes.inner, 256)
    while min(rows, columns) > 32 and count(sizes, rows, columns) * shares < traits.compute_units:
        rows, columns = (rows // 2, columns) if rows > columns else (rows, columns // 2)
    area = rows * columns
    # NVIDIA's threads have 255 registers, which hold 128 sums. Elsewhere 64 is safer.
    threads = 256 if area == largest**2 and not (mma or (traits.nvidia and largest == 128)) else 128
    threads = min(threads, max(area // 8, 32), power_below(traits.max_group_size))
    own_rows, own_columns = rows, columns
    for _ in range((threads // 32 if mma else threads).bit_length() - 1):
        if own_rows > max(own_columns, 16) if mma else own_rows >= own_columns:
            own_rows //= 2
        else:
            own_columns //= 2
    depth = 16 if area < 128 * 64 else 8
    padding = 2 if mma and dtype.kind == "c" else 4
    while 2 * depth * (rows + columns + 2 * padding) * dtype.itemsize > traits.local_bytes:
        depth //= 2
    return Tile(rows, columns, depth, own_rows, own_columns, mma, padding)


def resident(shape: Tile, dtype: DType) -> int:
    """How many groups of `tiled.cl` a compute unit holds."""
    return min(max(_SUM_BYTES // (shape.rows * shape.columns * max(dtype.itemsize, 4)), 2), _MOST_RESIDENT)


def stages(traits: Traits, sizes: Sizes, shape: Tile, resident: int, is_triangle: bool) -> list[Stage]:
    """The launches of `tiled.cl` or `doubles.cl`, of whose groups a compute unit holds `resident`.

    Groups run in waves, and the last may leave most of the device idle. So the rows that it would take
    can be left to a second launch, which shares out their inner dimension, as in Osama and others,
    "Stream-K" (2023).
    """
    wave, inner, least = traits.compute_units * resident, sizes.inner, 8 * shape.depth
    tiles, across = count(sizes, shape.rows, shape.columns), ceil_div(sizes.columns, shape.columns)
    if resident == _MOST_RESIDENT:  # bound by memory, which a partial wave can keep busy
        return [Stage(0, sizes.rows, span(traits, inner, tiles, least, resident))]

    def shared(tiles: int) -> tuple[int, int]:
        """The least time that some tiles take, in steps of the inner dimension, and the span for it."""
        counts = {1, *(max(waves * wave // tiles, 1) for waves in (1, 2, 3))}
        spans = {ceil_div(inner, shares * least) * least for shares in counts}
        return min(
            (ceil_div(tiles * ceil_div(inner, n), wave) * (n + _SHARE_COST if n < inner else inner), n)
            for n in spans
        )

    if is_triangle:
        return [Stage(0, sizes.rows, shared(count_in_triangle(sizes, shape.rows, shape.columns))[1])]
    time, whole = shared(tiles)
    down = tiles // wave * wave // across if sizes.batches == 1 else 0
    if 0 < down * across < tiles:
        rest, last = shared(tiles - down * across)
        if tiles // wave * inner + rest + _SHARE_COST < time:
            return [Stage(0, down * shape.rows, inner), Stage(down * shape.rows, sizes.rows, last)]
    return [Stage(0, sizes.rows, whole)]


def cpu_width(dtype: DType) -> int:
    return _CPU_VECTOR_BYTES // max(dtype.itemsize, 4)


def block(sizes: Sizes, dtype: DType, along_inner: bool) -> Block:
    """A block whose two slabs and sums take about 300 KB, which a core's L2 cache holds.

    `along_inner` is of the operand that gives the rows.
    """
    itemsize = max(dtype.itemsize, 4)
    width, strip = cpu_width(dtype), 4 if dtype.kind == "c" else _CPU_STRIP
    if 2 * sizes.columns <= width and dtype.kind != "c":
        width, strip = width // 2, 8
    rows = 192 if along_inner and itemsize == 4 else 96
    return Block(rows, 128 if itemsize <= 8 else 64, 1024 // itemsize, strip, width)


def transposes(sizes: Sizes, dtype: DType, along_inner: bool) -> bool:
    """Whether `blocked.cl` should exchange the operands: its vectors run along the columns, which are few."""
    return (
        sizes.columns * dtype.itemsize < 2 * _CPU_VECTOR_BYTES
        and sizes.rows > sizes.columns
        and not along_inner
    )


def prefers_blas(traits: Traits, sizes: Sizes, dtype: DType) -> bool:
    """Whether NumPy's BLAS, in place on the buffers, is faster than a kernel."""
    if not (traits.shares_host_memory and dtype.char in "fdFD"):
        return False
    _, rows, columns, inner = sizes
    shortest, middle, _ = sorted((rows, columns, inner))
    if shortest >= (_BLAS_COMPLEX_SIDE if dtype.kind == "c" else _BLAS_SIDE):
        return rows * columns * inner >= (_BLAS_COMPLEX_WORK if dtype.kind == "c" else _BLAS_WORK)
    return STREAMED_ROWS < shortest <= _BLAS_VECTORS and middle >= _BLAS_PANEL


def block_extents(shape: Block, sizes: Sizes) -> tuple[int, int]:
    """The rows and columns of the equal blocks that cover the result."""
    rows = ceil_div(sizes.rows, ceil_div(sizes.rows, shape.rows) * shape.strip) * shape.strip
    columns = ceil_div(sizes.columns, ceil_div(sizes.columns, shape.columns) * shape.width) * shape.width
    return rows, columns


def group_size(traits: Traits) -> int:
    return GROUP_SIZE if traits.max_group_size >= GROUP_SIZE else power_below(traits.max_group_size)


def adders(traits: Traits, shares: int) -> tuple[int, int]:
    """How many work-items of `shares.cl` add up one element, and how many elements a group takes."""
    sharers = 16 if traits.gpu_shaped and shares >= 32 else 1
    return sharers, group_size(traits) // sharers


def _by_vector(traits: Traits, sizes: Sizes, dtype: DType, along_inner: bool) -> Patch | None:
    """The patch for a product of a matrix and a vector on a GPU, which is bound by memory."""
    batches, rows, columns, inner = sizes
    threads, results = group_size(traits), batches * rows * columns
    if not along_inner:
        # The fewer the results, the more work-items share each. Neighbours still read whole sectors.
        if inner < 32 or results >= traits.compute_units * _RESIDENT_THREADS:
            return Patch(1, 1, 1, 1, threads, 16)
        stride, abreast = (8, 8) if results * inner <= _CACHED_VALUES and inner >= 256 else (32, 16)
        return Patch(1, 1, threads // stride, 1, stride, abreast)
    if inner < 128:
        return None
    lines, sharers, abreast = (
        (4, 32, 4) if inner < 1024 else (2, 128, 8) if dtype.itemsize > 4 else (4, 256, 4)
    )
    return Patch(min(rows, lines), min(columns, lines), min(sharers, threads), 1, 1, abreast)


def patch_span(traits: Traits, sizes: Sizes, shape: Patch) -> int:
    """The span of a share of the inner dimension for `dots.cl`."""
    patches, inner, sharers = count(sizes, shape.rows, shape.columns), sizes.inner, shape.sharers
    if not (traits.gpu_shaped and 1 in sizes[1:3]):
        whole = span(traits, inner, patches, max(16 * sharers, 1024), THREADS_PER_UNIT // sharers)
    elif inner * shape.rows * shape.columns <= _LAUNCH_LOADS * sharers:
        whole = inner
    else:
        whole = span(traits, inner, patches, 2 * shape.abreast * sharers, _RESIDENT_THREADS // sharers)
    return min(whole, LONGEST_SUM * sharers * shape.width)


def patch(traits: Traits, sizes: Sizes, dtype: DType, along_inner: bool) -> Patch | None:
    """The patch for a product that is best done as dot products. `along_inner` is of the larger operand."""
    _, rows, columns, inner = sizes
    narrow, broad = sorted((rows, columns))
    if traits.gpu_shaped:
        if (broad <= 12 and inner <= 32) or (narrow <= 8 and inner <= 4):
            return Patch(rows if rows <= 3 else 2, columns if rows * columns <= 3 else min(columns, 2), 1, 1)
        if broad <= 8:
            return Patch(even(rows, 4), even(columns, 4), group_size(traits) if inner >= 8192 else 32, 1)
        return _by_vector(traits, sizes, dtype, along_inner) if narrow == 1 else None
    width = cpu_width(dtype) // 2
    if broad <= 8 or (narrow <= 4 and inner <= 4):
        if inner < 2 * width:
            return Patch(even(rows, 4), even(columns, 4), 1, 1)
    elif not (along_inner and narrow <= 2 and inner >= 2 * width):
        return None
    width *= 2 if narrow == 1 and inner >= 16 * width else 1
    short = even(narrow, 3)
    # Each row is a stream from memory, and a core needs several at once to reach its bandwidth.
    long = even(broad, 3 if short == 3 or dtype.kind == "c" else _CPU_STRIP if short == 1 else 4)
    return Patch(*((short, long) if rows < columns else (long, short)), 1, width)


def even(length: int, most: int) -> int:
    """The length of the fewest equal pieces, of at most `most`, that cover `length`."""
    return ceil_div(length, ceil_div(length, most))


def span(traits: Traits, inner: int, parts: int, least: int, per_unit: int = 0) -> int:
    """The length of a share of the inner dimension, a multiple of `least`.

    It is shared out only as far as it takes to fill the device, whose units take `per_unit` parts each.
    """
    shares = traits.compute_units * (per_unit if traits.gpu_shaped else _BLOCKS_PER_CORE) // parts
    return ceil_div(inner, max(shares, 1) * least) * least


def run(traits: Traits, shape: Patch, span: int) -> int:
    """How many patches one work-item takes."""
    return 1 if traits.gpu_shaped else ceil_div(_CPU_TASK, shape.rows * shape.columns * span)
