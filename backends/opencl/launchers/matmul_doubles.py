"""Plans large products of float64 and complex128 on the tensor cores of compute capability 9.0."""

import math

from gputensor.backends.opencl.codegen.source import read
from gputensor.backends.opencl.launchers import matmul_plan as plans
from gputensor.backends.opencl.launchers.matmul_product import Product
from gputensor.core.rounding import ceil_div
from gputensor.engine.plan import Slot

# The fastest tiles on an H200. Their sums and two steps' fragments just fit the registers.
_TILES = {"d": plans.Tile(128, 128, 16, 64, 32, 90, 0), "D": plans.Tile(64, 64, 16, 32, 16, 90, 0)}
_STAGES = 4
# A compute unit holds one group, and is idle while that starts and ends. So the inner dimension must be long.
_RESIDENT, _LEAST_INNER = 1, 512


def doubles(product: Product) -> bool:
    """Plan a product for `doubles.cl`, if it suits."""
    traits, sizes, dtype = product.traits, product.sizes, product.dtype
    if not (plans.is_large(sizes, dtype) and sizes.inner >= _LEAST_INNER):
        return False
    tile, parts = _TILES[dtype.char], dtype.itemsize // 8
    a, b = product.a, product.b
    a_lines, b_lines = a.as_lines(), b.as_lines()
    if a_lines is None or b_lines is None:
        return False
    arguments, packs = [], []
    for operand, lines in ((a, a_lines), (b, b_lines)):
        arguments += [Slot.leaf_buffer(operand.number, 0), Slot.leaf_offset(operand.number, 0), *lines]
        packs.append(2 if parts == 1 and operand.aligned and not math.gcd(*lines) % 2 else 1)
    for top, bottom, span in plans.stages(traits, sizes, tile, _RESIDENT, bool(product.triangle)):
        out_parts, out = product.result(span, 2 // parts, top, old_width=1)
        kernel = product.kernel(
            "doubles",
            (read("matmul/corner.cl"), *out_parts),
            PARTS=parts,
            ROWS=tile.rows,
            COLUMNS=tile.columns,
            DEPTH=tile.depth,
            STAGES=_STAGES,
            OWN_ROWS=tile.own_rows,
            OWN_COLUMNS=tile.own_columns,
            THREADS=tile.threads,
            A_ALONG_INNER=a.along_inner,
            B_ALONG_INNER=b.along_inner,
            A_PACK=packs[0],
            B_PACK=packs[1],
        )
        tiles = plans.count(sizes._replace(rows=bottom - top), tile.rows, tile.columns)
        grid = tiles * ceil_div(sizes.inner, span), tile.threads
        product.launch(kernel, grid, arguments + out, span, top, bottom, top=top)
    return True
