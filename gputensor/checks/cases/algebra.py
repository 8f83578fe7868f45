"""Products, factorisations, Fourier transforms and neural networks."""

import re

import numpy as np

import gputensor as gt
from gputensor.checks.table import case, hosted, of, whole
from gputensor.nn import aft

# Products and factorisations.


def product(name, dtype, left, right, function=np.matmul, **kernels):
    case(name, function, whole(dtype, *left), whole(dtype, *right), **kernels)


product(
    "product",
    "f4",
    (37, 35),
    (35, 21),
    cpu="matmul_blocked A_ALONG_INNER=1 B_ALONG_INNER=0",
    gpu="matmul_tiled PACK=1",
)
product(
    "aligned product",
    "f4",
    (2, 20, 36),
    (2, 20, 44),
    lambda a, b: a.mT @ b,
    cpu="matmul_blocked A_ALONG_INNER=0",
    gpu="matmul_tiled PACK=4 ALONG_INNER=0",
)
product(
    "crossed product",
    "f8",
    (13, 302),
    (14, 302),
    lambda a, b: a @ b.mT,
    cpu="matmul_blocked B_ALONG_INNER=1",
    gpu="matmul_tiled PACK=2 ALONG_INNER=1, matmul_shares",
)
product("few rows of product", "f2", (2, 261), (261, 37), cpu="matmul_streamed, matmul_shares")
product("tiny products", "c8", (37, 3, 5), (37, 5, 3), both="matmul_dots SHARERS=1 WIDTH=1")
product("matrix by vector", "i4", (13, 141), (141,), cpu="matmul_dots WIDTH=16", gpu="matmul_dots SHARERS=32")
product("long dots", "f4", (2, 8201), (8201, 3), gpu="matmul_dots SHARERS=256")
product("many shares", "f4", (9, 4103), (4103, 2), big_gpu="matmul_shares SHARERS=16")
product("correlate", "f4", (1201,), (7,), lambda a, b: np.correlate(a, b, "full"), both="correlate")
product(
    "many taps", "c8", (263,), (257,), lambda a, b: np.convolve(a, b, "same"), both="correlate IS_COMPLEX=1"
)


def definite(dtype, count, side):
    a = of(dtype, count, side, side)
    return (a @ a.conj().mT / side + np.eye(side)).astype(dtype)


close = {"tolerance": 1e-9}
case(
    "tiny solves", np.linalg.solve, of("f8", 67, 3, 3), of("f8", 67, 3, 2), **close, both="eliminate EXACT=1"
)
case(
    "solves",
    np.linalg.solve,
    of("f8", 9, 7, 7),
    of("f8", 7),
    **close,
    cpu="eliminate TEAM=1 EXACT=0",
    gpu="eliminate TEAM=8 CHUNK=1",
)
case("inverses", np.linalg.inv, of("f8", 3, 5, 5), **close, both="eliminate INVERTS=1 CHUNK=8")
case("cholesky", np.linalg.cholesky, definite("c16", 3, 5), **close, both="eliminate JOB=CHOLESKY")
case("determinants", np.linalg.det, of("f8", 3, 5, 5), **close, both="eliminate JOB=DET")
case(
    "large determinant",
    lambda a: tuple(np.linalg.slogdet(a)),
    of("f8", 19, 19),
    **close,
    gpu="eliminate JOB=SLOGDET TEAM=32",
)
case("qr", np.linalg.qr, of("c16", 131, 4, 3), **close, both="qr VECTORS=1")
case("wide r", lambda a: np.linalg.qr(a, "r"), of("f4", 131, 2, 5), tolerance=1e-6, both="qr VECTORS=0")


def unsigned(function):
    return lambda a: tuple(abs(each) for each in function(a))


case("eigh", unsigned(np.linalg.eigh), of("c16", 131, 4, 4), **close, both="eigh VECTORS=1 UPPER=0")
case("eigvalsh", lambda a: np.linalg.eigvalsh(a, "U"), of("f8", 131, 3, 3), **close, both="eigh UPPER=1")
case("svd", unsigned(np.linalg.svd), of("f8", 131, 4, 4), **close, both="svd VECTORS=1")
case("svdvals", np.linalg.svdvals, of("c8", 131, 3, 3), tolerance=1e-6, both="svd VECTORS=0")


# Fourier transforms.


def transform(name, function, dtype, shape, cpu=None, gpu=None, **options):
    shapes = {"cpu": cpu and f"fft_lanes {cpu}", "gpu": gpu and f"fft_tiles {gpu}"}
    kernels = {key: re.sub(", ", f", {text.split()[0]} ", text) for key, text in shapes.items() if text}
    tolerance = 1e-11 if dtype in ("f8", "c16") else 1e-3
    case(name, lambda a: function(a, **options), of(dtype, *shape), tolerance=tolerance, **kernels)


