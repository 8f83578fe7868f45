"""Elementwise formulas, permutations, masks and scatters."""

import numpy as np

import gputensor as gt
from gputensor.checks.table import below, case, hosted, of, whole
from gputensor.dispatch.operands import own

# Elementwise formulas, and users' expressions.


def probe():
    backend = gt.default_device()._backend
    answer = backend.empty((1,), np.dtype(np.int32))
    backend.launch(backend.kernel("probe.cl", "probe"), 1, 1, answer.storage.mem, 6)
    return own(answer)


def in_place(a, b):
    a[1:] += b[:-1]
    return a


def into_columns(a, b):
    a[:, ::-2] = b[::2] * b[:7, None]
    return a


def on_host_memory(a):
    gt.config.min_device_size = a.size + 1
    return leaky(gt.asarray(np.asarray(a)), 0.5)


def draws():
    generator = gt.random.DeviceGenerator(1)
    return generator.random(37, np.float32) + generator.integers(0, 9, 37)


leaky = gt.ElementwiseKernel("x, slope", "x > 0 ? x : slope * x")
case("probe", probe, reference=lambda: np.array([42], np.int32), both="probe")
case("unaligned", in_place, of("f4", 1031), of("f4", 1031, seed=1), both="map")
case("strided", into_columns, of("c8", 7, 38), whole("c8", 37), both="map")
case("by rows", lambda a: a[1:, 2:] - a[:-1, :-2], of("f8", 4, 71), cpu="map BY_ROWS=1")
case(
    "joined",
    lambda a, b: np.hstack([a, b[:, ::2], a[:, :1] * 2]) + 1,
    of("f4", 3, 37),
    of("f4", 3, 41),
    both="map",
)
case("padded", lambda a: np.pad(a, (3, 19), constant_values=7), of("i2", 37), both="map")
case("mirrored", lambda a: np.roll(np.pad(a, 2, "reflect"), 3, 1), of("f4", 3, 37), both="map")
case("bytes", lambda a: np.where(a[1:] > 3, a[:-1] // 3, -a[1:]), of("i1", 77), both="map")
case("halves", lambda a, b: a * b.astype("f2") + np.spacing(a), of("f2", 37), of("f8", 37), both="map")
case(
    "transcendental",
    lambda a: np.sin(a) ** 2.5 * np.tanh(a),
    abs(of("f4", 37)) / 2,
    tolerance=1e-5,
    unoptimised="cpu gpu",
    both="map",
)
case(
    "subnormals", np.ldexp, np.float32([2.298776e32, -6.3846214e-21, 3]), np.int32([-257, -65, 2]), cpu="map"
)
case("gather", lambda a, i: a[i, 1:], of("f2", 9, 6), below(9, 37) - 4, both="map, extremes")
case("rows", lambda a, i: a[i], of("f4", 9, 67), below(9, 37), both="take_rows")
hosted("random", draws, both="map")
for name, function, kernel in [
    ("fused", lambda a: leaky(a, 0.5), "map"),
    ("alone", on_host_memory, "expression"),
]:
    case(f"user's {name}", function, of("f4", 301), reference=lambda a: np.maximum(a, a / 2), both=kernel)


# Permutations.


def add_transposed(a, b):
    a += b.T
    return a


case(
    "transpose",
    add_transposed,
    of("f4", 67, 71),
    of("f2", 71, 67),
    cpu="permute_blocks OVERLAP=0",
    gpu="permute_tiles INNER=1",
)
case(
    "few rows",
    lambda a: a.T.copy(),
    of("u1", 1401, 3),
    cpu="permute_blocks FEW_ROWS=3",
    gpu="permute_tiles ROWS=4",
)
case(
    "few columns",
    lambda a: a.T.copy(),
    of("f8", 5, 823),
    cpu="permute_blocks FEW_COLUMNS=5 OVERLAP=1",
    gpu="permute_tiles COLUMNS=8",
)
case("pixels", lambda a: a.transpose(1, 0, 2).copy(), of("u1", 37, 41, 3), gpu="permute_tiles INNER=3")


# Masks, scatters and counts.


def assign(a, index, values):
    a[index] = values
    return a


def fold(ufunc):
    return lambda a, index, values: (ufunc.at(a, index, values), a)[1]


dense, sparse = of("?", 8301), below(40, 8301) == 0
case(
    "compress",
    lambda a, m: a[m],
    of("f4", 8301),
    dense,
    cpu="pack, rank_tiles, move_selected EXPAND=0",
    gpu="pack, rank_tiles, move_selected EXPAND=0 BATCH=8",
)
case(
    "sparse compress", lambda a: a[a > 2], of("f8", 1031), gpu="pack WIDTH=2, move_selected EXPAND=0 BATCH=32"
)
case(
    "expand",
    assign,
    of("f8", 301),
    dense[:301],
    of("f8", int(dense[:301].sum())),
    cpu="move_selected EXPAND=1",
    gpu="move_selected EXPAND=1 BATCH=4",
)
case(
    "sparse expand",
    assign,
    of("f8", 301),
    sparse[:301],
    of("f8", int(sparse[:301].sum())),
    gpu="move_selected EXPAND=1 BATCH=32",
)
case(
    "assign",
    assign,
    of("f4", 37),
    below(37, 301),
    of("f4", 301),
    cpu="scatter_in_order BATCH=8",
    gpu="claim_rows OWNERS=1, assign_rows",
)
case(
    "assign rows",
    assign,
    of("f4", 9, 37),
    below(9, 21),
    of("f4", 21, 37),
    cpu="scatter_in_order BATCH=0 WIDTH=16",
    gpu="assign_rows WIDTH=4",
)
case(
    "assign a scalar",
    lambda a, i: assign(a, i, 7),
    of("i2", 37, 3),
    below(37, 21),
    cpu="scatter_in_order BATCH=0 WIDTH=1",
    gpu="assign_rows OWNERS=0",
)
case(
    "assign to few of many",
    assign,
    np.zeros(1_050_001, "u1"),
    below(21, 37) * 52_500,
    of("u1", 37),
    gpu="claim_rows OWNERS=2, assign_rows",
)
case(
    "add at",
    fold(np.add),
    of("i8", 9, 3),
    below(9, 301),
    of("i8", 301, 3),
    cpu="scatter_in_order",
    gpu="fold_atomic SINGLE=0 LOCAL_SLOTS=3968",
)
case(
    "add at many",
    fold(np.add),
    of("i4", 301),
    below(301, 37),
    of("i4", 37),
    gpu="fold_atomic SINGLE=1 LOCAL_SLOTS=0",
)
case(
    "maximum at",
    fold(np.maximum),
    of("i1", 40),
    below(40, 301),
    of("i1", 301),
    gpu="fold_atomic SIGN=0 BYTES=1",
)
case("at a ragged end", fold(np.maximum), of("i1", 37), below(37, 301), of("i1", 301), gpu="fold_sorted")
FIXED = "find_scales, round_sums, add_limbs"
case(
    "float add at",
    fold(np.add),
    whole("f4", 9),
    below(9, 301),
    whole("f4", 301),
    gpu=f"{FIXED} LOCAL_SLOTS=1984",
)
case(
    "complex add at",
    fold(np.add),
    of("c8", 99, 3),
    below(99, 37),
    of("c8", 37, 3),
    tolerance=1e-6,
    gpu=f"{FIXED} PARTS=2 LOCAL_SLOTS=0",
)
case(
    "count",
    np.bincount,
    below(9, 1031),
    cpu="count_bins COPIES=4, add_tables",
    gpu="count_bins LOCAL_SLOTS=7936",
)
case("count many", np.bincount, below(37, 37) * 61, cpu="count_bins COPIES=1", gpu="count_bins LOCAL_SLOTS=0")
