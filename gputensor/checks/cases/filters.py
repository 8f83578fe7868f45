"""The stencil and the rank filter. Given ndarrays, these functions are SciPy's own."""

import numpy as np

from gputensor.checks.table import below, case, of
from gputensor.scipy import ndimage, signal

DISC = np.hypot(*np.ogrid[-3:4, -3:4]) <= 3


def filtering(
    name, function, x, *args, both=None, cpu=None, gpu=None, unoptimised="", tolerance=0.0, **named
):
    kernels = {shape: text for shape, text in (("cpu", cpu), ("gpu", gpu)) if text}
    case(
        f"filter: {name}",
        lambda x: function(x, *args, **named),
        x,
        both=both,
        unoptimised=unoptimised,
        tolerance=tolerance,
        **kernels,
    )


filtering(
    "channels", ndimage.gaussian_filter, of("u1", 19, 23, 3), (1, 0.6, 0), (0, 1, 0), both="stencil FOLD=0"
)
filtering(
    "long window",
    ndimage.correlate1d,
    of("u1", 30, 10)[:, :9],
    np.cos(np.arange(700)) * (np.arange(700) % 50 == 0),
    0,
    mode="mirror",
    gpu="stencil LOCAL_TILE=0",
)
filtering("full", signal.convolve2d, of("i2", 9, 37), of("i2", 4, 3), fillvalue=-2, both="stencil IS_FLOAT=0")
filtering(
    "mean",
    ndimage.uniform_filter,
    of("u1", 21, 35),
    (13, 14),
    cpu="running_mean WIDTH=16, running_mean WIDTH=1",
    gpu="stencil FOLD=5",
)
filtering("long mean", ndimage.uniform_filter1d, of("i2", 3, 301), 131, mode="wrap", gpu="running_mean")
filtering(
    "doubling", ndimage.maximum_filter, of("f4", 41, 45), (9, 17), mode="constant", both="stencil FOLD=7"
)
filtering(
    "bools",
    ndimage.minimum_filter,
    below(20, 25, 37) > 0,
    footprint=DISC,
    both="stencil FOLD=6 IS_BOOL=1",
    unoptimised="cpu",
)
filtering(
    "heights",
    ndimage.grey_erosion,
    of("u1", 11, 19),
    structure=of("f8", 2, 3) * 9,
    both="stencil HAS_HEIGHTS=1",
)
filtering(
    "network",
    ndimage.median_filter,
    of("f4", 21, 37),
    3,
    mode="nearest",
    both="rank_filter NETWORK=9",
    unoptimised="cpu",
)
filtering(
    "bisection",
    ndimage.rank_filter,
    of("u2", 7, 19),
    11,
    (5, 13),
    both="rank_filter NETWORK=0",
    unoptimised="cpu",
)
filtering("tournament", ndimage.median_filter, of("f8", 701), 41, cpu="sliding_rank")