transform("one stage", np.fft.fft, "f4", (37, 5), "LOAD=AS_REAL", "LOAD=AS_REAL", n=7)
transform("stages", np.fft.ifft, "c16", (3, 60), "LANES_OVER=LINES", "LOAD_ACROSS=0")
transform("down columns", np.fft.fft, "c8", (36, 19), "LOAD_ACROSS=1", "LOAD_ACROSS=1 STORE_ACROSS=1", axis=0)
transform("real", np.fft.rfft, "f4", (3, 72), "STORE=AS_TWISTED", "STORE=AS_TWISTED")
transform("odd real", np.fft.rfft, "f4", (3, 15), "STORE=AS_HALF", "STORE=AS_HALF")
transform(
    "to real",
    np.fft.irfft,
    "c8",
    (37, 3),
    "LOAD=AS_TWISTED STORE=AS_PAIRS",
    "LOAD=AS_TWISTED STORE=AS_PAIRS",
    axis=0,
)
transform("to odd real", np.fft.irfft, "c8", (3, 8), "LOAD=AS_HALF", "LOAD=AS_HALF", n=15)
transform("prime", np.fft.fft, "c8", (3, 37), "CONVOLVE=1", "CONVOLVE=1")
transform("split words", np.fft.fft, "c16", (2048,), gpu="PARTS=2")
transform("long real", np.fft.rfft, "f4", (10368,), gpu="TWIDDLE=BEFORE, LOAD=AS_PAIRED")
transform("long prime", np.fft.fft, "c8", (2579,), gpu="TWIDDLE=AFTER, CONVOLVE=1 CHIRP_IN=0, CHIRP_OUT=1")
transform("longer real", np.fft.rfft, "f4", (33600,), "LANES_OVER=OFFSETS TWIDDLE=BEFORE, LOAD=AS_PAIRED")
transform("longer prime", np.fft.fft, "c8", (8209,), "TWIDDLE=AFTER, LANES_OVER=BLOCKS")


# Neural networks.


def with_gradients(function, count):
    """The function, followed by the gradients of its first operands for a seed that is the last."""

    def run(*operands):
        tracked = [gt.asarray(each, requires_grad=True) for each in operands[:count]]
        result = function(*tracked, *operands[count:-1])
        result.backward(operands[-1])
        return result.detach(), *(each.grad for each in tracked)

    return run


def attention(name, dtype, queries, keys, width, value_width, *mask, causal=False, gradients=True, **kernels):
    def function(*operands):
        return gt.nn.scaled_dot_product_attention(*operands, causal=causal)

    sides = [(queries, width), (keys, width), (keys, value_width), (queries, value_width)]
    *qkv, seed = (of(dtype, 1, *each, seed=number) for number, each in enumerate(sides))
    if gradients:
        hosted(name, with_gradients(function, 3), *qkv, *mask, seed, tolerance=1e-4, **kernels)
    else:
        hosted(name, function, *qkv, *mask, tolerance=1e-4, **kernels)


attention(
    "smallest tile",
    "f8",
    7,
    9,
    6,
    3,
    causal=True,
    gpu="attention MASKED=0, attention_queries, attention_keys",
)
attention(
    "attention",
    "f4",
    35,
    67,
    5,
    8,
    of("?", 35, 67),
    both="attention MASKED=1, attention_queries, attention_keys",
)
attention("short attention", "f8", 7, 9, 6, 3, causal=True, gradients=False, cpu="attention MASKED=0")
attention(
    "broad attention",
    "f4",
    5,
    33,
    67,
    131,
    of("f4", 33),
    gradients=False,
    cpu="attention MASKED=2",
    gpu="attention MASKED=2 ACROSS=16",
)
hosted(
    "pooling",
    with_gradients(lambda x: gt.nn.max_pool2d(x, 3, 2, 1), 1),
    whole("f4", 2, 3, 7, 5),
    whole("f4", 2, 3, 4, 3),
    both="window_extremes WIDTH=1",
)
hosted(
    "pooling channels",
    lambda x: gt.nn.min_pool2d(x, 2, layout="NHWC"),
    of("f4", 1, 5, 7, 19),
    cpu="window_extremes WIDTH=16",
    gpu="window_extremes WIDTH=4",
)
hosted(
    "folding",
    with_gradients(lambda x: gt.nn.avg_pool2d(x, 3, 2, 1, layout="NHWC"), 1),
    of("f4", 1, 7, 5, 19),
    of("f4", 1, 4, 3, 19),
    tolerance=1e-6,
    both="fold_windows",
)


def exponentials(wanted, k, bias):
    """The two folds that `aft_full` falls back on, without the products around them."""
    return aft._fold((1,), wanted, k, bias), aft._fold((1,), wanted, k, bias, bias, k, k, bias)


hosted(
    "exponentials",
    exponentials,
    of("?", 37, 1),
    of("f4", 37, 5),
    of("f4", 5),
    tolerance=1e-5,
    both="fold_exponentials SUM=0, fold_exponentials SUM=1",
)


def adam_steps(*arrays, **options):
    params = [each.copy() for each in arrays]
    optimiser = gt.nn.Adam(params, 0.1, **options)
    for _ in range(3):
        for p, values in zip(params, arrays, strict=True):
            p.requires_grad, p.grad = True, values * values - 1
        optimiser.step()
    return tuple(p.detach() for p in params)


for _decay, _options in enumerate(
    [{}, {"weight_decay": 0.1}, {"weight_decay": 0.1, "decoupled_weight_decay": True}]
):
    hosted(
        f"Adam, decay {_decay}",
        lambda *arrays, options=_options: adam_steps(*arrays, **options),
        of("f4", 3, 91),
        of("f4", 1),
        of("f4", 17),
        tolerance=1e-5,
        both=f"adam DECAY={_decay}",
    )
