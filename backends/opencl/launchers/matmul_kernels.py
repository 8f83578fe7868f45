"""Plans the launches of the product's portable kernels. Each function is named after its kernel."""

from functools import cache

from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.codegen.source import Parts, read, scoped, type_parts
from gputensor.backends.opencl.launchers import matmul_plan as plans
from gputensor.backends.opencl.launchers.matmul_operands import Arguments, Operand, arithmetic, stored
from gputensor.backends.opencl.launchers.matmul_product import Product, named, sum_shared
from gputensor.backends.opencl.runtime.traits import GPU_VECTOR_BYTES
from gputensor.core.dtypes import DType
from gputensor.core.rounding import ceil_div
from gputensor.engine.plan import Launch, Slot


def _slots(product: Product, a: Reader, b: Reader) -> Arguments:
    return a.slots(product.a.number) + b.slots(product.b.number)


@cache
def _slab_source(name: str, side: int, tile: plans.Tile, along_inner: bool, pack: int, summed: DType) -> str:
    defines = {
        "X": name,
        "SIDE": side,
        "PITCH": side + tile.padding,
        "DEPTH": tile.depth,
        "THREADS": tile.threads,
        "ALONG_INNER": along_inner,
        "PACK": pack,
        "VALUE": named(summed),
    }
    return scoped(read("matmul/operand.cl"), defines)


def _slab(
    product: Product, name: str, operand: Operand, side: int, tile: plans.Tile
) -> tuple[Parts, Arguments]:
    """The source that moves an operand's slabs for `tiled.cl`, and its launch arguments."""
    along_inner = operand.along_inner
    words = operand.in_words() if product.traits.has_float64 else None
    reader = Reader(words or operand.structure, operand.groups(along_inner), 1, name)
    pack = GPU_VECTOR_BYTES // product.dtype.itemsize if words else 1
    slots = reader.slots(operand.number)
    if words:
        slots[1] = Slot.leaf_offset(operand.number, 0, pack)
    return (*reader.parts, _slab_source(name, side, tile, along_inner, pack, product.summed)), slots


