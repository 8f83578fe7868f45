"""Calls of `scipy.ndimage`: stencils, ranks, labels, distances and resampling."""

import numpy as np

from random_programs.calls import ROUNDING, Call, by_name

MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]


def _image(pick):
    # SciPy extends an image wrongly for a window that is far larger, so no side is under 3.
    return [(pick([3, 4, 5, 9]), pick([3, 4, 5, 17, 35]))]


def _filter(pick, name, *args, dtype, tolerance=0, **options):
    """The result is a new array, or overwrites the image."""
    options["mode"], is_in_place = pick(MODES), not tolerance and pick(range(4)) == 0

    def function(scipy, a):
        output = a if is_in_place and a.flags.writeable else None
        return getattr(scipy.ndimage, name)(a, *args, output=output, cval=2, **options)

    return Call(function, _image(pick), dtype, tolerance)


def correlate(pick):
    weights = np.array([[pick([0, 1, 2, -1]) for _ in range(3)] for _ in range(pick([2, 3]))], float)
    return _filter(pick, pick(["correlate", "convolve"]), weights, origin=pick([0, (0, 1)]), dtype=pick("fd"))


def reweigh(pick):
    """The weights change between two calls, and after the second. They are ours, or an ndarray."""
    make = pick([lambda a: a.copy(), np.array])

    def function(scipy, a, given):
        weights = make(given)
        first = scipy.ndimage.correlate(a, weights)
        weights[0] += 1
        second = scipy.ndimage.correlate(a, weights)
        weights[...] = 0
        return first, second

    return Call(function, [*_image(pick), (2, 3)])


def separable(pick):
    if pick(range(2)):
        return _filter(pick, "sobel", pick([0, 1]), dtype="d")
    name, size = pick([("gaussian_filter", 0.6), ("uniform_filter", 3), ("uniform_filter", (2, 4))])
    return _filter(pick, name, size, dtype="d", tolerance=ROUNDING)


def extremes(pick):
    return _filter(pick, pick(["minimum_filter", "maximum_filter"]), pick([2, 3, (1, 4)]), dtype=pick("Bd"))


def rank(pick):
    return _filter(pick, "rank_filter", pick([2, 4]), 3, dtype=pick("Bf"))


def morphology(pick):
    name, steps = pick(["binary_erosion", "binary_dilation", "binary_opening"]), pick([1, 1, 2])
    if pick(range(4)) == 0:
        return Call(lambda scipy, a: scipy.ndimage.binary_fill_holes(a), _image(pick), "B")
    return Call(lambda scipy, a: getattr(scipy.ndimage, name)(a > 0, iterations=steps), _image(pick), "B")


def label(pick):
    structure = pick([None, np.ones((3, 3))])

    def function(scipy, a):
        labels, count = scipy.ndimage.label(a > 0, structure)
        return labels, count, scipy.ndimage.sum_labels(a, labels, np.arange(count + 1))

    return Call(function, _image(pick))


def distances(pick):
    options = {"sampling": pick([None, (1, 2)]), "return_indices": pick([False, True])}
    return Call(lambda scipy, a: scipy.ndimage.distance_transform_edt(a, **options), _image(pick), "B")


def resample(pick):
    options = {"order": pick([1, 3]), "mode": pick(["nearest", "mirror"])}
    shift, zoom = (pick([0.5, -1.25]), pick([0, 2.75])), pick([1.5, 2])
    ways = [
        lambda scipy, a: scipy.ndimage.shift(a, shift, **options),
        lambda scipy, a: scipy.ndimage.zoom(a, zoom, **options),
        lambda scipy, a: scipy.ndimage.map_coordinates(a, a[:2] * 0.75, **options),
    ]
    return Call(pick(ways), _image(pick), tolerance=ROUNDING)


CALLS = by_name(correlate, reweigh, separable, extremes, rank, morphology, label, distances, resample)
