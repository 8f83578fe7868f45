"""Splines, components and the distance transform. Given ndarrays, the functions are SciPy's own."""

import numpy as np

from gputensor.checks.table import case, of
from gputensor.scipy import ndimage


def sparse(share, *shape):
    return np.random.default_rng(sum(shape)).random(shape) < share


case(
    "spline of colour planes",
    lambda x: ndimage.rotate(x, 25, mode="reflect"),
    of("u1", 19, 23, 3),
    both="prefilter, interpolate ORDER=3 FIXED=1 MASKS=0",
)
case(
    "spline past the edges",
    lambda x, points: ndimage.map_coordinates(x, points, order=1, mode="grid-constant", cval=2.5),
    of("f4", 5, 6, 7),
    of("f4", 3, 131) * 4 + 2,
    both="interpolate ORDER=1 RANK=3 MASKS=1",
)
case(
    "spline with two poles",
    lambda x: ndimage.spline_filter(x, 5, mode="grid-wrap"),
    of("f8", 75, 11),
    tolerance=1e-14,
    both="prefilter",
)
case(
    "spline in stretches",
    lambda x: ndimage.spline_filter1d(x, axis=0, mode="reflect"),
    np.where(np.arange(2 * 16_401).reshape(-1, 2) == 901, np.nan, of("f4", 16_401, 2)),
    tolerance=1e-14,
    both="open_stretches, filter_stretches, spoil_stretches",
)
case(
    "components",
    lambda mask: ndimage.label(mask, np.ones((3, 3)))[0],
    sparse(0.42, 467, 37),
    cpu="join_bands, join_seams, paint_bands",
    gpu="start_words, join_words, settle_words, paint_words",
)
case(
    "nearest zeros",
    lambda zeros: ndimage.distance_transform_edt(~zeros, return_indices=True),
    sparse(0.01, 3, 9, 70),
    cpu="walk_envelopes AXIS=1, walk_envelopes AXIS=2",
    gpu="search_envelopes AXIS=1 COST=int, search_envelopes AXIS=2",
)
case(
    "nearest zeros with spacings",
    lambda zeros: ndimage.distance_transform_edt(~zeros, (0.3, 0.4), False, True),
    sparse(0.03, 35, 21),
    both="walk_envelopes IS_SPACED=1",
)
