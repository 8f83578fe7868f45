"""How a matrix product is cut up: which kernel, what tile, and how the inner dimension is shared out."""

from typing import NamedTuple

from gputensor.backends.opencl.runtime.traits import Traits
from gputensor.core.dtypes import FLOAT64, DType
from gputensor.core.rounding import ceil_div, power_above, power_below

#: Work-items in a group of the kernels that need no particular number.
GROUP_SIZE = 256
# Compute capabilities whose float64 tensor cores are faster than their ordinary units.
_TENSOR_CORES = (80, 90, 100)
#: Work-items that keep a GPU's compute unit busy.
THREADS_PER_UNIT = 512
# Sums take about half of a compute unit's registers, and its local memory holds the slabs of 8 thin tiles.
_SUM_BYTES = 128 << 10
_MOST_RESIDENT = 8
# Storing a partial tile and adding it up take about as long as this many steps of the inner dimension.
_SHARE_COST = 64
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


def count(sizes: Sizes, rows: int, columns: int) -> int:
    """How many parts of this shape cover the result."""
    return sizes.batches * ceil_div(sizes.rows, rows) * ceil_div(sizes.columns, columns)


def pitch(side: int) -> int:
    """The length of a slab's line: padded, so that lines start in different banks and stay aligned."""
    return side + 4


def _side(length: int, smallest: int, largest: int) -> int:
    side = min(max(power_above(length), smallest), largest)
    # Halving the largest side costs about a fifth in speed, so it must save more than that in padding.
    if side == 128 and 5 * ceil_div(length, 64) < 8 * ceil_div(length, 128):
        return 64
    return 32 if side == 128 and length <= 96 else side


def tile(traits: Traits, sizes: Sizes, dtype: DType) -> Tile:
    """The largest tile that fits the registers and that the result fills."""
    mma = traits.compute_capability if traits.nvidia and dtype == FLOAT64 else 0
    mma = mma if mma in _TENSOR_CORES else 0
    largest = 128 if mma or dtype.itemsize <= 4 else 64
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
    threads = 256 if area == largest**2 and not (traits.nvidia and largest == 128) else 128
    threads = min(threads, max(area // 8, 32), power_below(traits.max_group_size))
    own_rows, own_columns = rows, columns
    for _ in range((threads // 32 if mma else threads).bit_length() - 1):
        if own_rows > max(own_columns, 16) if mma else own_rows >= own_columns:
            own_rows //= 2
        else:
            own_columns //= 2
    depth = 16 if area < 128 * 64 else 8
    while 2 * depth * (pitch(rows) + pitch(columns)) * dtype.itemsize > traits.local_bytes:
        depth //= 2
    return Tile(rows, columns, depth, own_rows, own_columns, mma)


def stages(traits: Traits, sizes: Sizes, shape: Tile, dtype: DType, is_triangle: bool) -> list[Stage]:
    """The launches of `tiled.cl`.

    Groups run in waves, and the last may leave most of the device idle. So the rows that it would take
    can be left to a second launch, which shares out their inner dimension, as in Osama and others,
    "Stream-K" (2023).
    """
    resident = min(
        max(_SUM_BYTES // (shape.rows * shape.columns * max(dtype.itemsize, 4)), 2), _MOST_RESIDENT
    )
    wave, inner, least = traits.compute_units * resident, sizes.inner, 8 * shape.depth
    tiles, across = count(sizes, shape.rows, shape.columns), ceil_div(sizes.columns, shape.columns)
    # Thin tiles are bound by memory, which a partial wave can keep busy. A triangle's groups make no waves,
    # since half of them end at once.
    if resident == _MOST_RESIDENT or is_triangle:
        return [Stage(0, sizes.rows, span(traits, inner, tiles, least, resident))]

    def shared(tiles: int) -> tuple[int, int]:
        """The least time that some tiles take, in steps of the inner dimension, and the span for it."""
        counts = {1, *(max(waves * wave // tiles, 1) for waves in (1, 2, 3))}
        spans = {ceil_div(inner, shares * least) * least for shares in counts}
        return min(
            (ceil_div(tiles * ceil_div(inner, n), wave) * (n + _SHARE_COST if n < inner else inner), n)
            for n in spans
        )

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


def patch(traits: Traits, sizes: Sizes, dtype: DType, along_inner: bool) -> Patch | None:
    """The patch for a product that is best done as dot products. `along_inner` is of the larger operand."""
    _, rows, columns, inner = sizes
    narrow, broad = sorted((rows, columns))
    if traits.gpu_shaped:
        if (broad <= 12 and inner <= 32) or (narrow <= 8 and inner <= 4):
            return Patch(rows if rows <= 3 else 2, columns if rows * columns <= 3 else min(columns, 2), 1, 1)
        if broad <= 8 or (narrow == 1 and along_inner and inner >= 128):
            sharers = min(GROUP_SIZE if inner >= 8192 else 32, traits.max_group_size)
            return Patch(even(rows, 4), even(columns, 4), sharers, 1)
        return None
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
