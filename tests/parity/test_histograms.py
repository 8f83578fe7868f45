"""Histograms against NumPy."""

import numpy as np
import pytest
from support import assert_same_as_numpy, kernels_run, sample

X, Y = sample(3000), sample(3000, seed=1)
WEIGHTS = sample(3000, np.float64, 2)
LABELS = sample(3000, np.uint32).astype(np.int64)


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (LABELS, {}),
        (LABELS, {"minlength": 500}),
        (LABELS, {"weights": LABELS * 10**9}),
        (LABELS.astype(np.uint8), {"minlength": 120}),
        (LABELS > 50, {}),
        (LABELS[:0], {"minlength": 3}),
        (LABELS - 1, {}),
        (LABELS.astype(np.int8) - 1, {}),
        (LABELS, {"minlength": -1}),
        (LABELS, {"weights": X[1:]}),
        (LABELS, {"weights": X * 1j}),
        (LABELS.reshape(2, -1), {}),
        (X, {}),
    ],
)
def test_bincount(native, x, options):
    assert_same_as_numpy(lambda x: np.bincount(x, **options), x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("limits", [(0.1, 0.9), (-1e30, 3e30), (1000.0, 1000.01)])
def test_values_beside_each_edge_land_in_numpys_bin(cl_device, dtype, limits):
    edges = np.histogram_bin_edges(np.zeros(0, dtype), 77, limits)
    x = np.concatenate([edges, *(np.nextafter(edges, dtype(end)) for end in (-np.inf, np.inf))])
    x = np.append(x, np.array([np.nan, np.inf, -np.inf], dtype))
    profile = assert_same_as_numpy(lambda x: np.histogram(x, 77, limits), x)
    assert "count_bins" in kernels_run(profile)


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (X.reshape(30, 100).T, {}),
        (X, {"bins": 1}),
        (X, {"bins": [-np.inf, -1, 0, 0, 0.3, 2]}),
        (X, {"bins": np.linspace(-1, 1, 9), "density": True}),
        (X, {"weights": WEIGHTS, "density": True}),
        (X, {"weights": LABELS.astype(np.int16), "range": (-1, 1)}),
        (X, {"weights": WEIGHTS * 1j}),
        (LABELS, {"bins": np.arange(0, 91, 3)}),
        (LABELS + 2**60, {"bins": 2, "range": (2**60 + 50, 2**61)}),
        (LABELS.astype(np.int8) - 40, {"bins": 7}),
        (LABELS.astype(np.uint8), {"bins": [3, 9, 50], "density": True}),
        (LABELS > 50, {}),
        (np.ones(5), {}),
        (X[:0], {}),
        (np.array([1, np.nan]), {}),
        (X, {"bins": 0}),
        (X, {"bins": [1, 0]}),
        (X, {"range": (1, 0)}),
        (X, {"weights": WEIGHTS[1:]}),
    ],
)
def test_histogram(native, x, options):
    assert_same_as_numpy(lambda x: np.histogram(x, **options), x, rtol=1e-12)


def test_bins_and_range_may_be_on_the_device(native):
    def histograms(x, edges):
        return np.histogram(x, edges), np.histogram_bin_edges(x, 5, (np.min(x), np.max(x)))

    assert_same_as_numpy(histograms, X, np.arange(-2.0, 3))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bins": (3, [-1, 0, 0.2, 3]), "weights": WEIGHTS},
        {"bins": np.arange(-2, 3), "density": True},
        {"bins": 4, "range": [(-1, 1), None]},
        {"bins": [3]},
    ],
)
def test_histogram2d(native, options):
    assert_same_as_numpy(lambda x, y: np.histogram2d(x, y, **options), X, Y, rtol=1e-12)


@pytest.mark.parametrize("shape", [(1000, 3), (50,), (0, 2)])
def test_histogramdd(native, shape):
    assert_same_as_numpy(lambda x: np.histogramdd(x, 4), sample(shape))


@pytest.mark.parametrize("name", ["auto", "doane", "fd", "rice", "scott", "sqrt", "sturges", "unknown"])
def test_estimators_of_the_number_of_bins(native, name):
    for values in (X.reshape(30, 100), LABELS, X[:0], np.ones(5, np.float32)):
        assert_same_as_numpy(lambda x: np.histogram(x, name), values)
    assert_same_as_numpy(lambda x: np.histogram_bin_edges(x, name, (-1, 0.5)), X)
    assert_same_as_numpy(lambda x: np.histogram(x, name, weights=x), X)