def tiled(product: Product) -> None:
    summed, sizes = product.summed, product.sizes
    tile = plans.tile(product.traits, sizes, summed)
    longest = 1 if summed.kind == "c" else min(GPU_VECTOR_BYTES // summed.itemsize, 4)
    row_run, column_run = min(tile.own_rows, longest), min(tile.own_columns, longest)
    a_parts, a = _slab(product, "A", product.a, tile.rows, tile)
    b_parts, b = _slab(product, "B", product.b, tile.columns, tile)
    types = (*arithmetic(summed, 1), *type_parts(summed, row_run), *type_parts(summed, column_run))
    stages = plans.stages(product.traits, sizes, tile, plans.resident(tile, summed), bool(product.triangle))
    if 0 < product.longest_sum < min(stages[0].span, sizes.inner):
        stages = [plans.Stage(0, sizes.rows, product.longest_sum)]
    for top, bottom, span in stages:
        out_parts, out = product.result(span, column_run, top, old_width=1)
        kernel = product.kernel(
            "tiled",
            (read("matmul/corner.cl"), *types, *a_parts, *b_parts, *out_parts),
            ROWS=tile.rows,
            COLUMNS=tile.columns,
            DEPTH=tile.depth,
            OWN_ROWS=tile.own_rows,
            OWN_COLUMNS=tile.own_columns,
            MMA=tile.mma,
            PARTS=2 if summed.kind == "c" else 1,
            THREADS=tile.threads,
            A_PITCH=tile.rows + tile.padding,
            B_PITCH=tile.columns + tile.padding,
            ROW_RUN=row_run,
            COLUMN_RUN=column_run,
            ROW_VECTOR=named(summed, row_run),
            COLUMN_VECTOR=named(summed, column_run),
        )
        tiles = sizes.batches * ceil_div(bottom - top, tile.rows) * ceil_div(sizes.columns, tile.columns)
        grid = tiles * ceil_div(sizes.inner, span), tile.threads
        product.launch(kernel, grid, a + b + out, span, top, bottom, top=top)


def blocked(product: Product) -> None:
    summed, sizes = product.summed, product.sizes
    block = plans.block(sizes, summed, product.a.along_inner)
    extents = plans.block_extents(block, sizes)
    blocks = plans.count(sizes, *extents)
    span = plans.span(product.traits, sizes.inner, blocks, 2 * block.depth)
    a, b = (
        product.a.reader("A", product.a.along_inner, block.width),
        product.b.reader("B", False, block.width),
    )
    out_parts, out = product.result(span, block.width)
    kernel = product.kernel(
        "blocked",
        (*arithmetic(summed, block.width), *a.parts, *b.parts, *out_parts),
        **{name.upper(): value for name, value in block._asdict().items()},
        VECTORS=named(summed, block.width),
        A_ALONG_INNER=product.a.along_inner,
        B_ALONG_INNER=product.b.along_inner,
    )
    groups = blocks * ceil_div(sizes.inner, span)
    product.launch(kernel, (groups, 1), _slots(product, a, b) + out, span, *extents)


def streamed(product: Product) -> None:
    batches, rows, columns, inner = product.sizes
    width = plans.cpu_width(product.summed)
    block_columns = plans.even(ceil_div(columns, width), plans.STREAMED_SUMS // rows) * width
    blocks = batches * ceil_div(columns, block_columns)
    span = min(plans.span(product.traits, inner, blocks, 128), plans.LONGEST_SUM)
    a, b = product.a.reader("A", True, 1), product.b.reader("B", False, width)
    out_parts, out = product.result(span, width)
    kernel = product.kernel(
        "streamed",
        (*arithmetic(product.summed, width), *a.parts, *b.parts, *out_parts),
        VECTORS=named(product.summed, width),
        WIDTH=width,
        SUMS=plans.STREAMED_SUMS,
        ROWS=rows,
    )
    groups = blocks * ceil_div(inner, span)
    product.launch(kernel, (groups, 1), _slots(product, a, b) + out, span, block_columns)


def dots(product: Product, patch: plans.Patch) -> None:
    traits, summed, inner = product.traits, product.summed, product.sizes.inner
    patches = plans.count(product.sizes, patch.rows, patch.columns)
    span = plans.patch_span(traits, product.sizes, patch)
    patches *= ceil_div(inner, span)
    run = plans.run(traits, patch, min(span, inner))
    threads = plans.group_size(traits) if traits.gpu_shaped else 1
    a, b = product.a.reader("A", True, patch.width), product.b.reader("B", True, patch.width)
    out_parts, out = product.result(span, 1)
    # A formula of several arrays has as many loads for each step.
    leaves = max(len(product.a.structure.layouts), len(product.b.structure.layouts), 1)
    sums = (*arithmetic(summed, patch.width), *sum_shared(summed, patch.sharers, patch.stride))
    kernel = product.kernel(
        "dots",
        (*sums, *a.parts, *b.parts, *out_parts),
        ROWS=patch.rows,
        COLUMNS=patch.columns,
        SHARERS=patch.sharers,
        STRIDE=patch.stride,
        ABREAST=max(patch.abreast // leaves, 1),
        WIDTH=patch.width,
        VECTORS=named(summed, patch.width),
        THREADS=threads,
    )
    grid = ceil_div(patches, run * threads // patch.sharers), threads
    product.launch(kernel, grid, _slots(product, a, b) + out, span, patches, run)


def mirror(product: Product) -> None:
    batches, rows, _, _ = product.sizes
    side = 16 if plans.group_size(product.traits) >= 256 else 4
    reader = Reader(stored(product.dtype, product.out), product.groups)
    writer = Writer(((product.dtype, product.out),), product.groups)
    kernel = product.kernel("mirror", reader.parts + writer.parts, SIDE=side)
    arguments = Slot.target_buffer(), Slot.target_offset(), *reader.sizes, *writer.slots, rows
    product.launches.append(Launch(kernel, batches * ceil_div(rows, side) ** 2, side * side, *arguments))
