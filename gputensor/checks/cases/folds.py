"""Reductions, scans, sorts and selections."""

import numpy as np

import gputensor as gt
from gputensor.checks.table import case, of, whole
from gputensor.engine import siblings

# Reductions.


def softmax(a):
    e = np.exp(a - a.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def together(a, axis=None):
    least = siblings.wait_from(0)
    try:
        return a.var(axis), a.max(axis), a.mean(axis)
    finally:
        siblings.wait_from(least)


ROWS, COLUMNS = "reduce_rows, reduce/rows.cl:reduce_merge", "reduce_columns, reduce/columns.cl:reduce_merge"
case("long sum", np.sum, whole("f4", 66001), cpu=ROWS)
case("shared sum", np.sum, whole("f4", 4111), gpu=ROWS)
case("siblings", together, whole("f8", 70001), tolerance=1e-12, both=ROWS)
case("sibling columns", lambda a: together(a, 0), whole("f8", 3901, 17), tolerance=1e-12, both=COLUMNS)
case("row means", lambda a: a.mean(1), of("f2", 7, 43), tolerance=1e-3, both="reduce_rows PER_ELEMENT=0")
case("row argmax", lambda a: a.argmax(1), whole("i2", 5, 301), both="reduce_rows")
case("softmax", softmax, of("f4", 7, 45), tolerance=1e-6, both="reduce_rows PER_ELEMENT=1")
case(
    "long rows",
    lambda a: a - a.var(1, keepdims=True),
    of("f8", 2, 4111),
    tolerance=1e-12,
    gpu="reduce_rows PER_ELEMENT=1 HELD=0",
    big_gpu="reduce_rows GROUP_SIZE=512 HELD=1",
)
case(
    "rows of more operands than registers hold",
    lambda a: (total := a[0] + a[1] - a[2] + a[3]) - total.sum(1, keepdims=True),
    whole("f4", 4, 3, 1001),
    gpu="reduce_rows HELD=0 AHEAD=4",
)
case("rows of pairs", lambda a: a.sum(1), whole("f4", 301, 6), gpu="reduce_rows HELD=1")
case("tall columns", lambda a: a.sum(0), whole("f4", 3901, 17), cpu=COLUMNS)
case("shared columns", lambda a: a.sum(0), whole("f4", 521, 33), gpu=COLUMNS)
case("column argmin", lambda a: a.argmin(1), whole("f4", 2, 37, 19), both="reduce_columns IN_ORDER=1")
case("short rows", lambda a: a.var(1), of("f8", 37, 3), tolerance=1e-12, both="reduce_columns")
case(
    "overflowing products",
    lambda a: a.prod(1),
    np.float32([[1e30, 1e-30] * 20, [1e-30] * 5 + [1e30] * 35, [1e30] * 40]),
    tolerance=1e-5,
    both="reduce_rows, redo_overflowed",
)


# Scans.

case(
    "short scans",
    lambda a: a.cumsum(1),
    whole("f4", 37, 6),
    cpu="scan_walk ACROSS=0 WIDTH=1",
    gpu="scan_tiles SKEWED=1 CARRY=NONE",
)
case(
    "products",
    lambda a: a.cumprod(1),
    1 + of("f8", 3, 301) / 99,
    tolerance=1e-12,
    gpu="scan_tiles SKEWED=0 CARRY=NONE SCALED=1",
)
case("long scan", np.cumsum, whole("f4", 16411), cpu="scan_walk_totals ACROSS=0, scan_carries, scan_walk")
case(
    "shared scan", np.cumsum, whole("i8", 4111), gpu="scan_tile_totals, scan_carries, scan_tiles CARRY=TOTALS"
)
case("looking back", np.cumsum, whole("i8", 300_007), nvidia="scan_reset, scan_tiles CARRY=LOOK_BACK")
case(
    "column scans",
    lambda a: a.cumsum(0),
    whole("f4", 131, 19),
    cpu="scan_walk ACROSS=1 WIDTH=8",
    gpu="scan_walk_totals, scan_walk SPLIT=1",
)
case("long columns", lambda a: a.cumsum(0), whole("f4", 16391, 2), cpu="scan_walk_totals ACROSS=1")
case("in order", np.subtract.accumulate, of("f2", 21, 3), both="scan_walk SPLIT=0")
case(
    "segments",
    lambda a: np.add.reduceat(a, [3, 2, 2099, 7]),
    whole("f4", 2101, 2),
    both="segment_tree, reduce_segments",
)


# Sorts and searches.


def argsort(a):
    return np.argsort(a, kind="stable")


RADIX = "radix_reset, radix_count, radix_scatter"
case(
    "tiny sorts",
    np.sort,
    of("f2", 301, 5),
    unoptimised="cpu",
    cpu="merge_sort INDEXED=0",
    gpu="merge_sort ITEMS=5",
)
case(
    "merges",
    argsort,
    whole("i2", 3, 301),
    unoptimised="cpu",
    cpu="merge_sort INDEXED=1",
    gpu="merge_sort INDEXED=1 ITEMS=17",
)
case("merges of 9", argsort, whole("f8", 301), gpu="merge_sort ITEMS=9")
case("large merge", np.sort, of("i1", 4401), big_gpu="merge_sort GROUP=512")
case("radix", np.sort, of("i2", 4401)[::-1] * 99, both=f"{RADIX} INDEXED=0")
case("radix order", lambda a: argsort(a * 99), of("i2", 4401), both=f"{RADIX} INDEXED=1")
case("recoded", np.sort, of("f8", 3, 37), cpu="sort_encode INDEXED=0, sort_decode")
case("recoded order", argsort, whole("i4", 3, 37), cpu="sort_encode INDEXED=1, sort_decode")
case("search", np.searchsorted, np.sort(whole("f4", 37)), whole("f4", 43), both="search PAIRED=0")
case(
    "complex search",
    lambda a, v: np.searchsorted(a, v, "right"),
    np.sort(of("c8", 37)),
    of("c8", 43),
    both="search PAIRED=1",
)


# Selections.


def top(name, operand, k, axis=-1, ordered=True, **kernels):
    def reference(a):
        indices = np.argsort(-a.astype(float), axis, kind="stable").take(range(k), axis)
        indices = indices if ordered else np.sort(indices, axis)
        return np.take_along_axis(a, indices, axis), indices

    case(
        name,
        lambda a: tuple(gt.topk(a, k, axis, sorted=ordered)),
        operand,
        reference=reference,
        unoptimised="cpu",
        **kernels,
    )


def split(name, function, operand, kth, **kernels):
    """A partition, which NumPy leaves open but for which values lie on each side."""

    def sides(a):
        found = np.asarray(function(a, kth))
        values = np.take_along_axis(np.asarray(a), found, -1) if function is np.argpartition else found
        sorted_sides = [np.sort(side) for side in np.split(values, [kth, kth + 1], -1)]
        return gt.asarray(np.concatenate(sorted_sides, -1))

    case(name, sides, operand, reference=np.sort, unoptimised="cpu", **kernels)


top("top of short rows", whole("f2", 71, 15), 3, both="select_rank LISTED=0")
top("top of rows", whole("f4", 3, 101), 70, both="select_rows LISTED=0, select_rank LISTED=1")
top(
    "top of segments",
    of("f4", 2, 1501),
    5,
    ordered=False,
    both="select_minima INTERLEAVED=0, select_rows LISTED=1, select_values",
)
top("top of columns", of("i2", 1031, 9), 3, 0, both="select_minima INTERLEAVED=1")
top("many winners", of("i1", 4201), 1031, big_gpu="select_rows GROUP=512, select_rank GROUP=512")
split("partition", np.partition, of("f8", 2, 301), 99, both="select_rows PARTITION=1 VALUES=1")
split("streamed partition", np.argpartition, of("i2", 4201), 99, gpu="select_rows VALUES=0 TILE=4096")
split(
    "shared partition",
    np.partition,
    of("i1", 32801),
    9999,
    both="select_clear, select_count, select_tally, select_emit",
)
